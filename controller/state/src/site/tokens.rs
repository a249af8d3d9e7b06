//! Users' tokens, of which only the hashes are kept.

use rota_proto::log::{Caller, RevokeTokens, Token};
use rota_proto::units::Seconds;
use rota_proto::{Event, EventKind};

use crate::State;
use crate::refuse::{self, Result};

const MAX_TOKENS_PER_USER: usize = 100;

impl State {
    pub fn token(&self, hash: &[u8]) -> Option<&Token> {
        self.tokens.get(hash)
    }

    /// Those that `caller` may see and revoke.
    pub fn tokens_for(&self, caller: &Caller) -> impl Iterator<Item = &Token> {
        self.tokens.values().filter(|token| may_revoke(caller, token))
    }

    pub(crate) fn revoke_tokens(&mut self, RevokeTokens { caller, hashes }: RevokeTokens) {
        let caller = caller.unwrap_or_default();
        for hash in hashes {
            if let Some(token) = self.token(&hash).filter(|token| may_revoke(&caller, token)) {
                let owner = token.caller().user().name.clone();
                self.note(Event { owner, ..Event::new(EventKind::TokenRevoked, &caller.user().name, "") });
                self.tokens.remove(&hash);
            }
        }
    }

    pub(crate) fn create_token(&mut self, token: Token) -> Result {
        let current = self.tokens.clone().into_iter().filter(|(_, token)| token.expires_ms > self.now());
        self.tokens = current.collect();
        let user = token.caller().user();
        if self.tokens.values().filter(|other| other.caller().user().uid == user.uid).count() >= MAX_TOKENS_PER_USER {
            let name = &user.name;
            return Err(refuse::over_limit(format!("{name} has {MAX_TOKENS_PER_USER} tokens, which is the limit")));
        }
        let lifetime = Seconds(token.expires_ms.saturating_sub(self.now()).div_ceil(1000));
        let event = Event::new(EventKind::TokenCreated, &token.by, format!("valid for {lifetime}"));
        self.note(Event { owner: user.name.clone(), ..event });
        self.tokens.insert(token.hash.clone(), token);
        Ok(())
    }
}

fn may_revoke(caller: &Caller, token: &Token) -> bool {
    caller.is_administrator || token.caller().user().uid == caller.user().uid
}
