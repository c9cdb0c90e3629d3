//! An HTTP forward proxy that leads only into tunnels.
//!
//! A client may ask for another host on the connection that it has. So the proxy follows each
//! request and response to its end, and picks a stream again for every request.

mod body;
mod head;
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
        let stream = match reused {
            Some((_, stream)) => stream,
            None => match open(&host, hosts, diallers).await {
                Ok(stream) => stream,
                Err(refusal) => return client.refuse(refusal).await,
            },
        };
        let Some(request) = forward else {
            client.socket.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            return client.hand_over(stream).await;
        };
        match client.exchange(&request, &stream).await? {
            After::NextRequest => kept = Some((host, stream)),
            After::AnotherProtocol => return client.hand_over(stream).await,
            After::Close => {
                retire(stream, patience);
                return client.close().await;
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
        Unavailable::Refused(_) => Refusal::new("502 Bad Gateway", why),
    })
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

/// What becomes of the client's connection after a response.
enum After {
    NextRequest,
    AnotherProtocol,
    Close,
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
                unasked = upstream => unasked.map(|_| false)?,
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
        let after = {
            let send = async {
                stream.send(&request.head).await?;
                send_body(socket, unread, &mut body, stream).await
            };
            let mut respond = pin!(respond(socket, request, stream));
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
                Ok(after) => after?,
                Err(error) => timeout(LAST_WORDS, respond).await.map_err(|_| error)??,
            }
        };
        // After an early answer, nothing says whether the rest of the body will come.
        Ok(if body == Body::Done { after } else { After::Close })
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

/// Writes the response to `request` as it comes.
async fn respond(socket: &Socket, request: &Forward, stream: &Stream) -> io::Result<After> {
    let mut unread = BytesMut::new();
    let more = async |unread: &mut BytesMut| {
        let block = stream.recv().await?;
        Ok::<_, io::Error>(block.map(|block| unread.extend_from_slice(&block)).is_some())
    };
    let (mut body, closes) = loop {
        let Some(Response { len, then }) = Response::parse(&unread, request)? else {
            if more(&mut unread).await? {
                continue;
            }
            return socket.write_all(&unread).await.map(|()| After::Close);
        };
        socket.write_all(&unread.split_to(len)).await?;
        match then {
            Then::AnotherResponse => {}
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
        tracing::warn!("reset a proxy connection: a request or a response is not valid HTTP/1");
        ErrorKind::InvalidData.into()
    }
}
