//! On random clusters and queues, no job is left that could start, and none waits for ever.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rota_model::request::GPU;
use rota_model::{Demand, JobId, JobRef, JobSpec, Scope, Seconds, TaskGroup};
use rota_state::JobRecord;

use super::{World, minutes, spec};
use crate::pass::Pass;
use crate::query::Query;
use crate::stages::choose_nodes::choose;
use crate::stages::classes::NotReady;
use crate::stages::filter_nodes::NodeFilter;
use crate::stages::fit::Slots;
use crate::stages::may_run::{Wanted, check_pools};
use crate::timeline::Timeline;

const NODES: [&str; 5] = [
    "Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=8192 Weight=5",
    "CPUs=2 RealMemory=4096",
    "CPUs=4 RealMemory=4096 Features=fast",
    "CPUs=4 RealMemory=8192 Gres=gpu:a:2",
    "CPUs=8 RealMemory=8192 Gres=gpu:b:4 Features=fast",
];
const LIMITS: [&str; 6] = [
    "",
    "[users.ada]\nmax_cpus = 6",
    "[users.\"*\"]\nmax_jobs = 2",
    "[users.ada]\nmax_gpus = 2",
    "[users.bob]\nshares = 1000",
    "[users.bob]\nshares = 5\n[accounts.\"*\"]\nmax_cpus = 8",
];

/// A job has one option of each row.
const OPTIONS: [&[&str]; 8] = [
    &[
        "",
        "",
        "-n 3",
        "-n 7",
        "-c 2",
        "-c 4",
        "-N 2",
        "-N 1-3",
        "-N 1-3 -c 2",
        "-N 2-3 -n 5",
        "-N 2 --ntasks-per-node=2",
    ],
    &["", "", "--mem=1G", "--mem=3G", "--mem-per-cpu=1500M", "--mem=0"],
    &["", "", "", "--gres=gpu:1", "--gres=gpu:a:2", "--gpus=3", "--gpus-per-task=1"],
    &["", "", "", "-L solver:1", "-L solver:3", "-L solver:1/task"],
    &["", "", "", "", "--exclusive", "-w n1", "-x n0", "-C fast"],
    &["", "", "", "--ntasks-per-socket=1", "--hint=nomultithread", "--exclusive=user", "--oversubscribe", "-O"],
    &["", "", "-p first", "-p first,main", "-A lab"],
    &["", "", "", "--array=1-4", "--array=1-5%2"],
];

#[derive(Clone, Debug)]
struct Submission {
    owner: &'static str,
    options: String,
    hours: u64,
    /// A range of tasks, or a second group, which other dialects can ask for.
    twist: u8,
}

fn submission() -> impl Strategy<Value = Submission> {
    let parts = (select(&["ada", "bob", "cyril"][..]), OPTIONS.map(select).to_vec(), 6..12u64, 0..8u8);
    parts.prop_map(|(owner, options, hours, twist)| Submission { owner, options: options.join(" "), hours, twist })
}

impl Submission {
    fn spec(&self) -> JobSpec {
        let mut spec = spec(&format!("{} -t {}", self.options, self.hours * 60));
        match (self.twist, &mut spec.request.groups[..]) {
            (0, [only]) if only.tasks > 0 => only.max_tasks = only.tasks + 6,
            (1, [_]) => {
                let demands = vec![Demand::new(GPU, 1, Scope::Task)];
                spec.request.groups.push(TaskGroup { tasks: 1, demands, ..TaskGroup::default() });
            }
            _ => {}
        }
        spec
    }

    /// `None` if the cluster could never run it.
    fn submit(&self, world: &mut World) -> Option<JobId> {
        let id = world.enqueue(self.owner, self.spec()).ok()?;
        world.schedule();
        Some(id)
    }
}

fn cluster() -> impl Strategy<Value = (Vec<&'static str>, &'static str)> {
    (vec(select(&NODES[..]), 2..5), select(&LIMITS[..]))
}

fn world_of((nodes, limits): &(Vec<&str>, &str)) -> World {
    let nodes: String = nodes.iter().enumerate().map(|(i, size)| format!("NodeName=n{i} {size}\n")).collect();
    let partitions = "PartitionName=main Nodes=ALL Default=YES\nPartitionName=first Nodes=n[0-1] OverSubscribe=YES:2";
    World::with(&format!("Licenses=solver:4\n{nodes}{partitions}"), limits)
}

