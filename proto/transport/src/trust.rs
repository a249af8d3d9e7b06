//! The authorities that a host trusts: one, and two during a rotation. They change without a restart.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::files::SetupError;
use crate::tls::{self, CurrentIdentity};

pub(crate) struct Trusted {
    identity: Arc<CurrentIdentity>,
    current: RwLock<Current>,
}

struct Current {
    pem: String,
    /// By the authority's name.
    standings: BTreeMap<String, Standing>,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

/// Whether an authority is still trusted. Connections that it vouched for hold one, and end with the trust.
#[derive(Clone, Default)]
pub(crate) struct Standing(Arc<AtomicBool>);

impl Standing {
    pub fn is_void(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Trusted {
    /// `pem` has one certificate or more.
    pub fn new(pem: &str, identity: Arc<CurrentIdentity>) -> Result<Self, SetupError> {
        Ok(Self { current: Current::new(pem, &identity)?.into(), identity })
    }

    /// Calls `store` once `pem` has proved sound, and takes it only if that succeeds.
    pub fn replace(&self, pem: &str, store: impl FnOnce() -> Result<(), SetupError>) -> Result<(), SetupError> {
        let mut new = Current::new(pem, &self.identity)?;
        store()?;
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        for (name, standing) in &current.standings {
            match new.standings.get_mut(name) {
                Some(kept) => *kept = standing.clone(),
                None => standing.0.store(true, Relaxed),
            }
        }
        *current = new;
        Ok(())
    }

    pub fn pem(&self) -> String {
        self.current().pem.clone()
    }

    pub fn names(&self) -> Vec<String> {
        self.current().standings.keys().cloned().collect()
    }

    pub fn standing_of(&self, authority: &str) -> Option<Standing> {
        self.current().standings.get(authority).cloned()
    }

    pub fn connector(&self) -> TlsConnector {
        self.current().connector.clone()
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current().acceptor.clone()
    }

    fn current(&self) -> RwLockReadGuard<'_, Current> {
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Current {
    fn new(pem: &str, identity: &Arc<CurrentIdentity>) -> Result<Self, SetupError> {
        let names = tls::certificates(pem)?.into_iter().filter_map(|certificate| name_in(&certificate));
        Ok(Self {
            pem: pem.into(),
            standings: names.map(|name| (name, Standing::default())).collect(),
            connector: tls::connector(pem, Some(identity.clone()))?,
            acceptor: tls::acceptor(pem, identity.clone())?,
        })
    }
}

/// The name by which the certificates of this authority refer to it. Each authority has another.
pub fn authority_name(pem: &str) -> Option<String> {
    name_in(&CertificateDer::from_pem_slice(pem.as_bytes()).ok()?)
}

fn name_in(der: &[u8]) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    Some(certificate.subject().iter_common_name().next()?.as_str().ok()?.into())
}
