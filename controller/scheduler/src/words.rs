//! The pieces that refusals and explanations are worded from.

use std::collections::BTreeSet;

use rota_model::policy::Private;
use rota_model::request::{GPU, MEMORY};
use rota_model::units::counted;
use rota_model::{Bytes, Demand, JobId, Moment, Scope, Seconds, Uid};
use rota_state::State;

/// How a demand for memory is written in the dialect that it came from. The scheduler knows none, so its caller says.
#[derive(Clone, Copy)]
pub struct Syntax {
    /// An option that asks for exactly this amount and scope.
    pub memory_option: fn(&Demand) -> String,
    /// Whether its author could take an amount per task or CPU for a total.
    pub looks_like_a_total: fn(&Demand) -> bool,
    /// The option as its author wrote it, if that is known.
    pub as_written: fn(&Demand) -> Option<String>,
}

impl Syntax {
    /// An option for memory, and otherwise words such as `2 GPUs per node`.
    pub(crate) fn demand(&self, demand: &Demand) -> String {
        if demand.resource == MEMORY {
            return (self.memory_option)(demand);
        }
        format!("{} per {}", amount_of(&demand.resource, demand.amount), demand.scope.name())
    }

    /// Whether it is memory that is multiplied, although its author may have meant a total.
    pub(crate) fn hides_a_product(&self, demand: &Demand) -> bool {
        let is_multiplied = matches!(demand.scope, Scope::Task | Scope::Cpu);
        demand.resource == MEMORY && !demand.is_default && is_multiplied && (self.looks_like_a_total)(demand)
    }
}

/// As in `40G`, `2 a100 GPUs` or `3 scratch`.
pub fn amount_of(resource: &str, amount: u64) -> String {
    match resource.split_once(':') {
        _ if resource == MEMORY => Bytes(amount).to_string(),
        _ if resource == GPU => counted(amount, "GPU"),
        Some((GPU, kind)) => counted(amount, &format!("{kind} GPU")),
        _ => format!("{amount} {resource}"),
    }
}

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

/// The time until a moment: to the second if it is near, and else to the minute.
pub fn from_now(moment: Moment, now: Moment) -> Seconds {
    let seconds = (moment - now).as_millis().div_ceil(1000) as u64;
    Seconds(if seconds < 600 { seconds } else { seconds.next_multiple_of(60) })
}

/// How many of the jobs in the way of another are named.
pub const JOBS_NAMED: usize = 5;

/// For `reader`, from whom the site may keep other users' jobs.
pub fn job_of(state: &State, job: JobId, (uid, name): (Uid, &str), reader: Uid) -> String {
    if state.config().policy.hides(Private::Jobs) && uid != reader {
        return "another user's job".into();
    }
    format!("job {job} of {name}")
}
