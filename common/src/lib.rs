//! The vocabulary of the MIRROR protocol: names, keys, route sets, limits, canonical form,
//! rounds, receipts and frames. Nothing here touches a socket, a disk or a clock.

mod arrival;
pub mod body;
pub mod call;
mod card;
pub mod compress;
mod dead_letter;
mod digest;
mod figure;
pub mod frame;
pub mod header;
mod headers;
mod id;
pub mod json;
mod key;
pub mod labels;
mod limits;
mod name;
mod network;
mod payload;
pub mod policy;
mod printable;
pub mod protection;
mod quorum;
mod receipt;
mod revision;
mod route;
pub mod secret;
mod sets;
mod share;
mod suite;
mod time;
pub mod topic;
mod vote;
pub mod wire;

pub use arrival::{Arrival, Envelope, MessageRef};
pub use call::{CallHeader, Position};
pub use card::{Card, SoftwareClaim};
pub use dead_letter::OriginalMessage;
pub use digest::{Digest, digest_of_parts};
pub use figure::Figure;
pub use frame::Frame;
pub use header::{Flags, Header, HeaderFields, Predecessor};
pub use headers::{HeaderError, Headers, IdempotencyKey, IdempotencyKeyError};
pub use id::{LaneId, LaneKey, MessageId, MessageIdError, NetworkId, RoundId};
pub use key::{AgentKeys, KeyError, Keyring, PublicKey, SecretKey};
pub use limits::{Cloak, Limits, MAX_INBOXES};
pub use name::{
    ANNOUNCEMENTS_PREFIX, Address, AddressExt, CONSUMER_PREFIX, DEAD_LETTERS, Name, NameError,
};
pub use network::Network;
pub use payload::{Content, Format, Payload, PayloadError, key_of, labels_mut, unshare_payload};
pub use printable::Printable;
pub use quorum::{MAX_RELAYS, Quorum, RelayIndex, RelaySet};
pub use receipt::{Receipt, Verdict};
pub use revision::{Manifest, Revision};
pub use route::{Route, RouteKind};
pub use sets::{Home, Homes, PreviousSet, RouteSets};
pub use share::{MAX_SHARES, Share};
pub use suite::Protection;
pub use time::{Now, Tick, Timestamp};
pub use vote::{Body, Vote};
pub use wire::Malformed;
