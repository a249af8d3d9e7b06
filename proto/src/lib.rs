//! The messages of rota, and their conversions to and from the model.
//!
//! Agents, controllers and commands know each other only through these.

pub mod convert;
pub mod released;
pub mod share_runs;

#[allow(clippy::large_enum_variant)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/rota.v1.rs"));

    /// What only controllers exchange and store.
    pub mod log {
        include!(concat!(env!("OUT_DIR"), "/rota.v1.log.rs"));
    }
}
pub use generated::*;

/// The largest message that anyone sends or accepts.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;

/// How many scripts, each with its environment, an agent keeps for its leader.
pub const FILES_SLOTS: usize = 16;

/// The release that this binary belongs to.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The feature levels that this binary can work at.
pub const LEVELS: std::ops::RangeInclusive<u32> = 1..=3;

/// The feature level from which nodes can be lent.
pub const LOANS_LEVEL: u32 = 2;

/// The feature level that this release brings. Below it, a cluster stores and decides as the last release does.
pub const NEW_LEVEL: u32 = 3;

impl Build {
    pub fn of_this_binary() -> Self {
        Self { version: VERSION.into(), min_level: *LEVELS.start(), max_level: *LEVELS.end() }
    }

    pub fn works_at(&self, level: u32) -> bool {
        (self.min_level..=self.max_level).contains(&level)
    }

    /// The error tells an administrator why this build must leave `what` alone.
    pub fn require_level(&self, what: impl std::fmt::Display, level: u32) -> Result<(), String> {
        let Self { version, min_level, max_level } = self;
        if self.works_at(level) {
            return Ok(());
        }
        let remedy = if level > *max_level { "run a later version" } else { "upgrade one release at a time" };
        let works = format!("rota {version} works at levels {min_level} to {max_level}");
        Err(format!("{what} is at feature level {level}, and {works}; {remedy}"))
    }
}
