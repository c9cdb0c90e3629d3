//! The X.509 wrappings that NATS needs around the topology's keys.

use base64::{Engine, engine::general_purpose::STANDARD};
use mirrornet_common::{PublicKey, SecretKey};
use mirrornet_transport::{key_info, pkcs8};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;

const ED25519: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70";
/// `CN=mirror`
const NAME: &[u8] = b"\x30\x11\x31\x0f\x30\x0d\x06\x03\x55\x04\x03\x0c\x06mirror";

/// The certificate that the holder of `key` logs in with.
///
/// The server has a list of these very bytes, so they need no signature and anyone can write them
/// from the topology. The handshake proves the key. They name no authority, so they can vouch for
/// no other certificate. Both ends must agree on every byte, which is why no library writes them.
pub(crate) fn login(key: PublicKey) -> Vec<u8> {
    let user = user(key);
    let parts: [&[u8]; _] = [
        // The certificate, the part that would be signed, version 3 and serial number 1.
        b"\x30\x82\x01\x28\x30\x81\xdb\xa0\x03\x02\x01\x02\x02\x01\x01",
        ED25519,
        NAME,
        b"\x30\x20\x17\x0d700101000000Z\x18\x0f99991231235959Z",
        NAME,
        &key_info(key),
        // One extension: an e-mail address as the other name.
        b"\xa3\x56\x30\x54\x30\x52\x06\x03\x55\x1d\x11\x04\x4b\x30\x49\x81\x47",
        user.as_bytes(),
        ED25519,
        b"\x03\x41\x00",
        &[0; 64],
    ];
    parts.concat()
}

/// The NATS user that a key's certificate maps to. Each key is a user of its own, so that a reload
/// which drops the key ends its connections.
pub(crate) fn user(key: PublicKey) -> String {
    format!("{}@mirror", hex::encode(key.0))
}

/// The certificate of a cluster's nodes. Agents look only at its key; the nodes check each other's
/// against their own, and so it names their hosts.
pub(crate) fn server(key: &SecretKey, hosts: Vec<String>) -> Result<Vec<u8>, rcgen::Error> {
    let pair = KeyPair::try_from(&PrivatePkcs8KeyDer::from(&pkcs8(key)[..]))?;
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, "mirror route");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    Ok(params.self_signed(&pair)?.der().to_vec())
}

pub(crate) fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
