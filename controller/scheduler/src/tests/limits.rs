//! Each kind of limit, whose it is, and which one holds where several are stated.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rota_model::policy::UsageReset;
use rota_model::*;
use rota_state::command::*;

use super::{World, minutes, spec};

const HARDWARE: &str = r#"
nodes = [
  { names = "n[1-2]", cpus = 8, memory = "16G" },
  { names = "g1", cpus = 8, memory = "16G", gpus = "a100:2,t4:2" },
]
"#;
const MAIN: &str = r#"partitions = [{ name = "main", nodes = "ALL" }]"#;

fn site(policy: &str) -> String {
    format!("{HARDWARE}{}\n{policy}", if policy.contains("partitions") { "" } else { MAIN })
}

fn world(policy: &str) -> World {
    World::from_toml(&site(policy))
}

const FACULTY: &str = r#"
[accounts]
science = { max_cpus = 6, limits.running_per_user.jobs = 2 }
physics = { parent = "science", members = ["ada", "bob"] }
chemistry = { parent = "science", members = ["cyril"] }
arts = { members = ["dora"] }
"#;

#[test]
fn an_accounts_total_is_over_all_below_it() {
    let mut world = world(FACULTY);
    let jobs = [("ada", "-n 4 -t 90"), ("cyril", "-n 3"), ("dora", "-n 8")].map(|(who, it)| world.submit_as(who, it));
    assert_eq!(jobs.map(|id| world.status(id)), ["RUNNING", "ACCOUNT_LIMIT", "RUNNING"]);
    assert_eq!(
        world.why(jobs[1]).lines().take(2).collect::<Vec<_>>(),
        [
            "account science has 4 CPUs running and may have 6 (max_cpus); the job needs 3 more",
            "enough of that is free in 1h 30m at the latest, when job 1 ends"
        ]
    );
    assert_eq!(world.refusal("-A science"), "ada is not a member of account science");
}

#[test]
fn a_limit_per_user_is_handed_down_to_each_member() {
    let mut world = world(FACULTY);
    let jobs = ["ada", "ada", "ada", "bob"].map(|owner| world.submit_as(owner, ""));
    assert_eq!(jobs.map(|id| world.status(id)), ["RUNNING", "RUNNING", "ACCOUNT_LIMIT", "RUNNING"]);
    assert!(world.why(jobs[2]).starts_with("user ada in account physics has 2 jobs running and may have 2"));
}

