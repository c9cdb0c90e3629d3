//! The demo's topology and its relays, each of which can be made to lie, stopped or mended.

use std::{
    collections::BTreeMap,
    convert::identity,
    fs,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    ops::Range,
    path::{Path, PathBuf},
    slice,
    sync::Arc,
};

use mirrornet_adversary::{Attack, Coalition, Forgery};
use mirrornet_console::demo::Conduct;
use mirrornet_registry::Registry;
use mirrornet_topology::{Topology, keyfile, scaffold};
use tokio_util::sync::CancellationToken;

use crate::Name;
use crate::cli::{
    commands::{demo::trial::name, init::on_loopback},
    failure::{Failure, Result},
    local_relays::LocalRelays,
    options::{GlobalOptions, Identity},
};

const RELAYS: usize = 5;
/// The system gives none of these to a program that asks for any port, so a relay that has been
/// stopped finds its own still free.
const PORTS: Range<u16> = 20_000..32_000;

const TABLES: &str = r#"
# Mail soon goes on past a message that a majority of liars has lost.
[limits]
gap_wait = "2s"

[[group]]
name = "Cloud A"
kind = "provider"
relays = ["r1", "r2"]

[[group]]
name = "Cloud B"
kind = "provider"
relays = ["r3", "r4"]

[[group]]
name = "Own rack"
kind = "provider"
relays = ["r5"]

[[group]]
name = "Europe"
kind = "region"
relays = ["r1", "r3"]

[[group]]
name = "America"
kind = "region"
relays = ["r2", "r5"]

[[group]]
name = "Asia"
kind = "region"
relays = ["r4"]
"#;

/// Each agent, with the lines of its entry.
const AGENTS: [(&str, &str); 5] = [
    ("alice", ""),
    (
        "bob",
        "may_inspect = true\nmay_purge = true\nquarantine = { checks = [\"phrasing\", \"unicode\"] }\n",
    ),
    ("carol", ""),
    ("dave", ""),
    ("scraper", "tier = \"sandboxed\"\nmay_send_to = [\"bob\"]\n"),
];

pub(super) struct Relays {
    file: PathBuf,
    all: BTreeMap<Name, DemoRelay>,
}

#[derive(Default)]
struct DemoRelay {
    running: Option<LocalRelays>,
    /// Whether it was last started as a liar.
    is_compromised: bool,
}

impl Relays {
    /// Writes a topology and its keys in `dir`, and starts no relay yet.
    pub(super) fn create(dir: &Path) -> Result<Self> {
        let entries = on_loopback(free_ports()?);
        scaffold(dir, "demo", &entries, 1, &AGENTS.map(|(agent, _)| name(agent)), TABLES)?;
        let all = entries.into_iter().map(|(name, _)| (name, DemoRelay::default()));
        let relays = Self { file: dir.join("topology.toml"), all: all.collect() };
        for (agent, rules) in AGENTS {
            let line = format!("name = \"{agent}\"\n");
            relays.edit(&line, &format!("{line}{rules}"))?;
        }
        Ok(relays)
    }

    pub(super) fn file(&self) -> &Path {
        &self.file
    }

    pub(super) fn conduct(&self) -> BTreeMap<String, Conduct> {
        let of = |relay: &DemoRelay| match (&relay.running, relay.is_compromised) {
            (None, _) => Conduct::Dead,
            (Some(_), true) => Conduct::Lying,
            (Some(_), false) => Conduct::Honest,
        };
        self.all.iter().map(|(name, relay)| (name.to_string(), of(relay))).collect()
    }

    pub(super) async fn start_all(&mut self) -> Result {
        for relay in self.conduct().keys() {
            self.set(relay, Conduct::Honest, &[]).await?;
        }
        Ok(())
    }

    /// A relay that has lied is trusted again only under a new key, which `registries` are given.
    pub(super) async fn set(
        &mut self,
        relay: &str,
        conduct: Conduct,
        registries: &[Arc<Registry>],
    ) -> Result {
        let name = self.all.keys().find(|name| **name == relay).cloned();
        let name = name.ok_or_else(|| Failure::usage("the demo has no such relay"))?;
        let DemoRelay { running, mut is_compromised } =
            self.all.insert(name.clone(), DemoRelay::default()).unwrap_or_default();
        if let Some(running) = running {
            running.close().await?;
        }
        if is_compromised && conduct == Conduct::Honest {
            self.replace_key(&name)?;
            is_compromised = false;
        }
        is_compromised |= conduct == Conduct::Lying;
        let started = self.start(&name, conduct).await;
        let (running, outcome) = match started {
            Ok(running) => (running, Ok(())),
            Err(failure) => (None, Err(failure)),
        };
        self.all.insert(name, DemoRelay { running, is_compromised });
        registries.iter().try_for_each(|registry| registry.reload())?;
        outcome
    }

    pub(super) async fn close(self) -> Result {
        let mut outcome = Ok(());
        for running in self.all.into_values().filter_map(|relay| relay.running) {
            outcome = running.close().await.and(outcome);
        }
        outcome
    }

    async fn start(&self, name: &Name, conduct: Conduct) -> Result<Option<LocalRelays>> {
        let global = GlobalOptions::for_topology(self.file.clone());
        let mut running = LocalRelays::new(&global, CancellationToken::new())?;
        let who = Identity::named(name.clone());
        match conduct {
            Conduct::Dead => return Ok(None),
            Conduct::Honest => running.start(&who, None, identity).await?,
            Conduct::Lying => {
                let network = running.deployment.network().clone();
                let members = slice::from_ref(name);
                let liar = Coalition::new(network, members, Attack::Tamper, Forgery::default(), 0);
                running.start(&who, None, |relay| liar.corrupt(name, relay)).await?;
            }
        }
        Ok(Some(running))
    }

    fn replace_key(&self, relay: &Name) -> Result {
        let path = Topology::load(&self.file)?.key_path(relay);
        let old = keyfile::read(&path)?;
        let new = keyfile::generate();
        fs::remove_file(&path).map_err(Failure::other)?;
        keyfile::create(&path, &new)?;
        self.edit(&old.public().to_string(), &new.public().to_string())
    }

    fn edit(&self, old: &str, new: &str) -> Result {
        let text = fs::read_to_string(&self.file).map_err(Failure::other)?;
        fs::write(&self.file, text.replace(old, new)).map_err(Failure::other)
    }
}

fn free_ports() -> Result<Vec<u16>> {
    let is_free = |&port: &u16| {
        let address = (Ipv4Addr::LOCALHOST, port);
        UdpSocket::bind(address).is_ok() && TcpListener::bind(address).is_ok()
    };
    let first = rand::random_range(PORTS);
    let tried = (first..PORTS.end).chain(PORTS.start..first);
    let ports: Vec<u16> = tried.filter(is_free).take(RELAYS).collect();
    match ports.len() {
        RELAYS => Ok(ports),
        _ => Err(Failure::other("there are no free ports on loopback")),
    }
}
