//! Who may preempt whom, and on which terms.

use std::collections::BTreeSet;
use std::sync::Arc;

use rota_model::policy::{NORMAL_QOS, PreemptBy, PreemptMode, Preemption};
use rota_model::{Moment, Request};
use rota_state::{Attempt, AttemptState, Class, Queue, State};

/// Whose places a job may take.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Power<'a> {
    BelowTier(u32),
    OverQos(BTreeSet<&'a str>),
}

impl<'a> Power<'a> {
    /// For a job that would run in this partition.
    pub fn of(state: &'a State, request: &Request, partition: &str) -> Option<Self> {
        match preempt_by(state) {
            PreemptBy::Nothing => None,
            PreemptBy::Tier => Some(Self::BelowTier(state.config().partition(partition)?.policy.tier())),
            PreemptBy::Qos => {
                Some(preemptible_by(state, qos_of(request))).filter(|it| !it.is_empty()).map(Self::OverQos)
            }
        }
    }

    pub fn is_over(&self, state: &State, attempt: &Attempt) -> bool {
        let is_below = match self {
            Self::BelowTier(tier) => {
                state.config().partition(&attempt.allocation.partition).is_some_and(|it| it.policy.tier() < *tier)
            }
            Self::OverQos(names) => names.contains(qos_of(&attempt.class.request)),
        };
        is_below && terms_of(state, attempt).mode.is_some_and(|mode| mode != PreemptMode::Off)
    }
}

fn preempt_by(state: &State) -> PreemptBy {
    if state.is_at_old_level() { PreemptBy::Nothing } else { state.config().policy.preempt_by }
}

fn qos_of(request: &Request) -> &str {
    request.terms.qos.as_deref().unwrap_or(NORMAL_QOS)
}

/// Those that a QOS lists, unless they lead back to it. Jobs would then take each other's places for ever.
fn preemptible_by<'a>(state: &'a State, qos: &str) -> BTreeSet<&'a str> {
    let listed = |name: &str| state.directory().qos(name).into_iter().flat_map(|it| &it.preempts).map(String::as_str);
    let leads_back = |first: &'a str| {
        let (mut seen, mut open) = (BTreeSet::from([first]), vec![first]);
        while let Some(name) = open.pop() {
            open.extend(listed(name).filter(|&other| seen.insert(other)));
        }
        seen.contains(qos)
    };
    listed(qos).filter(|other| !leads_back(other)).collect()
}

/// How the attempt gives way. A QOS protects its jobs for their least run time also where tiers preempt.
pub fn terms_of(state: &State, attempt: &Attempt) -> Preemption {
    terms_in(state, &attempt.class.request, &attempt.allocation.partition)
}

/// Whether any job could take the place of one with this request.
pub fn can_be_preempted(state: &State, request: &Request, partition: &str) -> bool {
    let tier = state.config().partition(partition).map_or(0, |it| it.policy.tier());
    let has_betters = match preempt_by(state) {
        PreemptBy::Nothing => false,
        PreemptBy::Tier => state.config().partitions.iter().any(|it| it.policy.tier() > tier),
        PreemptBy::Qos => state.directory().all_qos().any(|it| it.preempts.iter().any(|name| name == qos_of(request))),
    };
    has_betters && terms_in(state, request, partition).mode.is_some_and(|mode| mode != PreemptMode::Off)
}

fn terms_in(state: &State, request: &Request, partition: &str) -> Preemption {
    let config = state.config();
    let of_qos = state.directory().qos(qos_of(request)).map(|it| it.preemption).unwrap_or_default();
    let of_partition = config.partition(partition).map(|it| it.policy.preemption);
    let own = match config.policy.preempt_by {
        PreemptBy::Qos => of_qos,
        _ => Preemption { min_run: of_qos.min_run, ..Preemption::default() },
    };
    own.or(of_partition.unwrap_or_default()).or(config.policy.preemption)
}

/// When it will have had its least run time, unless it has.
pub fn protected_until(state: &State, attempt: &Attempt, now: Moment) -> Option<Moment> {
    let left = terms_of(state, attempt).min_run?.duration().saturating_sub(attempt.run_time(now)?);
    (!left.is_zero()).then(|| now + left)
}

/// When time alone next lets a job be preempted. Only those who play the clock need to know.
pub fn next_end_of_protection(state: &State, now: Moment) -> Option<Moment> {
    if preempt_by(state) == PreemptBy::Nothing || state.queues().len() == 0 {
        return None;
    }
    let running = state.ledger().attempts().filter(|attempt| matches!(attempt.state, AttemptState::Running(_)));
    running.filter_map(|attempt| protected_until(state, attempt, now)).min()
}

type Waiting<'a> = Vec<(&'a Arc<Class>, &'a Queue)>;

/// Parts the classes of one tier, so that no job starts ahead of a waiting one that would then preempt it.
pub fn rounds<'a>(state: &'a State, mut classes: Waiting<'a>) -> Vec<Waiting<'a>> {
    if preempt_by(state) != PreemptBy::Qos {
        return vec![classes];
    }
    let mut rounds = Vec::new();
    while !classes.is_empty() {
        let waiting: BTreeSet<_> = classes.iter().map(|(class, _)| qos_of(&class.request)).collect();
        let preemptible: BTreeSet<_> = waiting.into_iter().flat_map(|qos| preemptible_by(state, qos)).collect();
        // Preemption has no cycles, so each round gets some.
        let (later, first) = classes.into_iter().partition(|(class, _)| preemptible.contains(qos_of(&class.request)));
        rounds.push(first);
        classes = later;
    }
    rounds
}
