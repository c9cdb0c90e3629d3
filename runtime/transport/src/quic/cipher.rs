//! QUIC's packets are encrypted by ring, and all the rest of TLS is AWS-LC's.
//!
//! AWS-LC uses vector AES only beside AVX-512, and ring uses it beside AVX2 as well, which is all
//! that many laptops and cloud machines have. rustls's own `ring` feature would do the same, but with
//! two providers it panics in any program that lets it choose one.

use std::sync::LazyLock;

use ring::aead::{self, AES_128_GCM, Aad, LessSafeKey, UnboundKey};
use rustls::{
    Error, SupportedCipherSuite, Tls13CipherSuite,
    crypto::{
        CipherSuiteCommon,
        aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher::{AeadKey, Iv, Nonce},
    },
    quic::{Algorithm, HeaderProtectionKey, PacketKey, Tag},
};

/// How many packets one key may encrypt, and how many forgeries it may meet (RFC 9001, section 6.6).
const CONFIDENTIALITY_LIMIT: u64 = 1 << 23;
const INTEGRITY_LIMIT: u64 = 1 << 52;

/// The suite `TLS13_AES_128_GCM_SHA256`.
pub(crate) fn aes_128_gcm() -> SupportedCipherSuite {
    static SUITE: LazyLock<Tls13CipherSuite> = LazyLock::new(|| Tls13CipherSuite {
        common: CipherSuiteCommon { ..stock_suite().common },
        quic: Some(&Aes128Gcm),
        ..*stock_suite()
    });
    SupportedCipherSuite::Tls13(&SUITE)
}

fn stock_suite() -> &'static Tls13CipherSuite {
    TLS13_AES_128_GCM_SHA256.tls13().expect("it is a suite of TLS 1.3")
}

struct Aes128Gcm;

impl Algorithm for Aes128Gcm {
    fn packet_key(&self, key: AeadKey, iv: Iv) -> Box<dyn PacketKey> {
        let key = UnboundKey::new(&AES_128_GCM, key.as_ref()).expect("it has `aead_key_len` bytes");
        Box::new(Key { key: LessSafeKey::new(key), iv })
    }

    fn header_protection_key(&self, key: AeadKey) -> Box<dyn HeaderProtectionKey> {
        stock_suite().quic.expect("QUIC requires this suite").header_protection_key(key)
    }

    fn aead_key_len(&self) -> usize {
        AES_128_GCM.key_len()
    }
}

struct Key {
    key: LessSafeKey,
    iv: Iv,
}

impl Key {
    fn nonce(&self, packet_number: u64) -> aead::Nonce {
        aead::Nonce::assume_unique_for_key(Nonce::new(&self.iv, packet_number).0)
    }
}

impl PacketKey for Key {
    fn encrypt_in_place(&self, number: u64, header: &[u8], text: &mut [u8]) -> Result<Tag, Error> {
        let tag = self.key.seal_in_place_separate_tag(self.nonce(number), Aad::from(header), text);
        Ok(tag.map_err(|_| Error::EncryptError)?.as_ref().into())
    }

    fn decrypt_in_place<'a>(
        &self,
        number: u64,
        header: &[u8],
        text: &'a mut [u8],
    ) -> Result<&'a [u8], Error> {
        let plain = self.key.open_in_place(self.nonce(number), Aad::from(header), text);
        Ok(plain.map_err(|_| Error::DecryptError)?)
    }

    fn tag_len(&self) -> usize {
        AES_128_GCM.tag_len()
    }

    fn confidentiality_limit(&self) -> u64 {
        CONFIDENTIALITY_LIMIT
    }

    fn integrity_limit(&self) -> u64 {
        INTEGRITY_LIMIT
    }
}

#[cfg(test)]
mod tests {
    use rustls::{
        Side,
        quic::{Keys, Version},
    };

    use super::*;

    fn keys(suite: &'static Tls13CipherSuite, side: Side) -> Keys {
        suite.quic_suite().unwrap().keys(b"connection", side, Version::V1)
    }

    fn encrypt(keys: &Keys, number: u64, plain: &[u8]) -> Vec<u8> {
        let mut text = plain.to_vec();
        let tag = keys.local.packet.encrypt_in_place(number, b"header", &mut text).unwrap();
        [&text, tag.as_ref()].concat()
    }

    #[test]
    fn packets_and_limits_are_those_of_the_stock_suite() {
        let ours = keys(aes_128_gcm().tls13().unwrap(), Side::Client);
        let stock = keys(stock_suite(), Side::Client);
        for (number, len) in [(0, 0), (1, 17), (300, 1200), (1 << 40, 8952)] {
            let plain = vec![7; len];
            assert_eq!(encrypt(&ours, number, &plain), encrypt(&stock, number, &plain));
        }
        let limits = |key: &dyn PacketKey| (key.confidentiality_limit(), key.integrity_limit());
        assert_eq!(limits(&*ours.local.packet), limits(&*stock.local.packet));
    }

    #[test]
    fn a_packet_opens_only_as_it_was_sent() {
        let packet = encrypt(&keys(stock_suite(), Side::Client), 5, b"payload");
        let key = keys(aes_128_gcm().tls13().unwrap(), Side::Server).remote.packet;
        let open = |number, header: &[u8], packet: &[u8]| {
            key.decrypt_in_place(number, header, &mut packet.to_vec()).map(<[u8]>::to_vec).ok()
        };
        assert_eq!(open(5, b"header", &packet), Some(b"payload".to_vec()));
        assert_eq!(open(6, b"header", &packet), None);
        assert_eq!(open(5, b"altered", &packet), None);
        assert_eq!(open(5, b"header", &packet[1..]), None);
        assert_eq!(open(5, b"header", &packet[..3]), None);
    }
}
