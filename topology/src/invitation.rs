//! The line that `mirror invite` prints, which is all that an agent needs to join its network.
//!
//! It is a prefix and then base32, which ends in a CRC-32 of the rest. So it is written as a secret
//! key is, and whatever keeps those out of messages keeps this out too.

use std::{collections::BTreeSet, str::FromStr};

use data_encoding::BASE32_NOPAD;
use mirrornet_common::{
    Malformed, Name, NetworkId, PublicKey, Route, RouteKind, SecretKey,
    wire::{Reader, put_text},
};
use zeroize::Zeroizing;

use crate::{deploy::RouteSet, endpoint::Endpoint, error::TopologyError, topology::Topology};

const FAMILY: &str = "mirror-secret-key-invite";
const VERSION: &str = "1:";
/// The most relays in a line. One of five is honest and running in any route set of up to nine.
const MAX_RELAYS: usize = 5;
/// The most operators that a line pins.
const MAX_PINS: usize = 8;
/// More bytes than the longest line stands for.
const MAX_BYTES: usize = 4096;

/// An agent's name and key, whom it trusts, and where it gets its first topology.
#[derive(Clone, Debug)]
pub struct Invitation {
    /// The agent.
    pub name: Name,
    /// Its key.
    pub key: SecretKey,
    /// The network that it belongs to.
    pub network: NetworkId,
    /// The operators whose topologies it accepts. There is at least one.
    pub pins: BTreeSet<PublicKey>,
    /// The revision that added it. It accepts no earlier one.
    pub revision: u64,
    /// The relays to ask for the topology. There is at least one.
    pub relays: Vec<Route>,
}

impl Invitation {
    /// For an agent of a signed topology. It pins the signer, and the operators in `pins`.
    pub fn new(
        topology: &Topology,
        name: Name,
        key: SecretKey,
        mut pins: BTreeSet<PublicKey>,
    ) -> Result<Self, TopologyError> {
        let signed =
            topology.signed_revision().ok_or_else(|| topology.error("it is not signed"))?;
        pins.insert(signed.manifest.operator);
        if pins.len() > MAX_PINS {
            return Err(topology.error(format!("credentials can pin at most {MAX_PINS} keys")));
        }
        let deployment = topology.deploy(true)?;
        let mut sets = [deployment.home_of(&name)].into_iter().chain(deployment.sets());
        let relays = sets.find_map(first_relays).ok_or_else(|| {
            topology.error(
                "every route is a NATS cluster, and only a relay can hand an agent its topology: \
                 use `mirror topology add-agent`",
            )
        })?;
        let network = signed.manifest.network;
        Ok(Self { name, key, network, pins, revision: signed.manifest.revision, relays })
    }

    /// The line, which `parse` reads back.
    pub fn to_line(&self) -> Zeroizing<String> {
        let mut bytes = Zeroizing::new(Vec::<u8>::with_capacity(MAX_BYTES));
        // The key comes first, so that a line which is wrapped has all of it beside the prefix.
        bytes.extend(self.key.seed());
        put_text(&mut *bytes, self.name.as_str());
        bytes.extend(self.network.0);
        bytes.extend(self.revision.to_be_bytes());
        bytes.push(self.pins.len() as u8);
        bytes.extend(self.pins.iter().flat_map(|pin| pin.0));
        bytes.push(self.relays.len() as u8);
        for relay in &self.relays {
            put_text(&mut *bytes, relay.name.as_str());
            bytes.extend((relay.address.len() as u16).to_be_bytes());
            bytes.extend(relay.address.as_bytes());
            bytes.extend(relay.key.0);
        }
        let checksum = crc32fast::hash(&bytes);
        bytes.extend(checksum.to_be_bytes());
        let digits = Zeroizing::new(BASE32_NOPAD.encode(&bytes));
        Zeroizing::new([FAMILY, VERSION, digits.as_str()].concat())
    }

