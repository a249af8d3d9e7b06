//! Words what a set of nodes lacks for a job.

use std::collections::BTreeSet;

use rota_model::request::MEMORY;
use rota_model::units::counted;
use rota_model::{Bytes, Scope, Topology, hostlist};

use crate::query::{Lack, Query, Trait};
use crate::stages::choose_nodes::shortage::{Impossibility, Product, Quantity, Resource, Shortage};
use crate::stages::filter_nodes::candidates;
use crate::words::{amount_of, listed};

pub fn shortage(query: &Query, shortage: &Shortage) -> String {
    let more_nodes = |missing: u64, found: u64| counted(missing, if found > 0 { "more node" } else { "node" });
    match shortage {
        Shortage::Room => format!("needs room for {}", groups_in_words(query)),
        Shortage::NamedNode { node, needed, free } => format!(
            "needs {} on {}, which has {} and {} free",
            quantities(needed),
            query.node(*node).name(),
            counted(free.cpus, "CPU"),
            free.memory
        ),
        Shortage::IdleNodes { missing, idle } => {
            format!("needs {} to itself; {idle} of its nodes are idle", more_nodes(*missing, *idle))
        }
        Shortage::Nodes { missing, each, found } => {
            format!("needs {} with {} free; {}", more_nodes(*missing, *found), quantities(each), have_it(*found))
        }
        Shortage::Tasks { wanted, each, room } => {
            let (tasks, each) = (counted(*wanted, "task"), quantities(each));
            format!("needs room for {tasks} of {each} each; there is room for {room}")
        }
    }
}

pub fn impossibility(query: &Query, partition: &str, impossibility: &Impossibility) -> String {
    let terms = narrowed_by(query);
    match impossibility {
        Impossibility::UnusableNodes(names) => {
            format!("job names {}, which it cannot use in partition {partition}{terms}", hostlist::fold(names))
        }
        Impossibility::NoNode => format!("partition {partition} has no node for this job{terms}"),
        Impossibility::Lack(Lack { of, wanted, found }) => {
            let amount = |amount: u64| match of {
                Trait::Sockets => counted(amount, "socket"),
                Trait::CoresPerSocket => format!("{} per socket", counted(amount, "core")),
                Trait::ThreadsPerCore => format!("{} per core", counted(amount, "thread")),
                Trait::TmpDisk => format!("{} of temporary disk", Bytes(amount)),
            };
            format!(
                "job asks for nodes with {}; the best in partition {partition} has {}",
                amount(*wanted),
                amount(*found)
            )
        }
        Impossibility::CountedFeatures { names, wanted, found } => {
            let (nodes, names) = (counted(*wanted, "node"), listed(names));
            format!("job asks for {nodes} with {names}; in partition {partition}, {}", have_it(*found))
        }
        Impossibility::Layout => {
            let shapes: BTreeSet<_> =
                candidates(query, partition).filter_map(|(_, node)| node.shape.topology).collect();
            let shapes = listed(shapes.iter().map(Topology::to_string));
            let least = query.request.least();
            let size = format!("{} on {}", counted(least.tasks, "task"), counted(least.nodes, "node"));
            let sockets = if query.depends_on_sockets() {
                format!("; its sockets:cores:threads are {shapes}")
            } else {
                String::new()
            };
            format!("partition {partition} has room for {size}, but not {}{sockets}", layout(query))
        }
        Impossibility::Room => {
            format!("the nodes of partition {partition} cannot hold {}{terms}", groups_in_words(query))
        }
        Impossibility::TooLarge { wanted: Quantity { resource, amount }, product, named, most } => {
            let product = product.as_ref().map(|product| arithmetic(resource, product)).unwrap_or_default();
            let node = named.map_or("the largest", |id| query.node(id).name());
            let (wanted, most) = (quantity(resource, *amount), quantity(resource, *most));
            let idle_threads = match query.request.layout.threads_per_core {
                threads @ 1.. if *resource == Resource::Cpus => {
                    format!(", since it uses {} of each core", counted(threads, "thread"))
                }
                _ => String::new(),
            };
            format!("job asks for {wanted} on one node{product}{idle_threads}; {node} has {most}")
        }
        Impossibility::TooFewNodes { wanted, found } => {
            format!("job asks for {wanted} nodes; partition {partition} has {found}{terms}")
        }
        Impossibility::Nodes { wanted, each, found } => {
            let (nodes, each) = (counted(*wanted, "node"), quantities(each));
            format!("job asks for {nodes} with {each}; in partition {partition}, {}", have_it(*found))
        }
        Impossibility::Tasks { wanted, each, room } => {
            let (tasks, each) = (counted(*wanted, "task"), quantities(each));
            let limit = match query.most_nodes(partition) {
                u64::MAX => String::new(),
                limit => format!(", and allows a job {}", counted(limit, "node")),
            };
            format!("job asks for {tasks} of {each} each; partition {partition} has room for {room}{limit}")
        }
    }
}

