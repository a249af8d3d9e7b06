//! What a certificate says: the name of a host, and its grants.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use ring::digest::{SHA256, digest};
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
}

impl Host {
    pub fn new(name: impl Into<String>, grants: impl IntoIterator<Item = Grant>) -> Self {
        Self { name: name.into(), grants: grants.into_iter().collect() }
    }

    /// The host that sent `request`, if it showed a certificate. TLS has already verified that.
    pub fn of<T>(request: &tonic::Request<T>) -> Option<Self> {
        Self::from_der(request.peer_certs()?.first()?)
    }

    pub fn has(&self, grant: Grant) -> bool {
        self.grants.contains(&grant)
    }

    /// The common name is the host, and the unit lists its grants. Grants of later versions are skipped.
    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(der).ok()?;
        let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
        let grants = certificate.subject().iter_organizational_unit().next()?.as_str().ok()?;
        Some(Self::new(name, grants.split(' ').filter_map(|grant| grant.parse().ok())))
    }

    pub(crate) fn grant_list(&self) -> String {
        self.grants.iter().map(|grant| grant.name()).collect::<Vec<_>>().join(" ")
    }
}

/// The server name by which TLS checks that a peer is `host` and holds `grant`. It is never looked up.
///
/// The host's name is hashed, since DNS names have a narrower syntax and ignore letter case.
pub fn server_name(host: &str, grant: Grant) -> String {
    let label: String = digest(&SHA256, host.as_bytes()).as_ref()[..24].iter().map(|b| format!("{b:02x}")).collect();
    format!("{label}.{grant}.rota.invalid")
}