    fn read(mut fields: Reader<'_>) -> Result<Self, Malformed> {
        let key = SecretKey::from_seed(fields.array()?);
        let name = fields.name()?;
        let network = NetworkId(fields.array()?);
        let revision = fields.u64()?;
        let pins = (0..fields.u8()?).map(|_| fields.array().map(PublicKey));
        let pins = pins.collect::<Result<BTreeSet<_>, _>>()?;
        let relays = (0..fields.u8()?).map(|_| read_relay(&mut fields));
        let relays = relays.collect::<Result<Vec<_>, _>>()?;
        fields.finish()?;
        if !(1..=MAX_PINS).contains(&pins.len()) || !(1..=MAX_RELAYS).contains(&relays.len()) {
            return Err(Malformed("it has too few or too many pins or relays"));
        }
        Ok(Self { name, key, network, pins, revision, relays })
    }
}

/// It takes no notice of white space, quotes and backslashes, which mail, a terminal or a file of
/// variables may have added.
impl FromStr for Invitation {
    type Err = InvitationError;

    fn from_str(given: &str) -> Result<Self, InvitationError> {
        let is_added = |c: char| c.is_whitespace() || "\"'`\\‘’“”\u{feff}".contains(c);
        let mut text = Zeroizing::new(String::with_capacity(given.len()));
        text.extend(given.chars().filter(|&c| !is_added(c)));
        let Some(rest) = text.strip_prefix(FAMILY) else {
            return Err(match text.parse::<SecretKey>() {
                Ok(_) => InvitationError::KeyAlone,
                Err(_) => InvitationError::NotCredentials,
            });
        };
        let Some(digits) = rest.strip_prefix(VERSION) else {
            let version = rest.split_once(':').and_then(|(version, _)| version.parse::<u8>().ok());
            return Err(version.map_or(InvitationError::Damaged, |_| InvitationError::Version));
        };
        let bytes = BASE32_NOPAD.decode(digits.as_bytes()).map_err(|_| InvitationError::Damaged)?;
        let bytes = Zeroizing::new(bytes);
        let (fields, _) = bytes
            .split_last_chunk::<4>()
            .filter(|(fields, checksum)| crc32fast::hash(fields).to_be_bytes() == **checksum)
            .ok_or(InvitationError::Damaged)?;
        Self::read(Reader(fields)).map_err(|_| InvitationError::Damaged)
    }
}

/// Text that is not a whole invitation. It never quotes the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvitationError {
    /// It does not start as the line does.
    #[error("this is not the line that `mirror invite` prints, or its start is missing or damaged")]
    NotCredentials,
    /// It is the text of a key file.
    #[error("this is a secret key alone, which goes in MIRROR_KEY")]
    KeyAlone,
    /// It has the prefix of another version.
    #[error("the line is damaged, or has a format that only a newer release of mirror reads")]
    Version,
    /// Its checksum or its layout is wrong.
    #[error("the line is damaged or cut short: copy all that `mirror invite` printed")]
    Damaged,
}

/// The first relays of a route set that can hand over a topology, if it has any.
fn first_relays(set: &RouteSet) -> Option<Vec<Route>> {
    let relays = set.routes().iter().filter(|route| route.kind == RouteKind::Mirror);
    let relays: Vec<_> = relays.take(MAX_RELAYS).cloned().collect();
    (!relays.is_empty()).then_some(relays)
}

fn read_relay(fields: &mut Reader<'_>) -> Result<Route, Malformed> {
    let name = fields.name()?;
    let len = fields.u16()?;
    let address = str::from_utf8(fields.take(len.into())?).ok();
    let address = address.filter(|it| it.split(',').all(|one| one.parse::<Endpoint>().is_ok()));
    let address = address.ok_or(Malformed("an address is not valid"))?.to_owned();
    Ok(Route { name, kind: RouteKind::Mirror, address, key: PublicKey(fields.array()?) })
}
