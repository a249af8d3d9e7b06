//! Keeps those of a job's partitions in which it can run, and says what speaks against the others.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rota_model::policy::QosFlag;
use rota_model::request::{MEMORY, Portion};
use rota_model::units::counted;
use rota_model::{Bytes, Partition, PartitionState, Refusal, Request, Scope, Seconds, TimeLimit};
use rota_state::{Class, State};

use super::defaults::{fill_in, max_memory, pay_for_memory_in_cpus};
use crate::explain::{impossibility, remedies};
use crate::query::Query;
use crate::stages::choose_nodes::fits_when_empty;
use crate::stages::choose_nodes::shortage::Impossibility;
use crate::stages::filter_nodes::candidates;
use crate::stages::may_run::access::{Groups, check_access};
use crate::stages::may_run::rules::{implied_time, most_time, rules};
use crate::words::{Syntax, listed};

/// The first that takes the job gives the defaults. They end up with the highest tier first.
pub fn choose_partitions(
    state: &State,
    syntax: &Syntax,
    class: &mut Class,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    let (config, request) = (state.config(), &mut class.request);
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

    let (mut accepted, mut kept, mut objections) = (None::<Request>, Vec::new(), Vec::new());
    for partition in asked {
        let (mut candidate, warning) = match &accepted {
            Some(accepted) => (accepted.clone(), None),
            None => with_defaults(state, class, partition),
        };
        candidate.partitions = vec![partition.name.clone()];
        match objection(state, syntax, class, &candidate, partition) {
            Some(objection) => objections.push((partition, objection)),
            None => {
                accepted.get_or_insert(candidate);
                kept.push(partition);
                warnings.extend(warning);
            }
        }
    }
    let by_partition = objections.iter().map(|(it, objection)| format!("in partition {}, {objection}", it.name));
    class.request = match (accepted, &objections[..]) {
        (Some(accepted), _) => accepted,
        (None, [(_, only)]) => return Err(only.clone()),
        (None, _) => return Err(Refusal::invalid(by_partition.collect::<Vec<_>>().join("; "))),
    };
    warnings.extend(by_partition);
    kept.sort_by_key(|partition| Reverse(partition.policy.tier()));
    class.request.partitions = kept.iter().map(|partition| partition.name.clone()).collect();
    if class.request.time_follows_partition {
        let defaults: BTreeSet<_> =
            kept.iter().map(|it| implied_time(it, &rules(state.rulebook(), class, it))).collect();
        let longest = if defaults.contains(&None) { None } else { defaults.last().copied().flatten() };
        class.request.time_limit = longest.map_or(TimeLimit::Unlimited, TimeLimit::Of);
        class.request.time_follows_partition = defaults.len() > 1;
    }
    Ok(())
}

/// With a warning.
fn with_defaults(state: &State, class: &Class, partition: &Partition) -> (Request, Option<String>) {
    let (mut request, rules) = (class.request.clone(), rules(state.rulebook(), class, partition));
    if request.time_limit == TimeLimit::Unstated {
        request.time_limit = implied_time(partition, &rules).map_or(TimeLimit::Unlimited, TimeLimit::Of);
    }
    // A job that can do with less gets the most that is allowed.
    let most = max_time(state, &request, partition).into_iter().chain(most_time(&rules)).min();
    if let Some(most) = most.filter(|&most| request.min_time.is_some_and(|least| least <= most)) {
        request.time_limit = TimeLimit::Of(request.time_limit.length().map_or(most, |limit| limit.min(most)));
    }
    let warning = fill_in(state, &mut request, partition);
    (request, warning)
}

fn max_time(state: &State, request: &Request, partition: &Partition) -> Option<Seconds> {
    let is_free = state.rulebook().qos(request).is_some_and(|qos| qos.has(QosFlag::OverPartitionTime));
    if is_free { None } else { partition.max_time }
}

fn objection(
    state: &State,
    syntax: &Syntax,
    class: &Class,
    request: &Request,
    partition: &Partition,
) -> Option<Refusal> {
    let access = |partition| check_access(state.rulebook(), class, partition, Groups::Current);
    if matches!(partition.state, PartitionState::Drain | PartitionState::Inactive) {
        return Some(Refusal::invalid(format!("partition {} takes no new jobs", partition.name)));
    } else if let Err(barred) = access(partition) {
        return Some(Refusal::forbidden(barred.in_words(class)));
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
        let open = partitions.filter(|it| it.state == PartitionState::Up && access(it).is_ok());
        open.filter(|it| over_partition_limit(&query, it).is_none())
            .any(|it| fits_when_empty(&query, &it.name, |_| true))
    };
    Some(Refusal::invalid(match remedies(state, syntax, request, could_run).first() {
        Some(remedy) => format!("{problem}. {}", remedy.for_refusal(syntax)),
        None => problem,
    }))
}

fn over_partition_limit(query: &Query, partition: &Partition) -> Option<String> {
    let (request, name) = (&query.request, &partition.name);
    let (nodes, min_nodes) = (request.least().nodes, partition.policy.min_nodes);
    if let Some(most_time) = max_time(query.state, request, partition)
        && !request.time_follows_partition
        && request.time_limit.length().is_none_or(|limit| limit > most_time)
    {
        let asked = request.time_limit.length().map_or("unlimited time".into(), |limit| limit.to_string());
        Some(format!("job asks for {asked}, and partition {name} allows {most_time}"))
    } else if request.groups.len() == 1 && nodes > query.most_nodes(name) {
        Some(format!("job asks for {nodes} nodes, and partition {name} allows {}", partition.max_nodes))
    } else if nodes < min_nodes.into() && !query.has_flag(QosFlag::OverPartitionMinNodes) {
        Some(format!("job asks for {}, and partition {name} takes jobs from {min_nodes} nodes", counted(nodes, "node")))
    } else {
        too_much_memory(query, partition).or_else(|| too_many_licences(query))
    }
}

fn too_much_memory(query: &Query, partition: &Partition) -> Option<String> {
    let (request, most) = (&query.request, max_memory(query.state, partition)?);
    let is_too_much = if most.scope == Scope::Cpu {
        let mut enough = request.clone();
        pay_for_memory_in_cpus(&mut enough, most.amount);
        enough != *request
    } else {
        // Tasks may be packed onto the fewest nodes that the job allows.
        request.task_groups().iter().any(|group| {
            let tasks = group.least_tasks().div_ceil(*group.node_counts().start());
            let tasks = tasks.max(group.tasks_per_node.min(group.tasks).into());
            let fullest = Portion { tasks, cpus: tasks * group.task_cpus(), nodes: 1, of_tasks: group.least_tasks() };
            let mut memory = request.demands.iter().chain(&group.demands).filter(|it| it.resource == MEMORY);
            memory.any(|demand| !demand.is_default && (demand.whole_node || demand.amount_for(fullest) > most.amount))
        })
    };
    let (name, amount, each) =
        (&partition.name, Bytes(most.amount), if most.scope == Scope::Cpu { "CPU" } else { "node" });
    is_too_much
        .then(|| format!("job asks for more memory than the {amount} for each {each} that partition {name} allows"))
}

fn too_many_licences(query: &Query) -> Option<String> {
    let licences = query.licences(query.request.least()).counters;
    let total = |name: &str| query.state.config().licences.get(name).copied().unwrap_or(0);
    let (name, count) = licences.iter().find(|(name, count)| **count > total(name))?;
    Some(format!("job asks for {}, and the cluster has {}", counted(*count, &format!("{name} licence")), total(name)))
}
