//! The machines, and which of them is running.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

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
    pub fn make_current(self) {
        CURRENT.store(self.0, Relaxed);
    }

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
