//! A machine's daemon. Each has a runtime of its own, whose clock moves only when the world gives it a turn.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, LocalSet};

use crate::host::Host;
use crate::network;

/// Dropping it is a crash: its tasks end wherever they are.
pub struct Process {
    host: Host,
    tasks: LocalSet,
    runtime: Runtime,
}

impl Process {
    pub fn on(host: Host) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        Self { host, tasks: LocalSet::new(), runtime }
    }

    pub fn spawn<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> JoinHandle<T> {
        self.tasks.spawn_local(work)
    }

    pub fn run_for(&self, ms: u64) {
        self.host.make_current();
        network::deliver_to(self.host);
        self.tasks.block_on(&self.runtime, async { tokio::time::sleep(Duration::from_millis(ms)).await });
    }
}
