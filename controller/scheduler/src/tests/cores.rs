//! Sockets, cores and threads, and GPUs that are near them.

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use rota_model::request::GPU;

use super::*;
use crate::stages::fit::{Slots, Terms, fit_node};

const NODE: &str = "NodeName=n1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=16000";

#[test]
fn jobs_get_whole_cores_in_the_tightest_socket() {
    let mut world = World::new(NODE);
    let jobs = ["-c 3", "-c 6", "-c 1", "-c 4"].map(|options| world.submit(options));
    assert_eq!(jobs.map(|id| world.cpus(id)), ["0-3", "8-13", "14-15", "4-7"]);
}

#[test]
fn options_say_how_tasks_lie_on_cores_and_sockets() {
    let cpus = |options| {
        let mut world = World::new(NODE);
        let id = world.submit(options);
        world.cpus(id)
    };
    assert_eq!(cpus("-n 3 --hint=nomultithread"), "0-5");
    assert_eq!(cpus("-n 2 -c 3 --ntasks-per-core=1"), "0-7");
    assert_eq!(cpus("-n 3 --ntasks-per-socket=2"), "0-1,8-9");
    assert_eq!(cpus("-n 8 -m block:cyclic"), "0-3,8-11");
    assert_eq!(cpus("-n 100 -c 2 --overcommit"), "0-1");
}

