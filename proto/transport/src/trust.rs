//! The authorities that a host trusts: one, and two during a rotation. They change without a restart.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ServerConfig};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::authority::Authority;
use crate::files::SetupError;
use crate::host::{Grant, server_name};
use crate::leadership::ONLY_THE_LEADER;
use crate::tickets::{TICKETS_SENT, TicketKey};
use crate::tls::{self, CurrentIdentity};

pub(crate) struct Trusted {
    identity: Arc<CurrentIdentity>,
    current: RwLock<Current>,
    /// Only a controller has one. It comes with the name of its authority.
    ticket_key: RwLock<Option<(String, Arc<TicketKey>)>>,
}

struct Current {
    pem: String,
    /// By the authority's name.
    standings: BTreeMap<String, Standing>,
    connector: TlsConnector,
    acceptor: Arc<ServerConfig>,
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
        Ok(Self { current: Current::new(pem, &identity)?.into(), identity, ticket_key: RwLock::default() })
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

    /// For an agent's stream to `controller`. rustls uses no ticket from before a change of the authorities.
    pub fn resuming_connector(&self, controller: &str, only_if_it_leads: bool) -> TlsConnector {
        let (mut config, identity) = (ClientConfig::clone(self.connector().config()), self.identity.get());
        config.alpn_protocols.extend(only_if_it_leads.then(|| ONLY_THE_LEADER.into()));
        if !identity.certificate.has_expired() {
            // A ticket holds only for the server name that it was issued under, so that goes among the protocols.
            config.enable_sni = false;
            config.alpn_protocols.push(server_name(controller, Grant::Controller).into());
            config.resumption = Resumption::store(identity.tickets);
        }
        Arc::new(config).into()
    }

    pub fn seal_tickets_as(&self, authority: &Authority) {
        let key = (authority.name().into(), authority.ticket_key());
        *self.ticket_key.write().unwrap_or_else(PoisonError::into_inner) = Some(key);
    }

    /// For a client that has `offered` these protocols.
    pub fn acceptor(&self, offered: &[&[u8]]) -> Arc<ServerConfig> {
        let config = self.current().acceptor.clone();
        let Some(key) = self.ticket_key_for(offered) else { return config };
        let mut config = ServerConfig::clone(&config);
        (config.ticketer, config.send_tls13_tickets) = (key, TICKETS_SENT);
        config.into()
    }

    /// A client that resumes sees no certificate. So it may do so only if it would have accepted this host's.
    fn ticket_key_for(&self, offered: &[&[u8]]) -> Option<Arc<TicketKey>> {
        let (authority, key) = self.ticket_key.read().unwrap_or_else(PoisonError::into_inner).clone()?;
        let own = self.identity.get().certificate;
        let is_meant = offered.contains(&server_name(&own.host.name, Grant::Controller).as_bytes());
        let is_sound = own.issuer == authority && self.standing_of(&authority).is_some() && !own.has_expired();
        // During a rotation, the old key could seal a certificate that claims to be of the new authority.
        let is_rotating = self.current().standings.len() > 1;
        (is_meant && is_sound && !is_rotating).then_some(key)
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
