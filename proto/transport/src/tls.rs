//! The TLS configurations. They look a host's certificate up for each handshake, so a renewal needs no restart.

use std::sync::{Arc, PoisonError, RwLock};

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::{ResolvesClientCert, Resumption};
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureScheme};

use crate::files::SetupError;
use crate::host::Certificate;
use crate::tickets::LatestTickets;

const HTTP2: &[u8] = b"h2";
pub(crate) const HTTP1: &[u8] = b"http/1.1";
/// HTTP/2 too, from one controller to another.
pub(crate) const RAFT: &[u8] = b"rota-raft";

/// P-256, which every browser and gRPC library takes. With P-384, a handshake costs over ten times as much.
pub(crate) fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// A certificate with its key.
#[derive(Clone, Debug)]
pub struct Identity {
    pub pem: String,
    pub certificate: Certificate,
    signer: Arc<CertifiedKey>,
    /// A resumed session shows the certificate that began it, so a renewal begins without tickets.
    pub(crate) tickets: Arc<LatestTickets>,
}

#[derive(Debug)]
pub struct CurrentIdentity(RwLock<Identity>);

/// A client offers a key of the first post-quantum group and of the first classical one. That of X25519 is part of the
/// former, where one of P-384 would cost more than all the rest of the offer.
fn provider() -> CryptoProvider {
    use aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
    CryptoProvider { kx_groups: vec![X25519MLKEM768, X25519, SECP384R1, SECP256R1], ..aws_lc_rs::default_provider() }
}

fn unreadable(what: &str) -> SetupError {
    SetupError::Invalid(format!("{what} cannot be read"))
}

impl Identity {
    pub fn new(pem: String, key: &str) -> Result<Self, SetupError> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).unwrap_or_else(|_| Vec::new().into());
        let certificate = Certificate::from_der(&der).ok_or_else(|| unreadable("the host's certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| unreadable("the host's key"))?;
        let signer = CertifiedKey::from_der(vec![der], key, &provider())?.into();
        Ok(Self { pem, certificate, signer, tickets: Arc::default() })
    }
}

impl CurrentIdentity {
    pub fn new(identity: Identity) -> Arc<Self> {
        Arc::new(Self(identity.into()))
    }

    pub fn get(&self) -> Identity {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set(&self, identity: Identity) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = identity;
    }
}

impl ResolvesServerCert for CurrentIdentity {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.get().signer)
    }
}

impl ResolvesClientCert for CurrentIdentity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.get().signer)
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// At least one.
pub fn certificates(ca: &str) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let all = CertificateDer::pem_slice_iter(ca.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    all.filter(|all| !all.is_empty()).ok_or_else(|| unreadable("the authority's certificate"))
}

fn roots(ca: &str) -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    certificates(ca)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots)
}

pub fn connector(ca: &str, identity: Option<Arc<CurrentIdentity>>) -> Result<TlsConnector, SetupError> {
    let builder = ClientConfig::builder_with_provider(provider().into()).with_protocol_versions(&[&TLS13])?;
    let builder = builder.with_root_certificates(roots(ca)?);
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols.push(HTTP2.into());
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

pub fn for_raft(connector: &TlsConnector) -> TlsConnector {
    let mut config = ClientConfig::clone(connector.config());
    config.alpn_protocols.insert(0, RAFT.into());
    Arc::new(config).into()
}

/// It also lets in clients without a certificate, as those with a token have none.
pub fn acceptor(ca: &str, identity: Arc<CurrentIdentity>) -> Result<Arc<ServerConfig>, SetupError> {
    let provider = Arc::new(provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(ca)?.into(), provider.clone());
    let verifier = verifier.allow_unauthenticated().build().map_err(|error| SetupError::Invalid(error.to_string()))?;
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
    let mut config = builder.with_client_cert_verifier(verifier).with_cert_resolver(identity);
    config.alpn_protocols = vec![RAFT.into(), HTTP2.into(), HTTP1.into()];
    // Only an agent's stream resumes, since it drops its tickets with its certificate.
    config.send_tls13_tickets = 0;
    Ok(config.into())
}
