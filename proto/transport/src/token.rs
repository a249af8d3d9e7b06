//! Tokens: all that a command needs to reach a cluster from a host without an agent.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use prost::Message;
use ring::digest::{SHA256, digest};
use rota_model::Seconds;
use rota_proto::Controller;

use crate::network::{Dialer, Patience};
use crate::{Channel, Credentials, Grant, SetupError, tls};

const PREFIX: &str = "rota1.";
pub(crate) const NOT_WHOLE: &str = "this is not a whole token; `rota token create` prints one";
const SECRET_BYTES: usize = 32;
pub const MAX_TOKEN_LIFETIME: Seconds = Seconds::days(366);

/// Its written form, from `Display`, is the secret itself.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Token {
    #[prost(bytes, tag = "1")]
    secret: Vec<u8>,
    #[prost(string, tag = "2")]
    pub(crate) ca: String,
    #[prost(message, repeated, tag = "3")]
    pub(crate) controllers: Vec<Controller>,
}

impl Token {
    pub fn generate(issuer: &Credentials, controllers: Vec<Controller>) -> Self {
        Self { secret: rand::random::<[u8; SECRET_BYTES]>().into(), ca: issuer.ca(), controllers }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.secret.len() == SECRET_BYTES && !self.controllers.is_empty()
    }

    /// One to each controller that the token names.
    pub fn channels(&self) -> Result<Vec<Channel>, SetupError> {
        let tls = tls::connector(&self.ca, None)?;
        let channel = |Controller { name, address }: &Controller| {
            let tls = tls.clone();
            Dialer::new(move || tls.clone(), name, Grant::Controller, address, Patience::CLIENT).map(Channel::remote)
        };
        self.controllers.iter().map(channel).collect()
    }

    /// The value of the `authorization` header. A controller needs only the secret, which is a twentieth of the size.
    pub fn authorization(&self) -> String {
        format!("Bearer {}", Self { secret: self.secret.clone(), ..Self::default() })
    }

    /// Slurm's clients check that a token has this form, and some read its `claims` to learn when to get another.
    /// The secret stands in place of the signature, and is all that a controller reads.
    pub fn as_jwt(&self, claims: &str) -> String {
        let parts = [br#"{"alg":"HS256","typ":"JWT"}"#, claims.as_bytes(), &self.secret];
        parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
    }

    /// In either form. It may have only the secret.
    pub fn presented(text: &str) -> Option<Self> {
        let [_, _, secret] = text.trim().splitn(4, '.').collect::<Vec<_>>()[..] else { return Self::read(text) };
        let secret = BASE64_URL_SAFE_NO_PAD.decode(secret).ok().filter(|secret| secret.len() == SECRET_BYTES)?;
        Some(Self { secret, ..Self::default() })
    }

    pub(crate) fn read(text: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim().strip_prefix(PREFIX)?).ok()?;
        Self::decode(&bytes[..]).ok().filter(|token| token.secret.len() == SECRET_BYTES)
    }

    /// What the cluster stores and looks up. It does not reveal the token.
    pub fn digest(&self) -> Vec<u8> {
        digest(&SHA256, &self.secret).as_ref().into()
    }
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(self.encode_to_vec()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Token").finish_non_exhaustive()
    }
}

impl FromStr for Token {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::read(text).filter(Self::is_whole).ok_or_else(|| NOT_WHOLE.into())
    }
}
