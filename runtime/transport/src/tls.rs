//! Mutual TLS 1.3 with raw Ed25519 public keys (RFC 7250), and no resumption.

use std::sync::{Arc, LazyLock};

use mirrornet_common::{PublicKey, SecretKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, ResolvesClientCert, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{
        CryptoProvider, SupportedKxGroup,
        aws_lc_rs::{self, cipher_suite, kx_group, sign::any_eddsa_type},
        verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use zeroize::Zeroizing;

use crate::quic::aes_128_gcm;

pub(crate) const ALPN: &str = "mirror/1";

/// What comes before an Ed25519 key's 32 bytes in a SubjectPublicKeyInfo (RFC 8410, section 4).
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
/// What comes before an Ed25519 seed in PKCS #8 (RFC 8410, section 7).
const SECRET_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// The first group is used whenever the peer has it. Release 0.1 and older NATS servers lack it.
static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| provider(vec![kx_group::X25519MLKEM768, kx_group::X25519]));

pub(crate) fn provider(kx_groups: Vec<&'static dyn SupportedKxGroup>) -> Arc<CryptoProvider> {
    let cipher_suites = vec![
        aes_128_gcm(),
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    ];
    Arc::new(CryptoProvider { cipher_suites, kx_groups, ..aws_lc_rs::default_provider() })
}

/// A key in the form that TLS presents and signs with.
pub(crate) fn identity(key: &SecretKey) -> Arc<CertifiedKey> {
    Arc::new(certified(key, key_info(key.public())))
}

/// A key that TLS signs with, and presents as `certificate`.
fn certified(key: &SecretKey, certificate: Vec<u8>) -> CertifiedKey {
    let signer = any_eddsa_type(&pkcs8(key)[..].into()).expect("any seed is an Ed25519 key");
    CertifiedKey::new(vec![certificate.into()], signer)
}

/// A key as a SubjectPublicKeyInfo.
pub fn key_info(key: PublicKey) -> Vec<u8> {
    [PUBLIC_PREFIX, &key.0].concat()
}

/// A secret key in PKCS #8.
pub fn pkcs8(key: &SecretKey) -> Zeroizing<Vec<u8>> {
    Zeroizing::new([SECRET_PREFIX, key.seed()].concat())
}

/// An agent's configuration, which accepts only the holder of the key `relay`.
pub(crate) fn client(identity: Arc<CertifiedKey>, relay: PublicKey) -> ClientConfig {
    client_with(PROVIDER.clone(), identity, relay)
}

pub(crate) fn client_with(
    provider: Arc<CryptoProvider>,
    identity: Arc<CertifiedKey>,
    relay: PublicKey,
) -> ClientConfig {
    let identity = AlwaysResolvesClientRawPublicKeys::new(identity);
    let mut config =
        pinned_client(provider, identity, PinnedKeyVerifier { key: relay, is_raw: true });
    config.alpn_protocols = vec![ALPN.into()];
    config
}

/// The same for a route that knows only X.509. The agent presents `certificate` for its `key`.
pub fn x509_client(key: &SecretKey, certificate: Vec<u8>, route: PublicKey) -> ClientConfig {
    let identity = SingleCertAndKey::from(certified(key, certificate));
    pinned_client(PROVIDER.clone(), identity, PinnedKeyVerifier { key: route, is_raw: false })
}

fn pinned_client(
    provider: Arc<CryptoProvider>,
    identity: impl ResolvesClientCert + 'static,
    verifier: PinnedKeyVerifier,
) -> ClientConfig {
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has TLS 1.3 suites")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_cert_resolver(Arc::new(identity));
    config.enable_sni = false;
    config.resumption = Resumption::disabled();
    config
}

/// A relay's configuration. It accepts anyone who holds the key that they present, so that an
/// unlisted agent can be told why it is refused.
pub(crate) fn server(identity: Arc<CertifiedKey>) -> ServerConfig {
    server_with(PROVIDER.clone(), identity)
}

pub(crate) fn server_with(
    provider: Arc<CryptoProvider>,
    identity: Arc<CertifiedKey>,
) -> ServerConfig {
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has TLS 1.3 suites")
        .with_client_cert_verifier(Arc::new(AnyKeyVerifier))
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity)));
    config.alpn_protocols = vec![ALPN.into()];
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config
}

/// The Ed25519 key that a peer presented, if it is one.
pub(crate) fn public_key(presented: &CertificateDer<'_>) -> Option<PublicKey> {
    presented.strip_prefix(PUBLIC_PREFIX)?.try_into().ok().map(PublicKey)
}

fn verify_signature(
    message: &[u8],
    presented: &CertificateDer<'_>,
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let algorithms = &PROVIDER.signature_verification_algorithms;
    verify_tls13_signature_with_raw_key(message, &presented[..].into(), signature, algorithms)
}

/// Checks the handshake's signature with the pinned key, whatever the server presents.
#[derive(Debug)]
struct PinnedKeyVerifier {
    key: PublicKey,
    /// Whether the server must present that very key. Otherwise its certificate is ignored.
    is_raw: bool,
}

impl ServerCertVerifier for PinnedKeyVerifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.is_raw && public_key(presented) != Some(self.key) {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_signature(message, &key_info(self.key).into(), signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        self.is_raw
    }
}

#[derive(Debug)]
struct AnyKeyVerifier;

impl ClientCertVerifier for AnyKeyVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        public_key(presented).ok_or(CertificateError::BadEncoding)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_signature(message, presented, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
