//! Work that would hold up the runtime: disks, and long computations.

use std::io;

use tokio::runtime::{Handle, RuntimeFlavor};

/// A runtime of one thread does it in place, which lets a simulation repeat itself exactly.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => Ok(work()),
        _ => Ok(tokio::task::spawn_blocking(work).await?),
    }
}
