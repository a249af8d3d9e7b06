//! Which accounts and reservations a job may use.

use rota_model::*;
use rota_state::command::*;

use super::{World, minutes, spec, user};

const ONE_NODE: &str = "NodeName=n1 CPUs=4 RealMemory=4096";
const ACCOUNTS: &str = r#"
[accounts]
"*" = { max_jobs = 9 }
closed = { members = [] }
others = { members = ["bob"] }
physics = { members = ["ada"], max_cpus = 1 }
"#;

fn reserve(world: &mut World, reservation: Reservation) {
    let reservation = Reservation { nodes: vec!["n1".into()], ..reservation };
    let change = ReservationChange::Create(reservation);
    world.must(Action::ChangeReservation(ChangeReservation { by: "root".into(), change }));
}

#[test]
fn only_a_declared_account_of_ones_own_is_charged() {
    let mut world = World::with(ONE_NODE, ACCOUNTS);
    assert_eq!(world.refusal("-A invented"), "there is no account \"invented\"; ada may charge physics");
    assert_eq!(world.refusal("-A closed"), "ada is not a member of account closed");
    assert_eq!(world.refusal("-A others"), "ada is not a member of account others");
}

#[test]
fn a_job_without_an_account_dodges_no_limit() {
    let mut world = World::with(ONE_NODE, ACCOUNTS);
    let jobs = [world.submit("-A physics"), world.submit(""), world.submit_as("cyril", "")];
    assert_eq!(jobs.map(|id| world.status(id)), ["RUNNING", "ACCOUNT_LIMIT", "RUNNING"]);
    assert_eq!(jobs.map(|id| world.job(id).spec.account_name().to_owned()), ["physics", "physics", ""]);
}

#[test]
fn a_label_opens_no_reservation() {
    let mut world = World::new(ONE_NODE);
    reserve(&mut world, Reservation { accounts: vec!["vip".into()], ..Reservation::named("r") });
    assert_eq!(world.refusal("-A vip --reservation=r"), "reservation r is not for ada");
}

#[test]
fn a_job_that_would_outlast_its_reservation_is_refused_or_waits() {
    let mut world = World::new(ONE_NODE);
    let end = Some(world.now + minutes(60));
    reserve(&mut world, Reservation { end, users: vec!["ada".into()], ..Reservation::named("r") });
    assert_eq!(
        world.refusal("--reservation=r -t 10:00:00"),
        "job has a time limit of 10h, and reservation r has at most 1h left; ask for less time"
    );
    let [first, second] = [(); 2].map(|()| world.submit("--reservation=r -c 4 -t 60"));
    world.wait(30);
    world.exit(first, 0);
    assert_eq!(world.status(second), "RESERVATION");
    assert!(world.why(second).contains("its reservation r ends in 30m"), "{}", world.why(second));
}

const CLUB: &str = r#"
nodes = [{ names = "n1", cpus = 1, memory = "1G" }]
partitions = [
  { name = "main", nodes = "n1", default = true },
  { name = "club", nodes = "n1", allow_users = ["@chess", "bob"], deny_users = ["@banned"] },
  { name = "owners", nodes = "n1", allow_accounts = ["science"], deny_qos = ["high"] },
]
policy.require_account = true
qos.high = {}
accounts.science = {}
accounts.physics = { parent = "science", members = ["ada", "@physics"], qos = ["+high"] }
accounts.arts = { members = ["bob"] }
users.dora.memberships = [{ account = "arts", partition = "main" }]
"#;

fn verdict(world: &mut World, owner: &str, groups: &[&str], options: &str) -> String {
    let mut caller = user(owner);
    caller.rights.groups = groups.iter().map(|group| group.to_string()).collect();
    match world.enqueue_by(caller, spec(options)) {
        Ok(id) => format!("{} {}", world.job(id).spec.account_name(), world.job(id).spec.qos),
        Err(refusal) => refusal,
    }
}

#[test]
fn partitions_accounts_and_qos_admit_only_whom_they_name() {
    let mut world = World::from_toml(CLUB);
    let tries: [(_, &[&str], _); 14] = [
        ("ada", &[], "-A Physics -q HIGH"),
        ("ada", &[], "-p club"),
        ("ada", &["@chess"], "-p club"),
        ("bob", &["@banned"], "-p club"),
        ("ada", &[], "-p owners"),
        ("ada", &[], "-p owners -q high"),
        ("bob", &[], "-p owners"),
        ("bob", &[], "-q high"),
        ("cyril", &[], ""),
        ("cyril", &["@physics"], ""),
        ("@physics", &[], ""),
        ("dora", &[], ""),
        ("dora", &["@chess"], "-p club"),
        ("root", &[], "-p club"),
    ];
    let lines = tries.map(|(owner, groups, options)| {
        format!("{owner} {groups:?} {options}: {}", verdict(&mut world, owner, groups, options))
    });
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn a_queued_job_waits_once_its_owner_has_left_its_account() {
    let mut world = World::from_toml(CLUB);
    let [first, second] = [(); 2].map(|()| world.submit_as("bob", ""));
    world.change_directory(&CLUB.replace(r#"members = ["bob"]"#, "members = []"));
    world.exit(first, 0);
    assert_eq!(world.status(second), "INVALID_ACCOUNT");
    assert!(world.why(second).starts_with("a rule has changed: bob is not a member of account arts"));
    world.change_directory(CLUB);
    assert_eq!(world.status(second), "RUNNING");
}

#[test]
fn a_qos_that_is_granted_for_one_partition_is_used_in_no_other() {
    let mut world = World::from_toml(
        r#"nodes = [{ names = "n1", cpus = 4, memory = "1G" }]
        partitions = [{ name = "main", nodes = "n1", default = true }, { name = "other", nodes = "n1" }]
        qos.high = {}
        accounts.arts.members = []
        users.ada.memberships = [
          { account = "arts", partition = "main", qos = ["+high"] },
          { account = "arts", partition = "other" },
        ]"#,
    );
    assert_eq!(world.refusal("-p other -q high"), "ada may not use QOS high in account arts; name one of normal");
    for partitions in ["main,other", "other,main"] {
        let job = world.submit(&format!("-H -p {partitions} -q high"));
        assert_eq!(world.job(job).spec.request.partitions, ["main".into()] as [PartitionName; 1]);
    }
}
