//! How the page of `mirror demo --console` reaches the relays that the demo runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use crate::reading::Outcome;

/// The console's end of a demo.
pub struct Demo {
    /// What the page shows of it.
    pub state: watch::Receiver<DemoState>,
    /// Where a visitor's orders go.
    pub orders: mpsc::Sender<Order>,
}

/// What the demo's relays have been told to do, and how they voted.
#[derive(Clone, Default, Serialize)]
pub struct DemoState {
    /// By each relay's name.
    pub relays: BTreeMap<String, Conduct>,
    /// On the last few messages, the latest first.
    pub votes: VecDeque<Vote>,
}

/// What a relay of the demo does.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conduct {
    /// It is an ordinary relay.
    Honest,
    /// It rewrites every message.
    Lying,
    /// It is not running.
    Dead,
}

/// One message, as its receiver saw it.
#[derive(Clone, Serialize)]
pub struct Vote {
    /// Its place among those that the demo has sent.
    pub number: u64,
    /// `None` if no majority stored it.
    pub id: Option<String>,
    /// What was sent.
    pub text: String,
    /// Whether exactly that has arrived.
    pub is_delivered: bool,
    /// The relays that voted for it.
    pub agreed: BTreeSet<String>,
    /// The relays that voted for something else.
    pub dissented: BTreeSet<String>,
}

/// A visitor's wish for one relay.
pub struct Order {
    /// The name that the page gave, which may be no relay's.
    pub relay: String,
    /// What it is to do from now on.
    pub conduct: Conduct,
    /// Takes the outcome, with a clause for the visitor if it failed.
    pub done: oneshot::Sender<Result<(), String>>,
}

impl Demo {
    pub(crate) async fn order(&self, relay: String, conduct: Conduct) -> Outcome {
        let (done, outcome) = oneshot::channel();
        self.orders.send(Order { relay, conduct, done }).await.ok();
        outcome.await.map_err(|_| "the demo has ended")?
    }
}
