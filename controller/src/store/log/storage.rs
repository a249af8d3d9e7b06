//! What the log needs of its form on disk.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use rota_proto::log::log_change::Change;
use rota_proto::log::{Ballot, Entry, LogId};

use crate::store::mark::MarkFile;

/// What a log knows besides its entries.
#[derive(Clone, Copy, Default)]
pub struct Outline {
    pub vote: Option<Ballot>,
    pub purged: Option<LogId>,
}

/// The writer's side.
pub trait Storage: Send {
    fn outline(&self) -> Outline;

    fn reader(&self) -> Arc<dyn Reader>;

    /// The changes need not be durable yet. A crash keeps their order: none survives without those before it.
    fn write(&mut self, changes: Vec<Change>, mark: &mut MarkFile) -> io::Result<()>;

    /// Makes all changes durable, and then moves the mark.
    fn sync(&mut self, committed: Option<LogId>, mark: &mut MarkFile) -> io::Result<()>;

    /// Wins back a little of the space of purged entries, after a sync. Says whether there may be more.
    fn reclaim(&mut self) -> io::Result<bool>;
}

/// It never waits for a sync.
pub trait Reader: Send + Sync {
    fn first(&self, indexes: Range<u64>) -> io::Result<Option<Entry>>;

    fn last(&self, indexes: Range<u64>) -> io::Result<Option<Entry>>;
}
