//! Answers one client's requests in turn, each over a stream to the host that it names.

use std::{collections::BTreeMap, future::pending, io, sync::Arc, time::Duration};

use http_body_util::Either;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Incoming},
    ext::ReasonPhrase,
};
use mirrornet_common::Address;
use tokio::sync::{mpsc, oneshot};

use super::{
    body::ForwardedBody,
    head::{self, Refusal},
    hosts::Hosts,
    upstream::{Failure, Upstream},
};
use crate::{
    bridge::after_grace,
    dialer::{Dialer, Unavailable},
    host::HostPort,
    socket::Socket,
    stream::Stream,
};

/// A response from an upstream, or one of the proxy's own.
type ProxyResponse = Response<Either<ForwardedBody, String>>;
type Reply = oneshot::Sender<ProxyResponse>;

pub(super) struct Forwarder<'a> {
    client: &'a Socket,
    hosts: &'a Hosts,
    dialers: &'a BTreeMap<Address, Arc<Dialer>>,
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

impl<'a> Forwarder<'a> {
    pub(super) fn new(
        client: &'a Socket,
        hosts: &'a Hosts,
        dialers: &'a BTreeMap<Address, Arc<Dialer>>,
        timeout: Duration,
    ) -> Self {
        Self { client, hosts, dialers, timeout, upstream: None, switched: None }
    }

    /// Answers requests until an upstream closes the connection that was kept for the next one.
    /// After an error, both connections are to be reset.
    pub(super) async fn run(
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
    pub(super) async fn finish(mut self) -> io::Result<Option<(Arc<Stream>, Vec<u8>)>> {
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
            Either::Left(body) => Some(body.taken()),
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
        if !stream.connected().await {
            return Err(Failure::no_response(&stream).into());
        }
        self.switched = Some(Switched::Connected(stream));
        let mut response = Response::new(Either::Right(String::new()));
        response.extensions_mut().insert(ReasonPhrase::from_static(b"Connection established"));
        Ok(response)
    }

    async fn forward(&mut self, request: Request<Incoming>) -> Result<ProxyResponse, Refusal> {
        let (mut head, body) = request.into_parts();
        let host = head::rewrite_request(&mut head)?;
        let mut kept = self.upstream.take_if(|upstream| *upstream.host() == host);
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
                    match response.status() {
                        StatusCode::SWITCHING_PROTOCOLS => {
                            self.switched = Some(Switched::Upgraded(upstream))
                        }
                        _ => self.upstream = Some(upstream),
                    }
                    return Ok(response.map(Either::Left));
                }
                (Err(Failure::NoResponse(_)), Some(head)) => {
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
            Unavailable::Silent(..) => Refusal::new(StatusCode::GATEWAY_TIMEOUT, why),
            Unavailable::Refused(_) => Refusal::new(StatusCode::BAD_GATEWAY, why),
        })
    }

    fn close_upstream(&mut self) {
        if let Some(upstream) = self.upstream.take() {
            tokio::spawn(upstream.close(self.timeout));
        }
    }
}
