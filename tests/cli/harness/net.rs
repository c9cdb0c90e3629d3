//! A topology in a temporary directory, with relays `r1`... and agents alice, bob and carol.

use std::{
    collections::BTreeMap,
    fs,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use tempfile::TempDir;

use super::{Mirror, Process, Proxy, mirror};

pub const SEND: &str = "send --as alice --to bob";
pub const RECV: &str = "recv --as bob";

/// A port for each of five relays, and one for each to move to when a proxy takes its place.
const PORTS: u16 = 10;
/// Holding the TCP port `CLAIMS + n` reserves the ports from `FIRST_PORT + n * PORTS` on.
const FIRST_PORT: u16 = 30_000;
const CLAIMS: u16 = 32_400;

pub struct Net {
    running: BTreeMap<u16, Process>,
    k: u16,
    behind_proxies: bool,
    /// Reserves its ports against every other test.
    claim: TcpListener,
    dir: TempDir,
}

impl Net {
    /// Five running relays.
    pub fn up() -> Self {
        Self::new(5).started()
    }

    /// A topology of `k` relays, none of them running, which is `sealed`.
    pub fn new(k: u16) -> Self {
        Self::init(k, "")
    }

    /// The same, with another protection.
    pub fn under(protection: &str, k: u16) -> Self {
        Self::init(k, &format!("--protection {protection}"))
    }

    fn init(k: u16, flags: &str) -> Self {
        let claim = claim_ports();
        let dir = TempDir::new().unwrap();
        let net = Self { running: BTreeMap::new(), k, behind_proxies: false, claim, dir };
        let init =
            format!("init --relays {k} --agents alice,bob,carol --base-port {}", net.port(1));
        net.mirror(&init).args(flags).exits(0);
        net
    }

    /// Adds to the end of the topology.
    pub fn with(self, toml: &str) -> Self {
        let path = self.path("topology.toml");
        fs::write(&path, format!("{}\n{toml}\n", fs::read_to_string(&path).unwrap())).unwrap();
        self
    }

    pub fn started(mut self) -> Self {
        self.start(1..=self.k);
        self
    }

    /// Starts every relay behind a proxy that holds each packet for `delay`.
    pub fn start_behind_proxies(&mut self, delay: Duration) -> Vec<Proxy> {
        self.behind_proxies = true;
        self.start(1..=self.k);
        (1..=self.k).map(|r| Proxy::start(self.port(r), self.hidden_port(r), delay)).collect()
    }

    /// Starts every relay behind a proxy that passes TCP, and no UDP until it is told to.
    pub fn start_with_udp_blocked(&mut self) -> Vec<Proxy> {
        let paths = self.start_behind_proxies(Duration::ZERO);
        for (path, r) in paths.iter().zip(1..) {
            path.go_black_after(0);
            path.pass_tcp(self.port(r), self.hidden_port(r));
        }
        paths
    }

    pub fn start(&mut self, relays: impl IntoIterator<Item = u16>) {
        self.start_with(relays, Self::relay);
    }

    /// Runs another command for each of these relays, and waits until they all listen.
    pub fn start_with(
        &mut self,
        relays: impl IntoIterator<Item = u16>,
        command: impl Fn(&Self, u16) -> Mirror,
    ) {
        let started: Vec<_> = relays.into_iter().map(|r| (r, command(self, r).start())).collect();
        for (r, mut process) in started {
            process.says(&format!("r{r} is listening on"));
            self.running.insert(r, process);
        }
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self, relays: impl IntoIterator<Item = u16>) {
        relays.into_iter().for_each(|r| drop(self.take(r)));
    }

    pub fn take(&mut self, relay: u16) -> Process {
        self.running.remove(&relay).unwrap()
    }

    pub fn relay(&self, relay: u16) -> Mirror {
        let command = self.mirror(&format!("relay --as r{relay}"));
        if !self.behind_proxies {
            return command;
        }
        command.args(&format!("--listen 127.0.0.1:{}", self.hidden_port(relay)))
    }

    pub fn mirror(&self, words: &str) -> Mirror {
        mirror(self.dir(), words)
    }

    /// A script for bash, in which `mirror` is the command.
    pub fn shell(&self, script: &str) -> Mirror {
        let programs = Path::new(env!("CARGO_BIN_EXE_mirror")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        Mirror::program(Path::new("bash"), self.dir()).env("PATH", path).arg("-ec").arg(script)
    }

    /// `mirror send`, from alice to bob.
    pub fn send(&self, words: &str) -> Mirror {
        self.mirror(SEND).args(words)
    }

    /// `mirror recv`, as bob.
    pub fn recv(&self, words: &str) -> Mirror {
        self.mirror(RECV).args(words)
    }

    /// Bob's next messages, a line each.
    #[track_caller]
    pub fn receive(&self, count: usize) -> String {
        self.recv(&format!("--count {count}")).exits(0).text()
    }

    /// Relays offer their oldest mail first, so a new message comes first only if there is none.
    #[track_caller]
    pub fn assert_no_mail(&self) {
        self.send("nothing-came-before-this").exits(0);
        assert_eq!(self.receive(1), "nothing-came-before-this\n");
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir().join(relative)
    }

    pub fn port(&self, relay: u16) -> u16 {
        FIRST_PORT + (self.claim.local_addr().unwrap().port() - CLAIMS) * PORTS + relay - 1
    }

    fn hidden_port(&self, relay: u16) -> u16 {
        self.port(relay) + PORTS / 2
    }
}

/// The ports lie below those that the system gives to clients, one of which could otherwise take
/// the port of a relay that is down.
fn claim_ports() -> TcpListener {
    let claim = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok();
    let mut claims = (0..100).map(|_| CLAIMS + rand::random_range(0..240));
    claims.find_map(claim).expect("no free ports on 127.0.0.1")
}