/// Tries each size of the job on each set of nodes, beside what the pass has reserved for others.
fn could_start(pass: &Pass, job: &JobRecord) -> bool {
    let mut timeline = Timeline::new(pass.state, pass.timeline.now);
    for (pool, claim) in pass.timeline.reserved().filter(|(_, claim)| claim.job != job.id) {
        timeline.claim(pool.clone(), claim.clone());
    }
    let query = Query::of_class(pass.state, &job.class);
    for partition in query.open_partitions() {
        let mut offers = NodeFilter::default().offers(&timeline, &query, partition, timeline.now);
        for offer in &mut offers {
            let node = query.node(offer.node);
            offer.slots = Some(Slots { cpus: node.free_cpus(), gpus: node.free_gpus() }.into());
        }
        for (growth, chosen) in
            (0..=query.most_growth()).flat_map(|it| (1..1 << offers.len()).map(move |set| (it, set)))
        {
            let some = offers.iter().enumerate().filter(|(i, _)| chosen >> i & 1 == 1).map(|(_, offer)| offer.clone());
            if let Some(placement) = choose(&query.grown_by_at_most(growth), partition, some.collect())
                && check_pools(
                    &query,
                    partition,
                    &timeline,
                    || Wanted::placed(&query, partition, &placement),
                    timeline.now,
                )
                .is_ok()
            {
                return true;
            }
        }
    }
    false
}

fn one_that_could_start(world: &World) -> Option<JobId> {
    let mut pass = Pass::new(&world.state, world.now, NodeFilter::default());
    pass.run(None);
    let mut ready = world.state.jobs().filter(|job| !job.is_running() && NotReady::of(&world.state, job).is_none());
    ready.find(|job| could_start(&pass, job)).map(|job| job.id)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..rota_model::seeded!() })]

    #[test]
    fn no_job_is_left_that_could_start(cluster in cluster(), queue in vec(submission(), 1..30)) {
        let mut world = world_of(&cluster);
        for (i, submission) in queue.iter().enumerate() {
            submission.submit(&mut world);
            if i % 3 == 2 && !world.running().is_empty() {
                world.run_to_next_end();
            }
            prop_assert_eq!(one_that_could_start(&world).map(|id| world.why(id)), None);
        }
    }

    #[test]
    fn under_an_endless_stream_of_later_jobs_every_job_starts(
        cluster in cluster(),
        queue in vec(submission(), 1..8),
        stream in vec(submission(), 1..5),
    ) {
        let mut world = world_of(&cluster);
        let filler = Submission { owner: "bob", options: "--mem=100M".into(), hours: 9, twist: 9 };
        for _ in 0..8 {
            filler.submit(&mut world);
            world.now = world.now + minutes(17);
        }
        let early: Vec<_> = queue.iter().filter_map(|submission| submission.submit(&mut world)).collect();
        let is_waiting = |world: &World, id| world.state.records_of(&JobRef::whole(id)).any(|job| !job.is_running());
        let mut sources: Vec<_> = stream.iter().chain([&filler; 3]).map(|submission| (submission, None)).collect();
        let tasks_left = |world: &World| {
            let waiting = world.state.jobs().filter(|job| !job.is_running() && early.contains(&job.submission_id()));
            waiting.map(|job| job.count()).sum::<u64>()
        };
        // Even a user with next to no share has a turn after fifty times their last job.
        let (mut left, mut deadline) = (u64::MAX, world.now);
        while let Some(&id) = early.iter().find(|&&id| is_waiting(&world, id)) {
            if tasks_left(&world) < left {
                (left, deadline) = (tasks_left(&world), world.now + Seconds::days(26));
            }
            for (submission, last) in &mut sources {
                if last.is_none_or(|id| !is_waiting(&world, id)) {
                    *last = submission.submit(&mut world);
                }
            }
            prop_assert!(world.now < deadline && !world.running().is_empty(), "job {id}: {}", world.why(id));
            world.run_to_next_end();
        }
    }
}
