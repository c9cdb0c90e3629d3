//! Signing a receipt, sealing its verdict, and checking one that a relay has passed on.

use bytes::{BufMut, Bytes};

use super::{
    error::ProtectionError,
    identity::{SIGNATURE_LEN, SigningIdentity, listed, verify},
    seal::{Opening, Sealing},
};
use crate::{
    network::Network,
    receipt::{Receipt, Verdict},
    suite::Protection,
    wire::{Reader, put_address, put_text},
};

/// A sealed verdict is always a status and 255 bytes, so that its length says nothing. The reason
/// is filled up with a byte that UTF-8 never has.
const VERDICT_LEN: usize = 256;
const FILLER: u8 = 0xff;
/// How much of a sealed verdict fits the authenticator. The rest is the reason, in hex.
const IN_AUTHENTICATOR: usize = 256 - 1 - 8 - SIGNATURE_LEN;

/// Gives a receipt its proof, under `signed` or `sealed`. `sealed` also hides a rejection's
/// reason, and with cover traffic every verdict, since only real messages are ever rejected.
/// `None` if that takes a key that the lane's sender does not have.
pub fn protect_receipt(
    identity: &mut SigningIdentity,
    network: &Network,
    mut receipt: Receipt,
) -> Option<Receipt> {
    let mut sealed = Vec::new();
    if network.protection == Protection::Sealed
        && (matches!(receipt.verdict, Verdict::Rejected(_)) || network.cloak.cover.is_some())
    {
        sealed = seal_verdict(identity, network, &receipt)?;
        receipt.verdict = Verdict::Rejected(hex::encode(sealed.split_off(IN_AUTHENTICATOR)).into());
    }
    let key = identity.signer(network, &receipt.to.agent);
    let mut proof = vec![network.protection.suite()];
    proof.put_u64(key.id());
    proof.extend(sealed);
    proof.extend(key.sign(&signed_text(network, &receipt, &proof)));
    Some(Receipt { authenticator: proof.into(), ..receipt })
}

/// The verdict in a receipt for one of this agent's lanes, if its recipient signed it.
pub fn check_receipt(
    identity: &SigningIdentity,
    network: &Network,
    receipt: &Receipt,
) -> Result<Verdict, ProtectionError> {
    match check_signature(network, receipt)? {
        [] => Ok(receipt.verdict.clone()),
        sealed => {
            open_verdict(identity, network, receipt, sealed).ok_or(ProtectionError::MissingKey)
        }
    }
}

/// The verdict in a receipt that this agent signed, for another of its consumers. Only the lane's
/// sender can read a sealed one. That is a rejection, or under cover traffic it may be anything.
pub fn proven_verdict(
    network: &Network,
    receipt: &Receipt,
) -> Result<Option<Verdict>, ProtectionError> {
    Ok(match (check_signature(network, receipt)?, network.cloak.cover) {
        ([], _) => Some(receipt.verdict.clone()),
        (_, None) => Some(Verdict::rejected("an earlier consumer rejected it")),
        (_, Some(_)) => None,
    })
}

/// Returns the start of the sealed verdict, which is empty if the verdict is in the clear.
fn check_signature<'a>(
    network: &Network,
    receipt: &'a Receipt,
) -> Result<&'a [u8], ProtectionError> {
    let (proof, signature) = receipt
        .authenticator
        .split_last_chunk()
        .ok_or(ProtectionError::Unsigned(network.protection))?;
    let mut fields = Reader(proof);
    let (Ok(suite), Ok(id)) = (fields.u8(), fields.u64()) else {
        return Err(ProtectionError::BadSignature);
    };
    let key = listed(network, &receipt.to.agent, id).ok_or(ProtectionError::UnlistedKey)?;
    if !verify(key, &signed_text(network, receipt, proof), signature) {
        return Err(ProtectionError::BadSignature);
    }
    let sent = Protection::of_suite(suite).ok_or(ProtectionError::UnknownSuite)?;
    let own = network.protection;
    if sent == own { Ok(fields.0) } else { Err(ProtectionError::OtherMode { sent, own }) }
}

fn seal_verdict(
    identity: &mut SigningIdentity,
    network: &Network,
    receipt: &Receipt,
) -> Option<Vec<u8>> {
    let to = &network.keys.get(&receipt.lane.sender)?.current;
    let sealing = Sealing::new(to, &info(network, receipt), identity.rng())?;
    let (status, reason) = receipt.verdict.to_parts();
    let mut text = [&[status], reason.as_bytes()].concat();
    text.resize(VERDICT_LEN, FILLER);
    let tag = sealing.seal(&[], None, &mut text);
    Some([&sealing.enc[..], &tag, &text].concat())
}

fn open_verdict(
    identity: &SigningIdentity,
    network: &Network,
    receipt: &Receipt,
    start: &[u8],
) -> Option<Verdict> {
    let sealed = [start, &hex::decode(receipt.verdict.to_parts().1).ok()?].concat();
    let mut sealed = Reader(&sealed);
    let info = info(network, receipt);
    let enc = sealed.array().ok()?;
    let tag = sealed.array().ok()?;
    // There is no room for the key's id, and an agent has few keys.
    let text = identity.secret_keys().find_map(|key| {
        let opener = Opening::new(key, &info, &enc)?.opener(&[], None, tag);
        opener.open(Bytes::copy_from_slice(sealed.0)).ok()
    })?;
    let (&status, reason) = text.split_first()?;
    let reason = reason.split(|&byte| byte == FILLER).next()?;
    Verdict::from_parts(status, str::from_utf8(reason).ok()?).ok()
}

/// What a receipt's signature is of. `proof` is the authenticator up to the signature.
fn signed_text(network: &Network, receipt: &Receipt, proof: &[u8]) -> Vec<u8> {
    let mut text = subject(b"mirror/1 receipt signature\0", network, receipt);
    let (status, reason) = receipt.verdict.to_parts();
    text.put_u8(status);
    put_text(&mut text, reason);
    text.put_slice(proof);
    text
}

fn info(network: &Network, receipt: &Receipt) -> Vec<u8> {
    subject(b"mirror/1 verdict\0", network, receipt)
}

/// `context`, and which messages a receipt speaks of.
fn subject(context: &[u8], network: &Network, receipt: &Receipt) -> Vec<u8> {
    let mut text = context.to_vec();
    text.put_slice(&network.id.0);
    text.put_u128(receipt.lane.id.0);
    put_text(&mut text, receipt.lane.sender.as_str());
    put_address(&mut text, &receipt.to);
    text.put_u64(receipt.numbers.start);
    text.put_u64(receipt.numbers.end);
    text
}
