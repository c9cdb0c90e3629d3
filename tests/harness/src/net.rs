//! A topology in a temporary directory, and the relays that run from it.

use std::{
    collections::BTreeMap,
    env, fs,
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{
    address::ReservedAddress,
    command::{Command, mirror},
    data::copy_fixture,
    process::Process,
    proxy::{Proxy, ProxyOptions},
    tools::mirror_binary,
};

/// The start of a command that sends from alice to bob.
pub const SEND: &str = "send --as alice --to bob";
/// The start of a command that receives as bob.
pub const RECV: &str = "recv --as bob";

const TOPOLOGY: &str = "topology.toml";
const AGENTS: &str = "--agents alice,bob,carol";

/// Relays `r1`, `r2` and so on, which are known here by their numbers, and the agents alice, bob
/// and carol. Dropping it kills the relays and removes the directory.
pub struct Net {
    running: BTreeMap<u16, Process>,
    addresses: Mutex<BTreeMap<u16, ReservedAddress>>,
    is_behind_proxies: bool,
    dir: TempDir,
}

impl Net {
    /// Five running relays.
    pub fn up() -> Self {
        Self::new(5).started()
    }

    /// A topology of `k` relays, none of them running, which is `sealed`.
    pub fn new(k: u16) -> Self {
        Self::init(&format!("--relays {k} {AGENTS}"))
    }

    /// The same, with another protection.
    pub fn under(protection: &str, k: u16) -> Self {
        Self::init(&format!("--relays {k} --protection {protection} {AGENTS}"))
    }

    /// Two route sets of `k` relays each. Alice and carol live in s1, and bob in s2.
    pub fn with_two_sets(protection: &str, k: u16) -> Self {
        Self::init(&format!("--relays {k} --sets 2 --protection {protection} {AGENTS}"))
    }

    /// What `mirror init` makes with these flags.
    pub fn init(flags: &str) -> Self {
        let dir = TempDir::new().unwrap();
        mirror(dir.path(), "init").args(flags).exits(0);
        Self::in_dir(dir)
    }

    /// A copy of a network that is stored in `tests/fixtures`.
    pub fn from_fixture(name: &str) -> Self {
        let dir = copy_fixture(name);
        // Git does not keep this mode, without which a key is refused.
        for key in fs::read_dir(dir.path().join("keys")).unwrap() {
            fs::set_permissions(key.unwrap().path(), fs::Permissions::from_mode(0o600)).unwrap();
        }
        Self::in_dir(dir)
    }

    fn in_dir(dir: TempDir) -> Self {
        let running = BTreeMap::new();
        let net = Self { running, addresses: Mutex::default(), is_behind_proxies: false, dir };
        let text = net.read(TOPOLOGY);
        let mut relays = 1..;
        let moved = |line: &str| match line.starts_with("address = ") {
            true => format!("address = \"{}\"\n", net.address(relays.next().unwrap())),
            false => format!("{line}\n"),
        };
        net.write(TOPOLOGY, text.lines().map(moved).collect::<String>());
        net
    }

    /// Where the relay with this number listens. Any number has an address, listed or not.
    pub fn address(&self, relay: u16) -> SocketAddr {
        self.addresses.lock().unwrap().entry(relay).or_insert_with(ReservedAddress::reserve).get()
    }

    /// The directory, in which every command runs.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The full path of a file in the directory.
    pub fn path(&self, file: &str) -> PathBuf {
        self.dir().join(file)
    }

    /// The full path of the topology.
    pub fn topology(&self) -> PathBuf {
        self.path(TOPOLOGY)
    }

    /// The text of a file in the directory.
    #[track_caller]
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    /// Creates or replaces a file in the directory.
    #[track_caller]
    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    /// Copies a file within the directory, with its mode.
    #[track_caller]
    pub fn copy(&self, from: &str, to: &str) {
        fs::copy(self.path(from), self.path(to)).unwrap();
    }

    /// Adds to the end of the topology.
    pub fn with(self, toml: &str) -> Self {
        self.write(TOPOLOGY, format!("{}\n{toml}\n", self.read(TOPOLOGY)));
        self
    }

    /// Replaces `old` wherever it is in the topology, which must have it.
    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let text = self.read(TOPOLOGY);
        assert!(text.contains(old), "{old:?} is not in {text}");
        self.write(TOPOLOGY, text.replace(old, new));
    }

    /// Adds lines to the topology's entry for an agent or a relay.
    #[track_caller]
    pub fn add_to_entry(&self, name: &str, lines: &str) {
        let first_line = format!("name = \"{name}\"\n");
        self.edit(&first_line, &format!("{first_line}{lines}\n"));
    }

    /// Makes an operator's key, and returns the pin for it.
    pub fn make_operator(&self) -> String {
        self.mirror("keygen operator").exits(0).text().trim().to_owned()
    }

    /// Starts every relay that the topology has an address for.
    pub fn started(mut self) -> Self {
        self.start(self.listed_relays());
        self
    }

    /// Starts these relays, and waits until they all listen.
    pub fn start(&mut self, relays: impl IntoIterator<Item = u16>) {
        self.start_with(relays, Self::relay);
    }

    /// Runs another command for each of these relays, and waits until they all listen.
    pub fn start_with(
        &mut self,
        relays: impl IntoIterator<Item = u16>,
        command: impl Fn(&Self, u16) -> Command,
    ) {
        let started: Vec<_> = relays.into_iter().map(|r| (r, command(self, r).start())).collect();
        for (r, mut process) in started {
            process.says(&format!("r{r} is listening on"));
            self.running.insert(r, process);
        }
    }

    /// Starts one process in which these relays collude in an attack, and waits until they listen.
    pub fn start_adversary(&self, relays: &[u16], attack: &str) -> Process {
        let mut adversary = self.adversary(relays, attack).start();
        adversary.says_times("is listening on", relays.len());
        adversary
    }

    /// Starts every relay behind a proxy that holds each UDP packet for `delay`, and refuses TCP.
    pub fn start_behind_proxies(&mut self, delay: Duration) -> Vec<Proxy> {
        self.start_behind(|relay| Proxy::start(relay, ProxyOptions { delay, ..Default::default() }))
    }

    /// Starts every relay behind a proxy that passes TCP, and no UDP until it is told to.
    pub fn start_with_udp_blocked(&mut self) -> Vec<Proxy> {
        self.start_behind(Proxy::with_udp_blocked)
    }

    /// Starts every relay behind the proxy that `proxy_to` makes for its address.
    pub fn start_behind(&mut self, mut proxy_to: impl FnMut(SocketAddr) -> Proxy) -> Vec<Proxy> {
        let relays = self.listed_relays();
        let proxies: Vec<_> = relays.iter().map(|&r| proxy_to(self.address(r))).collect();
        for (&r, proxy) in relays.iter().zip(&proxies) {
            self.edit(&format!("\"{}\"", self.address(r)), &format!("\"{}\"", proxy.address()));
        }
        self.is_behind_proxies = true;
        self.start(relays);
        proxies
    }

    fn listed_relays(&self) -> Vec<u16> {
        (1..).zip(self.read(TOPOLOGY).matches("\naddress = ")).map(|(r, _)| r).collect()
    }

    /// Sends SIGKILL to these relays, and waits for their ends.
    pub fn kill(&mut self, relays: impl IntoIterator<Item = u16>) {
        relays.into_iter().for_each(|r| drop(self.take(r)));
    }

    /// Stops these relays cleanly, so that their agents are told.
    pub fn stop(&mut self, relays: impl IntoIterator<Item = u16>) {
        relays.into_iter().for_each(|r| drop(self.take(r).stop()));
    }

    /// Sends SIGHUP to these relays. It does not wait for them to read the topology.
    pub fn reload(&self, relays: impl IntoIterator<Item = u16>) {
        relays.into_iter().for_each(|r| self.running[&r].signal(Signal::HUP));
    }

    /// The processes of all running relays, in the order of their numbers.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.running.values()
    }

    /// Hands over the process of a running relay, which then lasts as long as the caller keeps it.
    pub fn take(&mut self, relay: u16) -> Process {
        self.running.remove(&relay).unwrap()
    }

    /// The `mirror` command in the directory, with `words` split at spaces.
    pub fn mirror(&self, words: &str) -> Command {
        mirror(self.dir(), words)
    }

    /// A script for `bash -e` in the directory, with `mirror` on its `PATH`.
    pub fn shell(&self, script: &str) -> Command {
        let programs = mirror_binary().parent().unwrap();
        let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
        Command::new("bash", self.dir()).env("PATH", path).arg("-ec").arg(script)
    }

    /// `mirror relay`, for one of the relays.
    pub fn relay(&self, relay: u16) -> Command {
        let command = self.mirror(&format!("relay --as r{relay}"));
        match self.is_behind_proxies {
            true => command.args(&format!("--listen {}", self.address(relay))),
            false => command,
        }
    }

    /// A relay whose writes fail once a file has 3 MiB, much as they do on a full disk.
    pub fn relay_with_small_disk(&self, relay: u16) -> Command {
        let script = "trap '' XFSZ; ulimit -f 3072; exec mirror relay --as \"$0\" \"$@\"";
        self.shell(script).arg(format!("r{relay}"))
    }

    /// `mirror adversary`, for relays that collude. More flags may follow the name of the `attack`.
    pub fn adversary(&self, relays: &[u16], attack: &str) -> Command {
        let names: Vec<_> = relays.iter().map(|r| format!("r{r}")).collect();
        self.mirror(&format!("adversary --as {} --attack {attack}", names.join(",")))
    }

    /// `mirror send`, from alice to bob.
    pub fn send(&self, words: &str) -> Command {
        self.mirror(SEND).args(words)
    }

    /// `mirror recv`, as bob.
    pub fn recv(&self, words: &str) -> Command {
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
}
