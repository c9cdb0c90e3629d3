//! A page that shows a network to its operator, as one agent sees it.
//!
//! A [`Listener`] binds loopback, and `access` decides whom the `server` answers. The page is the
//! `assets`, which are the files of `page/`, and it puts its questions to the `api`. That answers
//! from a `reading` of each subject, so the load on the relays does not grow with the pages open.

mod access;
mod agents;
mod api;
mod assets;
mod dead;
pub mod demo;
mod held;
mod history;
mod listener;
mod mail;
mod overview;
mod paging;
mod purges;
mod queues;
mod reading;
mod server;

use std::{sync::Arc, time::Duration};

use mirrornet_agent::Agent;
use mirrornet_metrics::serve_http;
use tokio::sync::watch;

pub use self::listener::{ListenError, Listener};
use self::{api::Api, server::Server};

/// What a console shows.
pub struct Console {
    /// Whose eyes it sees with. None of its inboxes is opened but that of its dead letters.
    pub agent: Arc<Agent>,
    /// The latest check of the relays, as `mirror status --json` prints it, or null before any.
    pub status: watch::Receiver<serde_json::Value>,
    /// The least time between two readings of anything else.
    pub interval: Duration,
    /// The relays that a visitor may tamper with, if this is the demo.
    pub demo: Option<demo::Demo>,
}

impl Console {
    /// Serves the page until this is dropped.
    pub async fn serve(self, listener: Listener) {
        let api = Arc::new(Api::new(self));
        let server = Arc::new(Server::new(listener.token, api.clone()));
        let answer = move |request| server.clone().answer(request);
        tokio::join!(api.keep_reading(), serve_http(listener.socket, server::TIMEOUT, answer));
    }
}
