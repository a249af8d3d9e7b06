//! An agent's stream resumes its session, but never where a full handshake would fail.

use std::net::TcpListener;
use std::time::Duration;

use futures::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;
use tokio_rustls::rustls::HandshakeKind::{self, Full, Resumed};

use super::*;

struct Site {
    authority: Authority,
    node: Credentials,
    controllers: [(Credentials, String); 2],
}

impl Site {
    fn new() -> Self {
        let authority = Authority::generate(Vec::new()).unwrap();
        let node = authority.issue(&Host::new("n1", [Grant::Node])).unwrap();
        let controllers =
            ["c0", "c1"].map(|name| serve(authority.issue(&Host::new(name, [Grant::Controller])).unwrap()));
        Self { authority, node, controllers }
    }

    async fn visit(&self, controller: usize) -> Option<HandshakeKind> {
        Some(self.dial(&format!("c{controller}"), &self.controllers[controller].1, false).await?.0)
    }

    /// With the end of the certificate that the controller has seen.
    async fn dial(&self, name: &str, address: &str, only_if_it_leads: bool) -> Option<(HandshakeKind, u64)> {
        let tls = self.node.0.trusted.resuming_connector(name, only_if_it_leads);
        let dialer = Dialer::new(move || tls.clone(), name, Grant::Controller, address, Patience::LONG).unwrap();
        let mut stream = dialer.connect().await.ok()?;
        let expires_ms = stream.read_u64().await.ok()?;
        Some((stream.get_ref().1.handshake_kind()?, expires_ms))
    }

    fn certify(&self, host: &Credentials, expires_ms: u64) -> Identity {
        let pem = self.authority.certify(host.host(), &host.certificate().public_key, expires_ms).unwrap();
        Identity::new(pem, &host.0.key).unwrap()
    }
}

fn serve(host: Credentials) -> (Credentials, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(host.accept(crate::incoming(listener).unwrap()).for_each(async |connection| {
        let mut connection = connection.unwrap();
        connection.write_u64(connection.connect_info().unwrap().expires_ms).await.unwrap();
        connection.flush().await.unwrap();
    }));
    (host, address)
}

#[tokio::test]
async fn a_session_resumes_at_any_controller_that_is_meant_until_a_renewal() {
    let site = Site::new();
    assert_eq!([site.visit(0).await, site.visit(1).await, site.visit(0).await], [Full, Resumed, Resumed].map(Some));
    assert_eq!(site.dial("c0", &site.controllers[1].1, false).await, None);

    site.visit(0).await.unwrap();
    site.node.renew(site.authority.renew(&site.node.certificate(), 3600).unwrap().0).unwrap();
    let shown = site.dial("c1", &site.controllers[1].1, false).await;
    assert_eq!(shown, Some((Full, site.node.certificate().expires_ms)));
}

#[tokio::test]
async fn a_ticket_does_not_outlive_the_certificate_of_either_side() {
    let site = Site::new();
    site.visit(0).await.unwrap();
    let c1 = &site.controllers[1].0;
    c1.0.identity.set(site.certify(c1, 1000));
    assert_eq!(site.visit(1).await, None);

    // The agent does not know that its certificate ends, as if its clock were slow.
    let mut identity = site.certify(&site.node, Moment::now().as_millis() + 3000);
    let ends_ms = std::mem::replace(&mut identity.certificate.expires_ms, u64::MAX);
    site.node.0.identity.set(identity);
    while site.visit(0).await.is_some() {
        assert!(Moment::now().as_millis() < ends_ms + 60_000, "it is still let in");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert!(Moment::now().as_millis() >= ends_ms);
}

#[tokio::test]
async fn a_ticket_does_not_outlive_the_trust_of_either_side() {
    let site = Site::new();
    let next = site.authority.successor().unwrap();
    site.visit(0).await.unwrap();
    site.controllers[1].0.trust_only(next.certificate()).unwrap();
    assert_eq!(site.visit(1).await, None);

    site.visit(0).await.unwrap();
    site.node.trust_only(next.certificate()).unwrap();
    assert_eq!(site.visit(0).await, None);
}

#[tokio::test]
async fn only_a_follower_hangs_up_and_only_on_an_agent_that_wants_the_leader() {
    let site = Site::new();
    let (controller, address) = &site.controllers[0];
    controller.note_leadership(Leadership::Here);
    assert!(site.dial("c0", address, true).await.is_some());

    controller.note_leadership(Leadership::Elsewhere(Instant::now() + Duration::from_secs(3600)));
    assert_eq!(site.dial("c0", address, true).await, None);
    // That has cost a ticket, but not the last.
    assert_eq!(site.visit(0).await, Some(Resumed));
}
