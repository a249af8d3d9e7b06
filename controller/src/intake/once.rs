//! Turns a caller's idempotency key into the form that the state remembers.

use std::time::Duration;

use prost::Message;
use ring::digest::{Context, SHA256};
use rota_model::Caller;
use rota_proto::{Idempotency, released};
use rota_state::State;
use rota_state::command::{Key, Once};

use crate::error::{Error, Result};

const MAX_KEY_BYTES: usize = 64;

/// `request` is whatever makes two requests the same. A call without a key is never a repeat.
pub fn once<P: AsRef<[u8]>>(
    caller: &Caller,
    idempotency: Option<&Idempotency>,
    request: impl IntoIterator<Item = P>,
) -> Result<Once> {
    let fresh = Idempotency { key: rand::random::<[u8; 16]>().into(), age_ms: 0 };
    let Idempotency { key, age_ms } = idempotency.unwrap_or(&fresh);
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        let length = key.len();
        return Err(Error::Invalid(format!("an idempotency key has 1 to {MAX_KEY_BYTES} bytes, not {length}")));
    }
    let [high, low] = hash([&caller.user.uid.0.to_be_bytes()[..], key]);
    Ok(Once { key: Key(high, low), fingerprint: hash(request)[0], age: Duration::from_millis(*age_ms) })
}

/// What makes the message with this full name the same as another. A retry may come to a controller of the last
/// release, which sees none of the newer fields, so they count only once the upgrade is finalized.
pub fn identity(state: &State, name: &str, message: &impl Message) -> Vec<u8> {
    if state.is_at_old_level() { released::encode(name, message) } else { message.encode_to_vec() }
}

/// For a request that takes several commands. Number 0 keeps the key.
pub fn for_command(once: Once, number: usize) -> Once {
    let Key(high, low) = once.key;
    Once { key: Key(high, low.wrapping_add(number as u64)), ..once }
}

fn hash<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> [u64; 2] {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_be_bytes());
        context.update(part.as_ref());
    }
    let digest = context.finish();
    let (words, _) = digest.as_ref().as_chunks();
    [words[0], words[1]].map(u64::from_be_bytes)
}
