//! An HTTP forward proxy that leads only into tunnels.
//!
//! A client may ask for another host on the connection that it has. So the proxy follows each
//! request and response to its end, and picks a stream again for every request.

pub(crate) mod body;
mod fields;
pub(crate) mod head;
mod hosts;

use std::{
    collections::BTreeMap,
    future::pending,
    io::{self, ErrorKind},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, BytesMut};
use mirrornet_common::Address;
use tokio::time::{sleep, timeout};

use self::{
    body::{BadFraming, Body},
    head::{Forward, MAX_HEAD, Refusal, Request, Response, Then},
};
use crate::{
    HostPort,
    bridge::{self, LAST_WORDS, Socket},
    dial::{Dialler, Unavailable},
    stream::Stream,
};
pub use hosts::{Hosts, Mapping};

/// Serves one client's connection to its end. `patience` bounds each wait for a close.
pub(crate) async fn serve(
    socket: Socket,
    hosts: &Hosts,
    diallers: &BTreeMap<Address, Arc<Dialler>>,
    patience: Duration,
) -> io::Result<()> {
    let mut client = Client { socket, unread: BytesMut::new(), patience };
    let mut kept: Option<(HostPort, Stream)> = None;
    loop {
        let next = client.next_request(kept.as_ref().map(|(_, stream)| stream)).await?;
        let reusable = |(host, _): &mut (HostPort, Stream)| matches!(&next, Ok(Some(next)) if next.host == *host && next.forward.is_some());
        let reused = kept.take_if(reusable);
        kept.take().into_iter().for_each(|(_, stream)| retire(stream, patience));
        let Request { host, forward, .. } = match next {
            Ok(Some(request)) => request,
            Ok(None) => return client.close().await,
            Err(refusal) => return client.refuse(refusal).await,
        };
        let mut reused = reused.map(|(_, stream)| stream);
        let (stream, after) = loop {
            let is_reused = reused.is_some();
            let stream = match reused.take() {
                Some(stream) => stream,
                None => match open(&host, hosts, diallers).await {
                    Ok(stream) => stream,
                    Err(refusal) => return client.refuse(refusal).await,
                },
            };
            let Some(request) = &forward else { return client.connect(stream).await };
            match client.exchange(request, &stream).await? {
                // The upstream may have closed an idle connection as the request was on its way.
                After::NoResponse if is_reused && request.is_repeatable => {}
                after => break (stream, after),
            }
        };
        match after {
            After::NextRequest => kept = Some((host, stream)),
            After::AnotherProtocol => return client.hand_over(stream).await,
            After::Close => {
                retire(stream, patience);
                return client.close().await;
            }
            After::NoResponse => return client.refuse(unanswered(stream)).await,
            After::Refuse(refusal) => {
                drop(stream);
                return client.refuse(refusal).await;
            }
        }
    }
}

async fn open(
    host: &HostPort,
    hosts: &Hosts,
    diallers: &BTreeMap<Address, Arc<Dialler>>,
) -> Result<Stream, Refusal> {
    let Some(address) = hosts.get(host) else {
        tracing::warn!("refused a request for {host}, which no --proxy names");
        let text = format!("{host} has no tunnel; `--proxy {host}=AGENT/INBOX` would give it one");
        return Err(Refusal::new("403 Forbidden", text));
    };
    diallers[address].open().await.map_err(|why| match why {
        Unavailable::Silent(..) => Refusal::new("504 Gateway Timeout", why),
        Unavailable::Refused(_) => Refusal::bad_gateway(why),
    })
}

fn unanswered(stream: Stream) -> Refusal {
    let why = stream.why_reset();
    Refusal::bad_gateway(why.as_deref().unwrap_or("the upstream closed without a whole response"))
}

/// Closes a stream that has nothing more to carry, and resets it if its upstream does not follow.
fn retire(stream: Stream, patience: Duration) {
    stream.finish();
    tokio::spawn(async move { timeout(patience, stream.recv()).await });
}

struct Client {
    socket: Socket,
    /// What has come from the client and has not been passed on.
    unread: BytesMut,
    patience: Duration,
}

/// What becomes of the client's connection after a request.
enum After {
    NextRequest,
    AnotherProtocol,
    Close,
    /// The stream ended before a response began.
    NoResponse,
    Refuse(Refusal),
}

impl Client {
    /// The next request, or `None` if the client or the `idle` stream's upstream has closed.
    async fn next_request(
        &mut self,
        idle: Option<&Stream>,
    ) -> io::Result<Result<Option<Request>, Refusal>> {
        loop {
            match Request::parse(&self.unread) {
                Ok(None) => {}
                Ok(Some(request)) => {
                    self.unread.advance(request.len);
                    return Ok(Ok(Some(request)));
                }
                Err(refusal) => return Ok(Err(refusal)),
            }
            let upstream = async {
                match idle {
                    Some(stream) => stream.recv().await,
                    None => pending().await,
                }
            };
            let goes_on = tokio::select! {
                biased;
                read = read(&self.socket, &mut self.unread) => read?,
                _ = upstream => false,
            };
            if !goes_on {
                return Ok(Ok(None));
            }
        }
    }

