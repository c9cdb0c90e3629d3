//! Serves a socket over HTTP, within limits.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

/// The most connections, each of which holds a request's head and one answer. A further one takes
/// the place of the oldest, so clients that send nothing cannot keep another out.
const MAX_CONNECTIONS: usize = 64;
/// The most bytes in a request's line and headers.
const MAX_HEAD: usize = 16 << 10;
/// The pause after a failure to accept, which is mostly for want of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Answers one request on each connection, which lasts for at most `limit`. Dropping this ends
/// every connection.
pub async fn serve_http<F>(
    socket: TcpListener,
    limit: Duration,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) where
    F: Future<Output = Response<String>> + Send + 'static,
{
    let mut open = VecDeque::<AbortOnDropHandle<_>>::new();
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD);
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.pop_front();
        }
        let answer = answer.clone();
        let service = service_fn(move |request| {
            let response = answer(request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = timeout(limit, http.serve_connection(TokioIo::new(stream), service));
        open.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
    }
}
