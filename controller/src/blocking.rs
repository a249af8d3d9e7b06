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

/// Has the scheduler of the system prefer all else to `work`, on a thread of its own, since nothing may undo that.
/// Call it only within [`run`].
pub fn give_way<T: Send>(work: impl FnOnce() -> T + Send) -> T {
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
