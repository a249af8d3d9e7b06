//! Unfinished jobs, from their submission to the history. What they hold while they run is in `attempts/`.

mod arrays;
mod changes;
mod dependencies;
mod ending;
mod files;
mod heterogeneous;
mod list_news;
mod news;
mod record;
mod rerun;
mod shared_lists;
mod submission;
mod sweeps;
mod table;
mod view;
mod waits;
mod walks;

pub use self::arrays::EndedTasks;
pub use self::changes::Change;
pub use self::dependencies::Delivery;
pub use self::files::{ArchivedFile, Files, Hash};
pub use self::list_news::{Audience, ListDelivery};
pub use self::news::ParentNews;
pub use self::record::{Class, JobPhase, JobRecord};
pub use self::shared_lists::{ListId, SharedList, SharedLists};
pub use self::submission::Staging;
pub use self::sweeps::{Sweep, SweepKind};
pub use self::table::{JobTable, Place, Queue, RestoredClass, TaskKey};
pub use self::view::JobView;
pub use self::waits::{Awaited, ListMembership, Waits, conditions_hash};
pub use self::walks::{Errand, Position, Walk, Walks};

/// The most ranges of indices, or conditions, of which each task of an array gets its own copy.
pub const SHORT_LIST: usize = 16;
