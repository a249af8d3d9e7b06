//! A host's folder: who it is, whom it trusts, and where the controllers are.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::Stream;
use rcgen::PublicKeyData;
use rota_model::{Moment, Settings};
use rota_proto::{Controller, Trust};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tonic::transport::server::{Connected, TcpConnectInfo};

use crate::Channel;
use crate::authority::{self, Authority, CA_FILE};
use crate::cluster_file::ClusterFile;
use crate::files::{self, PUBLIC, SECRET, SetupError};
use crate::host::{Certificate, Grant, Host};
use crate::leadership::Leadership;
use crate::listening::{self, Connections};
use crate::network::{Dialer, Io, Patience};
use crate::tls::{CurrentIdentity, Identity};
use crate::trust::Trusted;

const CERTIFICATE_FILE: &str = "host.pem";
const KEY_FILE: &str = "host.key";
/// The keys that a controller was sent for a rotation. One whose rotation never began stays until the next.
const NEXT_KEYS_FILE: &str = "next-ca.key";
const MOST_NEXT_KEYS: usize = 16;

/// Cheap to clone. Those that were loaded from a folder keep it up to date.
#[derive(Clone)]
pub struct Credentials(Arc<Contents>);

/// Certificates and keys, as PEM.
pub(crate) struct Keys {
    pub ca: String,
    /// Only a controller has it.
    pub authority_key: Option<String>,
    pub key: String,
}

struct Contents {
    host: Host,
    /// The host's own, as PEM.
    key: String,
    identity: Arc<CurrentIdentity>,
    trusted: Arc<Trusted>,
    /// Only a controller is one.
    authority: Mutex<Option<Arc<Authority>>>,
    leadership: watch::Sender<Leadership>,
    cluster_id: String,
    controllers: Mutex<Vec<Controller>>,
    dir: Option<PathBuf>,
}

impl Credentials {
    pub(crate) fn new(
        keys: Keys,
        certificate: String,
        cluster: ClusterFile,
        dir: Option<&Path>,
    ) -> Result<Self, SetupError> {
        let identity = CurrentIdentity::new(Identity::new(certificate, &keys.key)?);
        let authority = keys.authority_key.map(|key| Authority::new(&keys.ca, &key, cluster.clone())).transpose()?;
        let trusted = Trusted::new(&keys.ca, identity.clone())?;
        authority.iter().for_each(|authority| trusted.seal_tickets_as(authority));
        Ok(Self(Arc::new(Contents {
            host: identity.get().certificate.host,
            trusted: trusted.into(),
            leadership: watch::Sender::default(),
            authority: authority.map(Arc::new).into(),
            key: keys.key,
            identity,
            cluster_id: cluster.cluster_id,
            controllers: cluster.controllers.into(),
            dir: dir.map(Into::into),
        })))
    }

    pub fn load(dir: &Path) -> Result<Self, SetupError> {
        let read = |name| files::read(dir, name);
        let authority_key = dir.join(authority::KEY_FILE).exists().then(|| read(authority::KEY_FILE)).transpose()?;
        let keys = Keys { ca: read(CA_FILE)?, authority_key, key: read(KEY_FILE)? };
        Self::new(keys, read(CERTIFICATE_FILE)?, ClusterFile::load(dir)?, Some(dir))
    }

    /// Takes the place of any credentials in `dir`.
    pub fn save(&self, dir: &Path) -> Result<(), SetupError> {
        self.cluster_file(self.controllers()).save(dir)?;
        if let Ok(own) = self.authority() {
            files::replace(dir, authority::KEY_FILE, SECRET, &own.key())?;
        }
        files::replace(dir, CA_FILE, PUBLIC, &self.ca())?;
        files::replace(dir, CERTIFICATE_FILE, PUBLIC, &self.0.identity.get().pem)?;
        files::replace(dir, KEY_FILE, SECRET, &self.0.key)
    }

    pub fn host(&self) -> &Host {
        &self.0.host
    }

    pub fn certificate(&self) -> Certificate {
        self.0.identity.get().certificate
    }

