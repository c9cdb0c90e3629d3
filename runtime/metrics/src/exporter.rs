//! Serves a node's endpoints on its port.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use hyper::{Request, body::Incoming};
use mirrornet_common::Name;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{endpoints::Endpoints, http::serve_http, page::Source, port::Port};

/// How long a connection lasts, from its first byte to the last of its one answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves `/metrics`, `/healthz` and `/readyz` until it is closed or dropped.
pub struct Exporter {
    address: SocketAddr,
    endpoints: Arc<Endpoints>,
    stop: DropGuard,
    task: TaskTracker,
}

impl Exporter {
    /// Serves, on the current Tokio runtime, what each source says of the node named with it.
    pub fn start(Port { socket, address }: Port, sources: Vec<(Name, Arc<dyn Source>)>) -> Self {
        let endpoints = Arc::new(Endpoints::default());
        endpoints.sources.lock().extend(sources);
        let stop = CancellationToken::new();
        let task = TaskTracker::new();
        let served = endpoints.clone();
        let answer = move |request: Request<Incoming>| {
            let endpoints = served.clone();
            async move { endpoints.answer(request.method(), request.uri().path()).await }
        };
        let serving = serve_http(socket, CONNECTION_TIMEOUT, answer);
        task.spawn(stop.clone().run_until_cancelled_owned(serving));
        task.close();
        tracing::info!(event = "metrics", %address, "metrics are at http://{address}/metrics");
        Self { address, endpoints, stop: stop.drop_guard(), task }
    }

    /// Serves one more source from now on, under the name of its node.
    pub fn add(&self, node: Name, source: Arc<dyn Source>) {
        self.endpoints.sources.lock().push((node, source));
    }

    /// The address that was bound, with the port that the system chose if it was 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Stops serving, and waits until the port is free.
    pub async fn close(&self) {
        self.stop.token().cancel();
        self.task.wait().await;
    }
}
