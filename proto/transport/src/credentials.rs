//! A host's folder: who it is, whom it trusts, and where the controllers are.

use std::path::Path;
use std::sync::Arc;

use rota_proto::Controller;
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity, Server, ServerTlsConfig};
use x509_parser::pem::parse_x509_pem;

use crate::files::{self, PUBLIC, SECRET, SetupError};
use crate::host::{Grant, Host};
use crate::network;

pub(crate) const CA_FILE: &str = "ca.pem";
const CERTIFICATE_FILE: &str = "host.pem";
const KEY_FILE: &str = "host.key";
const DIRECTORY_FILE: &str = "cluster.toml";

/// Cheap to clone.
#[derive(Clone)]
pub struct Credentials(Arc<Contents>);

struct Contents {
    host: Host,
    ca: String,
    certificate: String,
    key: String,
    directory: Directory,
}

impl Credentials {
    pub(crate) fn new(ca: String, certificate: String, key: String, directory: Directory) -> Result<Self, SetupError> {
        let host = parse_x509_pem(certificate.as_bytes()).ok().and_then(|(_, pem)| Host::from_der(&pem.contents));
        let host =
            host.ok_or_else(|| SetupError::Invalid(format!("{CERTIFICATE_FILE} is not a host's certificate")))?;
        Ok(Self(Arc::new(Contents { host, ca, certificate, key, directory })))
    }

    pub fn load(dir: &Path) -> Result<Self, SetupError> {
        let read = |name| files::read(dir, name);
        Self::new(read(CA_FILE)?, read(CERTIFICATE_FILE)?, read(KEY_FILE)?, Directory::load(dir)?)
    }

    /// Fails if `dir` already holds credentials.
    pub fn save(&self, dir: &Path) -> Result<(), SetupError> {
        let Contents { ca, certificate, key, directory, .. } = &*self.0;
        files::create(dir, &[(KEY_FILE, SECRET, key), (CERTIFICATE_FILE, PUBLIC, certificate), (CA_FILE, PUBLIC, ca)])?;
        directory.save(dir)
    }

    pub fn host(&self) -> &Host {
        &self.0.host
    }

    pub fn cluster_id(&self) -> &str {
        &self.0.directory.cluster_id
    }

    /// The controllers as they were when the folder was issued.
    pub fn controllers(&self) -> &[Controller] {
        &self.0.directory.controllers
    }

    pub(crate) fn ca(&self) -> &str {
        &self.0.ca
    }

    /// A server that proves who it is, to serve with [`incoming`](crate::incoming).
    ///
    /// It also lets in clients without a certificate, as those with a token have none. So every call
    /// must be authorised, by [`Host::of`] or by its token.
    pub fn server(&self) -> Result<Server, SetupError> {
        let tls = ServerTlsConfig::new().identity(self.identity()).client_ca_root(Certificate::from_pem(self.ca()));
        network::server(tls.client_auth_optional(true))
    }

    /// Connects on first use, and again after a failure. The peer must prove to be that controller.
    pub fn controller_channel(&self, controller: &Controller) -> Result<Channel, SetupError> {
        network::channel(self.client_tls(), &controller.name, Grant::Controller, &controller.address)
    }

    /// Connects on first use, and again after a failure. The peer must prove to be that node.
    pub fn node_channel(&self, name: &str, address: &str) -> Result<Channel, SetupError> {
        network::channel(self.client_tls(), name, Grant::Node, address)
    }

    fn identity(&self) -> Identity {
        Identity::from_pem(&self.0.certificate, &self.0.key)
    }

    fn client_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.ca())).identity(self.identity())
    }
}

/// Which cluster this is, and where its controllers are.
#[derive(Clone)]
pub(crate) struct Directory {
    pub cluster_id: String,
    pub controllers: Vec<Controller>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenDirectory {
    cluster_id: String,
    controllers: Vec<WrittenController>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenController {
    name: String,
    address: String,
}

impl Directory {
    pub fn load(dir: &Path) -> Result<Self, SetupError> {
        let invalid = |cause: String| SetupError::Invalid(format!("{}: {cause}", dir.join(DIRECTORY_FILE).display()));
        let text = files::read(dir, DIRECTORY_FILE)?;
        let written: WrittenDirectory = toml::from_str(&text).map_err(|error| invalid(error.to_string()))?;
        if written.controllers.is_empty() {
            return Err(invalid("it lists no controller".into()));
        }
        let controllers = written.controllers.into_iter().map(|it| Controller { name: it.name, address: it.address });
        Ok(Self { cluster_id: written.cluster_id, controllers: controllers.collect() })
    }

    pub fn save(&self, dir: &Path) -> Result<(), SetupError> {
        let Self { cluster_id, controllers } = self.clone();
        let controllers = controllers.into_iter().map(|it| WrittenController { name: it.name, address: it.address });
        let text = toml::to_string(&WrittenDirectory { cluster_id, controllers: controllers.collect() })
            .map_err(|error| SetupError::Invalid(error.to_string()))?;
        files::create(dir, &[(DIRECTORY_FILE, PUBLIC, &text)])
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::net::TcpListener;
    use std::os::unix::fs::PermissionsExt;

    use rota_proto::rota_client::RotaClient;
    use rota_proto::{ClusterStatusRequest, User};
    use tonic::{Code, Status, body::Body};

    use super::*;
    use crate::{Authority, Client, Token, caller};

    /// Serves as `host`. Every answer is a refusal that tells who asked.
    fn serve(host: &Credentials) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let tell = tower::service_fn(|request: http::Request<Body>| async {
            let request = tonic::Request::from_http(request);
            let host = Host::of(&request).map(|host| format!("{} [{}]", host.name, host.grant_list()));
            let token = caller::token(request.metadata()).unwrap().map(|_| "a token".into());
            Ok::<_, Infallible>(Status::permission_denied(host.or(token).unwrap_or_default()).into_http::<Body>())
        });
        tokio::spawn(host.server().unwrap().serve_with_incoming(tell, crate::incoming(listener).unwrap()));
        address
    }

    async fn ask(channel: Channel) -> Status {
        RotaClient::new(channel).get_cluster_status(ClusterStatusRequest {}).await.unwrap_err()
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
        assert!(node.save(dir.path()).is_err(), "a key is never replaced");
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

    #[tokio::test]
    async fn a_token_finds_the_controller_that_is_up() {
        let up = authority().issue(&Host::new("c2", [Grant::Controller])).unwrap();
        let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let token = Token::generate(&up, vec![controller("c1", &closed), controller("c2", &serve(&up))]);
        let client = Client::with_token(&token.to_string().parse().unwrap()).unwrap();
        let answer = client.call(|mut stub| async move { stub.get_cluster_status(ClusterStatusRequest {}).await });
        assert_eq!(answer.await.unwrap_err().to_string(), "a token");
    }

    #[test]
    fn vouching_overwrites_what_the_client_claimed() {
        let mut metadata = tonic::metadata::MetadataMap::new();
        caller::vouch(&mut metadata, &User::default());
        metadata.insert("authorization", "Bearer stolen".parse().unwrap());
        let alice = User { uid: 1000, name: "alice".into(), ..User::default() };
        caller::vouch(&mut metadata, &alice);
        assert_eq!(caller::vouched(&metadata).unwrap(), Some(alice));
        assert!(caller::token(&metadata).unwrap().is_none());
    }
}
