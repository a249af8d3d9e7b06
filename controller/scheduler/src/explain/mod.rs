//! Explanations: why a job waits, why it ended, and why it was refused.
//!
//! They word what the stages say. They are worked out on demand, and never written to the log. Any controller explains,
//! and only the leader knows which agents are connected, so they go by the state alone.

mod ended;
mod limits;
mod not_ready;
mod preemption;
mod remedies;
mod shortage;
mod survey;
mod waiting;

pub use self::ended::explain_ended;
pub use self::limits::{limit_reached, never_within};
pub use self::remedies::remedies;
pub use self::shortage::impossibility;
pub use self::survey::Survey;
pub use self::waiting::explain;
