//! A node's state in one word, as commands, metrics and the web page give it.

use crate::{Liveness, Node};

impl Node {
    pub const STATES: [&str; 9] =
        ["idle", "busy", "full", "reserved", "draining", "drained", "silent", "lost", "never seen"];

    pub fn state(&self) -> &'static str {
        match (self.liveness(), self.drain.is_some(), self.jobs.is_empty()) {
            (Liveness::Unknown, ..) => "never seen",
            (Liveness::Silent, ..) => "silent",
            (Liveness::Lost, ..) => "lost",
            (_, true, true) => "drained",
            (_, true, false) => "draining",
            (_, false, true) if !self.reservations.is_empty() => "reserved",
            (_, false, true) => "idle",
            _ if self.used_cpus < self.cpus => "busy",
            _ => "full",
        }
    }
}
