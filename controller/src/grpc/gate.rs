//! Ends the calls of removed hosts and of revoked tokens, also in the middle of a stream.

use std::sync::Arc;

use rota_transport::{Gate, Visitor};

use crate::service::Service;

pub fn gate<S>(service: &Arc<Service>, guarded: S) -> Gate<S> {
    let service = service.clone();
    Gate::new(guarded, move |Visitor { certificate, token }| {
        let service = service.clone();
        async move {
            let host = certificate.as_ref().map(|certificate| &certificate.host);
            Ok(service.check_still_valid(host, token.as_ref()).await?)
        }
    })
}
