//! An HTTP/1 connection to one host, over a stream.

use std::{future::pending, io, sync::Arc, time::Duration};

use hyper::{
    Request, Response, StatusCode,
    client::conn::http1::{Builder, SendRequest},
    header::{EXPECT, UPGRADE},
};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    body::ForwardedBody,
    head::{self, MAX_FIELDS, MAX_HEAD, Refusal},
    stream_io::StreamIo,
};
use crate::{bridge::after_grace, host::HostPort, socket::Socket, stream::Stream};

/// How long a body waits for the `100 Continue` that its request expects. An upstream need not send
/// one, and the proxy then sends its own.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it resets the stream.
pub(super) struct Upstream {
    pub host: HostPort,
    stream: Arc<Stream>,
    sender: SendRequest<ForwardedBody>,
    /// hyper's side of the connection. It ends with the bytes that it has read and not used.
    task: AbortOnDropHandle<hyper::Result<Vec<u8>>>,
    /// Cancelled once hyper has all of the latest request.
    request_taken: CancellationToken,
    /// Cancelled when the client has closed its side, which finishes the stream too.
    client_closed: CancellationToken,
}

/// Why a request has no response from its upstream.
#[derive(Debug, thiserror::Error)]
pub(super) enum UpstreamError {
    #[error("the request's body is cut short, or its chunks or trailers are not valid")]
    BadBody,
    #[error("the upstream's response is not HTTP/1, or its length is not clear")]
    BadResponse,
    #[error("{0}")]
    NoResponse(String),
}

impl Upstream {
    pub(super) async fn new(host: HostPort, stream: Stream) -> Self {
        let stream = Arc::new(stream);
        let client_closed = CancellationToken::new();
        let handshake = Builder::new()
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_headers(MAX_FIELDS)
            .max_header_size(MAX_HEAD)
            .max_buf_size(MAX_HEAD)
            .handshake(TokioIo::new(StreamIo::new(stream.clone(), client_closed.clone())));
        let (sender, connection) = handshake.await.expect("HTTP/1 has no handshake to fail");
        let task = AbortOnDropHandle::new(tokio::spawn(async {
            let parts = connection.without_shutdown().await?;
            Ok([&parts.read_buf[..], &parts.io.inner().unread[..]].concat())
        }));
        Self { host, stream, sender, task, request_taken: CancellationToken::new(), client_closed }
    }

    /// Sends a request, and waits for the head of its response. Both bodies go on meanwhile.
    pub(super) async fn send(
        &mut self,
        mut request: Request<ForwardedBody>,
        client: &Socket,
    ) -> Result<Response<ForwardedBody>, UpstreamError> {
        let upgrades = request.headers().contains_key(UPGRADE);
        wait_for_continue(&mut request);
        self.request_taken = request.body().taken.clone();
        self.sender.ready().await.map_err(|_| UpstreamError::no_response(&self.stream))?;
        let response = self.sender.send_request(request);
        let response = tokio::select! {
            biased;
            response = response => response,
            // A client that upgrades may have sent more before its close, which must go first.
            _ = self.watch(client), if !upgrades => return Err(UpstreamError::no_response(&self.stream)),
        };
        let (mut head, body) = match response {
            Ok(response) => response.into_parts(),
            Err(error) if error.is_user() => return Err(UpstreamError::BadBody),
            Err(error) if error.is_parse() => return Err(UpstreamError::BadResponse),
            Err(_) => return Err(UpstreamError::no_response(&self.stream)),
        };
        if head.status == StatusCode::SWITCHING_PROTOCOLS && !upgrades {
            return Err(UpstreamError::BadResponse);
        }
        head::rewrite_response(&mut head);
        Ok(Response::from_parts(head, ForwardedBody::new(body)))
    }

    /// Passes on the client's close, which is how it cancels a call. It returns only if the stream
    /// or the client is reset.
    pub(super) async fn watch(&self, client: &Socket) -> io::Error {
        let pass_on_close = async {
            self.request_taken.cancelled().await;
            match client.is_at_end().await {
                Ok(true) => self.client_closed.cancel(),
                Ok(false) => {}
                Err(error) => return error,
            }
            pending().await
        };
        tokio::select! {
            error = after_grace(pass_on_close) => error,
            error = after_grace(self.stream.flow.was_reset()) => error,
        }
    }

    /// Whether another request can follow. After an early response, nothing says whether the rest
    /// of the last one's body will come.
    pub(super) fn is_reusable(&self) -> bool {
        self.request_taken.is_cancelled() && !self.client_closed.is_cancelled()
    }

    /// Waits until the upstream closes, or sends bytes that nobody asked for.
    pub(super) async fn closed(&mut self) {
        if !self.task.is_finished() {
            (&mut self.task).await.ok();
        }
    }

    /// Finishes the stream, and resets it unless the upstream follows within `limit`.
    pub(super) async fn close(mut self, limit: Duration) {
        // Data after the stream's finish would end the whole session, so hyper stops first.
        self.task.abort();
        self.closed().await;
        self.stream.finish();
        timeout(limit, self.stream.recv()).await.ok();
    }

    /// The stream after an upgrade, and the bytes that followed the response.
    pub(super) async fn into_stream(self) -> io::Result<(Arc<Stream>, Vec<u8>)> {
        let unread = self.task.await?.map_err(io::Error::other)?;
        Ok((self.stream, unread))
    }
}

/// hyper tells a client to continue as soon as its body is read. So a body that expects that is not
/// read until the upstream has asked for it, and one that the upstream refuses is never sent.
fn wait_for_continue(request: &mut Request<ForwardedBody>) {
    let expectation = request.headers().get(EXPECT);
    if expectation.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"100-continue")) {
        let asked = CancellationToken::new();
        let wait = timeout(CONTINUE_TIMEOUT, asked.clone().cancelled_owned());
        request.body_mut().delay(async { wait.await.unwrap_or_default() });
        hyper::ext::on_informational(request, move |response| {
            if response.status() == StatusCode::CONTINUE {
                asked.cancel();
            }
        });
    }
}

impl UpstreamError {
    pub(super) fn no_response(stream: &Stream) -> Self {
        let closed = || "the upstream closed without a whole response".to_owned();
        Self::NoResponse(stream.flow.why_reset().map_or_else(closed, |why| why.to_string()))
    }
}

impl From<UpstreamError> for Refusal {
    fn from(failure: UpstreamError) -> Self {
        match failure {
            UpstreamError::BadBody => Self::new(StatusCode::BAD_REQUEST, failure),
            _ => Self::new(StatusCode::BAD_GATEWAY, failure),
        }
    }
}
