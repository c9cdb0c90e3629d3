//! Serves a port over HTTP, within limits.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use hyper::{Request, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use mirrornet_common::Name;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::{AbortOnDropHandle, TaskTracker},
};

use crate::{endpoints::Endpoints, page::Source, port::Port};

/// The most connections, each of which holds a request's head and one answer. A further one takes
/// the place of the oldest, so clients that send nothing cannot keep a scrape out.
const MAX_CONNECTIONS: usize = 64;
/// The most bytes in a request's line and headers.
const MAX_HEAD: usize = 16 << 10;
/// How long a connection lasts, from its first byte to the last of its one answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failure to accept, which is mostly for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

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
        task.spawn(stop.clone().run_until_cancelled_owned(accept(socket, endpoints.clone())));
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

/// Dropping this ends every connection.
async fn accept(socket: TcpListener, endpoints: Arc<Endpoints>) {
    let mut open = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.pop_front();
        }
        open.push_back(AbortOnDropHandle::new(tokio::spawn(serve(stream, endpoints.clone()))));
    }
}

async fn serve(stream: TcpStream, endpoints: Arc<Endpoints>) {
    let service = service_fn(|request: Request<_>| {
        let endpoints = &endpoints;
        async move {
            Ok::<_, Infallible>(endpoints.answer(request.method(), request.uri().path()).await)
        }
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD);
    timeout(CONNECTION_TIMEOUT, http.serve_connection(TokioIo::new(stream), service)).await.ok();
}
