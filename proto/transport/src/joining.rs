//! How a new host gets its credentials. Its key is made where it will stay.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use prost::Message;
use rcgen::{KeyPair, PublicKeyData};
use rota_proto::{Controller, HostId, JoinReply, JoinRequest};

use crate::cluster_file::ClusterFile;
use crate::credentials::Keys;
use crate::network::uri;
use crate::{Credentials, SetupError, Token};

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

/// An invited host that has made its key, and waits for its certificate.
pub struct Applicant<'a> {
    invitation: &'a Invitation,
    name: String,
    address: Option<String>,
    key: KeyPair,
}

impl Invitation {
    /// `address` is for a controller, which is listed at it from the start.
    pub fn apply_as(&self, name: &str, address: Option<String>) -> Result<Applicant<'_>, SetupError> {
        address.as_deref().map(uri).transpose()?;
        Ok(Applicant { invitation: self, name: name.into(), address, key: crate::tls::new_key()? })
    }
}

impl Applicant<'_> {
    pub fn request(&self) -> JoinRequest {
        JoinRequest {
            host: Some(HostId { name: self.name.clone(), is_controller: self.invitation.is_for_controllers }),
            token: self.invitation.token.to_string(),
            public_key: self.key.subject_public_key_info(),
        }
    }

    pub fn into_credentials(self, mut reply: JoinReply) -> Result<Credentials, SetupError> {
        let Self { invitation, name, address, key } = self;
        if let Some(address) = address {
            reply.controllers.retain(|controller| controller.name != name);
            reply.controllers.push(Controller { name, address });
        }
        let authority_key = invitation.is_for_controllers.then_some(reply.authority_key);
        let keys = Keys { ca: invitation.token.ca.clone(), authority_key, key: key.serialize_pem() };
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
