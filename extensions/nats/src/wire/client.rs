//! Puts the client library behind the sanitizer.
//!
//! async-nats buffers whatever length a server announces, and drops its connection at a header
//! that any agent can put in another's mailbox. It opens its own socket, so the way to stand
//! between it and the node is to be its server, on a loopback port that takes one connection.

use std::{io, net::Ipv4Addr, sync::Arc, time::Duration};

use antidote::Mutex;
use async_nats::{Auth, AuthError, Client, ConnectOptions, Message};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, copy_buf, split},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Login,
    sanitizer::{Op, read_line, read_op},
};

/// The bytes of messages that have been read from the node and not yet handled.
const BUDGET: usize = 4 << 20;
/// What a message counts for besides its payload.
const OVERHEAD: usize = 8 << 10;
/// The least time between two pings that are answered, since the answers queue if nobody reads.
const PING_GAP: Duration = Duration::from_millis(100);
const LOOPBACK_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct NodeClient {
    pub client: Client,
    pub budget: ReadBudget,
    /// It ends with the connection, and says why.
    pub task: AbortOnDropHandle<io::Error>,
}

/// Reading from the node pauses until messages are handed back to this.
#[derive(Clone)]
pub(crate) struct ReadBudget(Arc<Semaphore>);

impl ReadBudget {
    pub(crate) fn refund(&self, message: &Message) {
        self.0.add_permits(message.payload.len() + OVERHEAD);
    }
}

impl NodeClient {
    pub(crate) async fn open(login: Login) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?.to_string();
        // Whoever gets through is logged in, so the client shows a secret. It shows it once: a
        // second connection could only be to a stranger who has taken the port since.
        let secret = hex::encode(rand::random::<[u8; 16]>());
        let unshown = Mutex::new(Some(secret.clone()));
        let show = move |_| {
            let mut auth = Auth::new();
            auth.token = unshown.lock().take();
            async { auth.token.is_some().then_some(auth).ok_or(AuthError::new("it has ended")) }
        };
        let budget = ReadBudget(Arc::new(Semaphore::new(BUDGET)));
        let forwarding = forward(listener, secret, login, budget.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async {
            forwarding.await.err().unwrap_or(io::ErrorKind::UnexpectedEof.into())
        }));
        let options = ConnectOptions::with_auth_callback(show)
            .custom_inbox_prefix(crate::layout::ANSWERS)
            .connection_timeout(LOOPBACK_TIMEOUT)
            .max_reconnects(1)
            .client_capacity(32)
            .subscription_capacity(BUDGET / OVERHEAD);
        let client = options.connect(address).await.map_err(io::Error::other)?;
        Ok(Self { client, budget, task })
    }
}

async fn forward(
    listener: TcpListener,
    secret: String,
    login: Login,
    budget: ReadBudget,
) -> io::Result<()> {
    let local = timeout(LOOPBACK_TIMEOUT, accept_client(&listener, &secret)).await??;
    let (from_node, mut to_node) = split(login.stream);
    let (from_client, to_client) = split(local);
    let mut from_client = BufReader::with_capacity(64 << 10, from_client);
    tokio::select! {
        ended = copy_buf(&mut from_client, &mut to_node) => ended.map(drop),
        ended = sanitize(BufReader::with_capacity(64 << 10, from_node), to_client, budget) => ended,
    }
}

async fn accept_client(listener: &TcpListener, secret: &str) -> io::Result<BufReader<TcpStream>> {
    let (socket, _) = listener.accept().await?;
    socket.set_nodelay(true)?;
    let mut local = BufReader::new(socket);
    local.write_all(b"INFO {\"max_payload\":1048576,\"headers\":true}\r\n").await?;
    if !read_line(&mut local).await?.contains(secret) || read_line(&mut local).await? != "PING" {
        return Err(io::Error::other("another process connected to the link's loopback port"));
    }
    local.write_all(b"PONG\r\n").await?;
    Ok(local)
}

async fn sanitize(
    mut node: BufReader<impl AsyncRead + Unpin>,
    client: impl AsyncWrite + Unpin,
    budget: ReadBudget,
) -> io::Result<()> {
    let mut client = BufWriter::with_capacity(64 << 10, client);
    let mut next_ping = Instant::now();
    loop {
        match read_op(&mut node).await? {
            Op::Message(bytes, payload) => {
                let cost = payload + OVERHEAD;
                if budget.0.available_permits() < cost {
                    client.flush().await?;
                }
                budget.0.acquire_many(cost as u32).await.map_err(io::Error::other)?.forget();
                client.write_all(&bytes).await?;
            }
            Op::Ping if next_ping <= Instant::now() => {
                next_ping = Instant::now() + PING_GAP;
                client.write_all(b"PING\r\n").await?;
            }
            Op::Pong => client.write_all(b"PONG\r\n").await?,
            Op::Ping | Op::Info => {}
        }
        if node.buffer().is_empty() {
            client.flush().await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    #[tokio::test]
    async fn stranger_on_the_loopback_port_is_not_let_through() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        for (shown, is_admitted) in [("guess", false), ("secret", true)] {
            let mut local = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let greeting = format!("CONNECT {{\"auth_token\":\"{shown}\"}}\r\nPING\r\n");
            local.write_all(greeting.as_bytes()).await.unwrap();
            assert_eq!(accept_client(&listener, "secret").await.is_ok(), is_admitted);
        }
    }

    #[tokio::test]
    async fn flood_is_read_only_as_far_as_the_budget() {
        let flood = "PING\r\nMSG a 1 0\r\n\r\n".repeat(100);
        let (near, mut far) = duplex(1 << 20);
        let budget = Arc::new(Semaphore::new(3 * OVERHEAD));
        let sanitizing = sanitize(BufReader::new(flood.as_bytes()), near, ReadBudget(budget));
        assert!(timeout(Duration::from_millis(20), sanitizing).await.is_err());
        let mut passed = String::new();
        far.read_to_string(&mut passed).await.unwrap();
        assert_eq!(passed.matches("HMSG").count(), 3);
        assert!(passed.matches("PING").count() < 4);
    }
}
