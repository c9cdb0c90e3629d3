//! The consumers of one address, who choose among themselves which of them receives there.
//!
//! Relays cannot choose, since two majorities may share only a liar. So consumers exchange
//! `signal`s as ordinary voted messages. After its `candidacy`, one of them is the `leader`: it
//! alone subscribes to the address and sends receipts. Every consumer is a `member` of the leader's
//! pool, the leader included. A shared leader hands `tasks` to the shared members that ask for
//! them. Otherwise it keeps every message, and the rest stand by.
//!
//! [`Pool`] is one consumer's state machine. `membership` runs it on the real clock and links.

mod acknowledgements;
mod candidacy;
mod channel;
mod event;
mod leader;
mod machine;
mod member;
pub(crate) mod membership;
mod sequence;
pub mod signal;
mod tasks;
mod timing;
mod wire;

use mirrornet_common::{Address, AddressExt, CONSUMER_PREFIX};

use self::signal::ConsumerId;
pub use self::{
    acknowledgements::{Announcements, DirectSignals},
    event::{Event, StateNeed},
    machine::{Pool, Stall, Work},
    timing::Timing,
};

/// Where the consumers of `address` announce themselves. All of them subscribe to it.
pub fn announcement_address(address: &Address) -> Address {
    address.announcements()
}

/// Where the others write to one consumer of `address`.
pub fn consumer_address(address: &Address, consumer: ConsumerId) -> Address {
    own_inbox(address, &format!("{CONSUMER_PREFIX}{:032x}", consumer.0))
}

fn own_inbox(address: &Address, name: &str) -> Address {
    Address { agent: address.agent.clone(), inbox: Some(name.parse().expect("it is a valid name")) }
}
