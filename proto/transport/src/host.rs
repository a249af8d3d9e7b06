//! What a certificate says: the name of a host, its grants, and since when it is part of the cluster.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use rota_model::{HostId, Moment};
use tonic::Status;
use x509_parser::oid_registry::Oid;
use x509_parser::prelude::{FromDer, X509Certificate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    /// Speaks Raft, and gives orders to agents.
    Controller,
    /// Runs jobs as the node of its name, and vouches for the users who have one there.
    Node,
    /// Vouches for any ordinary user.
    Login,
    /// May vouch for uid 0.
    Root,
    /// The administrators that it vouches for get their powers.
    Admin,
}

impl Grant {
    pub const ALL: [Self; 5] = [Self::Controller, Self::Node, Self::Login, Self::Root, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Node => "node",
            Self::Login => "login",
            Self::Root => "root",
            Self::Admin => "admin",
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|grant| grant.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            format!("there is no grant {text:?}; the grants are {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub grants: BTreeSet<Grant>,
    /// When it got its first certificate. Renewals keep this, so a removal voids them all.
    pub joined_ms: u64,
}

impl Host {
    /// One that joins now.
    pub fn new(name: impl Into<String>, grants: impl IntoIterator<Item = Grant>) -> Self {
        Self { name: name.into(), grants: grants.into_iter().collect(), joined_ms: Moment::now().as_millis() }
    }

    /// The host that sent `request`, if it showed a certificate.
    pub fn of<T>(request: &tonic::Request<T>) -> Option<Self> {
        Some(Certificate::of(request.extensions())?.host.clone())
    }

    pub fn has(&self, grant: Grant) -> bool {
        self.grants.contains(&grant)
    }

    pub fn id(&self) -> HostId {
        HostId { name: self.name.clone(), is_controller: self.has(Grant::Controller) }
    }

    pub fn check_grants(grants: &BTreeSet<Grant>) -> Result<(), String> {
        match grants.len() {
            0 => Err("a host needs at least one grant".into()),
            2.. if grants.contains(&Grant::Controller) => {
                Err("a controller has no other grant; its machine's agent gets a certificate of its own".into())
            }
            _ => Ok(()),
        }
    }

    /// Fails if it joined before its removal.
    pub fn check_standing(&self, void_before_ms: u64) -> Result<(), Status> {
        if self.joined_ms < void_before_ms {
            let name = &self.name;
            return Err(Status::unauthenticated(format!(
                "{name} has been removed from the cluster, and its certificate is void; `rota host invite` lets it back"
            )));
        }
        Ok(())
    }

    pub(crate) fn grant_list(&self) -> String {
        self.grants.iter().map(|grant| grant.name()).collect::<Vec<_>>().join(" ")
    }
}

#[derive(Clone, Debug)]
pub struct Certificate {
    pub host: Host,
    pub expires_ms: u64,
    /// The name of the authority that signed it.
    pub issuer: String,
    /// A SubjectPublicKeyInfo, as DER.
    pub(crate) public_key: Vec<u8>,
}

/// X.520's `description`.
pub(crate) const JOINED_ATTRIBUTE: &[u64] = &[2, 5, 4, 13];

impl Certificate {
    /// The one that the sender of a call showed. TLS has verified it.
    pub fn of(extensions: &http::Extensions) -> Option<&Arc<Self>> {
        extensions.get::<Option<Arc<Self>>>()?.as_ref()
    }

    /// The common name is the host, and the unit lists its grants. Grants of later versions are skipped.
    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let subject = certificate.subject();
        let grants = subject.iter_organizational_unit().next()?.as_str().ok()?;
        let host = Host {
            name: subject.iter_common_name().next()?.as_str().ok()?.into(),
            grants: grants.split(' ').filter_map(|grant| grant.parse().ok()).collect(),
            joined_ms: subject.iter_by_oid(&Oid::from(JOINED_ATTRIBUTE).ok()?).next()?.as_str().ok()?.parse().ok()?,
        };
        let expires_ms = u64::try_from(certificate.validity().not_after.timestamp()).ok()? * 1000;
        let issuer = certificate.issuer().iter_common_name().next()?.as_str().ok()?.into();
        Some(Self { host, expires_ms, issuer, public_key: certificate.public_key().raw.into() })
    }

    pub fn has_expired(&self) -> bool {
        self.expires_ms <= Moment::now().as_millis()
    }

    /// After a quarter of its life, or when the cluster has chosen a much shorter one.
    pub fn is_due(&self, lifetime_seconds: u64) -> bool {
        let (left, lifetime) = (self.expires_ms.saturating_sub(Moment::now().as_millis()) / 1000, lifetime_seconds);
        !(lifetime / 4 * 3..lifetime / 4 * 5).contains(&left)
    }
}

/// The server name by which TLS checks that a peer is `host` and holds `grant`. It is never looked up.
///
/// The host's name is hashed, since DNS names have a narrower syntax and ignore letter case.
pub fn server_name(host: &str, grant: Grant) -> String {
    let label: String = digest(&SHA256, host.as_bytes()).as_ref()[..24].iter().map(|b| format!("{b:02x}")).collect();
    format!("{label}.{grant}.rota.invalid")
}