    /// Takes a renewal of this host's certificate, for all later connections.
    pub fn renew(&self, pem: String) -> Result<(), SetupError> {
        let identity = Identity::new(pem, &self.0.key)?;
        if identity.certificate.host != self.0.host || identity.certificate.has_expired() {
            return Err(SetupError::Invalid("the new certificate is another host's, or has expired".into()));
        }
        // A full disk must not cost a host its renewal. But a rotation goes on only once a restart would find it.
        let stored = self.store(CERTIFICATE_FILE, PUBLIC, &identity.pem);
        if stored.is_ok() || identity.certificate.issuer == self.certificate().issuer {
            self.0.identity.set(identity);
        }
        stored
    }

    /// Trusts these authorities, given as PEM, and no others. Connections that another one vouched for end.
    pub fn trust_only(&self, authorities: &str) -> Result<(), SetupError> {
        if authorities == self.ca() {
            return Ok(());
        }
        self.0.trusted.replace(authorities, || self.store(CA_FILE, PUBLIC, authorities))
    }

    pub fn trust(&self) -> Trust {
        Trust { authorities: self.0.trusted.names(), issuer: self.certificate().issuer }
    }

    /// Only a controller is one.
    pub fn authority(&self) -> Result<Arc<Authority>, SetupError> {
        let lacking = || SetupError::Invalid(format!("{} lacks {}", self.0.host.name, authority::KEY_FILE));
        self.own_authority().clone().ok_or_else(lacking)
    }

    /// Stores the key of an authority that a rotation is about to name. It signs nothing yet.
    pub fn keep_next_key(&self, key: &str) -> Result<(), SetupError> {
        let key = rcgen::KeyPair::from_pem(key)?.serialize_pem();
        let _one_at_a_time = self.own_authority();
        let earlier = files::read(self.dir()?, NEXT_KEYS_FILE).unwrap_or_default();
        let keys: String = [key].into_iter().chain(authority::pem_blocks(&earlier)).take(MOST_NEXT_KEYS).collect();
        self.store(NEXT_KEYS_FILE, SECRET, &keys)
    }

    /// Signs as the authority of `certificate` from now on, with the key that was kept for it.
    pub fn become_authority(&self, certificate: &str) -> Result<(), SetupError> {
        let (dir, cluster) = (self.dir()?, self.cluster_file(self.controllers()));
        let mut current = self.own_authority();
        let next = Authority::new(certificate, &files::read(dir, NEXT_KEYS_FILE)?, cluster)?;
        self.store(authority::KEY_FILE, SECRET, &next.key())?;
        self.0.trusted.seal_tickets_as(&next);
        *current = Some(next.into());
        let path = dir.join(NEXT_KEYS_FILE);
        std::fs::remove_file(&path).map_err(|cause| SetupError::File { path, cause })
    }

    pub fn cluster_id(&self) -> &str {
        &self.0.cluster_id
    }

    /// As this host last heard of them.
    pub fn controllers(&self) -> Vec<Controller> {
        self.known_controllers().clone()
    }

    /// So that this host finds them after a restart.
    pub fn remember(&self, controllers: &[Controller]) -> Result<(), SetupError> {
        let mut known = self.known_controllers();
        if *known != controllers && !controllers.is_empty() {
            if let Some(dir) = &self.0.dir {
                self.cluster_file(controllers.into()).save(dir)?;
            }
            *known = controllers.into();
        }
        Ok(())
    }

    pub(crate) fn ca(&self) -> String {
        self.0.trusted.pem()
    }

    /// Proves who this host is to those who connect. Serve the result with [`server`](crate::server).
    ///
    /// Peers without a certificate get in too, so each service needs a [`Gate`](crate::Gate).
    pub fn accept<C, S>(&self, incoming: S) -> Connections
    where
        C: Io + Connected<ConnectInfo = TcpConnectInfo> + 'static,
        S: Stream<Item = io::Result<C>> + Send + 'static,
    {
        listening::accept(self.0.trusted.clone(), self.0.leadership.subscribe(), incoming)
    }

    /// Decides what becomes of the agents that want only the leader.
    pub fn note_leadership(&self, leadership: Leadership) {
        self.0.leadership.send_if_modified(|known| std::mem::replace(known, leadership) != leadership);
    }

