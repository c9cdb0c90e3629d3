//! What a dead letter says of the message that it is a copy of.

use bytes::BufMut;

use crate::{
    digest::Digest,
    id::MessageId,
    name::Name,
    time::Timestamp,
    wire::{Malformed, Reader, inbox, inbox_text, put_message_id, put_text},
};

/// The message header of a dead letter, and of one that is on its way to be tried again. It counts
/// only on a message that an agent sent to itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OriginalMessage {
    /// The id that it had, which names its first sender.
    pub id: MessageId,
    /// The inbox that it was sent to.
    pub inbox: Option<Name>,
    /// When its first sender sent it.
    pub sent_at: Timestamp,
    /// The digest that was voted on when it first came.
    pub digest: Digest,
    /// How many attempts were made before it became a dead letter.
    pub attempts: u32,
    /// Why the last one failed. The first 255 bytes are kept.
    pub reason: String,
}

impl OriginalMessage {
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        put_message_id(out, &self.id);
        put_text(out, inbox_text(&self.inbox));
        out.put_u64(self.sent_at.0);
        out.put_slice(self.digest.as_bytes());
        out.put_u32(self.attempts);
        put_text(out, &self.reason);
    }

    pub(crate) fn read(value: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            id: value.message_id()?,
            inbox: inbox(value.text()?)?,
            sent_at: Timestamp(value.u64()?),
            digest: Digest(value.array()?),
            attempts: value.u32()?,
            reason: value.text()?.into(),
        })
    }
}
