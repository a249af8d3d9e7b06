//! The metadata that says on whose behalf a call is made.

use prost::Message;
use rota_model::User;
use tonic::Status;
use tonic::metadata::{MetadataMap, MetadataValue};

use crate::Token;

const USER: &str = "rota-user-bin";
pub const AUTHORIZATION: &str = "authorization";

/// Makes a call speak for `user` alone, whatever its sender had put in it.
pub fn vouch(metadata: &mut MetadataMap, user: &User) {
    metadata.remove(AUTHORIZATION);
    metadata.insert_bin(USER, MetadataValue::from_bytes(&rota_proto::User::from(user.clone()).encode_to_vec()));
}

/// The user whom the calling host vouches for. Its grants decide whether it may.
pub fn vouched(metadata: &MetadataMap) -> Result<Option<User>, Status> {
    let Some(value) = metadata.get_bin(USER) else { return Ok(None) };
    let user = value.to_bytes().ok().and_then(|bytes| rota_proto::User::decode(bytes).ok()?.try_into().ok());
    user.map(Some).ok_or_else(|| Status::unauthenticated("the call names its user in a form that cannot be read"))
}

/// The token that came with a call. It counts only if the cluster knows its digest.
pub fn token(metadata: &MetadataMap) -> Result<Option<Token>, Status> {
    token_in(metadata.as_ref())
}

pub(crate) fn token_in(headers: &http::HeaderMap) -> Result<Option<Token>, Status> {
    let Some(value) = headers.get(AUTHORIZATION) else { return Ok(None) };
    let text = value.to_str().ok().and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    Token::read(text).map(Some).ok_or_else(|| Status::unauthenticated(crate::token::NOT_WHOLE))
}
