//! The permits that pass through one lane, on a network that limits who may talk to whom: the one
//! that its requests give for their replies, and the one that its replies show the relays.

use std::time::Duration;

use mirrornet_common::{
    Address, Name, Network, Timestamp,
    protection::{Permit, SigningIdentity},
    wire::Extension,
};

/// A permit is signed for this fraction longer than it is needed, so that later requests share it.
const SPARE_PARTS: u32 = 8;

#[derive(Debug, Default)]
pub(crate) struct Permits {
    given: Option<Box<(Address, Permit)>>,
    shown: Option<Box<Permit>>,
}

impl Permits {
    /// A permit for `asked` to write to `reply_to`, for at least `span` from `now`.
    pub(crate) fn give(
        &mut self,
        identity: &SigningIdentity,
        network: &Network,
        asked: &Name,
        reply_to: &Address,
        now: Timestamp,
        span: Duration,
    ) -> Permit {
        self.given.take_if(|given| given.0 != *reply_to || given.1.until() < now + span);
        let sign = || {
            let until = now + span + span / SPARE_PARTS;
            Box::new((reply_to.clone(), Permit::new(identity, network, asked, reply_to, until)))
        };
        self.given.get_or_insert_with(sign).1.clone()
    }

    /// The agent's keys have changed, so the next request needs a fresh signature.
    pub(crate) fn forget_given(&mut self) {
        self.given = None;
    }

    /// Has the lane's rounds show `permit`, unless they show one that lasts longer.
    pub(crate) fn show(&mut self, permit: Box<Permit>) {
        if self.shown.as_ref().is_none_or(|shown| shown.until() <= permit.until()) {
            self.shown = Some(permit);
        }
    }

    pub(crate) fn round_extension(&self) -> Option<Extension> {
        self.shown.as_deref().map(Permit::round_extension)
    }
}
