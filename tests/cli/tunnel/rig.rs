//! Both ends of a tunnel from alice to bob, and the sockets on either side of it.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    thread,
    time::Duration,
};

use socket2::SockRef;

use crate::harness::{Net, PATIENCE, Process, until};

/// So long that only a test that shortens it sees a timeout.
pub const PATIENT: &str = "--timeout 10m";

pub struct Tunnel {
    pub listener: Entrance,
    pub server: Process,
    pub upstream: Upstream,
}

impl Tunnel {
    pub fn up(net: &Net) -> Self {
        Self::with(net, PATIENT)
    }

    pub fn with(net: &Net, words: &str) -> Self {
        let upstream = Upstream::new();
        let server = upstream.serve(net, "web", words);
        let listener = Entrance::start(net, &format!("--as alice --to bob/web {words}"));
        Self { listener, server, upstream }
    }

    /// A client's socket and the upstream's, which have heard from each other.
    pub fn call(&self) -> (Socket, Socket) {
        let mut client = self.listener.connect();
        let mut served = self.upstream.accept();
        client.tells(&mut served, "hello");
        served.tells(&mut client, "hello yourself");
        (client, served)
    }
}

/// Runs a story under each protection, with two of five relays tampering.
pub fn past_two_liars(story: impl Fn(&Net)) {
    for mut net in networks() {
        let mut liars = net.mirror("adversary --as r2,r4 --attack tamper").start();
        net.start([1, 3, 5]);
        liars.says("r2 is listening on").says("r4 is listening on");
        story(&net);
    }
}

/// Five relays, not yet running, under each protection in turn.
pub fn networks() -> impl Iterator<Item = Net> {
    ["quorum", "sealed"].into_iter().map(|protection| Net::under(protection, 5))
}

/// A running `tunnel listen`.
pub struct Entrance {
    pub process: Process,
    address: SocketAddr,
}

impl Entrance {
    pub fn start(net: &Net, words: &str) -> Self {
        let mut process = net.mirror("tunnel listen --listen 0").args(words).start();
        process.says("listening on");
        let address = |log: &str| {
            log.split_once("listening on ")?.1.split_once('\n')?.0.parse::<SocketAddr>().ok()
        };
        until("a whole line", || address(&process.log()).is_some());
        Self { address: address(&process.log()).unwrap(), process }
    }

    pub fn connect(&self) -> Socket {
        Socket::new(TcpStream::connect(self.address).unwrap())
    }

    /// Waits until it has had this many sessions.
    pub fn has_connected(&self, times: usize) {
        until("a session", || self.process.log().matches("connected to").count() >= times);
    }
}

/// A TCP server that the test speaks for.
pub struct Upstream(TcpListener);

impl Upstream {
    pub fn new() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// Starts bob's `tunnel serve` for it.
    pub fn serve(&self, net: &Net, inbox: &str, words: &str) -> Process {
        serve(net, inbox, self.port(), words)
    }

    pub fn accept(&self) -> Socket {
        let mut accepted = None;
        until("a connection to the upstream", || {
            accepted = self.0.accept().ok();
            accepted.is_some()
        });
        Socket::new(accepted.unwrap().0)
    }

    #[track_caller]
    pub fn assert_not_called(&self) {
        assert!(self.0.accept().is_err(), "the upstream has a connection too many");
    }
}

pub fn serve(net: &Net, inbox: &str, port: u16, words: &str) -> Process {
    let command = format!("tunnel serve --as bob --inbox {inbox} --allow alice --upstream {port}");
    let mut server = net.mirror(&command).args(words).start();
    server.says("serving bob/");
    server
}

pub struct Socket(pub TcpStream);

impl Socket {
    fn new(tcp: TcpStream) -> Self {
        tcp.set_nonblocking(false).unwrap();
        tcp.set_nodelay(true).unwrap();
        tcp.set_read_timeout(Some(PATIENCE)).unwrap();
        tcp.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(tcp)
    }

    #[track_caller]
    pub fn say(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Reads exactly these bytes.
    #[track_caller]
    pub fn hears(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let mut heard = vec![0; bytes.as_ref().len()];
        self.0.read_exact(&mut heard).unwrap();
        assert!(heard == bytes.as_ref(), "heard {:.500}", String::from_utf8_lossy(&heard));
        self
    }

    /// Writes bytes, however many, while `other` reads just those.
    #[track_caller]
    pub fn tells(&mut self, other: &mut Self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        thread::scope(|scope| {
            scope.spawn(|| self.say(bytes));
            other.hears(bytes);
        });
    }

    /// Reads the head of an HTTP message.
    #[track_caller]
    pub fn head(&mut self) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            self.0.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        String::from_utf8(head).unwrap()
    }

    /// Writes an HTTP/1.1 response, which `client` reads with only the proxy's `Via` added.
    #[track_caller]
    pub fn answers(&mut self, client: &mut Self, response: &str) {
        self.say(response);
        client.hears(response.replacen("\r\n\r\n", "\r\nVia: 1.1 mirror\r\n\r\n", 1));
    }

    pub fn finish(&mut self) -> &mut Self {
        self.0.shutdown(Shutdown::Write).unwrap();
        self
    }

    /// Closes with a reset.
    pub fn abort(self) {
        SockRef::from(&self.0).set_linger(Some(Duration::ZERO)).unwrap();
    }

    /// Reads to a clean end.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }

    #[track_caller]
    pub fn ends(&mut self) {
        assert_eq!(self.rest(), "");
    }

    /// Reads to a reset, and returns what came before it.
    #[track_caller]
    pub fn is_reset(&mut self) -> Vec<u8> {
        let mut before = Vec::new();
        let end = self.0.read_to_end(&mut before).map_err(|error| error.kind());
        assert_eq!(end, Err(ErrorKind::ConnectionReset));
        before
    }
}
