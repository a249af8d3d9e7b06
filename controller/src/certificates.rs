//! Which certificates and tokens count, and keeping this controller's own credentials current.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rota_transport::{Credentials, Gate, Visitor};

use crate::api::known_token;
use crate::raft::Consensus;
use crate::rotation;

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub fn gate<S>(consensus: &Arc<Consensus>, service: S) -> Gate<S> {
    let consensus = consensus.clone();
    Gate::new(service, move |Visitor { certificate, token }| {
        let consensus = consensus.clone();
        async move {
            let state = consensus.replica.state();
            certificate.iter().try_for_each(|it| it.host.check_standing(state.void_before_ms(&it.host.id())))?;
            // A token may be newer than this controller's view.
            match token.filter(|token| known_token(&state, token).is_err()) {
                Some(token) => known_token(&*consensus.read().await?, &token).map(drop),
                None => Ok(()),
            }
        }
    })
}

/// A controller signs for itself, so it also comes back after its certificate has expired.
pub async fn keep_current(consensus: Arc<Consensus>, credentials: Credentials) -> Result<()> {
    loop {
        let state = consensus.replica.state();
        // The rotation then waits for this controller, and names it.
        if let Some(Err(error)) = state.rotation().map(|it| rotation::follow(&credentials, it)) {
            tracing::warn!(%error, "cannot follow the rotation of the authority");
        }
        let (authority, lifetime) = (credentials.authority()?, state.settings().certificate_lifetime_seconds);
        drop(state);
        if authority.should_renew(&credentials.certificate(), lifetime) {
            credentials.renew(authority.renew(&credentials.certificate(), lifetime)?.0)?;
            tracing::info!("renewed this controller's certificate");
        }
        // Until it is a member, only its folder has its own address.
        if consensus.is_voter() {
            credentials.remember(&consensus.voters())?;
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
