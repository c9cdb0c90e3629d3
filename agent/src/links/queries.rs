//! The questions that an agent has asked its relays, until each has its answer.

use std::collections::{BTreeMap, VecDeque};

use antidote::Mutex;
use mirrornet_common::{
    Frame, PublicKey,
    frame::query::{Query, Response},
};
use mirrornet_transport::LinkWaker;
use tokio::sync::oneshot;

pub(crate) struct Queries {
    state: Mutex<QueriesState>,
    waker: LinkWaker,
}

#[derive(Default)]
struct QueriesState {
    last_token: u64,
    relays: BTreeMap<PublicKey, Unanswered>,
}

#[derive(Default)]
struct Unanswered {
    unsent: VecDeque<(u64, Query)>,
    askers: BTreeMap<u64, oneshot::Sender<Response>>,
}

impl Queries {
    pub(super) fn new(waker: LinkWaker) -> Self {
        Self { state: Mutex::default(), waker }
    }

    /// Asks a relay once. `None` means that its connection has ended or begun meanwhile.
    pub(crate) async fn ask(&self, relay: PublicKey, query: Query) -> Option<Response> {
        let (asker, response) = oneshot::channel();
        {
            let mut state = self.state.lock();
            state.last_token += 1;
            let token = state.last_token;
            let Unanswered { unsent, askers } = state.relays.entry(relay).or_default();
            // A relay that never answers must not cost memory for every question that it was asked.
            askers.retain(|_, asker| !asker.is_closed());
            unsent.retain(|(token, _)| askers.contains_key(token));
            askers.insert(token, asker);
            unsent.push_back((token, query));
        }
        self.waker.wake([relay]);
        response.await.ok()
    }

    pub(super) fn reset(&self, relay: PublicKey) {
        self.state.lock().relays.remove(&relay);
    }

    pub(super) fn handle_response(&self, relay: PublicKey, token: u64, response: Response) {
        let asker =
            self.state.lock().relays.get_mut(&relay).and_then(|it| it.askers.remove(&token));
        asker.map(|asker| asker.send(response));
    }

    pub(super) fn poll_frame(&self, relay: PublicKey) -> Option<Frame> {
        let (token, query) = self.state.lock().relays.get_mut(&relay)?.unsent.pop_front()?;
        Some(Frame::Query(token, query.into()))
    }
}
