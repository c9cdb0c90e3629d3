//! Both ends of a tunnel from alice to bob, and the sockets on either side of it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use mirrornet_harness::{Command, Net, Process, until};

use crate::support::socket::Socket;

/// So long that only a test that shortens it sees a timeout.
pub(crate) const LONG_TIMEOUT: &str = "--timeout 10m";

pub(crate) struct Tunnel {
    pub(crate) listener: TunnelListener,
    pub(crate) server: Process,
    pub(crate) upstream: Upstream,
}

impl Tunnel {
    pub(crate) fn up(net: &Net) -> Self {
        Self::with(net, LONG_TIMEOUT)
    }

    pub(crate) fn with(net: &Net, words: &str) -> Self {
        let upstream = Upstream::new();
        let server = upstream.serve(net, "web", words);
        let listener = TunnelListener::start(net, &format!("--as alice --to bob/web {words}"));
        Self { listener, server, upstream }
    }

    /// A client's socket and the upstream's, which have exchanged a few bytes.
    pub(crate) fn call(&self) -> (Socket, Socket) {
        let mut client = self.listener.connect();
        let mut served = self.upstream.accept();
        client.sends_to(&mut served, "hello");
        served.sends_to(&mut client, "hello yourself");
        (client, served)
    }
}

/// Runs a test under each protection, with two of five relays tampering.
pub(crate) fn past_two_liars(test: impl Fn(&Net)) {
    for mut net in under_each_protection() {
        let _liars = net.start_adversary(&[2, 4], "tamper");
        net.start([1, 3, 5]);
        test(&net);
    }
}

/// Five relays, not yet running, under each protection in turn.
pub(crate) fn under_each_protection() -> impl Iterator<Item = Net> {
    ["quorum", "sealed"].into_iter().map(|protection| Net::under(protection, 5))
}

/// A running `tunnel listen`.
pub(crate) struct TunnelListener {
    pub(crate) process: Process,
    address: SocketAddr,
}

impl TunnelListener {
    pub(crate) fn start(net: &Net, words: &str) -> Self {
        let mut process = net.mirror("tunnel listen --listen 0").args(words).start();
        let address = process.logged_after("listening on ").parse().unwrap();
        Self { process, address }
    }

    pub(crate) fn connect(&self) -> Socket {
        Socket::new(TcpStream::connect(self.address).unwrap())
    }

    /// Waits until it has had this many sessions.
    pub(crate) fn has_connected(&mut self, times: usize) {
        self.process.says_times("connected to", times);
    }
}

/// A TCP server whose connections the test reads and writes.
pub(crate) struct Upstream(TcpListener);

impl Upstream {
    pub(crate) fn new() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub(crate) fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// Starts bob's `tunnel serve` for it.
    pub(crate) fn serve(&self, net: &Net, inbox: &str, words: &str) -> Process {
        start_server(net, inbox, self.0.local_addr().unwrap(), words)
    }

    pub(crate) fn accept(&self) -> Socket {
        let mut accepted = None;
        until("a connection to the upstream", || {
            accepted = self.0.accept().ok();
            accepted.is_some()
        });
        Socket::new(accepted.unwrap().0)
    }

    #[track_caller]
    pub(crate) fn assert_not_called(&self) {
        assert!(self.0.accept().is_err(), "the upstream has a connection too many");
    }
}

/// Starts bob's `tunnel serve`, for an upstream at any address.
pub(crate) fn start_server(net: &Net, inbox: &str, upstream: SocketAddr, words: &str) -> Process {
    let flags = format!("--inbox {inbox} --upstream {upstream} {words}");
    let mut server = net.mirror("tunnel serve --as bob --allow alice").args(&flags).start();
    server.says("serving bob/");
    server
}

/// Starts bob's `tunnel serve` at `bob/sh`, which runs `script` for each connection.
pub(crate) fn serve_script(net: &Net, words: &str, script: &str) -> Process {
    let server = net.mirror("tunnel serve --as bob --inbox sh --allow alice").args(words);
    let mut server = server.args("-- sh -c").arg(script).start();
    server.says("serving bob/");
    server
}

/// Alice's `tunnel stdio`, to one of bob's inboxes.
pub(crate) fn stdio(net: &Net, inbox: &str) -> Command {
    net.mirror(&format!("tunnel stdio --as alice --to bob/{inbox} {LONG_TIMEOUT}"))
}
