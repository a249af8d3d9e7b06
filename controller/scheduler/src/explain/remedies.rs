//! Finds the smallest single changes that would let a request through. Each is tried, not guessed.

use rota_proto::request::MEMORY;
use rota_proto::units::{Bytes, GIB, MIB, Seconds, counted};
use rota_proto::{Demand, Request, Scope};
use rota_state::State;

use super::shortage::written;
use crate::placement::largest;

pub enum Remedy {
    /// The same amount for the whole job, as the user would write it.
    Total(String),
    /// The start of a sentence, such as `With --mem=16G`.
    Change(String),
}

impl Remedy {
    pub fn for_refusal(&self) -> String {
        match self {
            Self::Total(option) => format!("For a total, write {option}"),
            Self::Change(change) => format!("{change} it would fit"),
        }
    }

    pub fn for_waiting(&self) -> String {
        match self {
            Self::Total(option) => format!("With {option} it would start now"),
            Self::Change(change) => format!("{change} it would start now"),
        }
    }
}

pub fn remedies(state: &State, request: &Request, works: impl Fn(&Request) -> bool) -> Vec<Remedy> {
    let trial = Trial { request, works: &works };
    let mut remedies = Vec::new();
    for (i, demand) in request.demands.iter().enumerate().filter(|(_, demand)| !demand.whole_node) {
        let total = Demand { scope: Scope::Job.into(), ..demand.clone() };
        let multiplies =
            demand.resource == MEMORY && !demand.is_default && matches!(demand.scope(), Scope::Task | Scope::Cpu);
        if multiplies && !demand.spelling.starts_with("--") && trial.works_with(|it| it.demands[i] = total.clone()) {
            remedies.push(Remedy::Total(option(&total)));
        }
        let unit = if demand.resource == MEMORY { MIB } else { 1 };
        let smaller = |amount| Demand { amount, is_default: false, ..demand.clone() };
        if let Some(units) =
            trial.below(demand.amount.div_ceil(unit), |it, units| it.demands[i] = smaller(units * unit))
        {
            let rounded = if units * unit >= 4 * GIB { units * unit / GIB * GIB } else { units * unit };
            remedies.push(Remedy::Change(format!("With {}", option(&smaller(rounded)))));
        }
    }
    remedies.extend(trial.smaller_counts().into_iter().chain(trial.looser_terms(state)).map(Remedy::Change));
    remedies
}

struct Trial<'a> {
    request: &'a Request,
    works: &'a dyn Fn(&Request) -> bool,
}

impl Trial<'_> {
    fn works_with(&self, change: impl FnOnce(&mut Request)) -> bool {
        let mut changed = self.request.clone();
        change(&mut changed);
        (self.works)(&changed)
    }

    /// The largest number under `present` that works.
    fn below(&self, present: u64, set: impl Fn(&mut Request, u64)) -> Option<u64> {
        let works = |number| self.works_with(|request| set(request, number));
        (present > 1 && works(1)).then(|| largest(present - 1, works))
    }

    fn smaller_counts(&self) -> Vec<String> {
        let [group] = &self.request.groups[..] else { return Vec::new() };
        let tasks = self.below(group.tasks.into(), |it, tasks| it.groups[0].tasks = tasks as u32);
        let nodes = self.below(group.min_nodes.into(), |it, nodes| it.groups[0].min_nodes = nodes as u32);
        let cpus = self.below(group.task_cpus(), |it, cpus| it.groups[0].cpus_per_task = cpus as u32);
        let found = [(tasks, "task", ""), (nodes, "node", ""), (cpus, "CPU", " per task")];
        found
            .into_iter()
            .filter_map(|(count, noun, per)| Some(format!("With {}{per}", counted(count?, noun))))
            .collect()
    }

    fn looser_terms(&self, state: &State) -> Vec<String> {
        const YEAR_MINUTES: u64 = 365 * 24 * 60;
        let mut changes = Vec::new();
        let present = self.request.time_limit().map_or(YEAR_MINUTES, |seconds| seconds.div_ceil(60));
        if let Some(minutes) = self.below(present, |it, minutes| it.time_limit_seconds = Some(minutes * 60)) {
            changes.push(format!("With a time limit of {}", Seconds(minutes * 60)));
        }
        if self.request.exclusive && self.works_with(|it| it.exclusive = false) {
            changes.push("Without exclusive nodes".into());
        }
        if !self.request.required_nodes.is_empty() && self.works_with(|it| it.required_nodes.clear()) {
            changes.push("Without naming its nodes".into());
        }
        let others = state.config().partitions.iter().filter(|it| !self.request.partitions.contains(&it.name));
        let mut others = others.filter(|other| {
            let allows_the_time =
                other.max_time_seconds == 0 || self.request.time_limit().is_some_and(|it| it <= other.max_time_seconds);
            allows_the_time && self.works_with(|it| it.partitions = vec![other.name.clone()])
        });
        changes.extend(others.next().map(|other| format!("In partition {}", other.name)));
        changes
    }
}

/// A demand as its author would write it.
pub fn option(demand: &Demand) -> String {
    let per = demand.scope().as_str_name().trim_start_matches("SCOPE_").to_lowercase();
    let amount = Bytes(demand.amount);
    match (&*demand.spelling, demand.scope()) {
        _ if demand.resource != MEMORY => format!("{} per {per}", written(&demand.resource, demand.amount)),
        (own, _) if !own.is_empty() && !own.starts_with("--") => format!("{own}={amount}/{per}"),
        (_, Scope::Node) => format!("--mem={amount}"),
        (_, Scope::Cpu) => format!("--mem-per-cpu={amount}"),
        _ => format!("--mem={amount}/{per}"),
    }
}
