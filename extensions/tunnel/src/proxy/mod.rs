//! An HTTP forward proxy that leads only into tunnels.
//!
//! hyper reads each client's requests here, and writes them again to an `upstream` over a stream.
//! A client may ask for another host on the connection that it has, so the [`Forwarder`] picks the
//! stream anew for every request. `head` has what changes on the way, and `body` what does not.

mod body;
pub mod head;
mod stream_io;
mod upstream;

use std::{collections::BTreeMap, future::pending, io, sync::Arc, time::Duration};

use http_body_util::Either;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Incoming},
    ext::ReasonPhrase,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use mirrornet_common::Address;
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    sync::{mpsc, oneshot},
};

use self::{
    body::ForwardedBody,
    head::{MAX_FIELDS, MAX_HEAD, Refusal},
    upstream::{Upstream, UpstreamError},
};
use crate::{
    bridge::{self, after_grace},
    dialer::SessionOpener,
    error::ConnectionError,
    host::{HostPort, Hosts},
    socket::Socket,
    stream::Stream,
};

/// Serves one client's connection to its end. `timeout` bounds each wait for a close.
pub(crate) async fn serve(
    socket: Socket,
    hosts: &Hosts,
    dialers: &BTreeMap<Address, Arc<SessionOpener>>,
    timeout: Duration,
) -> io::Result<()> {
    // hyper reads a request only once the last has been answered, so there is always room.
    let (queue, requests) = mpsc::channel(1);
    let service = service_fn(move |request| {
        let (reply, response) = oneshot::channel();
        queue.try_send((request, reply)).ok();
        response
    });
    let mut connection = http1::Builder::new()
        .half_close(true)
        .auto_date_header(false)
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_headers(MAX_FIELDS)
        .max_header_size(MAX_HEAD)
        .max_buf_size(MAX_HEAD)
        .serve_connection(TokioIo::new(&socket), service);
    let mut forwarder =
        Forwarder { client: &socket, hosts, dialers, timeout, upstream: None, switched: None };
    let served = tokio::select! {
        biased;
        served = &mut connection => served,
        upstream_closed = forwarder.run(requests) => {
            upstream_closed?;
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await
        }
    };
    if let Err(error) = served {
        // hyper has itself answered a head that is not valid, unless it is that of HTTP/2.
        let is_answered = error.is_parse() && !error.is_parse_version_h2();
        if !is_answered && !error.is_incomplete_message() {
            return Err(io::Error::other(error));
        }
    }
    let from_client = connection.into_parts().read_buf;
    if let Some((stream, from_upstream)) = forwarder.finish().await? {
        (&socket).write_all(&from_upstream).await?;
        stream.send(&from_client).await?;
        return bridge::join(socket, &stream).await;
    }
    // Closing on unread bytes would reset the connection under the last response.
    tokio::time::timeout(timeout, copy(&mut &socket, &mut sink())).await.unwrap_or(Ok(0))?;
    socket.close()
}

/// A response from an upstream, or one of the proxy's own.
type ProxyResponse = Response<Either<ForwardedBody, String>>;
type Reply = oneshot::Sender<ProxyResponse>;

/// Answers one client's requests in turn, each over a stream to the host that it names.
struct Forwarder<'a> {
    client: &'a Socket,
    hosts: &'a Hosts,
    dialers: &'a BTreeMap<Address, Arc<SessionOpener>>,
    timeout: Duration,
    /// The connection that has the request in progress, or that is kept from the last one.
    upstream: Option<Upstream>,
    /// Set by the last response of a connection that goes on in another protocol.
    switched: Option<Switched>,
}

enum Switched {
    Connected(Stream),
    Upgraded(Upstream),
}

