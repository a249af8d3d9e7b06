//! The cluster's own certificate authority.

use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rota_proto::Controller;
use rota_proto::config::check_name;

use crate::credentials::{CA_FILE, Credentials, Directory};
use crate::files::{self, PUBLIC, SECRET, SetupError};
use crate::host::{Host, server_name};
use crate::network::uri;

const KEY_FILE: &str = "ca.key";

/// Issues the credentials of one cluster's hosts. No daemon needs it.
pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
    directory: Directory,
}

impl Authority {
    /// The authority of a new cluster, which gets a random id.
    pub fn generate(controllers: Vec<Controller>) -> Result<Self, SetupError> {
        for controller in &controllers {
            uri(&controller.address)?;
        }
        let cluster_id = format!("{:032x}", rand::random::<u128>());
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("rota {cluster_id}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { certificate, issuer: Issuer::new(params, key), directory: Directory { cluster_id, controllers } })
    }

    pub fn load(dir: &Path) -> Result<Self, SetupError> {
        let certificate = files::read(dir, CA_FILE)?;
        let issuer = Issuer::from_ca_cert_pem(&certificate, KeyPair::from_pem(&files::read(dir, KEY_FILE)?)?)?;
        Ok(Self { certificate, issuer, directory: Directory::load(dir)? })
    }

    /// Fails if `dir` already holds an authority.
    pub fn save(&self, dir: &Path) -> Result<(), SetupError> {
        let key = self.issuer.key().serialize_pem();
        files::create(dir, &[(KEY_FILE, SECRET, &key), (CA_FILE, PUBLIC, &self.certificate)])?;
        self.directory.save(dir)
    }

    /// The same authority, whose hosts look for the cluster elsewhere.
    pub fn with_controllers(mut self, controllers: Vec<Controller>) -> Result<Self, SetupError> {
        controllers.iter().try_for_each(|controller| uri(&controller.address).map(drop))?;
        self.directory.controllers = controllers;
        Ok(self)
    }

    pub fn cluster_id(&self) -> &str {
        &self.directory.cluster_id
    }

    pub fn controllers(&self) -> &[Controller] {
        &self.directory.controllers
    }

    pub fn issue(&self, host: &Host) -> Result<Credentials, SetupError> {
        check_name("host", &host.name).map_err(SetupError::Invalid)?;
        if host.grants.is_empty() {
            return Err(SetupError::Invalid(format!("host {} needs at least one grant", host.name)));
        }
        let names: Vec<_> = host.grants.iter().map(|&grant| server_name(&host.name, grant)).collect();
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, &host.name);
        params.distinguished_name.push(DnType::OrganizationalUnitName, host.grant_list());
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Credentials::new(self.certificate.clone(), certificate, key.serialize_pem(), self.directory.clone())
    }
}