    /// Passes a request on and its response back, both at once.
    async fn exchange(&mut self, request: &Forward, stream: &Stream) -> io::Result<After> {
        let Self { socket, unread, .. } = self;
        let mut body = request.body;
        let mut has_begun = false;
        let after = {
            let send = async {
                stream.send(&request.head).await?;
                send_body(socket, unread, &mut body, stream).await
            };
            let mut respond = pin!(respond(socket, request, stream, &mut has_begun));
            let error = tokio::select! {
                biased;
                after = &mut respond => Ok(after),
                Err(error) = send => Err(error),
                error = stream.was_reset() => Err(error),
                error = async {
                    let error = socket.failed().await;
                    sleep(LAST_WORDS).await;
                    error
                } => Err(error),
            };
            match error {
                Ok(after) => after,
                Err(error) => timeout(LAST_WORDS, respond).await.unwrap_or(Err(error)),
            }
        };
        match after {
            // After an early answer, nothing says whether the rest of the body will come.
            Ok(After::NextRequest | After::AnotherProtocol) if body != Body::Done => {
                Ok(After::Close)
            }
            Err(error) if !has_begun && error.kind() == ErrorKind::InvalidData => {
                Ok(After::Refuse(Refusal::bad("the request's chunks or trailers are not valid")))
            }
            Err(_) if !has_begun && stream.why_reset().is_some() => Ok(After::NoResponse),
            after => after,
        }
    }

    /// Answers a `CONNECT`, once the other end has reached its upstream.
    async fn connect(self, stream: Stream) -> io::Result<()> {
        if !stream.connected().await {
            return self.refuse(unanswered(stream)).await;
        }
        self.socket.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
        self.hand_over(stream).await
    }

    /// Gives the connection to the stream for good.
    async fn hand_over(self, stream: Stream) -> io::Result<()> {
        stream.send(&self.unread).await?;
        bridge::join(self.socket, stream).await
    }

    async fn refuse(self, refusal: Refusal) -> io::Result<()> {
        self.socket.write_all(refusal.response().as_bytes()).await?;
        self.close().await
    }

    /// Reads to the client's end first, since closing on unread bytes would reset the connection
    /// under the last response.
    async fn close(mut self) -> io::Result<()> {
        self.socket.finish()?;
        let drain = async {
            while read(&self.socket, &mut self.unread).await? {
                self.unread.clear();
            }
            Ok::<(), io::Error>(())
        };
        timeout(self.patience, drain).await.unwrap_or(Ok(()))?;
        self.socket.close()
    }
}

/// Sends a request's body, then watches for the client's close, which is how it cancels a call.
/// `body` is what the upstream has not been sent.
async fn send_body(
    socket: &Socket,
    unread: &mut BytesMut,
    body: &mut Body,
    stream: &Stream,
) -> io::Result<()> {
    loop {
        let mut rest = *body;
        let len = rest.advance(unread)?;
        stream.send(&unread[..len]).await?;
        unread.advance(len);
        *body = rest;
        if unread.len() >= MAX_HEAD {
            return Ok(());
        }
        if !read(socket, unread).await? {
            // Requests that wait their turn may still need the stream.
            if *body != Body::Done || unread.is_empty() {
                stream.finish();
            }
            return Ok(());
        }
    }
}

/// Writes the response to `request` as it comes. Until it `has_begun`, the proxy can give its own.
async fn respond(
    socket: &Socket,
    request: &Forward,
    stream: &Stream,
    has_begun: &mut bool,
) -> io::Result<After> {
    let mut unread = BytesMut::new();
    let more = async |unread: &mut BytesMut| {
        let block = stream.recv().await?;
        Ok::<_, io::Error>(block.map(|block| unread.extend_from_slice(&block)).is_some())
    };
    let (mut body, closes) = loop {
        let Response { len, head, then } = match Response::parse(&unread, request) {
            Ok(Some(response)) => response,
            Ok(None) if more(&mut unread).await? => continue,
            Ok(None) => return Ok(After::NoResponse),
            Err(BadFraming) => {
                let text = "the upstream's response is not HTTP/1, or its length is not clear";
                return Ok(After::Refuse(Refusal::bad_gateway(text)));
            }
        };
        *has_begun = true;
        unread.advance(len);
        socket.write_all(&head).await?;
        match then {
            Then::AnotherResponse => *has_begun = false,
            Then::Body { body, closes } => break (body, closes),
            Then::AnotherProtocol => {
                return socket.write_all(&unread).await.map(|()| After::AnotherProtocol);
            }
        }
    };
    loop {
        let len = body.advance(&unread)?;
        socket.write_all(&unread.split_to(len)).await?;
        if body == Body::Done {
            // Bytes that nobody asked for must not pass for the next response.
            return Ok(if closes || !unread.is_empty() {
                After::Close
            } else {
                After::NextRequest
            });
        }
        if !more(&mut unread).await? {
            return socket.write_all(&unread).await.map(|()| After::Close);
        }
    }
}

/// Reads more, and says whether there was any.
async fn read(socket: &Socket, unread: &mut BytesMut) -> io::Result<bool> {
    unread.reserve(MAX_HEAD / 2);
    Ok(socket.read(unread).await? > 0)
}

impl From<BadFraming> for io::Error {
    fn from(_: BadFraming) -> Self {
        tracing::warn!("ended a proxy connection: a body's chunks or trailers are not valid");
        ErrorKind::InvalidData.into()
    }
}
