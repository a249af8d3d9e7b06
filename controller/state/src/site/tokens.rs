//! Users' tokens, of which only the hashes are kept.

use rota_model::{Caller, Detail, Event, EventKind, Seconds};

use crate::State;
use crate::command::{RevokeTokens, Token};
use crate::refused::{Refused, Result};

const MAX_TOKENS_PER_USER: usize = 100;

impl State {
    pub fn token(&self, hash: &[u8]) -> Option<&Token> {
        self.tokens.get(hash)
    }

    /// Those that `caller` may see and revoke.
    pub fn tokens_for(&self, caller: &Caller) -> impl Iterator<Item = &Token> {
        self.tokens.values().filter(|token| caller.may_act_for(token.caller.user.uid))
    }

    pub(crate) fn revoke_tokens(&mut self, RevokeTokens { caller, hashes }: RevokeTokens) {
        for hash in hashes {
            if let Some(token) = self.token(&hash).filter(|token| caller.may_act_for(token.caller.user.uid)) {
                let owner = token.caller.user.name.clone();
                self.note(Event { owner, ..Event::new(EventKind::TokenRevoked, &caller.user.name, None) });
                self.tokens.remove(&hash);
            }
        }
    }

    pub(crate) fn create_token(&mut self, token: Token) -> Result {
        let expired = self.tokens.values().filter(|token| token.expires <= self.now());
        for hash in expired.map(|token| token.hash.clone()).collect::<Vec<_>>() {
            self.tokens.remove(&hash);
        }
        let user = &token.caller.user;
        if self.tokens.values().filter(|other| other.caller.user.uid == user.uid).count() >= MAX_TOKENS_PER_USER {
            return Err(Refused::TooManyTokens { user: user.name.clone(), limit: MAX_TOKENS_PER_USER });
        }
        let lifetime = Seconds((token.expires - self.now()).as_millis().div_ceil(1000) as u64);
        let event = Event::new(EventKind::TokenCreated, &token.by, Some(Detail::ValidFor { lifetime }));
        self.note(Event { owner: user.name.clone(), ..event });
        self.tokens.insert(token.hash.clone(), token);
        Ok(())
    }
}