#[test]
fn running_jobs_move_with_their_account() {
    let mut world = world(FACULTY);
    let [_, waiting] = [("ada", "-n 4"), ("cyril", "-n 3")].map(|(owner, options)| world.submit_as(owner, options));
    world.change_directory(&site(
        &FACULTY.replace(r#"physics = { parent = "science""#, r#"physics = { parent = "arts""#),
    ));
    assert_eq!(world.status(waiting), "RUNNING");
}

#[test]
fn a_job_that_could_never_keep_within_a_limit_is_refused() {
    let mut world = world(
        r#"[qos.normal.limits]
        per_job = { cpus = 6, memory = "8G", time = "2h" }
        per_node = { gpus = 1 }
        minutes_per_job = { cpus = 240 }
        [qos.accelerated.limits.least_per_job]
        gpus = 1
        [users.ada]
        qos = ["+accelerated"]"#,
    );
    let options =
        ["-n 7 -t 5", "--mem=9G", "-t 121", "-t 0", "--gres=gpu:2", "-n 4 -t 61", "--exclusive", "-q accelerated"];
    insta::assert_snapshot!(options.map(|options| world.refusal(options)).join("\n"));
    let unstated = world.submit("");
    assert_eq!(world.job(unstated).spec.request.time_limit, TimeLimit::Of(minutes(120)));
}

#[test]
fn tasks_spread_to_keep_within_a_limit_per_node() {
    let mut world = world("[users.ada.limits.per_node]\ncpus = 3");
    let id = world.submit("-n 7");
    assert_eq!(Vec::from_iter(world.job(id).shares().iter().map(|share| share.cpus.len())), [3, 3, 1]);
}

#[test]
fn a_limit_on_a_type_of_gpu_also_holds_for_a_job_that_names_no_type() {
    let mut world = world("[users.ada.limits.running]\n\"gpu:a100\" = 1");
    let jobs = [(); 2].map(|()| world.submit("--gres=gpu:1"));
    let held: u64 = jobs
        .iter()
        .flat_map(|&id| world.job(id).allocation)
        .flat_map(|it| it.typed_gpus.get("gpu:a100").copied())
        .sum();
    assert_eq!(held, 1);
}

#[test]
fn the_first_to_state_a_limit_decides() {
    let running = |qos_flags: &str, options: &str| {
        let mut world = world(&format!(
            r#"partitions = [{{ name = "main", nodes = "ALL", default = true }}, {{ name = "debug", nodes = "ALL", qos = "debug" }}]
            accounts.lab = {{ members = ["ada"], qos = ["+roomy"], limits.running_per_user.jobs = 1 }}
            qos.roomy = {{ limits.running_per_user.jobs = 3, flags = [{qos_flags}] }}
            qos.debug = {{ limits.running_per_user.jobs = 2 }}"#
        ));
        world.submit(&format!("--array=1-9 {options}"));
        world.running().len()
    };
    assert_eq!(["", "-q roomy", "-q roomy -p debug"].map(|options| running("", options)), [1, 3, 2]);
    assert_eq!(running("'over_partition_qos'", "-q roomy -p debug"), 3);
}

#[test]
fn the_queue_is_bounded_by_tasks_and_frees_as_they_end() {
    let mut world = world("accounts.lab = { members = ['ada', 'bob'], limits.queued.jobs = 4 }");
    let first = world.submit("--hold");
    assert_eq!(
        world.refusal("--array=1-4"),
        "account lab has 1 job waiting or running, and 4 more would pass its limit of 4"
    );
    world.submit_as("bob", "--array=1-3");
    assert!(world.enqueue("ada", spec("")).is_err());
    world.change(first, JobChange::Cancel);
    world.submit("");
}

const GRANT: &str = "accounts.grant = { members = ['ada'], limits.budget.billing = 100 }";

#[test]
fn a_budget_is_booked_by_time_limits_and_spent_by_run_times() {
    let mut world = world(GRANT);
    let [first, second] = [(); 2].map(|()| world.submit("-n 2 -t 30"));
    insta::assert_snapshot!(world.why(second));
    world.wait(20);
    world.exit(first, 0);
    assert_eq!(world.status(second), "RUNNING");
    world.run_to_next_end();
    let third = world.submit("-t 1");
    assert_eq!(world.status(third), "ACCOUNT_LIMIT");
    let resets = vec![UsageReset::Account { account: "grant".into() }];
    world.must(Action::ChangeDirectory(ChangeDirectory { by: "root".into(), edits: Vec::new(), resets }));
    world.schedule();
    assert_eq!(world.status(third), "RUNNING");
}

#[test]
fn a_job_without_a_time_limit_gets_what_is_left_of_its_budget() {
    let mut world = world(GRANT);
    let id = world.submit("-n 3");
    assert_eq!(world.job(id).spec.request.time_limit, TimeLimit::Of(minutes(33)));
}

#[test]
fn a_budget_stays_spent_unless_the_site_lets_it_fade_or_begin_anew() {
    let status_after_forty_days = |policy: &str| {
        let mut world = world(&format!("{GRANT}\n[policy]\n{policy}"));
        world.submit("-t 100");
        world.run_to_next_end();
        let id = world.submit("-t 90");
        world.wait(40 * 1440);
        world.status(id)
    };
    let policies = ["", "budgets_fade = true", "usage_period = 'month'"];
    assert_eq!(policies.map(status_after_forty_days), ["ACCOUNT_LIMIT", "RUNNING", "RUNNING"]);
}

#[test]
fn running_minutes_free_as_jobs_run() {
    let mut world = world("users.ada.limits.running_minutes.cpus = 100");
    let [_, second] = [(); 2].map(|()| world.submit("-t 60"));
    world.wait(19);
    assert_eq!(world.status(second), "USER_LIMIT");
    world.wait(1);
    assert_eq!(world.status(second), "RUNNING");
}

#[test]
fn a_job_with_a_least_time_is_cut_to_fit() {
    let mut world = world(r#"partitions = [{ name = "main", nodes = "n1", max_time = "5h" }]"#);
    let window = Reservation { nodes: vec!["n1".into()], start: world.now + minutes(45), ..Reservation::named("r") };
    world.must(Action::ChangeReservation(ChangeReservation {
        by: "root".into(),
        change: ReservationChange::Create(window),
    }));
    let [fits, does_not] = ["-t 600 --time-min=10", "-t 600 --time-min=46"].map(|options| world.submit(options));
    let limit = |id| world.job(id).spec.request.time_limit.length().unwrap();
    assert_eq!((&*world.status(fits), limit(fits)), ("RUNNING", minutes(45)));
    assert_eq!((&*world.status(does_not), limit(does_not)), ("NODES_UNAVAILABLE", minutes(300)));
}

const TIGHT: &str = r#"
partitions = [
  { name = "main", nodes = "ALL", default = true, limits.running_per_user.nodes = 3 },
  { name = "debug", nodes = "n1", qos = "debug", tier = 2 },
]
qos.debug.limits.running.jobs = 2
qos.wide.limits.running_per_account.memory = "12G"
users."*".qos = ["+wide"]
accounts.science = { max_cpus = 12, limits.budget.cpus = 4000 }
accounts.physics = { parent = "science", members = ["ada", "bob"], max_gpus = 2 }
accounts.chemistry = { parent = "science", members = ["cyril"] }
"#;

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..rota_model::seeded!() })]

    /// The sums are taken from the jobs, and not from the state's own counts.
    #[test]
    fn no_limit_is_ever_passed(
        queue in vec((
            select(&["ada", "bob", "cyril"][..]),
            select(&["", "-n 3", "-N 1-3", "--exclusive", "--gres=gpu:1", "--mem=5G", "--array=1-4"][..]),
            select(&["", "-p debug", "-p debug,main", "-q wide"][..]),
            select(&["-t 30", "-t 200", "-t 300 --time-min=5", ""][..]),
        ), 1..30),
    ) {
        let (mut world, mut spent) = (world(TIGHT), 0);
        for (turn, (owner, size, place, time)) in queue.into_iter().enumerate() {
            drop(world.enqueue(owner, spec(&format!("{size} {place} {time}"))));
            if turn % 3 < 2 {
                continue;
            }
            world.schedule();
            let running = world.running();
            let sum = |of: fn(&Job, &Allocation) -> u64| -> u64 {
                running.iter().map(|job| of(job, job.allocation.as_ref().unwrap())).sum()
            };
            let booked = |job: &Job, it: &Allocation| it.cpus() * job.spec.request.time_limit.length().unwrap().0 / 60;
            prop_assert!(sum(|_, it| it.cpus()) <= 12 && spent + sum(booked) <= 4000);
            prop_assert!(sum(|job, it| it.gpus() * u64::from(job.spec.account_name() == "physics")) <= 2);
            prop_assert!(sum(|_, it| (*it.partition == *"debug").into()) <= 2);
            prop_assert!(sum(|job, it| it.shares.len() as u64 * u64::from(job.user.name == "ada" && *it.partition == *"main")) <= 3);
            prop_assert!(sum(|job, it| it.memory().0 * u64::from(job.spec.qos == "wide" && job.user.name != "cyril")) <= 12 << 30);
            if !running.is_empty() {
                let ended = world.run_to_next_end();
                spent += booked(&ended, ended.allocation.as_ref().unwrap());
            }
        }
    }
}