/// What the job asks of sockets, features and switches, to follow "but not".
pub fn layout(query: &Query) -> String {
    let (layout, network) = (&query.request.layout, &query.state.config().network);
    let terms = [
        (layout.tasks_per_socket > 0, format!("with at most {} on a socket", counted(layout.tasks_per_socket, "task"))),
        (layout.gpus_per_socket > 0, format!("with {} on each socket", counted(layout.gpus_per_socket, "GPU"))),
        (layout.needs_cores_near_gpus, "on the sockets of its GPUs".into()),
        (query.takes_whole_sockets(), "on whole sockets".into()),
        (query.features_of_job().is_some(), format!("with features {}", query.request.task_groups()[0].features)),
        (network.block_size > 0, format!("in as few blocks of {} nodes as it needs", network.block_size)),
        (query.holds_out_until.is_some(), format!("under at most {} of the leaf switches", layout.max_switches)),
    ];
    let stated: Vec<_> = terms.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words).collect();
    if stated.is_empty() { "under switches that are joined".into() } else { stated.join(", and ") }
}

fn quantity(resource: &Resource, amount: u64) -> String {
    match resource.name() {
        Some(name) => amount_of(name, amount),
        None => counted(amount, "CPU"),
    }
}

/// As in `4 CPUs and 29G`.
fn quantities(all: &[Quantity]) -> String {
    all.iter().map(|it| quantity(&it.resource, it.amount)).collect::<Vec<_>>().join(" and ")
}

/// As in ` (10 tasks x 40G)`.
fn arithmetic(resource: &Resource, product: &Product) -> String {
    let noun = if product.per == Scope::Cpu { "CPU" } else { "task" };
    format!(" ({} x {})", counted(product.times, noun), quantity(resource, product.each))
}

fn have_it(count: u64) -> String {
    match count {
        0 => "none has it".into(),
        1 => "1 has it".into(),
        _ => format!("{count} have it"),
    }
}

fn groups_in_words(query: &Query) -> String {
    let least = query.request.least();
    let memory = query.request.least_total(MEMORY).map_or(String::new(), |total| format!(" and {}", Bytes(total)));
    format!("{} task groups with {}{memory} in all", query.request.groups.len(), counted(least.cpus, "CPU"))
}

/// What the request says that keeps it to some of a partition's nodes.
fn narrowed_by(query: &Query) -> String {
    let request = &query.request;
    let features =
        request.groups.iter().filter(|it| !it.features.is_empty()).map(|it| format!("features {}", it.features));
    let hosts = request.groups.iter().flat_map(|group| &group.hosts).map(|pattern| format!("host {pattern}"));
    let excluded =
        (!request.excluded_nodes.is_empty()).then(|| format!("not {}", hostlist::fold(&request.excluded_nodes)));
    let reservation = (!request.reservation.is_empty()).then(|| format!("reservation {}", request.reservation));
    let terms: Vec<_> = features.chain(hosts).chain(excluded).chain(reservation).collect();
    if terms.is_empty() { String::new() } else { format!(" ({})", listed(terms)) }
}
