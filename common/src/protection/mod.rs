//! End-to-end protection, which holds however many relays are compromised.
//!
//! A sender's [`LaneSeal`] signs and seals its rounds, and an inbox's [`RoundChecker`] checks them.
//! Receipts go back through [`protect_receipt`] and [`check_receipt`]. The signature and the seal
//! are in a round's header, so a witness's vote carries the whole proof and a sealed body is exactly
//! as long as a plain one. Its key also depends on a secret that a [`Dealer`] splits among the relays.

mod error;
mod identity;
mod permit;
mod purge;
mod receipt;
mod round;
mod seal;
mod sharing;

pub use self::{
    error::ProtectionError,
    identity::{SigningIdentity, is_usable, key_id},
    permit::Permit,
    purge::Purge,
    receipt::{check_receipt, protect_receipt, proven_verdict},
    round::{LaneSeal, RoundChecker, RoundKey},
    seal::Opener,
    sharing::Dealer,
};
