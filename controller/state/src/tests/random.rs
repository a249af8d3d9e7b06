//! Random commands for the small cluster. Most are plausible, and many are stale or plain wrong.

use std::time::Duration;

use rota_model::policy::{Account, Billing, Edit, Membership, Qos, Record, UsageReset, UserRecord};
use rota_model::*;
use rota_proto::{LEVELS, log, released};

use super::commands::{self, NODES, caller, config, hello, submission};
use crate::command::*;
use crate::digest::Digest;
use crate::{NodeRecord, State};

/// A fixed supply of choices, which lets proptest shrink a failure to few commands.
pub struct Dice(std::iter::Cycle<std::array::IntoIter<u8, 32>>);

impl Dice {
    pub fn new(roll: [u8; 32]) -> Self {
        Self(roll.into_iter().cycle())
    }

    /// The same for a seed on every run.
    pub fn series(seed: u64) -> impl Iterator<Item = Self> {
        let byte = move |roll, position: usize| (Digest(seed).of_words([roll, position as u64, seed, 1]).0 >> 56) as u8;
        (1..).map(move |roll| Self::new(std::array::from_fn(|position| byte(roll, position))))
    }

    fn below(&mut self, bound: u32) -> u32 {
        u32::from(self.0.next().unwrap()) % bound.max(1)
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.below(times) == times - 1
    }

    fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        let position = self.below(items.len() as u32) as usize;
        (!items.is_empty()).then(|| items.swap_remove(position))
    }

    fn one_of<T, const N: usize>(&mut self, items: [T; N]) -> T {
        self.pick(items).unwrap()
    }

    /// As the leader would write it at the state's level.
    pub fn entry(&mut self, state: &State) -> log::LogEntry {
        let time = match self.below(20) {
            18 => state.now() + Seconds(400),
            19 => (state.now() - Seconds(5)).max(Moment::from_millis(1)),
            step => state.now() + Duration::from_millis(100) * step,
        };
        let mut command = self.command(state).encode();
        if state.is_at_old_level() {
            command = released::command(&command).unwrap().into();
        }
        log::LogEntry { time_ms: time.as_millis(), commands: vec![command] }
    }

    pub fn command(&mut self, state: &State) -> Command {
        let once = Once { key: Key(0, self.below(40).into()), fingerprint: self.below(2).into(), age: Duration::ZERO };
        let once = self.one_in(6).then_some(once);
        let (uid, node) = (self.one_of([0, 1000, 1001]), self.one_of(NODES).to_owned());
        let record = state.ledger().node_named(&node).unwrap();
        let action = match self.below(50) {
            // Or all nodes would soon be out of service, and nothing would run.
            _ if !record.takes_jobs() && self.one_in(3) => back_into_service(record),
            _ if !state.is_at_old_level() && self.one_in(10) => self.directory(state),
            _ if !state.is_at_old_level() && self.one_in(5) => self.interruption(state, uid),
            _ if !state.is_at_old_level() && self.one_in(8) => self.heterogeneous(state, uid),
            _ if !state.is_at_old_level() && self.one_in(8) => self.rerun(state),
            0..=7 => Action::Submit(self.submit(state, uid)),
            8..=17 => {
                Action::Plan(Plan { starts: (0..2).filter_map(|_| self.start(state)).collect(), ..Plan::default() })
            }
            18..=24 => self.report(state, node),
            25..=32 => {
                let target = Target { job: self.reference(state), change: self.change(state) };
                let targets = vec![(!self.one_in(20)).then_some(target)];
                Action::ChangeJobs(ChangeJobs {
                    ended_parents: self.ended(state),
                    ..ChangeJobs::new(caller(uid), targets)
                })
            }
            33 | 34 => hello(&node, self.below(4) / 3),
            35 => commands::silence(&node, self.one_of([Liveness::Silent, Liveness::Lost])),
            36 | 37 => {
                use NodeChange::*;
                let change = self.one_of([Drain("x".into()), Resume, Resume, Resume, DeclareDead, Down("x".into())]);
                commands::change_node(&node, change)
            }
            38..=40 => commands::step(state, self.attempt(state), self.one_in(2)),
            41 if self.one_in(2) => {
                Action::CancelMatching(CancelMatching { caller: caller(uid), filter: self.filter() })
            }
            41 => commands::apply_config(Config {
                name: self.one_of(["a", "a", "-"]).into(),
                ..config(2 + self.below(4))
            }),
            42 if !state.is_at_old_level() => self.power(&node),
            42..=44 => self.loan(state, node),
            45..=48 => self.administration(state, uid, node),
            _ => Action::Sweep,
        };
        Command { once, action }
    }

    /// One edit, which may well name what does not exist, or close a cycle.
    fn directory(&mut self, state: &State) -> Action {
        let [account, other] = [(); 2].map(|()| AccountName::from(self.one_of(["lab", "lab", "faculty", "team"])));
        let record = match self.below(4) {
            0 => Record::Qos(Qos::named("high")),
            1 => Record::User(UserRecord { memberships: vec![Membership::of(account)], ..UserRecord::named("alice") }),
            _ => Record::Account(Account { parent: self.one_in(2).then_some(other), ..Account::named(account) }),
        };
        let edit = match state.directory().record(record.name()) {
            Some(before) if self.one_in(4) => Edit::Remove(before),
            Some(before) if !self.one_in(8) => Edit::Replace { before, after: record },
            _ => Edit::Add(record),
        };
        let resets = Vec::from_iter(self.one_in(6).then(|| UsageReset::Account { account: "lab".into() }));
        Action::ChangeDirectory(ChangeDirectory { by: "root".into(), edits: vec![edit], resets })
    }

    /// Some step of a suspension or a preemption, whether or not it is due.
    fn interruption(&mut self, state: &State, uid: u32) -> Action {
        let id = self.attempt(state);
        let node = state.ledger().attempt(id).and_then(|attempt| self.pick(attempt.allocation.nodes()));
        let node = node.map_or("n1", String::as_str);
        match (self.below(8), self.pick(state.jobs().filter(|job| !job.is_running()))) {
            (0, _) => {
                commands::change(uid, self.reference(state), self.one_of([JobChange::Suspend, JobChange::Resume]))
            }
            (1, _) => commands::change(0, JobRef::whole(id.job), self.one_of([JobChange::Suspend, JobChange::Resume])),
            (2, _) => commands::resume(id),
            (3, _) => Action::Plan(Plan { settled: vec![self.below(3).into()], ..Plan::default() }),
            (4 | 5, Some(job)) => {
                let (fate, grace) = (self.one_of([Fate::Cancel, Fate::Requeue, Fate::Suspend]), self.one_in(2));
                let victims = vec![commands::victim(id, fate, grace.then_some(Seconds(2))); self.one_of([1, 1, 2, 0])];
                commands::takeover(state, job.id, node, victims)
            }
            _ => commands::suspended(state, node, id),
        }
    }

    /// Submits a job of two parts, or starts one. Now and then a part is missing.
    fn heterogeneous(&mut self, state: &State, uid: u32) -> Action {
        let given = if self.one_in(8) { 1 } else { 2 };
        let Some(job) = self.pick(state.jobs().filter(|job| job.het_part().is_some() && job.is_ready())) else {
            let specs = (0..given).map(|offset| commands::het_part(offset, 2, self.spec(state))).collect();
            return Action::Submit(Submit { ended_parents: self.ended(state), ..submission(state, uid, specs) });
        };
        let parts = state.het_parts(job).take(given as usize);
        let starts = parts.map(|part| commands::start(state, part.id, self.one_of(NODES), self.below(4))).collect();
        Action::Plan(Plan { starts, ..Plan::default() })
    }

    /// Of one of the latest ids, which may well be unfinished, or never have been that task.
    fn rerun(&mut self, state: &State) -> Action {
        let id = JobId((state.header().last_job_id.0 + 1).saturating_sub(self.below(6).into()));
        let ended = self.ended(state);
        let unfinished = state.jobs().filter_map(|job| state.array(job.submission_id()));
        let array = self.pick(unfinished.chain(&ended)).filter(|_| !self.one_in(4)).cloned();
        let part = array.as_ref().map(|array| {
            let tasks = match self.pick(&array.failed_groups) {
                Some(group) => ArrayTasks::Group(group.clone()),
                None => ArrayTasks::One(self.below(4)),
            };
            ArrayPart { array_id: array.id, tasks }
        });
        let mut rerun = commands::rerun(state, id, part, array);
        rerun.submit = Submit { ended_parents: ended, ..submission(state, 1000, vec![self.spec(state)]) };
        rerun.comebacks[0].ended.attempt = self.below(3);
        Action::Rerun(rerun.into())
    }

    fn filter(&mut self) -> JobFilter {
        JobFilter {
            names: Vec::from_iter(self.one_in(2).then(|| "0".into())),
            states: Vec::from_iter(self.one_in(3).then(|| self.one_of([JobState::Pending, JobState::Running]))),
            nodes: Vec::from_iter(self.one_in(4).then(|| "n1".into())),
            ..JobFilter::default()
        }
    }

    /// The actions that are about neither jobs nor loans.
    fn administration(&mut self, state: &State, uid: u32, node: String) -> Action {
        let (hash, expires) = (vec![self.below(2) as u8], state.now() + Seconds(200 * u64::from(self.below(3))));
        let (host, by) = (HostId { name: node.clone(), is_controller: self.one_in(4) }, "root".to_owned());
        match self.below(12) {
            0 => commands::founding(1, config(1)).next().unwrap(),
            1 => {
                use ReservationChange::*;
                let name = self.one_of(["a", "b", "-"]);
                let mut wanted = Reservation { nodes: vec![node], end: Some(expires), ..Reservation::named(name) };
                if !state.is_at_old_level() {
                    let recurrence = self.one_of(Recurrence::NAMES).1;
                    wanted.repetition = self.one_in(2).then_some(Repetition { recurrence, utc_offset: -3600 });
                    wanted.cpus_per_node = self.one_in(2).then(|| self.below(5));
                }
                let change = self.one_of([Create(wanted.clone()), Update(wanted), Delete(name.into())]);
                Action::ChangeReservation(ChangeReservation { by, change })
            }
            2 => Action::CreateToken(Token { hash, caller: caller(uid), expires, by }),
            3 => Action::RevokeTokens(RevokeTokens { caller: caller(uid), hashes: vec![hash] }),
            4 => Action::Invite(Invite {
                hosts: vec![host],
                terms: Terms { hash, grants: vec!["node".into()], expires },
                by,
            }),
            5 => Action::Join(Join { host, hash, public_key: vec![self.below(2) as u8] }),
            6 => Action::RemoveHosts(RemoveHosts { caller: caller(0), names: vec![node], force: self.one_in(2) }),
            7 => Action::RemoveController(Removal { host, before: self.one_of([Moment::EPOCH, state.now()]) }),
            8 => Action::RaiseLevel(self.below(*LEVELS.end() + 1)),
            9 => Action::Audit(self.below(3).into()),
            10 => Action::Note(Event::new(EventKind::ControllerElected, "", Detail::text("c1 leads"))),
            _ => {
                let phase = self.one_of([RotationPhase::Trusting, RotationPhase::Issuing, RotationPhase::Finished]);
                let (number, (old_authority, new_authority)) = (self.below(3).into(), Default::default());
                Action::Rotate(Rotation {
                    number,
                    phase,
                    old_authority,
                    new_authority,
                    without_silent_nodes: false,
                    by,
                })
            }
        }
    }

    fn power(&mut self, node: &str) -> Action {
        use PowerStep::*;
        let goal = self.one_of([PowerGoal::Stop, PowerGoal::Start, PowerGoal::Reboot, PowerGoal::Reboot]);
        let urgency = self.one_of([Urgency::WhenIdle, Urgency::Soon, Urgency::Now]);
        let after_reboot = self.one_of([AfterReboot::AsBefore, AfterReboot::Resume, AfterReboot::Down]);
        let request = PowerRequest { after_reboot, ..PowerRequest::new(goal, urgency, "x".into()) };
        match self.below(8) {
            0 => commands::change_node(node, NodeChange::CancelReboot),
            1..=2 => commands::change_node(node, NodeChange::Power(request)),
            _ => commands::advance_power(node, self.one_of([Ran, Stop, Off, Start, Reboot, GiveUp])),
        }
    }

    pub fn loan(&mut self, state: &State, node: String) -> Action {
        let loan = state.ledger().node_named(&node).unwrap().status.loan.as_ref();
        if let Some(loan) = loan.filter(|_| !self.one_in(3)) {
            let number = self.one_of([loan.number, loan.number, loan.number, loan.number + 1, 0]);
            let report = LoanReport { number, problem: self.one_in(2).then(|| "x".into()), is_done: !self.one_in(4) };
            return Action::LoanReport(NodeLoanReport { node, report });
        }
        let borrower = self.one_of(["slurm", "slurm", "slurm", "pbs", "-"]).to_owned();
        let change = self.one_of([
            LoanChange::Lend(borrower.clone()),
            LoanChange::Reclaim(Some(borrower.clone())),
            LoanChange::Reclaim(None),
            LoanChange::Share(Sharing { borrower, hold: Seconds(1), problem: None }),
        ]);
        let by = (!self.one_in(3)).then(|| "root".into());
        Action::ChangeLoans(ChangeLoans { by, nodes: vec![node], change, force: self.one_in(4) })
    }

    fn submit(&mut self, state: &State, uid: u32) -> Submit {
        let specs = (0..=self.below(2)).map(|_| self.spec(state)).collect();
        let mut submit = Submit { ended_parents: self.ended(state), ..submission(state, uid, specs) };
        if self.one_in(6) {
            (submit.total, submit.offset) = (3, self.below(3));
        }
        if self.one_in(4) {
            submit.files.clear();
        }
        submit
    }

    fn spec(&mut self, state: &State) -> JobSpec {
        use Requeue::*;
        let array = match self.below(9) {
            0 | 1 => commands::array(0..4).array,
            2 => commands::array((0..20).map(|index| index * index + self.below(2))).array,
            _ => None,
        };
        let follows = Request { time_follows_partition: true, ..Request::default() };
        let deadline = (!state.is_at_old_level() && self.one_in(6)).then(|| state.now() + Seconds(62));
        JobSpec {
            name: self.below(2).to_string(),
            kind: if array.is_none() && self.one_in(6) { JobKind::Interactive } else { JobKind::Batch },
            array: array.map(|array| ArraySpec { throttle: self.below(3), ..array }),
            dependencies: self.one_in(2).then(|| self.dependencies(state)),
            requeue: self.one_of([OnRequest, Never, OnNodeFailure, AfterNodeFailure]),
            begin: self.one_in(8).then(|| state.now() + Seconds(1)),
            account: self.one_in(3).then(|| "lab".into()),
            request: Request { deadline, ..if self.one_in(3) { follows } else { Request::default() } },
            mail: self.one_in(4).then(Mail::default),
            timetable: (!state.is_at_old_level() && self.one_in(6)).then(commands::hourly),
            ..JobSpec::default()
        }
    }

    fn dependencies(&mut self, state: &State) -> Dependencies {
        use ConditionKind::*;
        let conditions = (0..=self.below(3)).map(|_| {
            let JobRef { id: job, indices } = self.reference(state);
            let has_task =
                |index| state.array(job).map_or(!state.is_unfinished(job), |array| array.indices.contains(index));
            let index = indices.first().filter(|&index| has_task(index));
            let kind = self.one_of([AfterAny, After, AfterOk, AfterNotOk, AfterCorresponding, Singleton]);
            Condition { kind, job, index, delay: Seconds(self.below(2).into()), ..Condition::default() }
        });
        Dependencies {
            conditions: conditions.collect(),
            any: self.one_in(3),
            keep_if_unsatisfiable: Some(self.one_in(3)),
        }
    }

    /// What intake would find in the history, for the latest jobs.
    fn ended(&mut self, state: &State) -> Vec<ArraySummary> {
        let outcome = Some(Outcome::of_exit(self.below(3) as i32 / 2, 0));
        let latest = (1..=state.header().last_job_id.0).rev().take(6).map(JobId);
        let gone = latest.filter(|&id| !state.is_unfinished(id) && !state.is_provisional(id));
        let summary = |id: JobId| {
            let plain = ArraySummary { outcome: outcome.clone(), ..ArraySummary::new(id, String::new(), Uid(1000)) };
            match id.0 % 2 {
                0 => ArraySummary { indices: (0..5).collect(), failed_tasks: [1u32, 4].into_iter().collect(), ..plain },
                _ => plain,
            }
        };
        gone.map(summary).collect()
    }

    fn reference(&mut self, state: &State) -> JobRef {
        let must_run = self.one_in(3);
        let jobs = state.jobs().filter(|job| job.is_running() || !must_run);
        let live = self.pick(jobs.flat_map(|job| [job.submission_id(), job.id])).filter(|_| !self.one_in(4));
        let id = live.unwrap_or_else(|| JobId((state.header().last_job_id.0 + 1).saturating_sub(self.below(8).into())));
        let count = self.one_of([0, 0, 0, 0, 1, 1, 3]);
        JobRef { id, indices: (0..count).map(|_| self.below(5)).collect() }
    }

    fn change(&mut self, state: &State) -> JobChange {
        let update = JobUpdate {
            name: self.one_in(2).then(|| self.below(2).to_string()),
            time_limit: if self.one_in(2) {
                TimeLimit::new(Seconds(self.below(100).into()))
            } else {
                TimeLimit::Unstated
            },
            dependencies: self.one_in(3).then(|| self.dependencies(state)),
            nice: self.one_in(2).then_some(5),
            throttle: self.one_in(6).then_some(1),
            stdout: self.one_in(6).then(|| "out".into()),
            qos: (!state.is_at_old_level() && self.one_in(4)).then(|| "high".into()),
            ..JobUpdate::default()
        };
        let requeue = JobChange::Requeue(RequeueJob { hold: self.one_in(3) });
        let others = [JobChange::Signal(Signal::default()), JobChange::Finish(Outcome::new(JobState::Running))];
        let others = [self.one_of(others), JobChange::CancelStep(0), JobChange::Update(update.into())];
        self.pick([JobChange::Cancel, JobChange::Hold, JobChange::Release, requeue].into_iter().chain(others)).unwrap()
    }

    /// It looks at no node's use, as a faulty scheduler would not.
    fn start(&mut self, state: &State) -> Option<Start> {
        let is_careful = !self.one_in(5);
        let job = self.pick(state.jobs().filter(|job| job.is_ready() || !is_careful))?;
        let shares = (0..=self.below(4) / 3).map(|_| {
            let share = commands::start(state, job.id, self.one_of(NODES), self.below(5)).allocation.shares.remove(0);
            let boot_id = if is_careful { share.boot_id.clone() } else { "0".into() };
            let gpus = self.one_in(4).then_some(0).into_iter().collect();
            Share { boot_id, gpus, memory: Bytes(self.below(5).into()), ..share }
        });
        let mut start = commands::start(state, job.id, "n1", 0);
        start.allocation.shares = shares.collect();
        start.allocation.licences.extend(self.one_in(3).then(|| ("matlab".into(), 1)));
        start.index = job.array.as_ref().and_then(|part| self.pick(part.indices().iter()));
        if !state.is_at_old_level() && self.one_in(3) {
            start.allocation.billing = Some(Billing { units: 2500, usage_factor: 500 });
            start.cut_to = self.one_in(2).then_some(Seconds(30));
        }
        if !state.is_at_old_level() {
            for share in &mut start.allocation.shares {
                (share.jobs_per_cpu, share.is_for_one_user) = (self.below(4), self.one_in(8));
            }
        }
        Some(start)
    }

    fn attempt(&mut self, state: &State) -> AttemptId {
        self.pick(state.ledger().attempts()).map_or(AttemptId { job: JobId(1), attempt: 0 }, |attempt| attempt.id)
    }

    fn report(&mut self, state: &State, any_node: String) -> Action {
        let id = self.attempt(state);
        let node = state.ledger().attempt(id).and_then(|attempt| self.pick(attempt.allocation.nodes()));
        let outcome = Outcome { signal: self.one_of([0, 0, 9]), ..Outcome::of_exit(self.below(2) as i32, 0) };
        let usage = self.one_in(2).then_some(Usage { user_cpu: Duration::from_secs(1), ..Usage::default() });
        let report = match self.below(24) {
            0 => Report::Fault("a disk".into()),
            1 | 2 => Report::Started(id, vec![AppliedLimit { name: "AS".into(), soft: 1, origin: LimitOrigin::Node }]),
            3..=8 => Report::StepEnded(id, StepEnded { step: self.below(2), outcome, usage }),
            _ => {
                let requeue = self.one_in(6).then(|| RequeueJob { hold: self.one_in(2) });
                Report::Ended(id, Ended { usage, requeue, unstarted: self.one_in(6), ..Ended::new(outcome) })
            }
        };
        commands::report(node.unwrap_or(&any_node), report)
    }
}

/// The next step that gets a node to take jobs again.
fn back_into_service(record: &NodeRecord) -> Action {
    let node = record.name().to_owned();
    match &record.status.loan {
        Some(loan) if loan.phase == LoanPhase::Closing => {
            let report = LoanReport { number: loan.number, is_done: true, problem: None };
            Action::LoanReport(NodeLoanReport { node, report })
        }
        Some(_) => {
            let change = LoanChange::Reclaim(None);
            Action::ChangeLoans(ChangeLoans { by: Some("root".into()), nodes: vec![node], change, force: false })
        }
        None if let Some(PowerPhase::Stopping | PowerPhase::Rebooting) = record.power_phase() => {
            commands::advance_power(&node, PowerStep::GiveUp)
        }
        None if record.drain().is_some() => commands::change_node(&node, NodeChange::Resume),
        None => hello(&node, record.boot_id().parse().unwrap()),
    }
}
