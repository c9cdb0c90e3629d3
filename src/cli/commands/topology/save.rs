//! Signs and saves a changed topology with any new node's key, and says what the operator must do
//! next.

use std::{path::PathBuf, time::Duration};

use mirrornet_common::{Name, PublicKey, SecretKey, Timestamp};
use mirrornet_registry::expiry_warning;
use mirrornet_topology::{Draft, SignatureStatus, Topology, keyfile, revoked};
use mirrornet_transport::now;

use super::overlap::{from_now, is_over};
use crate::cli::{
    failure::{Failure, Result},
    options::{GlobalOptions, duration},
};

const HEADING: &str = "Signing";

/// How long a revision is valid by default.
const VALIDITY: Duration = Duration::from_secs(90 * 24 * 60 * 60);
/// The same for a network that is signed only because an agent was invited. Its owner never chose
/// to renew it, and its invited agents would stop at the end.
const INVITED_VALIDITY: Duration = Duration::from_secs(3650 * 24 * 60 * 60);

/// Whether and how to sign a change.
#[derive(clap::Args)]
pub(crate) struct SaveOptions {
    /// Sign the changed topology as its next revision. That is done anyway if it was signed and
    /// the key that signed it is at hand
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
    /// How long the signed revision is valid [default: as long as the last one, and at least 90d
    /// with `sign` or --sign]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = HEADING)]
    valid_for: Option<Duration>,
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
        let is_signed = self.sign_if_due(&mut draft, global)?;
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
        log_next_steps(before, &saved, is_signed);
        Ok(())
    }

    /// Unless it is asked to, it signs only what the same key had signed before this change. So it
    /// never vouches for an edit that somebody made by hand.
    fn sign_if_due(&self, draft: &mut Draft, global: &GlobalOptions) -> Result<bool> {
        let operator = &self.operator;
        if self.sign {
            let key = operator.key(draft.topology(), global)?;
            let default = from_now(VALIDITY).max(kept_expiry(draft.topology()));
            draft.sign(&key, operator.expiry_or(default))?;
            return Ok(true);
        }
        let SignatureStatus::Intact(signer) = draft.topology().signature() else {
            return Ok(false);
        };
        let key = operator.key(draft.topology(), global).ok().filter(|it| it.public() == signer);
        let is_changed = draft.validate(global.allow_unsafe_topology)?.signed_revision().is_none();
        let Some(key) = key.filter(|_| is_changed) else { return Ok(false) };
        let expires = operator.expiry_or(kept_expiry(draft.topology()));
        draft.sign(&key, expires)?;
        Ok(true)
    }
}

impl OperatorOptions {
    /// Signs a draft that adds an invited agent. If the network was never signed and has no
    /// operator's key, this returns a new one, with the path at which it is yet to be saved.
    pub(crate) fn sign_for_invitation(
        &self,
        draft: &mut Draft,
        global: &GlobalOptions,
    ) -> Result<Option<(PathBuf, SecretKey)>> {
        let path = self.key_path(global);
        let is_first = draft.topology().revision().is_none();
        let is_new = is_first && self.operator_key.is_none() && !path.exists();
        let key = if is_new { keyfile::generate() } else { self.key(draft.topology(), global)? };
        let default =
            if is_first { from_now(INVITED_VALIDITY) } else { kept_expiry(draft.topology()) };
        warn_of_other_signer(draft.topology().signature(), key.public());
        draft.sign(&key, self.expiry_or(default))?;
        Ok(is_new.then_some((path, key)))
    }

    fn expiry_or(&self, default: Timestamp) -> Timestamp {
        self.valid_for.map_or(default, from_now)
    }

    fn key_path(&self, global: &GlobalOptions) -> PathBuf {
        self.operator_key.clone().unwrap_or_else(|| global.dir().join("keys").join("operator.key"))
    }

    fn key(&self, topology: &Topology, global: &GlobalOptions) -> Result<SecretKey> {
        let path = self.key_path(global);
        let key = keyfile::read(&path).map_err(|error| match topology.signature() {
            _ if path.exists() => Failure::from(error),
            SignatureStatus::Absent => {
                Failure::from(error).note("Make an operator's key with `mirror keygen operator`.")
            }
            SignatureStatus::Intact(last) | SignatureStatus::Broken(last) => Failure::from(error)
                .note(format!("Run this where the key {last} is, or pass --operator-key.")),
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

/// The last revision's expiry, or the default if that is past.
fn kept_expiry(topology: &Topology) -> Timestamp {
    topology.expires().filter(|&at| !is_over(at)).unwrap_or_else(|| from_now(VALIDITY))
}

fn node_with_key(topology: &Topology, key: PublicKey) -> Option<&Name> {
    let relays = topology.relays().iter().map(|relay| (&relay.name, relay.key));
    let agents = topology.agents().iter().map(|agent| (&agent.name, agent.key));
    relays.chain(agents).find(|(_, listed)| *listed == Some(key)).map(|(name, _)| name)
}

/// Says which revision has just been signed, and until when it is valid.
pub(crate) fn log_validity(saved: &Topology) {
    if let Some((revision, expires)) = saved.revision().zip(saved.expires()) {
        tracing::info!("Signed revision {revision}, which is valid until {expires}.");
        expiry_warning("it", expires, now().wall).inspect(|soon| tracing::warn!("{soon}"));
    }
}

fn warn_of_other_signer(before: SignatureStatus, operator: PublicKey) {
    if let SignatureStatus::Intact(last) | SignatureStatus::Broken(last) = before
        && last != operator
    {
        tracing::warn!(
            "another key signed the last revision; nodes refuse this one unless they pin {operator}"
        );
    }
}

fn log_next_steps(before: SignatureStatus, saved: &Topology, signed: bool) {
    match (saved.signed_revision().map(|signed| signed.manifest.operator), before) {
        (Some(_), _) if !signed => {
            tracing::info!("Nothing has changed, so the signature is still valid.")
        }
        (Some(operator), _) => {
            log_validity(saved);
            match before {
                SignatureStatus::Broken(_) => {
                    tracing::info!("It includes every change since the file was last signed.")
                }
                SignatureStatus::Absent => {
                    tracing::info!("Start each node once with --pin {operator}")
                }
                SignatureStatus::Intact(_) => {}
            }
            warn_of_other_signer(before, operator);
            tracing::info!(
                "Nodes that run from this file take it now. To spread it, give it to one relay."
            );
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
