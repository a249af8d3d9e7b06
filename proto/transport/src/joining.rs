//! How a new host gets its credentials. Its key is made where it will stay.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use prost::Message;
use rcgen::PublicKeyData;
use rota_proto::hosts_client::HostsClient;
use rota_proto::{Controller, HostId, JoinRequest};

use crate::cluster_file::ClusterFile;
use crate::credentials::Keys;
use crate::network::uri;
use crate::{Client, Credentials, SetupError, Token};

const PREFIX: &str = "rota1-join.";

/// Its written form, from `Display`, is a secret.
#[derive(Clone, PartialEq, Message)]
pub struct Invitation {
    #[prost(message, required, tag = "1")]
    pub token: Token,
    /// A host list.
    #[prost(string, tag = "2")]
    pub names: String,
    #[prost(bool, tag = "3")]
    pub is_for_controllers: bool,
}

impl Invitation {
    /// `address` is for a controller, which is listed at it from the start.
    pub async fn accept(&self, name: &str, address: Option<String>) -> Result<Credentials, SetupError> {
        address.as_deref().map(uri).transpose()?;
        let (key, client) = (crate::tls::new_key()?, Client::with_token(&self.token)?);
        let request = JoinRequest {
            host: Some(HostId { name: name.into(), is_controller: self.is_for_controllers }),
            token: self.token.to_string(),
            public_key: key.subject_public_key_info(),
        };
        let reply = client.call(|_| async { HostsClient::new(client.channel()).join(request.clone()).await }).await;
        let mut reply = reply.map_err(|error| SetupError::Invalid(error.to_string()))?.into_inner();
        if let Some(address) = address {
            reply.controllers.retain(|controller| controller.name != name);
            reply.controllers.push(Controller { name: name.into(), address });
        }
        let authority_key = self.is_for_controllers.then_some(reply.authority_key);
        let keys = Keys { ca: self.token.ca.clone(), authority_key, key: key.serialize_pem() };
        let cluster = ClusterFile { cluster_id: reply.cluster_id, controllers: reply.controllers };
        Credentials::new(keys, reply.certificate, cluster, None)
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(self.encode_to_vec()))
    }
}

impl FromStr for Invitation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text.trim().strip_prefix(PREFIX).and_then(|text| BASE64_URL_SAFE_NO_PAD.decode(text).ok());
        let invitation = bytes.and_then(|bytes| Self::decode(&bytes[..]).ok());
        invitation
            .filter(|invitation| invitation.token.is_whole() && !invitation.names.is_empty())
            .ok_or_else(|| "this is not a whole token for joining; `rota host invite` prints one".into())
    }
}
