//! Finds headers, shares and encrypted records at any offset of a file. It trusts no index, so it
//! also finds those in a database's free pages and in its log.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::Bytes;
use mirrornet_common::{Header, NetworkId, header::MAX_HEADER};

/// A share's length on the wire and on disk.
pub(crate) const SHARE_LEN: usize = 52;
/// Where a header has its network's id.
const NETWORK_OFFSET: usize = 12;
/// The start of a signed header's last extension, and how long that is in all.
const SIGNATURE_START: [u8; 4] = [0xff, 0xff, 0, 64];
const SIGNATURE_EXTENSION_LEN: usize = 68;
/// No record of a round is longer.
const MAX_RECORD: usize = 256 + MAX_HEADER;

/// Whatever looks like a share: a low polynomial, a threshold and an index, and 48 more bytes.
pub(crate) fn shares(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.windows(SHARE_LEN).filter(|it| matches!(it, [0, _, 1..=16, 1..=31, ..]))
}

/// The signed headers of one network.
pub(crate) fn headers(bytes: &[u8], network: NetworkId) -> impl Iterator<Item = Header> {
    (0..bytes.len()).filter(|&at| bytes[at] == 1).filter_map(move |at| {
        let rest = &bytes[at..];
        rest.get(NETWORK_OFFSET..)?.starts_with(&network.0).then_some(())?;
        let last = rest.windows(4).take(MAX_HEADER).position(|it| it == SIGNATURE_START)?;
        Header::parse(Bytes::copy_from_slice(rest.get(..last + SIGNATURE_EXTENSION_LEN)?)).ok()
    })
}

/// Decrypts whatever follows the number of a slot in `keys`, a store's file of keys. Where that was
/// no record, or its key has been overwritten, the result is noise.
pub(crate) fn records<'a>(bytes: &'a [u8], keys: &'a [u8]) -> impl Iterator<Item = Vec<u8>> + 'a {
    (0..bytes.len()).filter(|&at| bytes[at] == 0).filter_map(|at| {
        let (slot, rest) = bytes[at..].split_first_chunk()?;
        // Ciphertext has no run of zeros, and empty pages have little else.
        (!rest.starts_with(&[0; 4])).then_some(())?;
        let key = keys.chunks_exact(32).nth(u32::from_be_bytes(*slot) as usize)?;
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).ok()?);
        let mut text = rest[..rest.len().min(MAX_RECORD)].to_vec();
        // Encrypting twice decrypts, and needs neither the record's length nor its tag.
        let nonce = Nonce::assume_unique_for_key([0; NONCE_LEN]);
        key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut text).is_ok().then_some(text)
    })
}
