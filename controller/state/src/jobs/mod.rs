//! Unfinished jobs, from their submission to the history. What they hold while they run is in `attempts/`.

mod array_changes;
mod arrays;
mod changes;
mod dependencies;
mod ending;
mod files;
mod record;
mod submission;
mod sweeps;
mod table;
mod view;
mod waits;

pub use self::array_changes::ArrayChange;
pub use self::dependencies::ParentNews;
pub use self::files::{Files, Hash};
pub use self::record::{Class, JobPhase, JobRecord};
pub use self::submission::Staging;
pub use self::sweeps::{Sweep, SweepKind};
pub use self::table::{JobTable, Place, Queue, TaskKey};
pub use self::view::JobView;
pub use self::waits::{Awaited, Waits};

/// The most ranges of indices, or conditions, of which each task of an array gets its own copy.
pub const SHORT_LIST: usize = 16;
