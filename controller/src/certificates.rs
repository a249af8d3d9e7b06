//! Keeps this controller's own certificate, and its list of the other controllers, current.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rota_transport::Credentials;

use crate::raft::Consensus;
use crate::rotation;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A controller signs for itself, so it also comes back after its certificate has expired.
pub async fn keep_current(consensus: Arc<Consensus>, credentials: Credentials) -> Result<()> {
    loop {
        let state = consensus.replica.state();
        // The rotation then waits for this controller, and names it.
        if let Some(Err(error)) = state.rotation().map(|it| rotation::follow(&credentials, it)) {
            tracing::warn!(%error, "cannot follow the rotation of the authority");
        }
        let (authority, lifetime) = (credentials.authority()?, state.settings().certificate_lifetime.0);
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
