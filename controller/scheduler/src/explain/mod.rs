//! Explanations: why a job waits, why it ended, and why it was refused.
//!
//! They are worked out on demand by the code that schedules, and never written to the log.

mod ended;
mod remedies;
mod shortage;
mod survey;
mod waiting;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use imbl::OrdSet;

pub use self::ended::explain_ended;
pub use self::remedies::{option, remedies};
pub use self::shortage::impossibility;
pub use self::survey::Survey;
pub use self::waiting::explain;

/// Any controller explains, and only the leader knows which agents are connected.
static NOBODY_ABSENT: LazyLock<OrdSet<String>> = LazyLock::new(OrdSet::new);

/// The first few distinct items, for a sentence.
pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut seen = BTreeSet::new();
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).filter(|it| seen.insert(it.clone())).collect();
    match items.len() {
        0 => "none".into(),
        1..=SHOWN => items.join(", "),
        all => format!("{} and {} more", items[..SHOWN].join(", "), all - SHOWN),
    }
}
