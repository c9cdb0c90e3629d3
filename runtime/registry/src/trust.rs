//! The rules by which a node accepts a topology. Nothing here does any I/O.

use std::{cmp::Ordering, collections::BTreeSet};

use mirrornet_common::{Manifest, PublicKey, Timestamp};
use mirrornet_topology::{SignatureStatus, Topology, TopologyError};

use crate::trust_record::TrustRecord;

/// Returns the manifest of `topology`, if a pinned operator has signed it and it has not expired.
pub fn check_signature(
    topology: &Topology,
    pins: &BTreeSet<PublicKey>,
    now: Timestamp,
) -> Result<Manifest, TopologyError> {
    let manifest = pinned_manifest(topology, pins)?;
    if manifest.expires <= now {
        return Err(topology.error(format!(
            "revision {} expired at {}: `mirror topology sign` makes the next one",
            manifest.revision, manifest.expires
        )));
    }
    Ok(manifest)
}

/// Checks that any signature in the file is intact, which is all that a node with no pins asks.
pub(crate) fn check_unaltered(file: &Topology) -> Result<(), TopologyError> {
    match file.signature() {
        SignatureStatus::Broken(_) => Err(file.error(
            "it has been changed since it was signed: check the change, and then sign it again \
             with `mirror topology sign`, or remove the `signature` line",
        )),
        SignatureStatus::Absent | SignatureStatus::Intact(_) => Ok(()),
    }
}

/// A node's record once it has read `file`, with `pins` as its operators.
pub(crate) fn record_after_reading(
    before: Option<&TrustRecord>,
    pins: BTreeSet<PublicKey>,
    file: Topology,
) -> Result<TrustRecord, TopologyError> {
    // A key that is no longer pinned may have been stolen, so what it signed binds nobody.
    let before = before.filter(|record| pins.contains(&record.manifest().operator));
    let digest = file.signed_revision().map(|signed| signed.manifest.digest);
    if let Some(record) = before.filter(|record| Some(record.file_digest) == digest) {
        // The file is as it was, and what was fetched since may be by an operator's next key.
        return Ok(TrustRecord { pins, ..record.clone() });
    }
    let Manifest { network, revision, digest, .. } = pinned_manifest(&file, &pins)?;
    let with =
        |topology| TrustRecord { pins, file_revision: revision, file_digest: digest, topology };
    let Some(record) = before else { return Ok(with(file.into())) };
    let latest = record.manifest();
    if network != latest.network {
        return Err(file.error("the node's state is that of another network: give it another"));
    }
    let topology = match revision.cmp(&latest.revision) {
        Ordering::Greater => file.into(),
        Ordering::Equal if digest == latest.digest => file.into(),
        // The file has moved forward, though not as far as the node has.
        Ordering::Less if revision > record.file_revision => record.topology.clone(),
        Ordering::Less if revision < record.file_revision => {
            return Err(file.error(format!(
                "revision {revision} is older than revision {}, which this node has accepted: \
                 `mirror topology show` prints that one",
                latest.revision
            )));
        }
        _ => {
            return Err(file.error(format!(
                "this node has accepted a different revision {revision}: sign the one that is \
                 right as revision {} or later",
                latest.revision + 1
            )));
        }
    };
    Ok(with(topology))
}

/// Whether a node that has `ours` would take `offer` from another node.
pub(crate) fn is_acceptable_offer(
    ours: &Manifest,
    offer: &Manifest,
    pins: &BTreeSet<PublicKey>,
    now: Timestamp,
) -> bool {
    pins.contains(&offer.operator)
        && offer.network == ours.network
        && offer.revision > ours.revision
        && offer.expires > now
}

fn pinned_manifest(
    topology: &Topology,
    pins: &BTreeSet<PublicKey>,
) -> Result<Manifest, TopologyError> {
    let problem = match (topology.signature(), topology.signed_revision()) {
        (SignatureStatus::Intact(key), Some(signed)) if pins.contains(&key) => {
            return Ok(signed.manifest);
        }
        (SignatureStatus::Intact(key), _) => format!("it is signed by {key}, which is not a pinned key"),
        (SignatureStatus::Broken(_), _) => "it has been changed since it was signed, so its signature \
                                      does not match: check the change, and run `mirror topology sign`"
            .into(),
        (SignatureStatus::Absent, _) => {
            "it is not signed, and an operator's key is pinned: run `mirror topology sign`".into()
        }
    };
    Err(topology.error(problem))
}