impl Forwarder<'_> {
    /// Answers requests until an upstream closes the connection that was kept for the next one.
    /// After an error, both connections are to be reset.
    async fn run(
        &mut self,
        mut requests: mpsc::Receiver<(Request<Incoming>, Reply)>,
    ) -> io::Result<()> {
        let client = self.client;
        loop {
            let upstream_closed = async {
                match &mut self.upstream {
                    Some(upstream) => upstream.closed().await,
                    None => pending().await,
                }
            };
            let (request, reply) = tokio::select! {
                biased;
                Some(next) = requests.recv() => next,
                () = upstream_closed => return Ok(()),
            };
            tokio::select! {
                biased;
                error = after_grace(client.failed()) => return Err(error),
                answered = self.answer(request, reply) => answered?,
            }
        }
    }

    /// Closes any connection that was kept. If the client goes on in another protocol, it returns
    /// the stream for that, and the bytes that have already been read from it.
    async fn finish(mut self) -> io::Result<Option<(Arc<Stream>, Vec<u8>)>> {
        self.close_upstream();
        Ok(match self.switched {
            Some(Switched::Connected(stream)) => Some((Arc::new(stream), Vec::new())),
            Some(Switched::Upgraded(upstream)) => Some(upstream.into_stream().await?),
            None => None,
        })
    }

    /// Gives hyper the response to a request, and waits until it has taken all of the body.
    async fn answer(&mut self, request: Request<Incoming>, reply: Reply) -> io::Result<()> {
        let version = request.version();
        let response = match *request.method() {
            Method::CONNECT => self.connect(request).await,
            _ => self.forward(request).await,
        };
        let mut response = response.unwrap_or_else(|it| it.into_response().map(Either::Right));
        // With this, hyper keeps no connection of an HTTP/1.0 client.
        *response.version_mut() = version;
        let taken = match response.body() {
            Either::Left(body) => Some(body.taken.clone()),
            Either::Right(_) => None,
        };
        reply.send(response).ok();
        if let Some((upstream, taken)) = self.upstream.as_ref().zip(taken) {
            tokio::select! {
                biased;
                () = taken.cancelled() => {}
                error = upstream.watch(self.client) => return Err(error),
            }
            if !upstream.is_reusable() {
                self.close_upstream();
            }
        }
        Ok(())
    }

    /// Answers a `CONNECT`, once the other end has reached its upstream.
    async fn connect(&mut self, request: Request<Incoming>) -> Result<ProxyResponse, Refusal> {
        self.close_upstream();
        let stream = self.open(&head::connect_target(request.uri())?).await?;
        if !stream.flow.connected().await {
            return Err(UpstreamError::no_response(&stream).into());
        }
        self.switched = Some(Switched::Connected(stream));
        let mut response = Response::new(Either::Right(String::new()));
        response.extensions_mut().insert(ReasonPhrase::from_static(b"Connection established"));
        Ok(response)
    }

    async fn forward(&mut self, request: Request<Incoming>) -> Result<ProxyResponse, Refusal> {
        let (mut head, body) = request.into_parts();
        let host = head::rewrite_request(&mut head)?;
        let mut kept = self.upstream.take_if(|upstream| upstream.host == host);
        self.close_upstream();
        // The upstream may close a kept connection while the request is on its way. One that changes
        // nothing and has no body is then sent again.
        let is_safe = matches!(head.method, Method::GET | Method::HEAD | Method::OPTIONS);
        let mut repeat = (kept.is_some() && is_safe && body.is_end_stream()).then(|| head.clone());
        let mut request = Request::from_parts(head, ForwardedBody::new(body));
        loop {
            let mut upstream = match kept.take() {
                Some(upstream) => upstream,
                None => Upstream::new(host.clone(), self.open(&host).await?).await,
            };
            match (upstream.send(request, self.client).await, repeat.take()) {
                (Ok(response), _) => {
                    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                        self.switched = Some(Switched::Upgraded(upstream));
                    } else {
                        self.upstream = Some(upstream);
                    }
                    return Ok(response.map(Either::Left));
                }
                (Err(UpstreamError::NoResponse(_)), Some(head)) => {
                    request = Request::from_parts(head, ForwardedBody::default());
                }
                (Err(failure), _) => return Err(failure.into()),
            }
        }
    }

    async fn open(&self, host: &HostPort) -> Result<Stream, Refusal> {
        let Some(address) = self.hosts.get(host) else {
            tracing::warn!("refused a request for {host}, which no --proxy names");
            let text =
                format!("{host} has no tunnel; `--proxy {host}=AGENT/INBOX` would give it one");
            return Err(Refusal::new(StatusCode::FORBIDDEN, text));
        };
        self.dialers[address].open().await.map_err(|why| match why {
            ConnectionError::Silent(_) => Refusal::new(StatusCode::GATEWAY_TIMEOUT, why),
            _ => Refusal::new(StatusCode::BAD_GATEWAY, why),
        })
    }

    fn close_upstream(&mut self) {
        if let Some(upstream) = self.upstream.take() {
            tokio::spawn(upstream.close(self.timeout));
        }
    }
}
