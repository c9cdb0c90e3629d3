//! A client that sends any command of NATS's protocol to the test's own cluster.

use std::{net::SocketAddr, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use mirrornet_common::{Frame, Vote};
use mirrornet_harness::{Net, TIMEOUT};
use mirrornet_nats::{Login, log_in};
use mirrornet_topology::keyfile;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt},
    runtime::{Builder, Runtime},
    time::timeout,
};

const ANSWER: &str = "mirror1.answer.raw";

pub(crate) struct RawClient {
    login: Login,
    runtime: Runtime,
}

/// A message, or an error in `line`, which is empty once the connection has ended.
#[derive(Debug, Default)]
pub(crate) struct ServerMessage {
    pub(crate) line: String,
    pub(crate) headers: String,
    pub(crate) payload: Vec<u8>,
}

impl RawClient {
    pub(crate) fn log_in(
        net: &Net,
        address: SocketAddr,
        name: &str,
        certificate: Option<Vec<u8>>,
    ) -> Result<Self, String> {
        let key = |name| keyfile::read(net.path(&format!("keys/{name}.key"))).unwrap();
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let own = key(name);
        let login = runtime.block_on(log_in(address, key("r3").public(), &own, certificate));
        let mut raw = Self { login: login.map_err(|outage| outage.text)?, runtime };
        raw.subscribe(ANSWER);
        Ok(raw)
    }

    pub(crate) fn subscribe(&mut self, subject: &str) {
        self.write(format!("SUB {subject} {}\r\n", rand::random::<u32>()).as_bytes());
    }

    pub(crate) fn ask(&mut self, subject: &str, payload: &str) -> ServerMessage {
        self.put(subject, b"", payload.as_bytes())
    }

    /// Like [`ask`](Self::ask), for a question that a cluster may drop.
    pub(crate) fn try_ask(&mut self, subject: &str, payload: &str) -> Option<ServerMessage> {
        self.publish(subject, ANSWER, b"", payload.as_bytes());
        self.next_within(Duration::from_secs(5))
    }

    /// Publishes with these lines of headers, and returns what comes next.
    pub(crate) fn put(&mut self, subject: &str, headers: &[u8], payload: &[u8]) -> ServerMessage {
        self.publish(subject, ANSWER, headers, payload);
        self.next()
    }

    pub(crate) fn publish(&mut self, subject: &str, reply: &str, headers: &[u8], payload: &[u8]) {
        let headers = [b"NATS/1.0\r\n", headers, b"\r\n"].concat();
        let head = headers.len();
        let total = headers.len() + payload.len();
        let line = format!("HPUB {subject} {reply} {head} {total}\r\n");
        self.write(&[line.as_bytes(), &headers, payload, b"\r\n"].concat());
    }

    pub(crate) fn next(&mut self) -> ServerMessage {
        self.next_within(TIMEOUT).expect("no answer")
    }

    fn next_within(&mut self, limit: Duration) -> Option<ServerMessage> {
        let stream = &mut self.login.stream;
        let next = async {
            loop {
                let mut line = String::new();
                stream.read_line(&mut line).await.unwrap();
                let number =
                    |back| line.split_whitespace().nth_back(back).unwrap().parse().unwrap();
                let (head, total): (usize, usize) = match line.split_whitespace().next() {
                    Some("MSG") => (0, number(0)),
                    Some("HMSG") => (number(1), number(0)),
                    Some("PING" | "INFO") => continue,
                    _ => return ServerMessage { line, ..ServerMessage::default() },
                };
                let mut bytes = vec![0; total + 2];
                stream.read_exact(&mut bytes).await.unwrap();
                let headers = String::from_utf8_lossy(&bytes[..head]).into();
                return ServerMessage { line, headers, payload: bytes[head..total].into() };
            }
        };
        self.runtime.block_on(async { timeout(limit, next).await }).ok()
    }

    /// The server may have closed the connection, which [`next`](Self::next) then reports.
    fn write(&mut self, bytes: &[u8]) {
        let stream = &mut self.login.stream;
        self.runtime
            .block_on(async { stream.write_all(bytes).await.and(stream.flush().await) })
            .ok();
    }
}

impl ServerMessage {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap_or_else(|_| panic!("{self:?} is not JSON"))
    }

    /// The round that a stored message holds.
    pub(crate) fn vote(&self) -> Vote {
        let value = self.headers.lines().find_map(|line| line.strip_prefix("Mirror-Frame: "));
        let bytes = STANDARD.decode(value.unwrap()).unwrap();
        let Ok(Frame::Vote(vote)) = Frame::decode(bytes[4..].to_vec().into()) else { panic!() };
        vote
    }
}

pub(crate) fn header(frame: &Frame) -> Vec<u8> {
    format!("Mirror-Frame: {}\r\n", STANDARD.encode(frame.encode().to_vec())).into()
}
