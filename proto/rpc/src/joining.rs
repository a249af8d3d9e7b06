//! The call by which an invited host gets its credentials.

use rota_transport::{Credentials, Invitation, SetupError};

use crate::Client;
use crate::hosts_client::HostsClient;

/// `address` is for a controller, which is listed at it from the start.
pub async fn join(invitation: &Invitation, name: &str, address: Option<String>) -> Result<Credentials, SetupError> {
    let applicant = invitation.apply_as(name, address)?;
    let client = Client::with_token(&invitation.token)?;
    let reply = client.call(|_| async { HostsClient::new(client.channel()).join(applicant.request()).await }).await;
    let reply = reply.map_err(|error| SetupError::Invalid(error.to_string()))?;
    applicant.into_credentials(reply.into_inner())
}
