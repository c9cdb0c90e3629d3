//! Sends bob one message after another, and records how the relays voted on each.

use std::time::Duration;

use mirrornet_console::demo::{DemoState, Vote};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::traffic::Agents;
use crate::cli::failure::Result;
use crate::{LaneOptions, Message, Name};

const INTERVAL: Duration = Duration::from_millis(1500);
/// How long a message gets to be stored, and then to arrive, before the next is sent.
const PATIENCE: Duration = Duration::from_secs(2);
/// Delivery waits for no more than a majority, so bob gives the other votes this long to come.
const LATE_VOTES: Duration = Duration::from_millis(150);
/// One that the liars have blocked is soon gone from the relays.
const TTL: Duration = Duration::from_secs(20);
const ROWS: usize = 7;

const TASKS: [&str; 5] =
    ["Pay invoice", "Merge pull request", "Close ticket", "Ship build", "Refund order"];

/// Returns only if bob's inbox fails.
pub(super) async fn run(agents: &Agents, state: &watch::Sender<DemoState>) -> Result {
    let inbox = agents.bob.inbox().await?;
    for (number, task) in (1041..).zip(TASKS.iter().cycle()) {
        let next = Instant::now() + INTERVAL;
        let text = format!("{task} {number}.");
        let options = LaneOptions::default().ttl(TTL).timeout(PATIENCE);
        let earlier_dissent = inbox.dissent();
        let sent = agents.alice.send_with("bob", text.clone(), options).await;
        let id = sent.ok().map(|sent| sent.id.to_string());
        let mut vote = Vote {
            number,
            id,
            text,
            is_delivered: false,
            agreed: Default::default(),
            dissented: Default::default(),
        };
        let deadline = Instant::now() + PATIENCE;
        while !vote.is_delivered
            && let Ok(message) = timeout_at(deadline, inbox.recv()).await
        {
            let message = message?;
            inbox.ack(&message);
            record(&mut vote, &message);
            state.send_modify(|it| it.votes.iter_mut().for_each(|late| record(late, &message)));
        }
        sleep(LATE_VOTES).await;
        let fresh = inbox.dissent().into_iter().filter(|it| !earlier_dissent.contains(it));
        let late = fresh.map(|it| it.relay.to_string()).filter(|it| !vote.agreed.contains(it));
        vote.dissented.extend(late);
        state.send_modify(|state| {
            state.votes.push_front(vote);
            state.votes.truncate(ROWS);
        });
        sleep_until(next).await;
    }
    Ok(())
}

/// Fills in a vote if this is its message, byte for byte.
fn record(vote: &mut Vote, message: &Message) {
    if message.payload().bytes() == vote.text.as_bytes() {
        vote.is_delivered = true;
        vote.agreed = message.agreed().iter().map(Name::to_string).collect();
        vote.dissented = message.dissented().iter().map(Name::to_string).collect();
    }
}
