//! Finds the smallest single changes that would let a request through. Each is tried, not guessed.

use rota_model::request::MEMORY;
use rota_model::units::{GIB, MIB, counted};
use rota_model::{Demand, PartitionName, Request, Scope, Seconds, TimeLimit};
use rota_state::State;

use crate::stages::choose_nodes::largest;
use crate::words::Syntax;

/// One change to a request.
pub enum Remedy {
    /// The amount that was asked for each task or CPU, but for the whole job.
    Total(Demand),
    Smaller(Demand),
    Tasks(u64),
    Nodes(u64),
    CpusPerTask(u64),
    TimeLimit(Seconds),
    NotExclusive,
    AnyNodes,
    Partition(PartitionName),
}

impl Remedy {
    pub fn for_refusal(&self, syntax: &Syntax) -> String {
        match self {
            Self::Total(demand) => format!("For a total, write {}", syntax.demand(demand)),
            _ => format!("{} it would fit", self.as_condition(syntax)),
        }
    }

    pub fn for_waiting(&self, syntax: &Syntax) -> String {
        format!("{} it would start now", self.as_condition(syntax))
    }

    /// The start of a sentence.
    fn as_condition(&self, syntax: &Syntax) -> String {
        match self {
            Self::Total(demand) | Self::Smaller(demand) => format!("With {}", syntax.demand(demand)),
            Self::Tasks(count) => format!("With {}", counted(*count, "task")),
            Self::Nodes(count) => format!("With {}", counted(*count, "node")),
            Self::CpusPerTask(count) => format!("With {} per task", counted(*count, "CPU")),
            Self::TimeLimit(limit) => format!("With a time limit of {limit}"),
            Self::NotExclusive => "Without exclusive nodes".into(),
            Self::AnyNodes => "Without naming its nodes".into(),
            Self::Partition(name) => format!("In partition {name}"),
        }
    }
}

/// The changes with which `works` accepts the request.
pub fn remedies(state: &State, syntax: &Syntax, request: &Request, works: impl Fn(&Request) -> bool) -> Vec<Remedy> {
    let trial = Trial { request, works: &works };
    let mut remedies = Vec::new();
    for (i, demand) in request.demands.iter().enumerate().filter(|(_, demand)| !demand.whole_node) {
        let total = Demand { scope: Scope::Job, ..demand.clone() };
        if syntax.hides_a_product(demand) && trial.works_with(|it| it.demands[i] = total.clone()) {
            remedies.push(Remedy::Total(total));
        }
        let unit = if demand.resource == MEMORY { MIB } else { 1 };
        let smaller = |amount| Demand { amount, is_default: false, ..demand.clone() };
        if let Some(units) =
            trial.below(demand.amount.div_ceil(unit), |it, units| it.demands[i] = smaller(units * unit))
        {
            let rounded = if units * unit >= 4 * GIB { units * unit / GIB * GIB } else { units * unit };
            remedies.push(Remedy::Smaller(smaller(rounded)));
        }
    }
    remedies.extend(trial.smaller_counts());
    remedies.extend(trial.looser_terms(state));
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

    fn smaller_counts(&self) -> Vec<Remedy> {
        let [group] = &self.request.groups[..] else { return Vec::new() };
        let tasks = self.below(group.tasks.into(), |it, tasks| it.groups[0].tasks = tasks as u32);
        let nodes = self.below(group.min_nodes.into(), |it, nodes| it.groups[0].min_nodes = nodes as u32);
        let cpus = self.below(group.task_cpus(), |it, cpus| it.groups[0].cpus_per_task = cpus as u32);
        [tasks.map(Remedy::Tasks), nodes.map(Remedy::Nodes), cpus.map(Remedy::CpusPerTask)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn looser_terms(&self, state: &State) -> Vec<Remedy> {
        const YEAR_MINUTES: u64 = 365 * 24 * 60;
        let mut changes = Vec::new();
        let limit = self.request.time_limit.length();
        let present = limit.map_or(YEAR_MINUTES, |limit| limit.0.div_ceil(60));
        if let Some(minutes) = self.below(present, |it, minutes| it.time_limit = TimeLimit::Of(Seconds(minutes * 60))) {
            changes.push(Remedy::TimeLimit(Seconds(minutes * 60)));
        }
        if self.request.exclusive && self.works_with(|it| it.exclusive = false) {
            changes.push(Remedy::NotExclusive);
        }
        if !self.request.required_nodes.is_empty() && self.works_with(|it| it.required_nodes.clear()) {
            changes.push(Remedy::AnyNodes);
        }
        let others = state.config().partitions.iter().filter(|it| !self.request.partitions.contains(&it.name));
        let mut others = others.filter(|other| {
            let allows_the_time = other.max_time.is_none_or(|most| limit.is_some_and(|limit| limit <= most));
            allows_the_time && self.works_with(|it| it.partitions = vec![other.name.clone()])
        });
        changes.extend(others.next().map(|other| Remedy::Partition(other.name.clone())));
        changes
    }
}
