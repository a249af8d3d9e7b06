//! Checks what a job asks of features, sockets and switches, and warns of what the cluster will not do for it.

use rota_model::features::Features;
use rota_model::request::MAX_OVERCOMMITTED_TASKS;
use rota_model::{Company, Layout, Refusal, Request, TaskGroup};
use rota_state::State;

use crate::query::Query;
use crate::words::listed;

/// Gives the job at least as many nodes as its features count.
pub fn settle_features(state: &State, request: &mut Request, warnings: &mut Vec<String>) -> Result<(), Refusal> {
    let parse = |expression: &str| Features::parse(expression).map_err(|error| Refusal::invalid(error.to_string()));
    let known = || state.config().nodes.iter().flat_map(|group| &group.features);
    let check_names = |features: &Features| match features.names().into_iter().find(|name| known().all(|it| it != name))
    {
        Some(name) => {
            Err(Refusal::invalid(format!("there is no node feature {name:?}; the cluster has {}", listed(known()))))
        }
        None => Ok(()),
    };
    let preferred = parse(&request.layout.preferred_features)?;
    if preferred.is_of_job() {
        return Err(Refusal::invalid("features that are only preferred can have no counts or brackets"));
    }
    check_names(&preferred)?;
    let is_alone = request.groups.len() == 1;
    for group in &mut request.groups {
        let features = parse(&group.features)?;
        check_names(&features)?;
        let nodes = features.counts().map(|(_, count)| count).fold(0, u32::saturating_add);
        if features.is_of_job() && !is_alone {
            return Err(Refusal::invalid("only a job of one task group can have counts or brackets in its features"));
        } else if nodes > 0 && state.is_at_old_level() {
            return Err(Refusal::wrong_state("features can have counts only once the cluster's upgrade is finalized"));
        }
        if state.is_at_old_level() && group.features.contains('[') {
            group.features = group.features.replace('[', "(").replace(']', ")");
            warnings
                .push("until the cluster's upgrade is finalized, the job's nodes may differ in their features".into());
        }
        let is_open = (group.min_nodes, group.max_nodes) == (0, 0) && group.tasks == 0;
        if !is_open && u64::from(nodes) > *group.node_counts().end() {
            let most = *group.node_counts().end();
            return Err(Refusal::invalid(format!(
                "features {} need {nodes} nodes, and the job has at most {most}",
                group.features
            )));
        } else if nodes > 0 && (is_open || group.min_nodes > 0) {
            group.min_nodes = group.min_nodes.max(nodes);
        }
    }
    Ok(())
}

pub fn check_overcommit(request: &Request) -> Result<(), Refusal> {
    let fullest = |group: &TaskGroup| group.least_tasks().div_ceil(*group.node_counts().end().max(&1));
    match request.groups.iter().map(fullest).max() {
        Some(tasks) if request.layout.overcommit && tasks > MAX_OVERCOMMITTED_TASKS => Err(Refusal::over_limit(
            format!("job overcommits a node with {tasks} tasks, and the limit is {MAX_OVERCOMMITTED_TASKS}"),
        )),
        _ => Ok(()),
    }
}

/// The last release counts CPUs alone, and gives a job the whole node in place of keeping other users off it.
pub fn drop_layout_at_old_level(state: &State, request: &mut Request, warnings: &mut Vec<String>) {
    if state.is_at_old_level() && request.layout != Layout::default() {
        request.exclusive |= std::mem::take(&mut request.layout).company == Company::OfItsOwner;
        warnings.push(
            "until the cluster's upgrade is finalized, options on cores, switches and sharing are ignored".into(),
        );
    }
}

/// For a job that has its partitions.
pub fn layout_warnings(query: &Query) -> Vec<String> {
    let (Request { layout, partitions, .. }, network) = (&query.request, &query.state.config().network);
    let mut warnings = Vec::new();
    if layout.company == Company::OnItsCpus && partitions.iter().all(|name| query.jobs_per_cpu(name) == 0) {
        warnings.push(format!("in partition {}, the job shares its CPUs with no other", listed(partitions)));
    }
    if layout.max_switches > 0 && network.switches.is_empty() {
        warnings.push("the job does not wait for few switches, since the site has described no network".into());
    } else if layout.switch_wait.is_some_and(|wait| wait > network.max_wait()) {
        warnings.push(format!("the job waits for few switches for {}, which is the site's most", network.max_wait()));
    }
    warnings
}
