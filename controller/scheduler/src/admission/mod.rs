//! Admission: fills in the defaults, and refuses what could never run, with the arithmetic.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};

use rota_model::features::Features;
use rota_model::request::{GPU, MEMORY};
use rota_model::units::counted;
use rota_model::{AccountName, Bytes, Caller, Demand, Indices, JobKind, JobSpec, Partition, PartitionState, Refusal};
use rota_model::{Amounts, Request, Requeue, Scope, Seconds, TimeLimit, User};
use rota_state::{Class, State};

use crate::explain::{impossibility, remedies};
use crate::query::Query;
use crate::stages::choose_nodes::shortage::Impossibility;
use crate::stages::choose_nodes::{choose_when_empty, fits_when_empty};
use crate::stages::filter_nodes::candidates;
use crate::stages::may_run::access::{check_reservation_length, check_reservation_rights, choose_account};
use crate::stages::may_run::limits::limited_payers;
use crate::stages::may_run::{Denial, Wanted, check_against};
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
    /// By request and account.
    completed: BTreeMap<(Request, Option<AccountName>), Request>,
}

impl<'a> Admission<'a> {
    pub fn new(state: &'a State, syntax: &'a Syntax, caller: &'a Caller, owner: &'a User) -> Self {
        Self { state, syntax, caller, owner, completed: BTreeMap::new() }
    }

    /// Only the first job with a request gets its warnings.
    pub fn admit(&mut self, spec: &mut JobSpec) -> Result<Vec<String>, Refusal> {
        check_sizes(self.state, spec)?;
        check_labels(spec)?;
        if spec.nice < 0 && !self.caller.is_administrator {
            return Err(Refusal::forbidden("only an administrator gives a job a negative nice value"));
        }
        choose_account(self.state.config(), self.caller, self.owner, spec)?;
        check_reservation_rights(self.state, self.caller, self.owner, spec)?;
        let is_unstated = spec.requeue == Requeue::OnRequest && spec.kind == JobKind::Batch;
        if is_unstated && self.state.config().settings.requeue == Some(true) {
            spec.requeue = Requeue::AfterNodeFailure;
        }
        match self.completed.entry((std::mem::take(&mut spec.request), spec.account.clone())) {
            Entry::Occupied(known) => {
                spec.request = known.get().clone();
                Ok(Vec::new())
            }
            Entry::Vacant(new) => {
                spec.request = new.key().0.clone();
                let warnings = complete(self.state, self.syntax, self.owner, spec)?;
                new.insert(spec.request.clone());
                Ok(warnings)
            }
        }
    }
}

fn complete(state: &State, syntax: &Syntax, owner: &User, spec: &mut JobSpec) -> Result<Vec<String>, Refusal> {
    let mut warnings = Vec::new();
    let request = &mut spec.request;
    check_names(state, request)?;
    reconcile_counts(request, &mut warnings)?;
    hoist_licences(state, request);
    choose_partitions(state, syntax, request, &mut warnings)?;
    check_reservation_length(state, spec)?;

    let class = Class {
        user: owner.clone(),
        account: spec.account.clone(),
        request: spec.request.clone(),
        origin: String::new(),
    };
    check_limits(state, &class)?;
    warnings.extend(multiplied_memory(state, syntax, &spec.request));
    Ok(warnings)
}