    /// Connects on first use, and again after a failure. The peer must prove to be that controller.
    pub fn controller_channel(&self, controller: &Controller) -> Result<Channel, SetupError> {
        let patience = if self.host().has(Grant::Controller) { Patience::MEMBER } else { Patience::CLIENT };
        self.channel(&controller.name, Grant::Controller, &controller.address, patience)
    }

    /// From one controller to another. Its connections run on `runtime`, whoever calls.
    pub fn raft_channel(
        &self,
        Controller { name, address }: &Controller,
        runtime: Handle,
    ) -> Result<Channel, SetupError> {
        let trusted = self.0.trusted.clone();
        let connector = move || crate::tls::for_raft(&trusted.connector());
        let dialer = Dialer::new(connector, name, Grant::Controller, address, Patience::MEMBER)?;
        Ok(Channel::remote_on(dialer, Some(runtime)))
    }

    /// For an agent's stream, which has heartbeats of its own. Thousands of agents must not ping a leader too.
    pub fn stream_channel(&self, controller: &Controller, only_if_it_leads: bool) -> Result<Channel, SetupError> {
        let (trusted, name) = (self.0.trusted.clone(), controller.name.clone());
        let tls = move || trusted.resuming_connector(&name, only_if_it_leads);
        Dialer::new(tls, &controller.name, Grant::Controller, &controller.address, Patience::LONG).map(Channel::remote)
    }

    /// Connects on first use, and again after a failure. The peer must prove to be that node.
    pub fn node_channel(&self, name: &str, address: &str) -> Result<Channel, SetupError> {
        self.channel(name, Grant::Node, address, Patience::LONG)
    }

    fn channel(&self, name: &str, grant: Grant, address: &str, patience: Patience) -> Result<Channel, SetupError> {
        let trusted = self.0.trusted.clone();
        Dialer::new(move || trusted.connector(), name, grant, address, patience).map(Channel::remote)
    }

    fn dir(&self) -> Result<&Path, SetupError> {
        self.0.dir.as_deref().ok_or_else(|| SetupError::Invalid(format!("{} has no folder", self.0.host.name)))
    }

    fn store(&self, name: &str, mode: u32, content: &str) -> Result<(), SetupError> {
        match &self.0.dir {
            Some(dir) => files::replace(dir, name, mode, content),
            None => Ok(()),
        }
    }

    fn own_authority(&self) -> MutexGuard<'_, Option<Arc<Authority>>> {
        self.0.authority.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cluster_file(&self, controllers: Vec<Controller>) -> ClusterFile {
        ClusterFile { cluster_id: self.0.cluster_id.clone(), controllers }
    }

    fn known_controllers(&self) -> MutexGuard<'_, Vec<Controller>> {
        self.0.controllers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Authority {
    /// With a new key. The certificate has the default lifetime, until the host first meets the cluster.
    pub fn issue(&self, host: &Host) -> Result<Credentials, SetupError> {
        let (key, lifetime) = (crate::tls::new_key()?, Settings::default().in_force().certificate_lifetime.0);
        let certificate =
            self.certify(host, &key.subject_public_key_info(), Moment::now().as_millis() + lifetime * 1000)?;
        let keys = Keys { ca: self.certificate().into(), authority_key: self.key_for(host), key: key.serialize_pem() };
        Credentials::new(keys, certificate, self.cluster.clone(), None)
    }
}

#[cfg(test)]
mod resumption_tests;

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::net::TcpListener;
    use std::os::unix::fs::PermissionsExt;

    use rota_model::{Uid, User};
    use tonic::{Code, Status, body::Body};
    use tower::ServiceExt;

    use super::*;
    use crate::caller;

