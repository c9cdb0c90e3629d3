//! What the commands that change a topology share: signing it, saving it, and saying what is next.

use std::{path::PathBuf, time::Duration};

use mirrornet_common::{Name, PublicKey, SecretKey, Timestamp};
use mirrornet_registry::expiry_warning;
use mirrornet_topology::{Draft, SignatureStatus, Topology, keyfile, revoked};
use mirrornet_transport::now;

use crate::cli::{Failure, Global, duration};

/// Whether and how to sign a change.
#[derive(clap::Args)]
pub struct Signing {
    /// Sign the result as the next revision
    #[arg(long)]
    sign: bool,
    #[command(flatten)]
    operator: Operator,
}

#[derive(clap::Args)]
pub struct Operator {
    /// The operator's secret key [default: keys/operator.key beside the topology]
    #[arg(long, value_name = "FILE", env = "MIRROR_OPERATOR_KEY")]
    operator_key: Option<PathBuf>,
    /// How long the signed revision is valid
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "90d")]
    valid_for: Duration,
}

impl Signing {
    pub fn always(operator: Operator) -> Self {
        Self { sign: true, operator }
    }

    /// Signs the draft if asked to, saves it, and says what is left to do.
    pub fn finish(&self, draft: Draft, global: &Global) -> Result<Topology, Failure> {
        self.finish_after(draft, global, || Ok(()))
    }

    /// The same, calling `prepare` once the draft is known to be good and before it is saved.
    pub fn finish_after(
        &self,
        mut draft: Draft,
        global: &Global,
        prepare: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<Topology, Failure> {
        let before = draft.topology().signature();
        if self.sign {
            let key = self.operator.key(draft.topology(), global)?;
            draft.sign(&key, from_now(self.operator.valid_for))?;
        }
        let changed = draft.validate(global.allow_unsafe_topology)?;
        revoked::check(draft.topology(), &changed)?;
        prepare()?;
        // A revocation must go through, whatever becomes of its record.
        if let Err(error) = revoked::record(draft.topology(), &changed) {
            tracing::warn!("nothing keeps the removed keys from being listed again: {error}");
        }
        let saved = draft.save(global.allow_unsafe_topology)?;
        announce(before, &saved, self.sign);
        Ok(saved)
    }
}

impl Operator {
    fn key(&self, topology: &Topology, global: &Global) -> Result<SecretKey, Failure> {
        let beside_topology = || global.dir().join("keys").join("operator.key");
        let path = self.operator_key.clone().unwrap_or_else(beside_topology);
        let key = keyfile::read(&path).map_err(|error| match path.exists() {
            true => Failure::from(error),
            false => Failure::from(error).note("`mirror keygen operator` makes an operator's key."),
        })?;
        match holder(topology, key.public()) {
            Some(name) => Err(Failure::usage(format!(
                "{path:?} is the key of {name}, and whoever broke into {name} could sign any \
                 topology: use a key of its own, from `mirror keygen operator`"
            ))),
            None => Ok(key),
        }
    }
}

/// An overlap that outlasts all mail, whatever its ttl, from senders that take a change within an
/// hour.
pub fn default_overlap(topology: &Topology) -> Duration {
    topology.limits().max_ttl + topology.limits().max_skew + Duration::from_secs(60 * 60)
}

/// The first whole second that is at least `span` away, since a topology keeps no fractions.
pub fn from_now(span: Duration) -> Timestamp {
    Timestamp((now().wall + span).0.next_multiple_of(1000))
}

fn holder(topology: &Topology, key: PublicKey) -> Option<&Name> {
    let relays = topology.relays().iter().map(|relay| (&relay.name, relay.key));
    let agents = topology.agents().iter().map(|agent| (&agent.name, agent.key));
    relays.chain(agents).find(|(_, listed)| *listed == Some(key)).map(|(name, _)| name)
}

fn announce(before: SignatureStatus, saved: &Topology, signed: bool) {
    match (saved.signed_revision().map(|signed| signed.manifest), before) {
        (Some(_), _) if !signed => tracing::info!("The topology means what it did before."),
        (Some(signed), _) => {
            let revision = signed.revision;
            let expires = signed.expires;
            let operator = signed.operator;
            tracing::info!("Signed revision {revision}, which is valid until {expires}.");
            expiry_warning("it", expires, now().wall).inspect(|soon| tracing::warn!("{soon}"));
            if let SignatureStatus::Broken(_) = before {
                tracing::info!("It includes every change since the file was last signed.");
            }
            match before {
                SignatureStatus::Intact(last) | SignatureStatus::Broken(last)
                    if last == operator => {}
                SignatureStatus::Absent => {
                    tracing::info!("Start each node once with --pin {operator}")
                }
                _ => tracing::warn!(
                    "another key signed the last revision; nodes refuse this one unless they pin \
                     {operator}"
                ),
            }
            tracing::info!("To spread it, give the file to one relay and send that relay SIGHUP.");
        }
        (None, SignatureStatus::Absent) => {
            tracing::info!("Saved. Give every node the file, and send the running ones SIGHUP.");
        }
        (None, _) => tracing::warn!(
            "saved, but nodes refuse the file until `mirror topology sign` has signed it again"
        ),
    }
}
