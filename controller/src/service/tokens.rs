//! The calls about tokens and keys to the web page. The cluster keeps only their digests.

use ring::digest::{SHA256, digest};
use rota_model::{Caller, Moment, Rights, Seconds, Uid, User};
use rota_proto::convert::{read, write};
use rota_proto::{CreateTokenReply, CreateTokenRequest, ListedToken, RevokeTokensRequest, TokenList};
use rota_state::State;
use rota_state::command::{self, Action, RevokeTokens};
use rota_transport::{MAX_TOKEN_LIFETIME, Token};

use super::identity::Identity;
use super::rights::with_rights;
use super::{Claim, Service};
use crate::error::{Error, Result};

pub fn expiry(lifetime: Seconds) -> Result<Moment> {
    if !(Seconds(1)..=MAX_TOKEN_LIFETIME).contains(&lifetime) {
        return Err(Error::Invalid(format!("a token lives for at least a second, and at most {MAX_TOKEN_LIFETIME}")));
    }
    Ok(Moment::now() + lifetime)
}

impl Service {
    pub async fn list_tokens(&self, claim: &Claim) -> Result<TokenList> {
        let caller = self.user(claim).await?;
        let state = self.consensus.read().await?;
        let current = state.tokens_for(&caller).filter(|token| token.expires > Moment::now());
        let show = |token: &command::Token| ListedToken {
            digest: token.hash.clone(),
            user: write(token.caller.user.clone()),
            expires_ms: write(token.expires),
        };
        Ok(TokenList { tokens: current.map(show).collect() })
    }

    pub async fn revoke_tokens(&self, claim: &Claim, request: RevokeTokensRequest) -> Result {
        let caller = self.user(claim).await?;
        let revoke = RevokeTokens { caller: caller.clone(), hashes: request.digests };
        self.commit(&caller, Action::RevokeTokens(revoke)).await
    }

    pub async fn create_token(&self, claim: &Claim, request: CreateTokenRequest) -> Result<CreateTokenReply> {
        if !claim.may_create_tokens() {
            return Err(Error::Forbidden("tokens are made on a login host, not on a node or with a token".into()));
        }
        let caller = self.user(claim).await?;
        let expires = expiry(Seconds(request.lifetime_seconds))?;
        let mut user = read::<Option<User>, _>(request.user)?.unwrap_or_else(|| caller.user.clone());
        let is_privileged = user.uid == Uid::ROOT || user.gid == 0 || user.groups.contains(&0);
        if user != caller.user && !caller.is_administrator {
            return Err(Error::Forbidden("only an administrator makes a token for another user".into()));
        } else if user != caller.user && is_privileged && caller.user.uid != Uid::ROOT {
            return Err(Error::Forbidden("only root makes a token for root, or for a member of its group".into()));
        }
        let state = self.local_state();
        let identity = Identity { user: user.clone(), origin: String::new(), ceiling: caller.admin_level() };
        let Caller { is_administrator, rights: Rights { is_operator, .. }, .. } = with_rights(&state, identity).await?;
        // A node looks a user's groups up when a job starts, and grants group 0 only where it was vouched for.
        // The last release's agents take them all from the job.
        if !state.is_at_old_level() {
            user.groups.retain(|&group| group == 0);
        }
        let (token, hash) = if request.for_web {
            let key = format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
            (key.clone(), web_key_digest(&key))
        } else {
            let token = Token::generate(&self.credentials, self.consensus.members());
            (token.to_string(), token.digest())
        };
        let holder =
            Caller { is_administrator, rights: Rights { is_operator, ..Rights::default() }, ..Caller::new(user) };
        let by = caller.user.name.clone();
        self.commit(&caller, Action::CreateToken(command::Token { hash, caller: holder, expires, by })).await?;
        Ok(CreateTokenReply { token, expires_ms: write(expires) })
    }
}

/// What is hashed is longer than a token's secret, so a key to the web page never passes for a token.
pub fn web_key_digest(key: &str) -> Vec<u8> {
    digest(&SHA256, format!("a key that opens rota's web page only: {key}").as_bytes()).as_ref().into()
}

/// The page gives nobody an administrator's view.
pub fn web_caller(state: &State, key: &str) -> Result<Caller> {
    let known = state.token(&web_key_digest(key)).filter(|known| known.expires > Moment::now());
    let known = known.ok_or_else(|| Error::Unauthenticated("the link has expired, or is not this cluster's".into()))?;
    Ok(Caller::new(known.caller.user.clone()))
}
