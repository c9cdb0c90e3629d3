//! Signs and saves a changed topology with any new node's key, and says what the operator must do
//! next.

use std::{path::PathBuf, time::Duration};

use mirrornet_common::{Name, PublicKey, SecretKey};
use mirrornet_registry::expiry_warning;
use mirrornet_topology::{Draft, SignatureStatus, Topology, keyfile, revoked};
use mirrornet_transport::now;

use super::overlap::from_now;
use crate::cli::{
    failure::{Failure, Result},
    options::{GlobalOptions, duration},
};

const HEADING: &str = "Signing";

/// Whether and how to sign a change.
#[derive(clap::Args)]
pub(crate) struct SaveOptions {
    /// Sign the changed topology as its next revision
    #[arg(long, help_heading = HEADING)]
    sign: bool,
    #[command(flatten)]
    operator: OperatorOptions,
}

#[derive(clap::Args)]
pub(crate) struct OperatorOptions {
    /// The file with the operator's secret key [default: keys/operator.key beside the topology]
    #[arg(long, value_name = "FILE", env = "MIRROR_OPERATOR_KEY", help_heading = HEADING)]
    operator_key: Option<PathBuf>,
    /// How long the signed revision is valid
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "90d")]
    #[arg(help_heading = HEADING)]
    valid_for: Duration,
}

impl SaveOptions {
    pub(crate) fn signed_by(operator: OperatorOptions) -> Self {
        Self { sign: true, operator }
    }

    /// Signs the draft if asked to, saves it, and says what is left to do.
    pub(crate) fn save(&self, draft: Draft, global: &GlobalOptions) -> Result {
        self.save_after(draft, global, || Ok(()))
    }

    /// Also calls `prepare`, once the draft is known to be good and before it is saved.
    pub(crate) fn save_after(
        &self,
        mut draft: Draft,
        global: &GlobalOptions,
        prepare: impl FnOnce() -> Result,
    ) -> Result {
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
            tracing::warn!(
                "cannot record the removed keys, so they could be listed again: {error}"
            );
        }
        let saved = draft.save(global.allow_unsafe_topology)?;
        log_next_steps(before, &saved, self.sign);
        Ok(())
    }
}

impl OperatorOptions {
    fn key(&self, topology: &Topology, global: &GlobalOptions) -> Result<SecretKey> {
        let beside_topology = || global.dir().join("keys").join("operator.key");
        let path = self.operator_key.clone().unwrap_or_else(beside_topology);
        let key = keyfile::read(&path).map_err(|error| match path.exists() {
            true => Failure::from(error),
            false => {
                Failure::from(error).note("Make an operator's key with `mirror keygen operator`.")
            }
        })?;
        match node_with_key(topology, key.public()) {
            Some(name) => Err(Failure::usage(format!(
                "{path:?} is the key of {name}, and whoever broke into {name} could sign any \
                 topology: make a separate key with `mirror keygen operator`"
            ))),
            None => Ok(key),
        }
    }
}

fn node_with_key(topology: &Topology, key: PublicKey) -> Option<&Name> {
    let relays = topology.relays().iter().map(|relay| (&relay.name, relay.key));
    let agents = topology.agents().iter().map(|agent| (&agent.name, agent.key));
    relays.chain(agents).find(|(_, listed)| *listed == Some(key)).map(|(name, _)| name)
}

fn log_next_steps(before: SignatureStatus, saved: &Topology, signed: bool) {
    match (saved.signed_revision().map(|signed| signed.manifest), before) {
        (Some(_), _) if !signed => {
            tracing::info!("Nothing has changed, so the signature is still valid.")
        }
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

/// The key of an agent or relay that is being added to the topology.
pub(crate) enum NodeKey {
    /// The command line gave the public key.
    Given(PublicKey),
    /// The node has a key file here already.
    Found(PublicKey, PathBuf),
    /// The key is new, and is not in its file until [`store`](Self::store).
    Generated(SecretKey, PathBuf),
}

impl NodeKey {
    pub(crate) fn choose(
        given: Option<PublicKey>,
        name: &Name,
        topology: &Topology,
    ) -> Result<Self> {
        let path = topology.key_path(name);
        Ok(match given {
            Some(key) => Self::Given(key),
            None if path.exists() => Self::Found(keyfile::read(&path)?.public(), path),
            None => Self::Generated(keyfile::generate(), path),
        })
    }

    pub(crate) fn public(&self) -> PublicKey {
        match self {
            Self::Given(key) | Self::Found(key, _) => *key,
            Self::Generated(key, _) => key.public(),
        }
    }

    /// Writes a new key to its file, and tells the user where `name`'s key is.
    pub(crate) fn store(&self, name: &Name) -> Result {
        match self {
            Self::Given(_) => {}
            Self::Found(_, path) => {
                tracing::info!("Used the key that {name} already had in {path:?}.")
            }
            Self::Generated(key, path) => {
                keyfile::create(path, key)?;
                tracing::info!("Wrote {name}'s secret key to {path:?}.");
            }
        }
        Ok(())
    }
}
