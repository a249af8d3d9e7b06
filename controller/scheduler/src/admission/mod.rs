//! Admission: fills in the defaults, and refuses what could never run, with the arithmetic.

mod defaults;
mod heterogeneous;
mod layout;
mod limits;
mod partitions;
mod rights;

use std::collections::btree_map::{BTreeMap, Entry};

use rota_model::policy::Person;
use rota_model::request::{GPU, MEMORY};
use rota_model::units::counted;
use rota_model::{AccountName, Bytes, Caller, Container, Demand, Indices, JobKind, JobSpec, JobTerms, Refusal};
use rota_model::{Request, Requeue, Scope, Seconds, User};
use rota_state::{Class, State};

pub use self::heterogeneous::check_together;
use self::layout::{check_overcommit, drop_layout_at_old_level, layout_warnings, settle_features};
pub use self::limits::QueueBounds;
use self::limits::{budget_warning, check_limits};
use self::partitions::choose_partitions;
use self::rights::{
    check_reservation_length, check_reservation_rights, choose_account, choose_qos, is_exempt, keep_partitions_of_qos,
};
use crate::query::Query;
use crate::words::{Syntax, listed};

const MAX_NAME_BYTES: usize = 1024;
const MAX_TASKS: u64 = 10_000_000;
const MAX_GROUPS: usize = 256;
const MAX_DEMANDS: usize = 1024;
const MAX_CONDITIONS: usize = 20_000;
const MAX_ARRAY_RANGES: usize = 10_000;
const MAX_TIME: Seconds = Seconds::days(10 * 365);

/// Completes `spec`, which is to run as `owner`. Gives warnings.
pub fn admit(
    state: &State,
    syntax: &Syntax,
    caller: &Caller,
    owner: &User,
    spec: &mut JobSpec,
) -> Result<Vec<String>, Refusal> {
    Admission::new(state, syntax, caller, owner).admit(spec)
}

/// Admits many jobs of one owner, and judges each distinct request once.
pub struct Admission<'a> {
    state: &'a State,
    syntax: &'a Syntax,
    caller: &'a Caller,
    owner: &'a User,
    /// By request, account and QOS, as they were asked for.
    completed: BTreeMap<(Request, Option<AccountName>, String), Completed>,
    bounds: QueueBounds,
}

struct Completed {
    class: Class,
    bounds: QueueBounds,
    warnings: Vec<String>,
}

impl<'a> Admission<'a> {
    pub fn new(state: &'a State, syntax: &'a Syntax, caller: &'a Caller, owner: &'a User) -> Self {
        Self { state, syntax, caller, owner, completed: BTreeMap::new(), bounds: QueueBounds::default() }
    }

    /// Gives warnings. For another user's job, the request has their groups.
    pub fn admit(&mut self, spec: &mut JobSpec) -> Result<Vec<String>, Refusal> {
        let Self { state, syntax, caller, owner, .. } = *self;
        let tasks = check_sizes(state, spec)?;
        check_labels(spec)?;
        check_container(state, spec)?;
        if spec.nice < 0 && !caller.is_operator() {
            return Err(Refusal::forbidden("only an administrator or an operator gives a job a negative nice value"));
        }
        let is_unstated = spec.requeue == Requeue::OnRequest && spec.kind == JobKind::Batch;
        if is_unstated && state.config().settings.requeue == Some(true) {
            spec.requeue = Requeue::AfterNodeFailure;
        }
        let mut request = std::mem::take(&mut spec.request);
        let groups = if caller.user.uid == owner.uid { caller.rights.groups.clone() } else { request.terms.groups };
        request.terms = JobTerms { groups, ..JobTerms::default() };

        let Completed { class, bounds, warnings } =
            match self.completed.entry((request, spec.account.take(), spec.qos.clone())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let (request, account, qos) = new.key().clone();
                    let mut class = Class { user: owner.clone(), account, request, origin: String::new() };
                    let mut warnings = Vec::new();
                    settle_rights(state, caller, &mut class, &qos)?;
                    keep_partitions_of_qos(state.rulebook(), caller, &mut class, &mut warnings);
                    let bounds = complete(state, syntax, &mut class, &mut warnings)?;
                    new.insert(Completed { class, bounds, warnings })
                }
            };
        (spec.request, spec.account) = (class.request.clone(), class.account.clone());
        if let Some(qos) = &class.request.terms.qos {
            spec.qos.clone_from(qos);
        }
        self.bounds.add(bounds, tasks.max(1));
        Ok(warnings.clone())
    }

    /// For the jobs since the last call. `apply` compares them, since several controllers may admit at once.
    pub fn take_bounds(&mut self) -> QueueBounds {
        std::mem::take(&mut self.bounds)
    }
}