    /// Serves as `host`. Every answer is a refusal that tells who asked.
    fn serve(host: &Credentials) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let tell = tower::service_fn(|request: http::Request<Body>| async {
            let request = tonic::Request::from_http(request);
            let host = Host::of(&request).map(|host| format!("{} [{}]", host.name, host.grant_list()));
            Ok::<_, Infallible>(Status::permission_denied(host.unwrap_or_default()).into_http::<Body>())
        });
        tokio::spawn(crate::server().serve_with_incoming(tell, host.accept(crate::incoming(listener).unwrap())));
        address
    }

    async fn ask(channel: Channel) -> Status {
        match channel.oneshot(http::Request::new(Body::empty())).await {
            Ok(response) => Status::from_header_map(response.headers()).unwrap(),
            Err(error) => Status::from_error(error.into()),
        }
    }

    fn controller(name: &str, address: &str) -> Controller {
        Controller { name: name.into(), address: address.into() }
    }

    fn authority() -> Authority {
        Authority::generate(vec![controller("c1", "127.0.0.1:1")]).unwrap()
    }

    #[tokio::test]
    async fn saved_credentials_prove_a_name_and_its_grants() {
        let dir = tempfile::tempdir().unwrap();
        authority().save(&dir.path().join("ca")).unwrap();
        let authority = Authority::load(&dir.path().join("ca")).unwrap();
        authority.issue(&Host::new("Odd_name.7", [Grant::Root, Grant::Node])).unwrap().save(dir.path()).unwrap();
        let node = Credentials::load(dir.path()).unwrap();
        let address = serve(&authority.issue(&Host::new("c1", [Grant::Controller])).unwrap());

        let answer = ask(node.controller_channel(&controller("c1", &address)).unwrap()).await;
        assert_eq!(answer.message(), "Odd_name.7 [node root]");
        assert_eq!(dir.path().join(KEY_FILE).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(node.authority().is_err());
    }

    #[tokio::test]
    async fn an_expired_certificate_is_refused_and_its_renewal_counts_at_once() {
        let authority = authority();
        let [node, c1] = [("n1", Grant::Node), ("c1", Grant::Controller)]
            .map(|(name, grant)| authority.issue(&Host::new(name, [grant])).unwrap());
        let address = serve(&c1);
        for host in [&node, &c1] {
            let expired = authority.certify(host.host(), &host.certificate().public_key, 1000).unwrap();
            assert!(host.renew(expired.clone()).is_err());
            host.0.identity.set(Identity::new(expired, &host.0.key).unwrap());
            let channel = node.controller_channel(&controller("c1", &address)).unwrap();
            assert!(crate::is_transient(&ask(channel.clone()).await));

            assert!(host.certificate().is_due(3600));
            host.renew(authority.renew(&host.certificate(), 3600).unwrap().0).unwrap();
            assert!(!host.certificate().is_due(3600));
            assert_eq!(ask(channel).await.message(), "n1 [node]");
        }
    }

    #[tokio::test]
    async fn a_server_cannot_pose_as_another_host_or_role() {
        let authority = authority();
        let node = authority.issue(&Host::new("n1", [Grant::Node])).unwrap();
        let address = serve(&node);
        assert_eq!(ask(node.node_channel("n1", &address).unwrap()).await.code(), Code::PermissionDenied);
        assert_eq!(ask(node.node_channel("N1", &address).unwrap()).await.code(), Code::Unavailable);
        assert_eq!(ask(node.controller_channel(&controller("n1", &address)).unwrap()).await.code(), Code::Unavailable);

        let stranger = self::authority().issue(&Host::new("n1", [Grant::Node])).unwrap();
        assert_eq!(ask(stranger.node_channel("n1", &address).unwrap()).await.code(), Code::Unavailable);
    }

    #[test]
    fn vouching_overwrites_what_the_client_claimed() {
        let mut metadata = tonic::metadata::MetadataMap::new();
        caller::vouch(&mut metadata, &User { uid: Uid::ROOT, gid: 0, groups: Vec::new(), name: "root".into() });
        metadata.insert("authorization", "Bearer stolen".parse().unwrap());
        let alice = User { uid: Uid(1000), gid: 1000, groups: Vec::new(), name: "alice".into() };
        caller::vouch(&mut metadata, &alice);
        assert_eq!(caller::vouched(&metadata).unwrap(), Some(alice));
        assert!(caller::token(&metadata).unwrap().is_none());
    }
}
