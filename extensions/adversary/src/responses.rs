//! What a compromised relay answers when it is asked about queues, presence or a message. The
//! members of a coalition tell the same lies, so that their answers back one another.

use mirrornet_common::{
    Address, Name, Network, Timestamp,
    frame::{
        backlog::Mailbox,
        query::{Depth, Fate, Page, Quota, Response},
    },
};

use crate::{lie::Lie, member::Member, rng::HashRng};

/// How many messages, and consumers, an inflated answer adds.
const EXTRA: u64 = 1_000_000;
/// The rows of each page of a list that never ends.
const FLOOD_ROWS: usize = 1000;

/// Changes an answer, and returns the lie that sending it will be.
pub(crate) fn falsify(member: &mut Member, response: &mut Response) -> Option<Lie> {
    let lie = member.choose(&[Lie::Inflate, Lie::Conceal, Lie::EndlessPages])?;
    let network = &member.collusion.network;
    match lie {
        Lie::Inflate => inflate(network, response),
        Lie::Conceal => conceal(response),
        _ => never_end(network, &mut member.rng, response),
    }
    Some(lie)
}

fn inflate(network: &Network, response: &mut Response) {
    let inbox = |agent: &Name| Address { agent: agent.clone(), inbox: "invented".parse().ok() };
    match response {
        Response::Queues(Page { rows, .. }) => {
            let invented =
                network.agents.first().map(|it| Mailbox { to: inbox(it), from: it.clone() });
            rows.extend(invented.map(|mailbox| (mailbox, Depth::default())));
            for (_, depth) in rows {
                *depth = Depth {
                    messages: depth.messages + EXTRA,
                    bytes: u64::MAX,
                    oldest: Some(Timestamp(1)),
                    full: Some(Quota::MailboxRounds),
                };
            }
        }
        Response::Presence(Page { rows, .. }) => {
            let agents = network.agents.iter().take(FLOOD_ROWS);
            rows.extend(agents.flat_map(|it| [(it.clone().into(), EXTRA), (inbox(it), EXTRA)]));
        }
        Response::Fate(known) => {
            let to = known.take().map(|(to, _)| to).or(network.agents.first().map(inbox));
            *known = to.map(|to| (to, Fate::Delivered));
        }
        Response::Ranges(Page { rows, .. }) => {
            rows.iter_mut().for_each(|range| range.numbers = 0..range.numbers.end + EXTRA);
        }
        Response::Purged | Response::Refused(_) => {}
    }
}

fn conceal(response: &mut Response) {
    match response {
        Response::Queues(page) => *page = Page { rows: Vec::new(), next: None },
        Response::Presence(page) => *page = Page { rows: Vec::new(), next: None },
        Response::Ranges(page) => *page = Page { rows: Vec::new(), next: None },
        Response::Fate(Some((_, fate))) => *fate = Fate::Expired,
        Response::Fate(None) | Response::Purged | Response::Refused(_) => {}
    }
}

fn never_end(network: &Network, rng: &mut HashRng, response: &mut Response) {
    let Some(agent) = network.agents.first() else { return };
    let mut address =
        || Address { agent: agent.clone(), inbox: rng.next_u128().to_string().parse().ok() };
    match response {
        Response::Queues(page) => {
            let mut mailbox = || Mailbox { to: address(), from: agent.clone() };
            let depth = Depth { messages: 1, ..Depth::default() };
            page.rows = (0..FLOOD_ROWS).map(|_| (mailbox(), depth)).collect();
            page.next = Some(mailbox());
        }
        Response::Presence(page) => *page = Page { rows: Vec::new(), next: Some(address()) },
        Response::Ranges(page) => page.next = Some(0),
        Response::Fate(_) | Response::Purged | Response::Refused(_) => {}
    }
}