fn check_container(state: &State, spec: &JobSpec) -> Result<(), Refusal> {
    match &spec.launch.container {
        Some(_) if state.config().settings.container_runtime.is_none() => Err(Refusal::invalid(Container::NO_RUNTIME)),
        Some(container) if container.image.is_empty() => Err(Refusal::invalid(Container::NO_IMAGE)),
        _ => Ok(()),
    }
}

fn settle_rights(state: &State, caller: &Caller, class: &mut Class, qos: &str) -> Result<(), Refusal> {
    let book = state.rulebook();
    let owner = Person { name: &class.user.name, groups: &class.request.terms.groups };
    class.account = choose_account(book, owner, is_exempt(book, caller, &class.user, owner), class.account.as_ref())?;
    class.request.terms.qos = choose_qos(book, caller, class, qos)?;
    check_reservation_rights(state, caller, class)
}

fn complete(
    state: &State,
    syntax: &Syntax,
    class: &mut Class,
    warnings: &mut Vec<String>,
) -> Result<QueueBounds, Refusal> {
    let request = &mut class.request;
    check_names(state, request)?;
    drop_layout_at_old_level(state, request, warnings);
    settle_features(state, request, warnings)?;
    reconcile_counts(request, warnings)?;
    check_overcommit(request)?;
    hoist_licences(state, request);
    if state.is_at_old_level() && request.min_time.take().is_some() {
        warnings.push("until the cluster's upgrade is finalized, a job always gets its whole time limit".into());
    }
    choose_partitions(state, syntax, class, warnings)?;
    if let (Some(least), Some(limit)) = (class.request.min_time, class.request.time_limit.length())
        && least > limit
    {
        return Err(Refusal::invalid(format!("job needs at least {least}, and its time limit is {limit}")));
    }
    check_reservation_length(state, &class.request)?;

    let query = Query::of_class(state, class);
    check_limits(class, &query)?;
    warnings.extend(multiplied_memory(state, syntax, &class.request).into_iter().chain(budget_warning(class, &query)));
    warnings.extend(layout_warnings(&query));
    Ok(QueueBounds::of_one_job(&query))
}

/// Sites bill from listings with one job to a line and `|` between fields, so these names must not break either.
fn check_labels(spec: &JobSpec) -> Result<(), Refusal> {
    for (what, name) in [("account", spec.account_name()), ("QOS", &spec.qos), ("wckey", &spec.wckey)] {
        if name.contains(|c: char| c == '|' || c.is_control()) {
            return Err(Refusal::invalid(format!("{what} {name:?} is not a name: it has a | or a control character")));
        }
    }
    Ok(())
}

/// Gives how many tasks an array has.
fn check_sizes(state: &State, spec: &JobSpec) -> Result<u64, Refusal> {
    let request = &spec.request;
    let ranges = spec.array.as_ref().map_or(&[][..], |array| &array.ranges);
    let most_tasks = request.groups.iter().map(|group| group.max_tasks.into()).fold(request.least().tasks, u64::max);
    let sizes = [
        ("bytes in its name", spec.name.len(), MAX_NAME_BYTES),
        ("bytes in its account", spec.account_name().len(), MAX_NAME_BYTES),
        ("bytes in its QOS", spec.qos.len(), MAX_NAME_BYTES),
        ("bytes in its wckey", spec.wckey.len(), MAX_NAME_BYTES),
        ("task groups", request.groups.len(), MAX_GROUPS),
        ("tasks", most_tasks as usize, MAX_TASKS as usize),
        ("resources", request.all_demands().count(), MAX_DEMANDS),
        ("partitions", request.partitions.len(), MAX_GROUPS),
        ("host patterns", request.groups.iter().map(|group| group.hosts.len()).sum(), MAX_DEMANDS),
        ("dependencies", spec.conditions().len(), MAX_CONDITIONS),
        ("array ranges", ranges.len(), MAX_ARRAY_RANGES),
        (
            "seconds as its time limit",
            request.time_limit.length().max(request.min_time).map_or(0, |limit| limit.0 as usize),
            MAX_TIME.0 as usize,
        ),
    ];
    if let Some((what, size, limit)) = sizes.into_iter().find(|(_, size, limit)| size > limit) {
        return Err(Refusal::over_limit(format!("job has {size} {what}, and the limit is {limit}")));
    }
    let tasks = Indices::new(ranges).map_err(|error| Refusal::invalid(error.to_string()))?.len();
    match (&spec.array, state.settings().max_array_tasks) {
        (Some(_), _) if tasks == 0 || spec.kind != JobKind::Batch => {
            Err(Refusal::invalid("an array needs a script and indices"))
        }
        (Some(_), limit) if tasks > limit => Err(Refusal::over_limit(format!(
            "array has {tasks} tasks, and the limit is {limit} (setting max_array_tasks)"
        ))),
        _ => Ok(tasks),
    }
}

