//! A small cluster, and the commands from which the tests make their logs.

use std::time::Duration;

use rota_model::policy::{Account, Edit, Record};
use rota_model::*;

use crate::command::*;
use crate::{Packer, State, request_hash};

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// The time between two entries of `run`.
pub const STEP: Duration = Duration::from_secs(10);

pub fn run(state: &mut State, action: Action) -> Reply {
    state.apply(Entry { time: state.now() + STEP, commands: vec![Ok(action.into())] }).0.remove(0)
}

pub fn run_once(state: &mut State, once: Once, action: Action) -> Reply {
    let commands = vec![Ok(Command { once: Some(once), action })];
    state.apply(Entry { time: state.now() + STEP, commands }).0.remove(0)
}

/// Sweeps until no work is left, with the clock standing still.
pub fn settle(state: &mut State) {
    while state.has_deferred_work() {
        state.apply(Entry { time: state.now(), commands: vec![Ok(Action::Sweep.into())] });
    }
}

pub fn founded() -> State {
    founded_at(*rota_proto::LEVELS.end())
}

pub fn founded_at(level: u32) -> State {
    let mut state = State::default();
    founding(level, config(4)).for_each(|action| drop(run(&mut state, action).unwrap()));
    state
}

pub fn founding(level: u32, config: Config) -> impl Iterator<Item = Action> {
    let found = Found { cluster_id: "id".into(), level, format: 1, config: config.into(), half_life: None };
    [Action::Found(found)].into_iter().chain(NODES.map(|node| hello(node, 0)))
}

pub fn config(cpus: u32) -> Config {
    let (names, gpus) = (NODES.map(String::from).into(), vec![String::new()]);
    Config {
        name: "test".into(),
        nodes: vec![NodeGroup { names, cpus, memory: Bytes(8), gpus, ..NodeGroup::default() }],
        partitions: vec![Partition { all_nodes: true, default_time: Some(Seconds(60)), ..Partition::named("main") }],
        licences: [("matlab".into(), 2)].into(),
        ..Config::default()
    }
}

pub fn apply_config(config: Config) -> Action {
    Action::ApplyConfig(ApplyConfig::new("root", config.into()))
}

pub fn change_directory(edits: Vec<Edit>) -> Action {
    Action::ChangeDirectory(ChangeDirectory { by: "root".into(), edits, resets: Vec::new() })
}

pub fn hello(node: &str, boot: u32) -> Action {
    let unknown_users = (1000..1000 + boot).map(Uid).collect();
    let facts = NodeFacts { boot_id: boot.to_string(), unknown_users, ..NodeFacts::default() };
    Action::Hello(NodeHello { node: node.into(), facts })
}

pub fn caller(uid: u32) -> Caller {
    let name = ["root", "alice", "bob"][uid.saturating_sub(999) as usize].into();
    let user = User { uid: Uid(uid), gid: uid, groups: Vec::new(), name };
    Caller { is_administrator: uid == 0, ..Caller::new(user) }
}

pub fn submission(state: &State, uid: u32, specs: Vec<JobSpec>) -> Submit {
    let mut packer = Packer::default();
    for spec in specs {
        let files = (spec.kind == JobKind::Batch).then_some([[0; 32]; 2]);
        packer.add(spec, files);
    }
    let files = vec![File { hash: [0; 32], content: "true".into() }];
    Submit { files, ..packer.take(caller(uid), state.header().config_revision) }
}

/// Of alice's job, or of one task, whose first attempt has ended.
pub fn rerun(state: &State, id: JobId, array: Option<ArrayPart>, ended_array: Option<ArraySummary>) -> Rerun {
    Rerun {
        by: "alice".into(),
        submit: submission(state, 1000, vec![JobSpec::default()]),
        comebacks: vec![Comeback { ended: AttemptId { job: id, attempt: 0 }, array, outcome: Outcome::of_exit(1, 0) }],
        ended_array,
        reruns: state.header().reruns,
    }
}

pub fn task(array_id: JobId, index: u32) -> Option<ArrayPart> {
    Some(ArrayPart { array_id, tasks: ArrayTasks::One(index) })
}

pub fn array(indices: impl IntoIterator<Item = u32>) -> JobSpec {
    let ranges = indices.into_iter().collect::<Indices>().ranges().collect();
    JobSpec { array: Some(ArraySpec { ranges, throttle: 0 }), ..JobSpec::default() }
}

pub fn hourly() -> Box<Timetable> {
    Timetable { times: "@hourly".into(), zone: "UTC0".into(), line: 1 }.into()
}

pub fn het_part(offset: u32, count: u32, mut spec: JobSpec) -> JobSpec {
    spec.request.terms.het_part = Some(HetPart { leader: JobId(0), offset, count });
    JobSpec { array: None, kind: if offset == 0 { spec.kind } else { JobKind::Standing }, ..spec }
}

pub fn after(kind: ConditionKind, parents: impl IntoIterator<Item = (JobId, Option<u32>)>) -> Option<Dependencies> {
    let conditions = parents.into_iter().map(|(job, index)| Condition { kind, job, index, ..Condition::default() });
    Some(Dependencies { conditions: conditions.collect(), ..Dependencies::default() })
}

pub fn change(uid: u32, job: JobRef, change: JobChange) -> Action {
    let targets = vec![Some(Target { job, change })];
    Action::ChangeJobs(ChangeJobs::new(caller(uid), targets))
}

