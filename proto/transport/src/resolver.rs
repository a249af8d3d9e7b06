//! Finds the controllers' addresses without waiting for a name server that has died.
//!
//! The first name server often shares a machine with a controller. Once it is gone, each lookup takes five seconds
//! or more, just when everyone must connect anew. So the last good addresses are used, and looked up again meanwhile.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Mutex, PoisonError};

use tokio::sync::watch;

#[derive(Default)]
struct Known {
    /// From the last lookup that succeeded.
    addresses: Vec<SocketAddr>,
    /// Why the last one failed.
    failure: String,
    is_looking: bool,
}

/// By `HOST:PORT`.
static KNOWN: Mutex<BTreeMap<String, watch::Sender<Known>>> = Mutex::new(BTreeMap::new());

/// Begins a lookup, so that the answer is there when it is needed.
pub fn prefetch(address: &str) {
    if address.parse::<SocketAddr>().is_err() {
        refresh(address);
    }
}

/// Waits only if the name has never been found.
pub async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(numeric) = address.parse() {
        return Ok(vec![numeric]);
    }
    let mut known = refresh(address);
    let known = known.wait_for(|it| !it.addresses.is_empty() || !it.is_looking).await.map_err(io::Error::other)?;
    if known.addresses.is_empty() {
        return Err(io::Error::other(format!("{address}: {}", known.failure)));
    }
    Ok(known.addresses.clone())
}

fn refresh(address: &str) -> watch::Receiver<Known> {
    let known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner).entry(address.into()).or_default().clone();
    let was_idle = known.send_if_modified(|known| !std::mem::replace(&mut known.is_looking, true));
    if was_idle {
        // On a thread of its own, since a runtime waits for its blocking tasks before a command can exit.
        let (address, answer) = (address.to_owned(), known.clone());
        let look_up = move || finish(&answer, address.to_socket_addrs().map(Iterator::collect));
        if let Err(error) = std::thread::Builder::new().name("resolver".into()).spawn(look_up) {
            finish(&known, Err(error));
        }
    }
    known.subscribe()
}

fn finish(known: &watch::Sender<Known>, found: io::Result<Vec<SocketAddr>>) {
    known.send_modify(|known| {
        known.is_looking = false;
        match found {
            Ok(addresses) => known.addresses = addresses,
            Err(error) => known.failure = error.to_string(),
        }
    });
}
