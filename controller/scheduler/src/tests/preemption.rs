//! Jobs that give way to others, are suspended, or have a deadline.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

/// Nodes of 4 CPUs. Jobs in `main` preempt those in the other partitions.
fn tiers(nodes: &str, more: &str) -> World {
    let partition = |name: &str, rest: &str| format!("[[partitions]]\nname = \"{name}\"\nnodes = \"ALL\"\n{rest}\n");
    let partitions = [
        partition("main", "default = true\ntier = 10"),
        partition("scavenge", "preemption = { mode = \"requeue\" }"),
        partition("spot", "preemption = { mode = \"cancel\" }"),
        partition("pause", "preemption = { mode = \"suspend\" }"),
        partition("grace", "preemption = { mode = \"cancel\", grace = \"10m\" }"),
        partition("safe", "preemption = { mode = \"cancel\", min_run = \"30m\" }"),
        partition("low", ""),
    ];
    let nodes = format!("[[nodes]]\nnames = \"{nodes}\"\ncpus = 4\nmemory = \"8G\"\ngpus = 2");
    World::from_toml(&format!("{nodes}\n{}[policy]\npreempt_by = \"tier\"\n{more}", partitions.concat()))
}

impl World {
    /// The nodes do as they were told, until there is nothing left to do.
    fn obey(&mut self) {
        loop {
            let state = self.state.clone();
            let is_told = |it: &&std::sync::Arc<rota_state::Attempt>| {
                it.is_stopping() || (it.suspension().is_some() && it.paused.is_empty())
            };
            let Some(attempt) = state.ledger().attempts().find(is_told) else { return };
            let Some(suspension) = attempt.suspension() else {
                self.exit(attempt.id.job, 143);
                continue;
            };
            for node in attempt.allocation.nodes().cloned() {
                self.must(Action::Report(NodeReport {
                    node,
                    report: Report::Suspended(attempt.id, suspension.number),
                }));
            }
            self.schedule();
        }
    }

    /// Unless it has been ended meanwhile.
    fn let_go_on(&mut self, id: AttemptId) {
        if self.state.ledger().attempt(id).is_some_and(|attempt| attempt.suspension().is_some()) {
            self.change(id.job, JobChange::Resume);
        }
    }

    fn statuses<const N: usize>(&self, ids: [JobId; N]) -> String {
        ids.map(|id| self.status(id)).join(" ")
    }
}

#[test]
fn each_partition_gives_way_in_its_own_manner() {
    let mut world = tiers("n[1-5]", "");
    let low = ["scavenge", "spot", "pause", "low", "scavenge --no-requeue"]
        .map(|it| world.submit(&format!("-c4 --mem=1G -p {it}")));
    let high = world.submit_as("bob", "-N4 -c4 --mem=1G");
    assert_eq!(world.statuses(low), "COMPLETING COMPLETING SUSPENDED RUNNING COMPLETING");
    assert_eq!(world.status(high), "RESOURCES");
    world.obey();
    assert_eq!(world.statuses(low), "RESOURCES PREEMPTED SUSPENDED RUNNING PREEMPTED");
    world.wait(5);
    insta::assert_snapshot!([low[0], low[1], low[2]].map(|id| world.why(id)).join("\n\n"));
    world.exit(high, 0);
    assert_eq!(world.statuses([low[0], low[2]]), "RUNNING RUNNING");
    assert_eq!((world.job(low[0]).restarts, world.job(low[2]).suspended), (1, minutes(5).duration()));
}

#[test]
fn the_victims_are_those_that_lose_least() {
    let mut world = tiers("n[1-2]", "");
    let whole = world.submit("-p spot -w n1 -c4");
    world.wait(10);
    let quarters = [(); 4].map(|()| {
        let id = world.submit("-p spot -w n2 -c1");
        world.wait(1);
        id
    });
    let small = world.submit("-c2");
    assert_eq!(world.statuses(quarters), "RUNNING RUNNING COMPLETING COMPLETING");
    world.obey();
    assert_eq!(world.statuses([whole, small]), "RUNNING RUNNING");

    // One job that has run for 9 minutes loses less than four that have each run for 10.
    let mut world = tiers("n[1-2]", "");
    let quarters = [(); 4].map(|()| world.submit("-p spot -w n2 -c1"));
    world.wait(1);
    let whole = world.submit("-p spot -w n1 -c4");
    world.wait(9);
    world.submit("-c4");
    assert_eq!((&*world.status(whole), &*world.statuses(quarters)), ("COMPLETING", "RUNNING RUNNING RUNNING RUNNING"));
}

#[test]
fn nobody_gives_way_to_a_job_that_would_still_not_start() {
    let mut world = tiers("n[1-2]", "[licences]\nmatlab = 1\n[users.bob]\nlimits = { running = { jobs = 1 } }");
    world.submit_as("bob", "-w n1 -c1 --mem=1G -L matlab");
    let low = ["-p spot -w n1 -c3 --mem=1G", "-p pause -w n2 -c4 --mem=7G"].map(|options| world.submit(options));
    let high =
        [("ada", "-w n1 -c4 --mem=1G"), ("ada", "-w n2 --mem=2G"), ("ada", "--mem=1G -L matlab"), ("bob", "--mem=1G")];
    let high = high.map(|(owner, options)| world.submit_as(owner, options));
    assert!(high.iter().all(|&id| world.is_waiting(id)));
    assert_eq!(world.statuses(low), "RUNNING RUNNING");
}