/// Refuses a job that would pass a limit, or the licences, even if it ran alone.
fn check_limits(state: &State, class: &Class) -> Result<(), Refusal> {
    let query = Query::new(state, &class.request);
    let alone = |wanted| match check_against(class, &query, wanted, |_| Amounts::default()) {
        // A limit of 0 is how an administrator pauses someone, whose jobs then wait.
        Err(Denial::Limit(excess)) if excess.limit == 0 => Ok(()),
        verdict => verdict,
    };
    let refusal = |how: &str, denial| match denial {
        Denial::Limit(over) => {
            let (wanted, owner, setting) = (counted(over.wanted, over.of.noun()), over.owner(class), over.of.setting());
            Refusal::invalid(format!("job {how} {wanted}, and {owner} may use {} at once ({setting})", over.limit))
        }
        _ => Refusal::invalid(format!("job {how} more licences than the cluster has")),
    };
    alone(Wanted::least(&query)).map_err(|denial| refusal("asks for", denial))?;
    if !query.needs_licences() && limited_payers(state, class).next().is_none() {
        return Ok(());
    }
    // Whole nodes, and amounts for each node, can make it larger than it asks to be.
    let mut objection = None;
    for partition in &class.request.partitions {
        match choose_when_empty(&query, partition, |placement| alone(Wanted::placed(&query, placement))) {
            Some(Err(denial)) => objection = Some(denial),
            // Without any placement, the nodes have yet to report their size.
            Some(Ok(_)) | None => return Ok(()),
        }
    }
    objection.map_or(Ok(()), |denial| Err(refusal("would get, on the nodes that it needs,", denial)))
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

fn check_sizes(state: &State, spec: &JobSpec) -> Result<(), Refusal> {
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
            request.time_limit.length().map_or(0, |limit| limit.0 as usize),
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
        _ => Ok(()),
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
    let features = || config.nodes.iter().flat_map(|group| &group.features);
    for group in &request.groups {
        let expression = Features::parse(&group.features).map_err(|error| Refusal::invalid(error.to_string()))?;
        if let Some(name) = expression.names().into_iter().find(|name| features().all(|known| known != name)) {
            return Err(unknown("node feature", name, listed(features())));
        }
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

/// Keeps the partitions in which the job can run. The first of them gives the default memory.
fn choose_partitions(
    state: &State,
    syntax: &Syntax,
    request: &mut Request,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    let config = state.config();
    let asked: Vec<_> = match &request.partitions[..] {
        [] => vec![config.default_partition().ok_or_else(|| {
            let known = listed(config.partitions.iter().map(|partition| &partition.name));
            Refusal::invalid(format!("there is no default partition; name one of {known}"))
        })?],
        names => names.iter().filter_map(|name| config.partition(name)).collect(),
    };
    if request.time_follows_partition {
        request.time_limit = TimeLimit::Unstated;
    }
    request.time_follows_partition = request.time_limit == TimeLimit::Unstated;
    let mut accepted: Option<Request> = None;
    let mut objections = Vec::new();
    for partition in asked {
        let mut candidate = accepted.clone().unwrap_or_else(|| with_defaults(state, request, partition));
        candidate.partitions = vec![partition.name.clone()];
        match (objection(state, syntax, &candidate, partition), &mut accepted) {
            (Some(objection), _) => objections.push((partition, objection)),
            (None, Some(accepted)) => accepted.partitions.push(partition.name.clone()),
            (None, None) => accepted = Some(candidate),
        }
    }
    let by_partition =
        objections.iter().map(|(partition, objection)| format!("in partition {}, {objection}", partition.name));
    *request = match (accepted, &objections[..]) {
        (Some(accepted), _) => accepted,
        (None, [(_, only)]) => return Err(Refusal::invalid(only)),
        (None, _) => return Err(Refusal::invalid(by_partition.collect::<Vec<_>>().join("; "))),
    };
    warnings.extend(by_partition);
    if request.time_follows_partition {
        let defaults =
            request.partitions.iter().filter_map(|name| config.partition(name)).map(Partition::implied_time_limit);
        let defaults: BTreeSet<_> = defaults.collect();
        let longest = if defaults.contains(&None) { None } else { defaults.last().copied().flatten() };
        request.time_limit = longest.map_or(TimeLimit::Unlimited, TimeLimit::Of);
        request.time_follows_partition = defaults.len() > 1;
    }
    Ok(())
}

fn with_defaults(state: &State, asked: &Request, partition: &Partition) -> Request {
    let mut request = asked.clone();
    if request.time_limit == TimeLimit::Unstated {
        request.time_limit = partition.implied_time_limit().map_or(TimeLimit::Unlimited, TimeLimit::Of);
    }
    request.demands.retain(|demand| !demand.is_default);
    if request.all_demands().all(|demand| demand.resource != MEMORY) {
        let default = partition.default_memory.as_ref().or(state.config().default_memory.as_ref());
        request.demands.extend(default.map(|it| Demand { resource: MEMORY.into(), is_default: true, ..it.clone() }));
    }
    // A job that asks only for a total of GPUs takes as many nodes as it must.
    let total = request.demands.iter().find(|demand| demand.is_gpu() && demand.scope == Scope::Job);
    if let (Some(total), [group]) = (total, &mut request.groups[..])
        && (group.tasks, group.min_nodes, group.max_nodes) == (0, 0, 0)
    {
        let nodes = state.ledger().partition(&partition.name).iter().map(|&id| state.ledger().node(id));
        let most = nodes.map(|node| node.size.counter(&total.resource)).max().unwrap_or(0);
        if (1..total.amount).contains(&most) {
            group.min_nodes = total.amount.div_ceil(most).min(MAX_TASKS) as u32;
        }
    }
    if state.is_at_old_level() {
        request.imply_enough_cpus_per_task();
    } else {
        request.imply_cpus_per_task();
    }
    request
}

fn objection(state: &State, syntax: &Syntax, request: &Request, partition: &Partition) -> Option<String> {
    if matches!(partition.state, PartitionState::Drain | PartitionState::Inactive) {
        return Some(format!("partition {} takes no new jobs", partition.name));
    }
    let query = Query::new(state, request);
    // A node whose agent has yet to report its size may be large enough for anything.
    let is_unmeasured =
        || candidates(&query, &partition.name).any(|(_, node)| node.size.cpus == 0 || node.size.memory == Bytes(0));
    let problem = match over_partition_limit(&query, partition) {
        Some(problem) => problem,
        None if fits_when_empty(&query, &partition.name, |_| true) || is_unmeasured() => return None,
        None => impossibility(&query, &partition.name, &Impossibility::of(&query, &partition.name)),
    };
    let could_run = |changed: &Request| {
        let query = Query::new(state, changed);
        let partitions = changed.partitions.iter().filter_map(|name| state.config().partition(name));
        let mut open =
            partitions.filter(|it| it.state == PartitionState::Up && over_partition_limit(&query, it).is_none());
        open.any(|partition| fits_when_empty(&query, &partition.name, |_| true))
    };
    Some(match remedies(state, syntax, request, could_run).first() {
        Some(remedy) => format!("{problem}. {}", remedy.for_refusal(syntax)),
        None => problem,
    })
}

fn over_partition_limit(query: &Query, partition: &Partition) -> Option<String> {
    let (request, name) = (&query.request, &partition.name);
    let licences = query.licences(request.least()).counters;
    let total = |name: &str| query.state.config().licences.get(name).copied().unwrap_or(0);
    if let Some(most_time) = partition.max_time
        && !request.time_follows_partition
        && request.time_limit.length().is_none_or(|limit| limit > most_time)
    {
        let asked = request.time_limit.length().map_or("unlimited time".into(), |limit| limit.to_string());
        Some(format!("job asks for {asked}, and partition {name} allows {most_time}"))
    } else if request.groups.len() == 1 && request.least().nodes > query.most_nodes(name) {
        Some(format!(
            "job asks for {} nodes, and partition {name} allows {}",
            request.least().nodes,
            partition.max_nodes
        ))
    } else {
        let (name, count) = licences.iter().find(|(name, count)| **count > total(name))?;
        Some(format!(
            "job asks for {}, and the cluster has {}",
            counted(*count, &format!("{name} licence")),
            total(name)
        ))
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
