//! The two ways in which a unit ends: opened into messages, or given a verdict undelivered.

use std::{ops::Range, sync::Arc};

use mirrornet_common::{Flags, Header, Malformed, MessageId, Now, RelaySet, RoundId, Verdict};

use crate::{
    Message, Notice, Receiver,
    ledger::is_due,
    message::Origin,
    unit::{Stage, Unit},
};

impl Receiver {
    /// Turns a unit that has its bodies into messages.
    pub(crate) fn open(&mut self, now: Now, id: &MessageId) {
        let Some(mut unit) = self.finish(now, id) else { return };
        let header = unit.header.clone();
        let wanted = std::mem::take(&mut unit.wanted);
        let rejected = |why: Malformed| Verdict::rejected(&format!("it is malformed: {why}"));
        let records = if self.is_expired(now, &header) {
            Err(Verdict::Expired)
        } else {
            unit.open().map_err(rejected)
        };
        self.hold_receipt(now, id);
        let records = match records {
            Ok(records) if records.is_empty() => {
                self.ledger.settle(&id.lane, header.numbers(), Verdict::Accepted, (&header).into());
                return;
            }
            Ok(records) => records,
            Err(why) => {
                return wanted.into_iter().for_each(|n| self.turn_down(now, &header, n, &why));
            }
        };
        let names = |relays: RelaySet, side: bool| {
            let mut names = self.network.names(relays);
            names.extend(unit.departed.iter().filter(|v| v.1 == side).map(|v| v.0.clone()));
            names
        };
        let (agreed, dissented) = unit.voters();
        let origin = Arc::new(Origin {
            header: header.clone(),
            digest: unit.digest(),
            agreed: names(agreed, true),
            dissented: names(dissented, false),
            late: unit.late,
        });
        let max_message = self.network.limits.max_message;
        let mut wanted = wanted.into_iter().flatten().peekable();
        for (number, record) in header.numbers().zip(records) {
            if wanted.next_if_eq(&number).is_none() {
                continue;
            }
            let verdict = match record {
                Ok(content) if content.payload.bytes().len() as u64 <= max_message => {
                    self.opened.push_back(Message::new(number, content, origin.clone()));
                    continue;
                }
                Ok(_) => self.too_large(),
                Err(why) => rejected(why),
            };
            if unit.is_strict() {
                return self.turn_down(now, &header, number..header.numbers().end, &verdict);
            }
            self.turn_down(now, &header, number..number + 1, &verdict);
        }
    }

    /// Takes a unit out of every stage, keeping only what is needed to judge late votes.
    pub(crate) fn finish(&mut self, now: Now, id: &MessageId) -> Option<Box<Unit>> {
        let (queues, mut cx) = self.queues(now);
        queues.withdraw(id, &mut cx);
        self.order.waiting.remove(id);
        let unit = self.units.remove(id)?;
        for part in &unit.parts {
            let round = RoundId { first: id.clone(), part: part.index };
            self.evidence.remember(round, part.decision.digest(), part.dissented);
        }
        if !unit.is_decided() {
            self.ballots.forget(id);
        }
        Some(unit)
    }

    /// Drops a unit with a verdict, and returns it with the messages that got the verdict.
    pub(crate) fn settle_unit(
        &mut self,
        now: Now,
        id: &MessageId,
        verdict: &Verdict,
    ) -> Option<(Header, Vec<Range<u64>>)> {
        let in_order = self.units.get(id)?.stage != Stage::Waiting;
        let Unit { header, mut wanted, .. } = *self.finish(now, id)?;
        if !in_order {
            let spans = self.ledger.spans(&id.lane);
            let pieces = spans.pieces(header.numbers());
            wanted = pieces.filter(|(_, mark)| is_due(*mark)).map(|(piece, _)| piece).collect();
        }
        for numbers in &wanted {
            self.counts.note_verdict(verdict, numbers.end - numbers.start);
            self.ledger.settle(&id.lane, numbers.clone(), verdict.clone(), (&header).into());
        }
        Some((header, wanted))
    }

    /// Drops a unit that will never be delivered, and says so.
    pub(crate) fn refuse(&mut self, now: Now, id: &MessageId, verdict: Verdict) {
        let Some((header, settled)) = self.settle_unit(now, id, &verdict) else { return };
        settled.into_iter().for_each(|numbers| self.report(now, &header, numbers, &verdict));
        self.advance(now, &id.lane);
    }

    /// Gives messages that were on their way to the application a verdict instead.
    pub(crate) fn turn_down(
        &mut self,
        now: Now,
        header: &Header,
        numbers: Range<u64>,
        verdict: &Verdict,
    ) {
        for numbers in self.ledger.settle(&header.lane, numbers, verdict.clone(), header.into()) {
            self.counts.note_verdict(verdict, numbers.end - numbers.start);
            self.report(now, header, numbers, verdict);
        }
    }

    fn report(&mut self, now: Now, header: &Header, numbers: Range<u64>, verdict: &Verdict) {
        let first = header.lane.message(numbers.start);
        let count = numbers.end - numbers.start;
        self.notices.push(match verdict {
            Verdict::Rejected(why) => {
                Notice::Rejected { first: first.clone(), count, reason: why.to_string() }
            }
            _ => Notice::Expired { first: first.clone(), count },
        });
        if header.flags.has(Flags::STRICT) {
            self.fail_lane(now, &first, header.into());
        }
    }
}
