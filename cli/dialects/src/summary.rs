//! A request in words, with every multiplication spelled out.

use rota_model::request::{MEMORY, Portion};
use rota_model::units::counted;
use rota_model::{Arrangement, Bytes, Company, Demand, Request, Scope, TaskGroup, TimeLimit, hostlist};

/// Lines of a label and a text, which is empty where the request says nothing.
pub fn of_request(request: &Request) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    for group in request.task_groups() {
        lines.push(("tasks", tasks(group)));
        let alone = Request { groups: vec![group.clone()], ..Request::default() }.least();
        lines.extend(group.demands.iter().map(|it| demand(it, alone)));
    }
    lines.extend(request.demands.iter().map(|it| demand(it, request.least())));
    let time = match request.time_limit {
        TimeLimit::Unstated => String::new(),
        TimeLimit::Unlimited => "none".into(),
        TimeLimit::Of(length) => length.to_string(),
    };
    let layout = &request.layout;
    let counts = [
        (layout.min_sockets, "sockets per node, at least"),
        (layout.min_cores_per_socket, "cores per socket, at least"),
        (layout.threads_per_core, "threads per core"),
        (layout.tasks_per_core, "tasks per core, at most"),
        (layout.tasks_per_socket, "tasks per socket, at most"),
        (layout.gpus_per_socket, "GPUs per socket"),
        (layout.max_switches, "leaf switches, at most"),
    ];
    lines.extend(counts.iter().filter(|it| it.0 > 0).map(|(count, what)| ("layout", format!("{what}: {count}"))));
    let placement = [
        (request.exclusive, "whole nodes"),
        (layout.company == Company::OfItsOwner, "nodes with no other user"),
        (layout.company == Company::OnItsCpus, "CPUs that other jobs may share"),
        (layout.overcommit, "tasks that share their CPUs"),
        (layout.needs_cores_near_gpus, "only cores near its GPUs"),
        (request.arrangement == Arrangement::Pack, "all on one node"),
        (request.arrangement == Arrangement::Scatter && request.groups.len() > 1, "each group on nodes of its own"),
    ];
    lines.extend([
        ("time limit", time),
        ("partition", request.partitions.join(", ")),
        ("placement", placement.iter().filter(|it| it.0).map(|it| it.1).collect::<Vec<_>>().join(", ")),
        ("prefers", layout.preferred_features.clone()),
        ("must include", hostlist::fold(&request.required_nodes)),
        ("must avoid", hostlist::fold(&request.excluded_nodes)),
        ("reservation", request.reservation.clone()),
    ]);
    lines
}

fn tasks(group: &TaskGroup) -> String {
    let (least, each) = (group.least_tasks(), counted(group.task_cpus(), "CPU"));
    let mut text = match u64::from(group.max_tasks) > least {
        true => format!("{least} to {} x {each}", group.max_tasks),
        false => format!("{least} x {each} = {}", counted(least.saturating_mul(group.task_cpus()), "CPU")),
    };
    text += &match group.node_counts().into_inner() {
        (fewest, most) if fewest >= most => format!(", on {}", counted(fewest, "node")),
        (fewest, most) => format!(", on {fewest} to {most} nodes"),
    };
    if !group.features.is_empty() {
        text += &format!(" with {}", group.features);
    }
    if !group.hosts.is_empty() {
        text += &format!(" named {}", group.hosts.join(" or "));
    }
    text
}

fn demand(demand: &Demand, whole: Portion) -> (&'static str, String) {
    let is_memory = demand.resource == MEMORY;
    let amount = |amount| if is_memory { Bytes(amount).to_string() } else { format!("{amount} {}", demand.resource) };
    let (each, total) = (amount(demand.amount), amount(demand.amount_for(whole)));
    let times = |count, noun| format!("{each} per {noun} x {} = {total}", counted(count, noun));
    let text = match demand.scope {
        _ if demand.whole_node => "all of each node's".into(),
        Scope::Job => format!("{each} in all"),
        Scope::Node => times(whole.nodes, "node"),
        Scope::Task => times(whole.tasks, "task"),
        Scope::Cpu => times(whole.cpus, "CPU"),
    };
    let source = match &*demand.spelling {
        _ if demand.is_default => " (the default)".into(),
        "" => String::new(),
        spelling => format!(" ({spelling})"),
    };
    (if is_memory { "memory" } else { "needs" }, text + &source)
}
