//! On small clusters, placement finds room exactly when trying every way does.

use proptest::collection::vec;
use proptest::prelude::*;
use rota_model::request::{GPU, MEMORY};
use rota_model::{Arrangement, Demand, JobChange, JobSpec, Request, Scope, TaskGroup};

use super::World;

const MIB: u64 = 1 << 20;

/// CPUs, mebibytes and GPUs.
type Size = [u64; 3];

#[derive(Clone, Copy, Debug)]
struct Group {
    tasks: u32,
    each: Size,
    nodes: Option<u32>,
    most_per_node: Option<u32>,
}

fn group() -> impl Strategy<Value = Group> {
    let each = (1..4u64, 1..5u64, prop_oneof![3 => Just(0), 1 => Just(1u64)]);
    (1..6u32, each, 0..8u32, 0..8u32).prop_map(|(tasks, (cpus, memory, gpus), nodes, per_node)| {
        let nodes = (1..=tasks.min(3)).contains(&nodes).then_some(nodes);
        let most_per_node = (1..=3).contains(&per_node).then_some(per_node).filter(|_| nodes.is_none());
        Group { tasks, each: [cpus, memory, gpus], nodes, most_per_node }
    })
}

fn request(groups: &[Group], arrangement: Arrangement) -> JobSpec {
    let group = |&Group { tasks, each: [cpus, memory, gpus], nodes, most_per_node }: &Group| TaskGroup {
        tasks,
        cpus_per_task: cpus as u32,
        min_nodes: nodes.unwrap_or(0),
        tasks_per_node: most_per_node.unwrap_or(0),
        demands: [(MEMORY, memory * MIB), (GPU, gpus)]
            .into_iter()
            .filter(|(_, amount)| *amount > 0)
            .map(|(resource, amount)| Demand::new(resource, amount, Scope::Task))
            .collect(),
        ..TaskGroup::default()
    };
    let request = Request { groups: groups.iter().map(group).collect(), arrangement, ..Request::default() };
    JobSpec { request, ..JobSpec::default() }
}

/// Every way to put `tasks` on `nodes` nodes.
fn splits(tasks: u32, nodes: usize) -> Vec<Vec<u32>> {
    if nodes == 1 {
        return vec![vec![tasks]];
    }
    (0..=tasks)
        .flat_map(|here| splits(tasks - here, nodes - 1).into_iter().map(move |rest| [vec![here], rest].concat()))
        .collect()
}

/// How many nodes `counts[group][node]` uses, if it is a valid placement. It shares no code with the scheduler.
fn nodes_used(counts: &[Vec<u32>], groups: &[Group], arrangement: Arrangement, free: &[Size]) -> Option<usize> {
    let is_as_asked = |(group, counts): (&Group, &Vec<u32>)| {
        counts.iter().sum::<u32>() == group.tasks
            && group.nodes.is_none_or(|nodes| counts.iter().filter(|&&tasks| tasks > 0).count() == nodes as usize)
            && group.most_per_node.is_none_or(|most| counts.iter().all(|&tasks| tasks <= most))
    };
    let groups_on = |node: usize| counts.iter().filter(|counts| counts[node] > 0).count();
    let taken = |node: usize, kind: usize| {
        groups.iter().zip(counts).map(|(it, n)| it.each[kind] * u64::from(n[node])).sum::<u64>()
    };
    let used = (0..free.len()).filter(|&node| groups_on(node) > 0).count();
    let is_valid = groups.iter().zip(counts).all(is_as_asked)
        && (0..free.len()).all(|node| (0..3).all(|kind| taken(node, kind) <= free[node][kind]))
        && (arrangement != Arrangement::Scatter || (0..free.len()).all(|node| groups_on(node) <= 1));
    is_valid.then_some(used)
}

fn fewest_nodes(groups: &[Group], arrangement: Arrangement, free: &[Size]) -> Option<usize> {
    let mut ways = vec![Vec::new()];
    for group in groups {
        let splits = splits(group.tasks, free.len());
        ways = ways
            .iter()
            .flat_map(|way| splits.iter().map(move |split| [way.clone(), vec![split.clone()]].concat()))
            .collect();
    }
    ways.iter().filter_map(|counts| nodes_used(counts, groups, arrangement, free)).min()
}

fn job() -> impl Strategy<Value = (Vec<Group>, Arrangement)> {
    let arrangement = prop_oneof![Just(Arrangement::Free), Just(Arrangement::Scatter)];
    (prop_oneof![2 => vec(group(), 1), 1 => vec(group(), 2)], arrangement)
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    #[test]
    fn a_job_that_fits_is_placed_and_no_node_is_over_its_size(
        sizes in vec([1..9u64, 2..17u64, 0..3u64], 1..5),
        jobs in vec(job(), 1..5),
    ) {
        let line = |(i, [cpus, memory, gpus]): (usize, &Size)| {
            let gres = if *gpus > 0 { format!("Gres=gpu:{gpus}") } else { String::new() };
            format!("NodeName=n{i} CPUs={cpus} RealMemory={memory} {gres}\n")
        };
        let mut world = World::new(&sizes.iter().enumerate().map(line).collect::<String>());
        let mut free = sizes.clone();
        for (groups, arrangement) in jobs {
            let admitted = world.enqueue("ada", request(&groups, arrangement));
            prop_assert_eq!(admitted.is_ok(), fewest_nodes(&groups, arrangement, &sizes).is_some(), "{:?}", admitted);
            let Ok(id) = admitted else { continue };
            world.schedule();
            let (job, fewest) = (world.job(id), fewest_nodes(&groups, arrangement, &free));
            prop_assert_eq!(job.allocation.is_some(), fewest.is_some());
            if fewest.is_none() {
                prop_assert!(!world.why(id).is_empty());
                world.change(id, JobChange::Cancel);
                continue;
            }
            let share_of = |node: usize| job.shares().iter().find(|share| share.node == format!("n{node}"));
            let counts_of = |group: usize| (0..free.len()).map(|node| share_of(node).map_or(0, |it| it.tasks[group])).collect();
            let used = nodes_used(&(0..groups.len()).map(counts_of).collect::<Vec<_>>(), &groups, arrangement, &free);
            prop_assert!(used.is_some() && (groups.len() > 1 || used == fewest), "{:?} of {:?}", used, fewest);
            for (node, free) in free.iter_mut().enumerate() {
                let taken = share_of(node).map_or([0; 3], |it| [it.cpus.len() as u64, it.memory.0 / MIB, it.gpus.len() as u64]);
                *free = [0, 1, 2].map(|kind| free[kind] - taken[kind]);
            }
        }
    }
}
