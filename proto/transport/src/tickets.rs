//! Lets an agent resume at any controller the TLS session that it had with another.
//!
//! That spares both sides their signatures, while keys are still agreed anew. Tickets are sealed with a key that follows
//! from the authority's, so whoever can read or forge one could also sign any certificate. What a full handshake would
//! check besides is checked here and where the connection is accepted.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};
use rota_model::Moment;
use tokio_rustls::rustls::NamedGroup;
use tokio_rustls::rustls::client::{ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::server::ProducesTickets;

/// The most that TLS allows.
const LIFETIME_SECONDS: u32 = 7 * 24 * 3600;
/// Each is used once, also on a follower that hangs up. These reach the leader among three controllers.
pub(crate) const TICKETS_SENT: usize = 2;
/// And these among five.
const TICKETS_KEPT: usize = 4;

/// A ticket is its salt, the time of its end, and the sealed session.
#[derive(Debug)]
pub(crate) struct TicketKey(Prk);

impl TicketKey {
    pub fn from_authority(key: &[u8]) -> Arc<Self> {
        Arc::new(Self(Salt::new(HKDF_SHA256, b"rota session tickets").extract(key)))
    }

    /// Each ticket has a key of its own, so its nonce can be fixed.
    fn cipher(&self, salt: &[u8; 32]) -> Option<(LessSafeKey, Nonce)> {
        let key = UnboundKey::from(self.0.expand(&[salt], &AES_256_GCM).ok()?);
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
    }

    fn seal(&self, session: &[u8], ends_ms: u64) -> Option<Vec<u8>> {
        let (salt, end, mut sealed) = (rand::random(), ends_ms.to_be_bytes(), session.to_vec());
        let (key, nonce) = self.cipher(&salt)?;
        key.seal_in_place_append_tag(nonce, Aad::from(end), &mut sealed).ok()?;
        Some([&salt[..], &end, &sealed].concat())
    }
}

impl ProducesTickets for TicketKey {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        LIFETIME_SECONDS
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.seal(session, Moment::now().as_millis() + u64::from(LIFETIME_SECONDS) * 1000)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (salt, rest) = ticket.split_first_chunk()?;
        let (&end, sealed) = rest.split_first_chunk()?;
        let ((key, nonce), mut sealed) = (self.cipher(salt)?, sealed.to_vec());
        let session = key.open_in_place(nonce, Aad::from(end), &mut sealed).ok()?;
        (Moment::now().as_millis() < u64::from_be_bytes(end)).then(|| session.into())
    }
}

/// An agent's tickets, from whichever controllers, with the newest first.
#[derive(Debug, Default)]
pub(crate) struct LatestTickets(Mutex<VecDeque<Tls13ClientSessionValue>>);

impl ClientSessionStore for LatestTickets {
    fn insert_tls13_ticket(&self, _: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        let mut tickets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tickets.truncate(TICKETS_KEPT - 1);
        tickets.push_front(ticket);
    }

    fn take_tls13_ticket(&self, _: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop_front()
    }

    fn set_kx_hint(&self, _: ServerName<'static>, _: NamedGroup) {}

    fn kx_hint(&self, _: &ServerName<'_>) -> Option<NamedGroup> {
        None
    }

    fn set_tls12_session(&self, _: ServerName<'static>, _: Tls12ClientSessionValue) {}

    fn tls12_session(&self, _: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        None
    }

    fn remove_tls12_session(&self, _: &ServerName<'static>) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_opens_only_whole_in_time_and_under_its_authority() {
        let [key, same, other] = [b"one", b"one", b"two"].map(|secret| TicketKey::from_authority(secret));
        let ticket = key.encrypt(b"session").unwrap();
        assert_eq!(same.decrypt(&ticket).unwrap(), b"session");
        assert_eq!(other.decrypt(&ticket), None);
        assert_eq!(key.decrypt(&key.seal(b"session", Moment::now().as_millis()).unwrap()), None);
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert_eq!([&changed, &ticket[..at]].map(|ticket| key.decrypt(ticket)), [None, None]);
        }
    }
}