#[test]
fn what_comes_free_is_kept_for_the_preemptor_and_no_more_is_taken() {
    let mut world = tiers("n[1-2]", "");
    let other = world.submit("-p spot -w n2 -c4");
    world.wait(60);
    let [quick, slow] = ["-p spot -w n1 -c1", "-p grace -w n1 -c2"].map(|options| world.submit(options));
    let high = world.submit_as("bob", "-c4");
    let short = world.submit("-p low -c1 -t1");
    world.obey();
    world.wait(4);
    assert_eq!(world.statuses([quick, slow, other, high]), "PREEMPTED RUNNING RUNNING RESOURCES");
    assert!(world.is_waiting(short));
    insta::assert_snapshot!([high, slow].map(|id| world.why(id)).join("\n\n"));

    // A new leader has yet to hear from the node.
    let absent = ["n1"].into_iter().map(String::from).collect();
    assert!(!plan(&world.state, world.now, &absent).changes(&world.state));
    world.wait(6);
    world.obey();
    assert_eq!(world.statuses([slow, other, high]), "PREEMPTED RUNNING RUNNING");
}

#[test]
fn the_tasks_of_an_array_share_their_victims_and_wait_side_by_side() {
    let mut world = tiers("n[1-3]", "");
    let low = [(); 3].map(|()| world.submit("-p grace -c4"));
    world.submit("--array=1-6 -c1");
    assert_eq!(low.map(|id| world.job(id).preempted.is_some()), [false, true, true]);
    world.wait(10);
    world.obey();
    assert_eq!((world.running().len(), world.state.header().preemptors.len()), (7, 0));
}

#[test]
fn a_preemptor_starts_elsewhere_if_it_can_and_one_that_is_cancelled_keeps_nothing() {
    let mut world = tiers("n[1-2]", "");
    let [_, elsewhere] = ["-p grace -c4", "-p low -c4"].map(|options| world.submit(options));
    let [first, second] = [(); 2].map(|()| world.submit("-c2"));
    world.change(second, JobChange::Cancel);
    world.exit(elsewhere, 0);
    assert_eq!((&*world.status(first), world.state.header().preemptors.len()), ("RUNNING", 0));
}

#[test]
fn a_preemptor_leaves_alone_what_a_job_ahead_has_reserved() {
    let mut world = tiers("n[1-2]", "");
    world.submit("-p grace -w n1 -c4");
    let first = world.submit("-w n2 -c2 -t60");
    let wide = world.submit("-w n2 -c4 -t60");
    let preemptor = world.submit("-c2 -t600");
    world.wait(1);
    assert!(world.is_waiting(preemptor));
    world.exit(first, 0);
    assert_eq!(world.status(wide), "RUNNING");
}

#[test]
fn a_wide_job_reserves_for_when_it_can_preempt_the_rest() {
    let mut world = tiers("n[1-2]", "");
    let endless = world.submit("-p spot -w n1 -c4");
    let first = world.submit("-w n2 -c2 -t60");
    let wide = world.submit("-N2 -c4 -t60");
    let later = world.submit("-c2 -t120");
    assert_eq!((&*world.status(endless), world.is_waiting(later)), ("RUNNING", true));
    world.exit(first, 0);
    world.obey();
    assert_eq!(world.statuses([endless, wide]), "PREEMPTED RUNNING");
}

#[test]
fn a_job_is_safe_for_its_least_run_time_and_the_forecast_knows() {
    let mut world = tiers("n1", "");
    let low = world.submit("-p safe -c4 -t600");
    world.wait(10);
    let high = world.submit("-c1 -t5");
    assert_eq!(world.job_with_forecast(high).expected_start, Some(world.now + minutes(20)));
    assert!(world.why(high).contains("job 1 of ada can be preempted in 20m"), "{}", world.why(high));
    world.wait(19);
    assert_eq!(world.status(low), "RUNNING");
    world.wait(1);
    assert_eq!(world.status(low), "COMPLETING");
}

#[test]
fn a_suspended_job_collects_its_cpus_unless_a_job_that_preempts_it_needs_them() {
    let mut world = tiers("n1", "");
    let low = world.submit("-p pause -c4 --mem=1G");
    world.change(low, JobChange::Suspend);
    world.obey();
    let [first, second] = [(); 2].map(|()| world.submit("-p low -c2 --mem=1G"));
    let later = world.submit("-p low -c2 --mem=1G");
    world.change(low, JobChange::Resume);
    world.exit(first, 0);
    assert!(world.is_waiting(later));
    let high = world.submit("-c2 --mem=1G");
    world.exit(second, 0);
    assert_eq!(world.statuses([low, high]), "SUSPENDED RUNNING");
    world.exit(high, 0);
    assert_eq!((&*world.status(low), world.is_waiting(later)), ("RUNNING", true));
}

