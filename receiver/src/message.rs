//! A message that a majority of relays agreed on.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use mirrornet_common::{Address, Digest, Header, MessageId, Name, Payload};

/// A delivered message. Until it is acknowledged, it comes again whenever its inbox is reopened.
#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) number: u64,
    pub(crate) payload: Payload,
    pub(crate) origin: Arc<Origin>,
}

/// What the messages of one unit have in common.
#[derive(Debug)]
pub(crate) struct Origin {
    pub header: Header,
    pub digest: Digest,
    pub agreed: Vec<Name>,
    pub dissented: Vec<Name>,
    pub late: bool,
}

impl Message {
    pub fn id(&self) -> MessageId {
        self.origin.header.lane.message(self.number)
    }

    pub fn sender(&self) -> &Name {
        &self.origin.header.lane.sender
    }

    pub fn to(&self) -> &Address {
        &self.origin.header.to
    }

    pub fn payload(&self) -> &Payload {
        &self.payload
    }

    /// When it left, by its sender's clock.
    pub fn sent_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.origin.header.sent_at.0)
    }

    /// The digest that was voted on. Messages that travelled in one round share it.
    pub fn digest(&self) -> Digest {
        self.origin.digest
    }

    /// The relays that had voted for it by the time it was delivered.
    pub fn agreed(&self) -> &[Name] {
        &self.origin.agreed
    }

    /// The relays that had voted for something else by then. Delivery waits for no more than a
    /// majority, so later dissent is only in the inbox's own record.
    pub fn dissented(&self) -> &[Name] {
        &self.origin.dissented
    }

    /// Whether later messages of its lane have gone before it.
    pub fn is_late(&self) -> bool {
        self.origin.late
    }
}
