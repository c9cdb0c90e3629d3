//! Dead letters: copies of the messages that had all their attempts, which an agent sends to an
//! inbox of its own. The relays keep them, so they outlive the agent's state directory.

use std::{
    collections::{HashMap, hash_map::Entry},
    fmt,
    sync::Arc,
    time::SystemTime,
};

use mirrornet_common::{Address, AddressExt, Content, DEAD_LETTERS, OriginalMessage};
use mirrornet_receiver::{Inbox, InboxError, ReceiveOptions};
use mirrornet_sender::{Lane, LaneExt, LaneOptions, LaneOptionsExt, SendError};

use crate::{
    links::Roles,
    message::{Message, MessageExt},
};

/// One pass over an agent's dead letters. Close the agent before dropping this, so that the relays
/// learn of those that were retried or discarded.
pub struct DeadLetters {
    inbox: Inbox,
    roles: Arc<Roles>,
}

impl DeadLetters {
    /// The next dead letter, or `None` once all that the relays hold have come. They come in no
    /// particular order, and a message whose consumer crashed while storing it can come twice.
    pub async fn next(&self) -> Result<Option<DeadLetter>, InboxError> {
        loop {
            let arrival = tokio::select! {
                biased;
                arrival = self.inbox.recv() => arrival?,
                caught_up = self.inbox.caught_up() => return caught_up.map(|()| None),
            };
            // Any agent can write to this inbox, but only the agent itself can make a dead letter.
            let Some(original) = arrival.original().cloned() else { continue };
            let to = Address { agent: arrival.to().agent.clone(), inbox: original.inbox.clone() };
            let mut message = Message::from_arrival(arrival);
            message.incoming.rate(&self.roles.network());
            return Ok(Some(DeadLetter { message, original, to }));
        }
    }

    /// Sends letters back to their inboxes, in the order given, and discards each once that is
    /// stored. There it has its first sender and id, meets the guard again, and starts at attempt
    /// 1.
    pub async fn retry(&self, letters: &[DeadLetter]) -> Vec<Result<(), SendError>> {
        let ttl = self.roles.network().limits.max_ttl;
        let mut lanes = HashMap::new();
        let mut submitted = Vec::new();
        for letter in letters {
            let submit = async {
                let lane = match lanes.entry(letter.to.clone()) {
                    Entry::Occupied(open) => open.into_mut(),
                    Entry::Vacant(new) => {
                        let options = LaneOptions::default().ttl(ttl).unfollowed().supervised();
                        new.insert(self.roles.open_lane(letter.to.clone(), options)?)
                    }
                };
                lane.submit_content(letter.message.arrival().content()).await
            };
            submitted.push(submit.await);
        }
        let mut outcomes = Vec::new();
        for (letter, pending) in letters.iter().zip(submitted) {
            let stored = async { pending?.await }.await;
            outcomes.push(stored.map(|_| self.discard(letter)));
        }
        outcomes
    }

    /// Deletes a letter for good.
    pub fn discard(&self, letter: &DeadLetter) {
        self.inbox.ack(letter.message.arrival());
    }

    pub(crate) async fn open(roles: Arc<Roles>) -> Result<Self, InboxError> {
        let name = Some(DEAD_LETTERS.parse()?);
        let options = ReceiveOptions { name, in_memory: true, ..ReceiveOptions::default() };
        Ok(Self { inbox: roles.receivers.open(options).await?, roles })
    }
}

/// A message that was set aside because every attempt at it failed.
#[derive(Clone, Debug)]
pub struct DeadLetter {
    message: Message,
    original: OriginalMessage,
    to: Address,
}

impl DeadLetter {
    /// The message, with its first id, sender, payload and labels. Its `expires_at` is the
    /// letter's.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// The address that it was sent to.
    pub fn to(&self) -> &Address {
        &self.to
    }

    /// How many attempts at it failed.
    pub fn attempts(&self) -> u32 {
        self.original.attempts
    }

    /// Why the last attempt failed, in at most 255 bytes, which may quote the payload.
    pub fn reason(&self) -> &str {
        &self.original.reason
    }

    /// When it became a dead letter.
    pub fn failed_at(&self) -> SystemTime {
        self.message.arrival().header().sent_at.into()
    }
}

impl fmt::Debug for DeadLetters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeadLetters").field(self.inbox.address()).finish()
    }
}

/// Sends a dead letter, and waits until it is stored. Each has a lane to itself, so that none waits
/// for another that has been discarded.
pub(super) async fn store(
    roles: &Roles,
    message: &Message,
    attempts: u32,
    reason: &str,
) -> Result<(), SendError> {
    let ttl = roles.network().limits.max_ttl;
    // A send that timed out could still arrive, and sending again would make a second letter.
    let options = LaneOptions::default().ttl(ttl).timeout(ttl).unfollowed().supervised();
    let options = options.dead_letter_of(message.sender().clone());
    let to = Address::dead_letters(message.to().agent.clone());
    let lane = AbandonOnDrop(roles.open_lane(to, options)?);
    let arrival = message.arrival();
    let original = OriginalMessage {
        id: arrival.id(),
        inbox: arrival.original().map_or(&arrival.to().inbox, |first| &first.inbox).clone(),
        sent_at: arrival.sent_at(),
        digest: arrival.first_digest(),
        attempts,
        reason: reason.into(),
    };
    let letter = Content { original: Some(original.into()), ..arrival.content() };
    lane.0.send_content(letter).await.map(drop)
}

/// Once nobody waits for it, its message is worth neither sending nor the memory to send it again.
struct AbandonOnDrop(Lane);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        self.0.abandon();
    }
}