#[test]
fn a_qos_preempts_those_that_it_lists_and_goes_before_them() {
    let mut world = World::from_toml(
        r#"
        nodes = [{ names = "n1", cpus = 4, memory = "8G" }]
        partitions = [{ name = "main", nodes = "n1", default = true }]
        policy = { preempt_by = "qos", preemption = { mode = "requeue" } }
        qos = { low = {}, high = { preempts = ["low"] }, left = { preempts = ["right"] }, right = { preempts = ["left"] } }
        "#,
    );
    let mut submit = |qos: &str| world.submit_as("root", &format!("-c4 -t60 -q {qos}"));
    let [left, low, right, high] = ["left", "low", "right", "high"].map(&mut submit);
    assert_eq!(world.status(left), "RUNNING");
    world.change(right, JobChange::Cancel);
    world.exit(left, 0);
    assert_eq!((&*world.status(high), world.job(low).restarts), ("RUNNING", 0));
    world.exit(high, 0);
    let next = world.submit_as("root", "-c1 -t600 -q high");
    world.obey();
    assert_eq!((&*world.status(next), world.job(low).restarts), ("RUNNING", 1));
}

#[test]
fn a_limit_is_cut_to_the_deadline_as_far_as_the_job_allows() {
    let mut world = tiers("n1", "");
    let first = world.submit("-c4 -t60");
    let jobs = ["-t100", "-t100 --time-min=30", "", "-t100 --time-min=70"];
    let jobs = jobs.map(|options| world.submit(&format!("--deadline=now+2hours {options}")));
    world.wait(60);
    world.exit(first, 0);
    assert_eq!(world.statuses(jobs), "DEADLINE RUNNING RUNNING DEADLINE");
    assert_eq!([jobs[1], jobs[2]].map(|id| world.job(id).spec.request.time_limit), [TimeLimit::Of(minutes(60)); 2]);

    let refusal = crate::check_deadline(&world.state, &spec("-t90 --deadline=now+2hours"), world.now).unwrap_err();
    assert!(refusal.message.starts_with("job needs 1h 30m, and has 1h from now"), "{refusal}");
}

#[test]
fn nobody_gives_way_to_a_job_whose_deadline_would_pass_in_the_grace_time() {
    let mut world = tiers("n1", "");
    let low = world.submit("-p grace -c4");
    world.submit("-t55 --deadline=now+1hour");
    assert_eq!(world.job(low).preempted, None);
}

fn any_job() -> impl Strategy<Value = String> {
    let partition = select(&["main", "main", "main", "scavenge", "spot", "pause", "pause", "grace", "safe", "low"][..]);
    let more = select(&["", "", "", "--gres=gpu:1", "--array=1-3", "--array=1-4%2", "--exclusive", "-L matlab"][..]);
    (partition, 1..=4u32, select(&["1", "1", "2", "1-2"][..]), 1..=5u32, more).prop_map(
        |(partition, cpus, nodes, memory, more)| {
            format!("-p {partition} -c{cpus} -N{nodes} --mem={memory}G -t{} {more}", 200 * memory)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..rota_model::seeded!() })]

    /// The ledger accepts every plan, no preemptor loses its place, and every job ends.
    #[test]
    fn any_mix_of_jobs_runs_to_its_end(jobs in prop::collection::vec((any_job(), 0..6u8, any::<Index>()), 1..24)) {
        let mut world = tiers("n[1-2]", "[licences]\nmatlab = 2");
        let mut suspended = Vec::new();
        for (options, then, choice) in jobs {
            world.submit(&options);
            let (awaited, started) = (world.state.header().preemptors.clone(), world.state.journal().totals.started);
            let running = world.running();
            match (then, (!running.is_empty()).then(|| choice.get(&running))) {
                (0, _) => world.obey(),
                (1, _) => {
                    world.obey();
                    world.wait(7);
                }
                (2, Some(job)) => world.exit(job.id, 0),
                (3, Some(job)) if job.state == JobState::Running && job.preempted.is_none() => {
                    world.change(job.id, JobChange::Suspend);
                    suspended.push(job.attempt());
                }
                (4, _) => suspended.pop().into_iter().for_each(|id| world.let_go_on(id)),
                _ => {}
            }
            let gone = awaited.iter().filter(|it| !world.state.header().preemptors.contains(it)).count() as u64;
            prop_assert!(gone <= world.state.journal().totals.started - started, "one of {awaited:?} has lost its place");
        }
        suspended.into_iter().for_each(|id| world.let_go_on(id));
        while world.state.jobs().next().is_some() {
            world.obey();
            let running = world.running().into_iter().find(|job| job.state == JobState::Running);
            prop_assert!(running.is_some() || world.state.jobs().next().is_none(), "nothing runs");
            running.into_iter().for_each(|job| world.exit(job.id, 0));
        }
    }
}
