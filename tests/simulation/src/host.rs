//! The machines. Each has a runtime of its own, whose clock moves only when the world gives it a turn.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinHandle, LocalSet};

use crate::network;

const NAMES: [&str; 9] = ["users", "c1", "c2", "c3", "c4", "c5", "n1", "n2", "n3"];
pub const USERS: Host = Host(0);
pub const CONTROLLERS: [Host; 5] = [Host(1), Host(2), Host(3), Host(4), Host(5)];
pub const NODES: [Host; 3] = [Host(6), Host(7), Host(8)];

static CURRENT: AtomicUsize = AtomicUsize::new(0);
static CLOCK_ERRORS_MS: [AtomicI64; NAMES.len()] = [const { AtomicI64::new(0) }; NAMES.len()];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(usize);

pub fn current() -> Host {
    Host(CURRENT.load(Relaxed))
}

impl Host {
    pub fn named(name: &str) -> Option<Self> {
        NAMES.iter().position(|it| *it == name).map(Self)
    }

    pub fn name(self) -> &'static str {
        NAMES[self.0]
    }

    pub fn clock_error_ms(self) -> i64 {
        CLOCK_ERRORS_MS[self.0].load(Relaxed)
    }

    pub fn set_clock_error(self, ms: i64) {
        CLOCK_ERRORS_MS[self.0].store(ms, Relaxed);
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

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
        CURRENT.store(self.host.0, Relaxed);
        network::deliver_to(self.host);
        self.tasks.block_on(&self.runtime, async { tokio::time::sleep(Duration::from_millis(ms)).await });
    }
}