fn check_names(state: &State, request: &mut Request) -> Result<(), Refusal> {
    let config = state.config();
    let unknown = |what: &str, name: &str, known: String| {
        Refusal::invalid(format!("there is no {what} {name:?}; the cluster has {known}"))
    };
    for nodes in [&mut request.required_nodes, &mut request.excluded_nodes] {
        nodes.sort();
        nodes.dedup();
        nodes.iter().try_for_each(|node| state.require_node(node).map(drop))?;
    }
    if let Some(node) = request.required_nodes.iter().find(|it| request.excluded_nodes.binary_search(it).is_ok()) {
        return Err(Refusal::invalid(format!("node {node} is both asked for and excluded")));
    }
    if let Some(name) = request.partitions.iter().find(|name| config.partition(name).is_none()) {
        return Err(unknown("partition", name, listed(config.partitions.iter().map(|partition| &partition.name))));
    }
    let gpus = || config.nodes.iter().flat_map(|group| &group.gpus).filter(|kind| !kind.is_empty());
    let counters = || config.nodes.iter().flat_map(|group| group.counters.keys()).chain(config.licences.keys());
    for Demand { resource, .. } in request.all_demands().filter(|it| ![MEMORY, GPU].contains(&&*it.resource)) {
        match resource.strip_prefix("gpu:") {
            Some(kind) if gpus().all(|known| known != kind) => return Err(unknown("GPU type", kind, listed(gpus()))),
            None if counters().all(|known| known != resource) => {
                return Err(unknown("licence or resource", resource, listed(counters())));
            }
            _ => {}
        }
    }
    Ok(())
}

fn reconcile_counts(request: &mut Request, warnings: &mut Vec<String>) -> Result<(), Refusal> {
    let named = request.required_nodes.len() as u32;
    if request.groups.is_empty() {
        request.groups.push(Default::default());
    }
    let is_alone = request.groups.len() == 1;
    for group in &mut request.groups {
        if is_alone && group.tasks == 0 && group.min_nodes == 0 && named > 1 {
            group.min_nodes = named;
        }
        if group.tasks > 0 && group.min_nodes > group.tasks.max(group.max_tasks) {
            let (tasks, nodes) = (counted(group.tasks, "task"), counted(group.tasks, "node"));
            warnings.push(format!("{tasks} cannot use {} nodes, so the job gets {nodes}", group.min_nodes));
            group.min_nodes = group.tasks;
        }
        let (least, most) = group.node_counts().into_inner();
        if group.max_nodes > 0 && group.min_nodes > group.max_nodes {
            return Err(Refusal::invalid(format!(
                "the node range {}-{} runs backwards",
                group.min_nodes, group.max_nodes
            )));
        } else if least > most {
            let (tasks, per_node) = (group.tasks, group.tasks_per_node);
            return Err(Refusal::invalid(format!(
                "{tasks} tasks at {per_node} per node need {least} nodes, not {most}"
            )));
        } else if is_alone && u64::from(named) > most {
            return Err(Refusal::invalid(format!("job names {named} nodes, but its counts allow it only {most}")));
        }
    }
    Ok(())
}

/// A licence in one group's demands becomes part of a total for the job.
fn hoist_licences(state: &State, request: &mut Request) {
    for name in state.config().licences.keys() {
        if request.groups.iter().flat_map(|group| &group.demands).any(|demand| demand.resource == *name) {
            let total = request.least_total(name).unwrap_or(0);
            request.groups.iter_mut().for_each(|group| group.demands.retain(|demand| demand.resource != *name));
            request.demands.push(Demand::new(name, total, Scope::Job));
        }
    }
}

/// Warns where memory per task or CPU adds up to most of a typical node, which its author may not expect.
fn multiplied_memory(state: &State, syntax: &Syntax, request: &Request) -> Option<String> {
    let demand = request.demands.iter().find(|demand| syntax.hides_a_product(demand))?;
    let total = demand.amount_for(request.least());
    let nodes = request.partitions.iter().flat_map(|name| state.ledger().partition(name));
    let mut sizes: Vec<_> = nodes.map(|&id| state.ledger().node(id).size.memory).collect();
    let (largest, middle) = (*sizes.iter().max()?, sizes.len().checked_sub(1)? / 2);
    let typical = *sizes.select_nth_unstable(middle).1;
    if total <= demand.amount || total <= typical.0 / 2 {
        return None;
    }
    let (written, times) = ((syntax.as_written)(demand)?, total / demand.amount);
    let as_total = syntax.demand(&Demand { scope: Scope::Job, ..demand.clone() });
    Some(format!(
        "{written} counts {times} times, so the job takes {} (the largest node has {largest}). For a total, write {as_total}",
        Bytes(total)
    ))
}
