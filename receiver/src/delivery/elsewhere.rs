//! Records the verdicts that other consumers of the address have given, so that their messages are
//! not delivered here.

use mirrornet_common::{Arrival, Header, MessageId, MessageRef, Verdict};

use super::{assembly::AssemblyStage, context::DeliveryContext, repeats};
use crate::ledger::{
    marks::Mark,
    record::{KeyHash, Times},
};

/// Records what another consumer made of a message.
pub(crate) fn record(message: &MessageRef, verdict: Verdict, cx: &mut DeliveryContext) {
    let MessageRef { id, sent_at, expires_at, key } = message;
    if let (Some(key), Verdict::Accepted) = (key, &verdict) {
        repeats::use_key(&id.lane.sender, KeyHash::of(&id.lane.sender, key), cx);
    }
    let times = Times { sent_at: *sent_at, expires_at: *expires_at };
    cx.ledger.settle(&id.lane, id.number..id.number + 1, verdict, times);
}

/// Records and returns another consumer's verdict on a message, if one is known. A purge is none.
pub(super) fn record_known(message: &Arrival, cx: &mut DeliveryContext) -> Option<Verdict> {
    if cx.earlier.is_empty()
        || cx.earlier.purge_of(&message.header().lane, message.number()).is_some()
    {
        return None;
    }
    let verdict = cx.earlier.verdict(cx.home.sets(), &message.copy_id())?.clone();
    record(&message.to_ref(), verdict.clone(), cx);
    Some(verdict)
}

/// Records the verdicts on an assembly that waits for its body, and says whether all were known. The
/// relays delete a body as they take its last receipt, which may be after they have voted.
pub(super) fn record_bodiless(id: &MessageId, cx: &mut DeliveryContext) -> bool {
    let assembly = cx.assemblies.get(id).filter(|_| !cx.earlier.is_empty());
    let bodiless = assembly.filter(|it| it.stage != AssemblyStage::Waiting && !it.has_bodies());
    let Some(header) = bodiless.map(|assembly| assembly.header()) else { return false };
    let Some(verdicts) = known_verdicts(header, cx) else { return false };
    let times = Times::from(header);
    for (number, verdict) in verdicts {
        cx.ledger.settle(&id.lane, number..number + 1, verdict, times);
    }
    true
}

/// What other consumers made of a round's messages that have no verdict here, if that is known of all.
pub(super) fn known_verdicts(header: &Header, cx: &DeliveryContext) -> Option<Vec<(u64, Verdict)>> {
    let marks = cx.ledger.marks(&header.lane);
    let pieces = marks.pieces(header.numbers());
    let open = pieces.filter(|(_, mark)| !mark.is_some_and(Mark::is_settled));
    let verdicts = open.flat_map(|(numbers, _)| numbers).map(|number| {
        let verdict = cx.earlier.verdict(cx.home.sets(), &header.lane.message(number))?;
        Some((number, verdict.clone()))
    });
    verdicts.collect()
}