#[test]
fn a_shape_that_no_node_has_is_refused_with_its_numbers() {
    let mut world = World::new(&format!("{NODE} TmpDisk=1024 Features=a"));
    let options = [
        "-B 4",
        "--threads-per-core=4",
        "--tmp=2G",
        "-c 9 --hint=nomultithread",
        "-n 3 --ntasks-per-socket=1",
        "-C a*2",
    ];
    insta::assert_snapshot!(options.map(|options| world.refusal(options)).join("\n"), @r"
    job asks for nodes with 4 sockets; the best in partition main has 2 sockets
    job asks for nodes with 4 threads per core; the best in partition main has 2 threads per core
    job asks for nodes with 2G of temporary disk; the best in partition main has 1G of temporary disk
    job asks for 18 CPUs on one node, since it uses 1 thread of each core; the largest has 16 CPUs. With 8 CPUs per task it would fit
    partition main has room for 3 tasks on 1 node, but not with at most 1 task on a socket; its sockets:cores:threads are 2:4:2. With 2 tasks it would fit
    job asks for 2 nodes with a; in partition main, 1 has it
    ");
}

#[test]
fn a_job_that_needs_both_sockets_is_not_kept_out_by_a_stream_of_others() {
    let mut world = World::new(NODE);
    let first = world.submit("-c 8 -t 30");
    let spread = world.submit_as("bob", "-n 2 --ntasks-per-socket=1 -t 10");
    assert!(world.why(spread).starts_with("there is room for it, but not with at most 1 task on a socket"));
    let (long, short) = (world.submit_as("cy", "-c 4 -t 60"), world.submit_as("cy", "-c 4 -t 20"));
    assert_eq!([long, short].map(|id| world.is_waiting(id)), [true, false]);
    world.exit(first, 0);
    assert_eq!(world.cpus(spread), "0-1,12-13");
}

#[test]
fn a_partition_may_give_whole_sockets() {
    let mut world =
        World::new(&format!("SelectTypeParameters=CR_Socket_Memory\nDefMemPerCPU=100\n{NODE} CoreSpecCount=1"));
    let jobs = ["-c 1 -t 9", "-c 8 -t 9", "-c 1 -t 5"].map(|options| world.submit(options));
    assert_eq!(jobs.map(|id| world.cpus(id)), ["0-7", "", "8-13"]);
}

#[test]
fn a_node_keeps_its_numbering_until_its_jobs_have_ended() {
    let mut world = World::new("NodeName=n1 CPUs=8 RealMemory=8000");
    let early = world.submit("-c 1");
    let topology = Some(Topology { sockets: 1, cores_per_socket: 4, threads_per_core: 2 });
    let hardware = Some(Hardware { topology, ..Hardware::default() });
    let facts =
        NodeFacts { boot_id: "first".into(), cpus: 8, memory: Bytes(1 << 40), hardware, ..NodeFacts::default() };
    world.must(Action::Hello(NodeHello { node: "n1".into(), facts }));
    let beside = world.submit("-c 1");
    assert_eq!([world.cpus(early), world.cpus(beside)], ["0", "1"]);
    world.exit(early, 0);
    world.exit(beside, 0);
    let later = world.submit("-c 1");
    assert_eq!(world.cpus(later), "0-1");
}

/// Two sockets of four cores, each with four GPUs, of which each two are linked.
fn gpu_node() -> Shape {
    let gpus = (0..8).map(|gpu| Device { kind: String::new(), socket: Some(gpu / 4), island: 1 + gpu / 2 }).collect();
    let topology = Topology { sockets: 2, cores_per_socket: 4, threads_per_core: 1 };
    Shape { topology: Some(topology), cpus: BitSet::first_n(8), gpus, ..Shape::default() }
}

fn fit(shape: &Shape, free: &Slots, layout: &Layout, [tasks, task_cpus, gpus]: [u64; 3]) -> Option<Slots> {
    let request = Request {
        groups: vec![TaskGroup { tasks: tasks as u32, cpus_per_task: task_cpus as u32, ..TaskGroup::default() }],
        demands: vec![Demand::new(GPU, gpus, Scope::Node)],
        layout: layout.clone(),
        ..Request::default()
    };
    let grain = request::Grain { topology: shape.topology, whole_sockets: false };
    let need = request.need(&[tasks as u32], tasks, &shape.amounts(), grain);
    fit_node(shape, free, &need, &Terms { layout, tasks, task_cpus, whole_sockets: false })
}

#[test]
fn gpus_are_near_each_other_and_cores_near_them() {
    let of = |cpus: &[u32], gpus: &[u32], layout: Layout, wanted| {
        let free = Slots { cpus: cpus.iter().copied().collect(), gpus: gpus.iter().copied().collect() };
        fit(&gpu_node(), &free, &layout, wanted).map_or("none".into(), |it| format!("{:?} {:?}", it.cpus, it.gpus))
    };
    let (all, usual) = (&[0, 1, 2, 3, 4, 5, 6, 7], Layout::default);
    assert_eq!(of(all, &[1, 2, 5, 6, 7], usual(), [1, 2, 2]), "[4, 5] [6, 7]");
    assert_eq!(of(all, &[0, 1, 5], usual(), [1, 1, 1]), "[4] [5]");
    assert_eq!(of(&[3, 4, 5], all, usual(), [1, 2, 2]), "[4, 5] [4, 5]");
    assert_eq!(of(all, all, Layout { gpus_per_socket: 1, ..usual() }, [2, 1, 2]), "[0, 4] [0, 4]");
    assert_eq!(of(&[0, 1], &[7], usual(), [1, 1, 1]), "[0] [7]");
    assert_eq!(of(&[0, 1], &[7], Layout { needs_cores_near_gpus: true, ..usual() }, [1, 1, 1]), "none");
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    /// The other side tries every set of the free CPUs and GPUs, and shares no code with the fit.
    #[test]
    fn the_fit_finds_cores_and_gpus_exactly_when_trying_every_set_does(
        free in (btree_set(0..6u32, 0..=6), btree_set(0..4u32, 0..=4)),
        gpu_sockets in vec(0..3u32, 4),
        wanted in [1..4u64, 1..3u64, 0..4u64],
        (tasks_per_socket, needs_cores_near_gpus) in (0..3u32, any::<bool>()),
    ) {
        let gpus = gpu_sockets.iter().map(|&socket| Device { socket: Some(socket), ..Device::default() }).collect();
        let topology = Some(Topology { sockets: 3, cores_per_socket: 2, threads_per_core: 1 });
        let shape = Shape { topology, cpus: BitSet::first_n(6), gpus, ..Shape::default() };
        let layout = Layout { tasks_per_socket, needs_cores_near_gpus, ..Layout::default() };
        let [tasks, task_cpus, gpu_count] = wanted;
        let will_do = |cpus: &[u32], gpus: &[u32]| {
            let on_socket = |socket| cpus.iter().filter(|&&cpu| cpu / 2 == socket).count() as u64;
            let seats: u64 = (0..3).map(|socket| (on_socket(socket) / task_cpus).min(tasks_per_socket.into())).sum();
            let is_near = |cpu: &u32| gpus.iter().any(|&gpu| gpu_sockets[gpu as usize] == cpu / 2);
            (cpus.len() as u64, gpus.len() as u64) == (tasks * task_cpus, gpu_count)
                && (tasks_per_socket == 0 || seats >= tasks)
                && (!needs_cores_near_gpus || gpus.is_empty() || cpus.iter().all(is_near))
        };
        let subsets = |all: &BTreeSet<u32>| -> Vec<Vec<u32>> {
            (0..1 << all.len()).map(|mask| all.iter().zip(0..).filter(|(_, i)| mask >> i & 1 == 1).map(|it| *it.0).collect()).collect()
        };
        let exists = subsets(&free.0).iter().any(|cpus| subsets(&free.1).iter().any(|gpus| will_do(cpus, gpus)));
        let slots = Slots { cpus: free.0.iter().copied().collect(), gpus: free.1.iter().copied().collect() };
        let found = fit(&shape, &slots, &layout, wanted);
        prop_assert_eq!(found.is_some(), exists);
        if let Some(Slots { cpus, gpus }) = found {
            prop_assert!(cpus.is_subset(&slots.cpus) && gpus.is_subset(&slots.gpus));
            prop_assert!(will_do(&Vec::from_iter(cpus.iter()), &Vec::from_iter(gpus.iter())));
        }
    }
}
