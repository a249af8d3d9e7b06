//! The cluster's own certificate authority.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, SubjectPublicKeyInfo,
};
use rota_model::Moment;
use rota_model::config::check_name;
use rota_proto::Controller;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::cluster_file::ClusterFile;
use crate::files::{self, PUBLIC, SECRET, SetupError};
use crate::host::{Certificate, Grant, Host, JOINED_ATTRIBUTE, server_name};
use crate::network::uri;
use crate::tickets::TicketKey;
use crate::trust::authority_name;

pub(crate) const CA_FILE: &str = "ca.pem";
pub(crate) const KEY_FILE: &str = "ca.key";

/// Issues the credentials of one cluster's hosts. Each controller is one.
pub struct Authority {
    certificate: String,
    name: String,
    issuer: Issuer<'static, KeyPair>,
    pub(crate) cluster: ClusterFile,
}

impl Authority {
    /// The authority of a new cluster, which gets a random id.
    pub fn generate(controllers: Vec<Controller>) -> Result<Self, SetupError> {
        for controller in &controllers {
            uri(&controller.address)?;
        }
        Self::with_new_key(ClusterFile { cluster_id: format!("{:032x}", rand::random::<u128>()), controllers })
    }

    /// Another authority of the same cluster.
    pub fn successor(&self) -> Result<Self, SetupError> {
        Self::with_new_key(self.cluster.clone())
    }

    fn with_new_key(cluster: ClusterFile) -> Result<Self, SetupError> {
        let name = format!("rota {} {:016x}", cluster.cluster_id, rand::random::<u64>());
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, &name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = crate::tls::new_key()?;
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { certificate, name, issuer: Issuer::new(params, key), cluster })
    }

    pub fn load(dir: &Path) -> Result<Self, SetupError> {
        Self::new(&files::read(dir, CA_FILE)?, &files::read(dir, KEY_FILE)?, ClusterFile::load(dir)?)
    }

    /// Each of the two may hold several, during a rotation. It takes the pair that belongs together.
    pub(crate) fn new(certificates: &str, keys: &str, cluster: ClusterFile) -> Result<Self, SetupError> {
        for key in pem_blocks(keys) {
            let key = KeyPair::from_pem(&key)?;
            let is_of_key = |pem: &String| public_key_in(pem).is_some_and(|it| it == key.subject_public_key_info());
            if let Some(certificate) = pem_blocks(certificates).find(is_of_key) {
                let name = authority_name(&certificate).unwrap_or_default();
                return Ok(Self { issuer: Issuer::from_ca_cert_pem(&certificate, key)?, certificate, name, cluster });
            }
        }
        Err(SetupError::Invalid(format!("{KEY_FILE} is not the key of the authority in {CA_FILE}")))
    }

    /// Fails if `dir` already holds an authority.
    pub fn save(&self, dir: &Path) -> Result<(), SetupError> {
        files::create(dir, &[(KEY_FILE, SECRET, &self.key()), (CA_FILE, PUBLIC, &self.certificate)])?;
        self.cluster.save(dir)
    }

    /// As PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// As PEM. It is the cluster's greatest secret.
    pub fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn ticket_key(&self) -> Arc<TicketKey> {
        TicketKey::from_authority(self.issuer.key().serialized_der())
    }

    /// Whether `certificate` is due, or is from another authority.
    pub fn should_renew(&self, certificate: &Certificate, lifetime_seconds: u64) -> bool {
        certificate.issuer != self.name || certificate.is_due(lifetime_seconds)
    }

    /// The same authority, whose hosts look for the cluster elsewhere.
    pub fn with_controllers(mut self, controllers: Vec<Controller>) -> Result<Self, SetupError> {
        controllers.iter().try_for_each(|controller| uri(&controller.address).map(drop))?;
        self.cluster.controllers = controllers;
        Ok(self)
    }

    pub fn cluster_id(&self) -> &str {
        &self.cluster.cluster_id
    }

    pub fn controllers(&self) -> &[Controller] {
        &self.cluster.controllers
    }

    /// The same host and key, with a later end. Gives its PEM too.
    pub fn renew(&self, old: &Certificate, lifetime_seconds: u64) -> Result<(String, Certificate), SetupError> {
        let expires_ms = Moment::now().as_millis() + lifetime_seconds * 1000;
        let new = Certificate { expires_ms, issuer: self.name.clone(), ..old.clone() };
        Ok((self.certify(&new.host, &new.public_key, new.expires_ms)?, new))
    }

    /// `public_key` is a SubjectPublicKeyInfo, as DER. A certificate is valid from long ago, so no clock is too slow.
    pub fn certify(&self, host: &Host, public_key: &[u8], expires_ms: u64) -> Result<String, SetupError> {
        check_name("host", &host.name).map_err(SetupError::Invalid)?;
        Host::check_grants(&host.grants).map_err(SetupError::Invalid)?;
        let mut names: Vec<_> = host.grants.iter().map(|&grant| server_name(&host.name, grant)).collect();
        // For clients of the REST API, which check the name that they dial. It must not pass for one of those above.
        let is_reserved = host.name.to_lowercase().trim_end_matches('.').ends_with(".invalid");
        names.extend((host.has(Grant::Controller) && !is_reserved).then(|| host.name.clone()));
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, &host.name);
        params.distinguished_name.push(DnType::OrganizationalUnitName, host.grant_list());
        params.distinguished_name.push(DnType::from_oid(JOINED_ATTRIBUTE), host.joined_ms.to_string());
        params.serial_number = Some(rand::random::<u64>().into());
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(expires_ms / 1000);
        params.is_ca = IsCa::ExplicitNoCa;
        // Python's strict checks demand it.
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&SubjectPublicKeyInfo::from_der(public_key)?, &self.issuer)?.pem())
    }

    /// The authority's own key, if `host` is to have it.
    pub fn key_for(&self, host: &Host) -> Option<String> {
        host.has(Grant::Controller).then(|| self.key())
    }
}

/// Each in the form in which it was first written, whatever has become of its line ends.
pub(crate) fn pem_blocks(text: &str) -> impl Iterator<Item = String> {
    let form = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::parse_many(text).into_iter().flatten().map(move |block| pem::encode_config(&block, form))
}

fn public_key_in(certificate: &str) -> Option<Vec<u8>> {
    let block = pem::parse(certificate).ok()?;
    Some(X509Certificate::from_der(block.contents()).ok()?.1.public_key().raw.into())
}
