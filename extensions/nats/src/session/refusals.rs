//! Words the refusal that a relay would have given for a round that the cluster does not store.

use mirrornet_common::{
    Header, Name, Network, Timestamp,
    frame::{Code, Reason},
    protection::Permit,
};

use crate::api::{NO_RESPONDERS, TOO_MANY_REQUESTS, status_text};

/// The link applies `may_send_to` itself, because the server must let a reply through and cannot
/// tell one from other mail.
pub(super) fn by_policy(
    network: &Network,
    me: &Name,
    header: &Header,
    now: Timestamp,
) -> Option<Reason> {
    let why = network.policy.objection(me, &header.to.agent)?;
    let is_exempt = header.to.agent == *me || Permit::covers(network, header, now);
    (!is_exempt).then(|| Reason::new(Code::NOT_ALLOWED, why))
}

pub(super) fn by_status(network: &Network, to: &Name, status: u16) -> Reason {
    let home = network.homes.as_ref().and_then(|homes| homes.of.get(to));
    match status {
        // The server says only that nothing takes the subject. For an agent that is moving, that is
        // what a home says that has not heard of the move.
        NO_RESPONDERS if home.is_some_and(|home| home.previous.is_some()) => {
            let text = format!("its configuration does not have {to}'s move: print and reload it");
            Reason::new(Code::NOT_HOME, text)
        }
        NO_RESPONDERS => {
            let text = "its configuration has no mailbox there that this agent may write to";
            Reason::new(Code::DISK, text)
        }
        TOO_MANY_REQUESTS => Reason::new(Code::RATE, status_text(status)),
        _ => Reason::new(Code::DISK, status_text(status)),
    }
}

pub(super) fn unanswered() -> Reason {
    Reason::new(Code::DISK, "the recipient's stream has no leader, or has not been set up")
}