/// Gives the job, or the first of its tasks, one CPU of a node.
pub fn start(state: &State, id: JobId, node: &str, cpu: u32) -> Start {
    let job = state.job(id).unwrap();
    let boot_id = state.ledger().node_named(node).unwrap().boot_id().into();
    let share =
        Share { node: node.into(), boot_id, tasks: vec![1], cpus: [cpu].into_iter().collect(), ..Share::default() };
    Start {
        job: id,
        attempt: job.restarts,
        index: job.array.as_ref().and_then(ArrayPart::first),
        allocation: Allocation::new("main", Moment::EPOCH, vec![share]),
        request_hash: request_hash(job.request()),
        time_limit: None,
        cut_to: None,
        overdue_from: Some(job.submitted),
    }
}

pub fn plan(start: Start) -> Action {
    Action::Plan(Plan { starts: vec![start], ..Plan::default() })
}

/// The preemptor is to get the first CPU of `node`.
pub fn takeover(state: &State, preemptor: JobId, node: &str, victims: Vec<Victim>) -> Action {
    let Start { job, request_hash, allocation, .. } = start(state, preemptor, node, 0);
    let preemptor = Preemptor { number: 0, job, request_hash, allocation, cut_to: None };
    Action::Plan(Plan { takeovers: vec![Takeover { preemptor, victims }], ..Plan::default() })
}

pub fn victim(id: AttemptId, fate: Fate, grace: Option<Seconds>) -> Victim {
    Victim { id, fate, grace, warning: Some(Signal { number: 15, ..Signal::default() }) }
}

pub fn resume(id: AttemptId) -> Action {
    Action::Plan(Plan { resumes: vec![id], ..Plan::default() })
}

/// For the attempt's present suspension, if it has one.
pub fn suspended(state: &State, node: &str, id: AttemptId) -> Action {
    let number = state.ledger().attempt(id).and_then(|attempt| attempt.suspension()).map_or(0, |it| it.number);
    report(node, Report::Suspended(id, number))
}

/// A step on all of the attempt's CPUs.
pub fn step(state: &State, id: AttemptId, overlap: bool) -> Action {
    let share =
        |share: &Share| StepShare { node: share.node.clone(), cpus: share.cpus.clone(), ..StepShare::default() };
    let shares = state.ledger().attempt(id).iter().flat_map(|attempt| &attempt.allocation.shares).map(share).collect();
    Action::StartStep(StartStep { id, step: Step::planned(String::new(), shares, 1, overlap) })
}

pub fn report(node: &str, report: Report) -> Action {
    Action::Report(NodeReport { node: node.into(), report })
}

pub fn exit(node: &str, id: AttemptId, exit_code: i32) -> Action {
    report(node, Report::Ended(id, Ended::new(Outcome::of_exit(exit_code, 0))))
}

pub fn step_exit(node: &str, id: AttemptId, step: u32) -> Action {
    report(node, Report::StepEnded(id, StepEnded { step, outcome: Outcome::of_exit(0, 0), usage: None }))
}

pub fn change_node(node: &str, change: NodeChange) -> Action {
    Action::ChangeNodes(ChangeNodes { caller: caller(0), nodes: vec![node.into()], change })
}

pub fn advance_power(node: &str, step: PowerStep) -> Action {
    Action::AdvancePower(AdvancePower { nodes: vec![node.into()], step, before: u64::MAX, problem: None })
}

pub fn silence(node: &str, liveness: Liveness) -> Action {
    Action::Silence(NodeSilence { node: node.into(), liveness })
}

/// One of each action that names no job, in an order in which each but the first is accepted.
pub fn administration() -> Vec<Action> {
    let (root, host) = (|| "root".to_owned(), || HostId { name: "login".into(), is_controller: false });
    let (hash, expires) = (|| vec![1], Moment::from_millis(1 << 40));
    let reservation = Reservation { nodes: vec!["n3".into()], ..Reservation::named("course") };
    let lend = LoanChange::Lend("slurm".into());
    let problem = LoanReport { number: 0, is_done: false, problem: Some("no hook".into()) };
    let (old_authority, new_authority) = Default::default();
    let phase = RotationPhase::Trusting;
    vec![
        founding(3, config(4)).next().unwrap(),
        hello("n3", 1),
        change_node("n3", NodeChange::Drain("a fan".into())),
        Action::ChangeLoans(ChangeLoans { by: Some(root()), nodes: vec!["n3".into()], change: lend, force: false }),
        Action::LoanReport(NodeLoanReport { node: "n3".into(), report: problem }),
        silence("n3", Liveness::Silent),
        advance_power("n2", PowerStep::Stop),
        Action::ChangeReservation(ChangeReservation { by: root(), change: ReservationChange::Create(reservation) }),
        apply_config(Config { administrators: vec!["bob".into()], ..config(4) }),
        change_directory(vec![Edit::Add(Record::Account(Account::named("lab")))]),
        Action::CreateToken(Token { hash: hash(), caller: caller(1000), expires, by: root() }),
        Action::RevokeTokens(RevokeTokens { caller: caller(0), hashes: vec![hash()] }),
        Action::Invite(Invite {
            hosts: vec![host()],
            terms: Terms { hash: hash(), grants: Vec::new(), expires },
            by: root(),
        }),
        Action::Join(Join { host: host(), hash: hash(), public_key: vec![2] }),
        Action::RemoveHosts(RemoveHosts { caller: caller(0), names: vec!["n3".into()], force: false }),
        Action::RemoveController(Removal {
            host: HostId { name: "c2".into(), is_controller: true },
            before: Moment::EPOCH,
        }),
        Action::Rotate(Rotation {
            number: 1,
            phase,
            old_authority,
            new_authority,
            without_silent_nodes: false,
            by: root(),
        }),
        Action::Note(Event::new(EventKind::ControllerElected, "", Detail::text("c1 leads"))),
        Action::Audit(1),
        Action::RaiseLevel(3),
        Action::Sweep,
    ]
}
