//! Work that would hold up the runtime: disks, and long computations.

use std::io;

use tokio::runtime::{Handle, RuntimeFlavor};

/// It still gets a tenth of a busy core.
const NICENESS: i32 = 10;

/// A runtime of one thread does it in place, which lets a simulation repeat itself exactly.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => Ok(work()),
        _ => Ok(tokio::task::spawn_blocking(work).await?),
    }
}

/// Runs `work` at a low priority. It gets a thread of its own, since a thread cannot raise its priority again.
/// Call it only within [`run`].
pub fn at_low_priority<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
        return work();
    }
    let nicely = || {
        // On Linux this concerns the calling thread alone.
        let _ = rustix::process::nice(NICENESS);
        work()
    };
    std::thread::scope(|scope| scope.spawn(nicely).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
