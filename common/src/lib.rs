//! The vocabulary of the MIRROR protocol: names, keys, route sets, limits, canonical form,
//! rounds, receipts and frames. Nothing here touches a socket, a disk or a clock.

pub mod body;
mod card;
pub mod compress;
mod edition;
pub mod frame;
pub mod guard;
pub mod header;
mod homes;
mod id;
pub mod json;
mod key;
mod keyring;
mod limits;
mod name;
mod network;
mod payload;
mod printable;
pub mod protection;
mod quorum;
mod receipt;
pub mod secret;
mod sets;
mod time;
mod vote;
pub mod wire;

pub use card::{Card, Claim};
pub use edition::{Edition, Endorsement};
pub use frame::Frame;
pub use header::{Fields, Flags, Header, Predecessor};
pub use homes::{Home, Homes};
pub use id::{LaneId, LaneKey, MessageId, RoundId};
pub use key::{KeyError, PublicKey, SecretKey};
pub use keyring::{AgentKeys, Keyring};
pub use limits::Limits;
pub use name::{Address, DEAD_LETTERS, Name, NameError};
pub use network::{Network, NetworkId};
pub use payload::{Content, Format, Payload, PayloadError};
pub use printable::Printable;
pub use protection::{Cloak, Protection};
pub use quorum::{MAX_RELAYS, Quorum, RelayIndex, RelaySet};
pub use receipt::{Receipt, Verdict};
pub use sets::{PreviousSet, RouteSets};
pub use time::{Now, Tick, Timestamp};
pub use vote::{Body, Digest, Vote};
pub use wire::Malformed;
