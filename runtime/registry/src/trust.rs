//! The rules by which a node accepts a topology. Nothing here does any I/O.

use std::{cmp::Ordering, collections::BTreeSet};

use mirrornet_common::{Manifest, PublicKey, Timestamp};
use mirrornet_topology::{SignatureStatus, Topology, TopologyError};

use crate::Memory;

/// What a pinned operator signed of `topology`, if it is signed by one and has not expired.
pub fn vouched(
    topology: &Topology,
    pins: &BTreeSet<PublicKey>,
    now: Timestamp,
) -> Result<Manifest, TopologyError> {
    let manifest = signed(topology, pins)?;
    if manifest.expires <= now {
        return Err(topology.error(format!(
            "revision {} expired at {}: `mirror topology sign` makes the next one",
            manifest.revision, manifest.expires
        )));
    }
    Ok(manifest)
}

/// What a node with no pins asks of its file: that any signature in it is true.
pub(crate) fn unaltered(file: &Topology) -> Result<(), TopologyError> {
    match file.signature() {
        SignatureStatus::Broken(_) => Err(file.error(
            "it has been changed since it was signed: check the change, and then sign it again \
             with `mirror topology sign`, or remove the `signature` line",
        )),
        SignatureStatus::Absent | SignatureStatus::Intact(_) => Ok(()),
    }
}

/// What a node remembers once it has read `file`, with `pins` as its operators.
pub(crate) fn after_file(
    before: Option<&Memory>,
    pins: BTreeSet<PublicKey>,
    file: Topology,
) -> Result<Memory, TopologyError> {
    // A key that is no longer pinned may have been stolen, so what it signed binds nobody.
    let before = before.filter(|memory| pins.contains(&memory.manifest().operator));
    let digest = file.signed_revision().map(|signed| signed.manifest.digest);
    if let Some(memory) = before.filter(|memory| Some(memory.file_digest) == digest) {
        // The file is as it was, and what was fetched since may be by an operator's next key.
        return Ok(Memory { pins, ..memory.clone() });
    }
    let Manifest { network, revision, digest, .. } = signed(&file, &pins)?;
    let file_revision = revision;
    let file_digest = digest;
    let Some(memory) = before else {
        return Ok(Memory { pins, file_revision, file_digest, topology: file.into() });
    };
    let latest = memory.manifest();
    if network != latest.network {
        return Err(file.error("the node's state is that of another network: give it another"));
    }
    let topology = match revision.cmp(&latest.revision) {
        Ordering::Greater => file.into(),
        Ordering::Equal if digest == latest.digest => file.into(),
        // The file has moved forward, though not as far as the node has.
        Ordering::Less if revision > memory.file_revision => memory.topology.clone(),
        Ordering::Less if revision < memory.file_revision => {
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
    Ok(Memory { pins, file_revision, file_digest, topology })
}

/// Whether a node that has `held` would take `offer` from another node.
pub(crate) fn is_step_forward(
    held: &Manifest,
    offer: &Manifest,
    pins: &BTreeSet<PublicKey>,
    now: Timestamp,
) -> bool {
    pins.contains(&offer.operator)
        && offer.network == held.network
        && offer.revision > held.revision
        && offer.expires > now
}

fn signed(topology: &Topology, pins: &BTreeSet<PublicKey>) -> Result<Manifest, TopologyError> {
    let problem = match (topology.signature(), topology.signed_revision()) {
        (SignatureStatus::Intact(key), Some(edition)) if pins.contains(&key) => {
            return Ok(edition.manifest);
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
