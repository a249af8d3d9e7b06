//! Random commands for a small cluster. Most are plausible, and many are stale or plain wrong.

use rota_proto::log::command::Action;
use rota_proto::log::{self, Caller, Command, Family, File, Once, Start, Submit};
use rota_proto::*;

use crate::{JobId, State, request_hash};

const NODES: [&str; 3] = ["n1", "n2", "n3"];

fn config(cpus: u32) -> Config {
    let nodes = NodeGroup {
        names: NODES.map(String::from).into(),
        cpus,
        memory_bytes: 8,
        gpus: vec![String::new()],
        ..Default::default()
    };
    let partition = Partition { name: "main".into(), all_nodes: true, ..Partition::default() };
    Config {
        name: "test".into(),
        nodes: vec![nodes],
        partitions: vec![partition],
        licences: [("matlab".into(), 2)].into(),
        ..Default::default()
    }
}

fn hello(node: &str, boot: u64) -> Action {
    Action::Hello(log::NodeHello {
        node: node.into(),
        facts: Some(NodeFacts {
            boot_id: boot.to_string(),
            unknown_users: (1000..1000 + boot as u32).collect(),
            ..Default::default()
        }),
    })
}

fn caller(uid: u32) -> Option<Caller> {
    Some(Caller {
        user: Some(User { uid, name: uid.to_string(), ..User::default() }),
        is_administrator: uid == 0,
        origin: String::new(),
    })
}

pub fn founding(level: u32) -> impl Iterator<Item = Action> {
    let found = log::Found { cluster_id: "id".into(), level, format: 1, config: Some(config(4)) };
    [Action::Found(found)].into_iter().chain(NODES.map(|node| hello(node, 0)))
}

pub fn submission(state: &State, uid: u32, specs: Vec<JobSpec>) -> Submit {
    let mut packer = crate::Packer::default();
    specs.into_iter().for_each(|spec| packer.add(spec, [(); 2].map(|()| vec![0; 32].into())));
    Submit {
        caller: caller(uid),
        config_revision: state.header().config_revision,
        files: vec![File { hash: vec![0; 32], content: "true".into() }],
        ..packer.take()
    }
}

/// A fixed supply of choices, which lets proptest shrink a failure to few commands.
pub struct Dice(std::iter::Cycle<std::array::IntoIter<u8, 32>>);

impl Dice {
    pub fn new(roll: [u8; 32]) -> Self {
        Self(roll.into_iter().cycle())
    }

    fn below(&mut self, bound: u64) -> u64 {
        u64::from(self.0.next().unwrap()) % bound.max(1)
    }

    fn one_in(&mut self, times: u64) -> bool {
        self.below(times) == times - 1
    }

    fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        let position = self.below(items.len() as u64) as usize;
        (!items.is_empty()).then(|| items.swap_remove(position))
    }

    pub fn time(&mut self, state: &State) -> u64 {
        match self.below(20) {
            18 => state.now() + 400_000,
            19 => state.now().saturating_sub(5000),
            step => state.now() + step * 100,
        }
    }

    pub fn command(&mut self, state: &State) -> Command {
        let (key_low, fingerprint) = (self.below(6), self.below(2));
        let once = self.one_in(6).then_some(Once { key_high: 0, key_low, fingerprint, age_ms: 0 });
        let (uid, node) = (self.pick([0, 1000, 1001]).unwrap(), self.pick(NODES).unwrap().to_owned());
        let action = match self.below(40) {
            0..=7 => Action::Submit(self.submit(state, uid)),
            8..=15 => Action::Plan(log::Plan {
                starts: (0..2).filter_map(|_| self.start(state)).collect(),
                promised: Vec::new(),
            }),
            16..=20 => Action::Report(self.report(state)),
            21..=25 => {
                let target = log::Target { job: Some(self.reference(state)), change: Some(self.change(state)) };
                Action::ChangeJobs(log::ChangeJobs {
                    caller: caller(uid),
                    targets: vec![target],
                    ended_parents: self.ended(state),
                })
            }
            26 => hello(&node, self.below(2)),
            27 => Action::Silence(log::NodeSilence { node, liveness: 2 + self.below(2) as i32 }),
            28 => {
                use change_nodes_request::Action::*;
                let action = self.pick([
                    Drain("x".into()),
                    Resume(Done {}),
                    Resume(Done {}),
                    DeclareDead(Done {}),
                    Down("x".into()),
                ]);
                Action::ChangeNodes(log::ChangeNodes {
                    caller: caller(0),
                    request: Some(ChangeNodesRequest { nodes: vec![node], action }),
                })
            }
            29 => Action::StartStep(self.step(state)),
            30 if self.one_in(2) => {
                let filter = self.one_in(2).then(|| JobFilter { names: vec!["0".into()], ..JobFilter::default() });
                Action::CancelMatching(log::CancelMatching { caller: caller(uid), filter })
            }
            30 => Action::ApplyConfig(rota_proto::log::ApplyConfig {
                by: "root".into(),
                request: Some(ApplyConfigRequest { config: Some(config(2 + self.below(4) as u32)), if_revision: None }),
            }),
            31..=35 => self.loan(state, node),
            36..=38 => self.administration(state, uid, node),
            _ => Action::Sweep(Done {}),
        };
        Command { once, action: Some(action) }
    }

    /// The actions that are about neither jobs nor loans.
    fn administration(&mut self, state: &State, uid: u32, node: String) -> Action {
        let (hash, expires_ms) = (vec![self.below(3) as u8], state.now() + self.below(3) * 2000);
        let host = HostId { name: node.clone(), is_controller: self.one_in(4) };
        match self.below(12) {
            0 => Action::Found(log::Found { config: Some(config(1)), ..log::Found::default() }),
            1 => {
                use change_reservation_request::Action::*;
                let wanted =
                    Reservation { name: node.clone(), nodes: vec![node], end_ms: expires_ms, ..Default::default() };
                let action = self.pick([Create(wanted.clone()), Update(wanted.clone()), Delete(wanted.name)]);
                let request = Some(ChangeReservationRequest { action });
                Action::ChangeReservation(log::ChangeReservation { by: "root".into(), request })
            }
            2 => Action::CreateToken(log::Token { hash, caller: caller(uid), expires_ms, by: "root".into() }),
            3 => Action::RevokeTokens(log::RevokeTokens { caller: caller(uid), hashes: vec![hash] }),
            4 => {
                let terms = Some(log::Terms { hash, grants: vec!["node".into()], expires_ms });
                Action::Invite(log::Invite { hosts: vec![host], terms, by: "root".into() })
            }
            5 => Action::Join(log::Join { host: Some(host), hash, public_key: vec![self.below(2) as u8] }),
            6 => {
                let request = Some(RemoveHostsRequest { names: vec![node], force: self.one_in(2) });
                Action::RemoveHosts(log::RemoveHosts { caller: caller(0), request })
            }
            7 => Action::RemoveController(Removal { host: Some(host), before_ms: self.below(2) * state.now() }),
            8 => Action::RaiseLevel(self.below(u64::from(*LEVELS.end()) + 1) as u32),
            9 => Action::Audit(self.below(3)),
            10 => Action::Note(Event::new(EventKind::ControllerElected, "", "c1 leads")),
            _ => Action::Rotate(Rotation { number: self.below(3), phase: self.below(3) as i32, ..Rotation::default() }),
        }
    }

    pub fn loan(&mut self, state: &State, node: String) -> Action {
        use change_loans_request::Action::*;
        let loan = state.ledger().node_named(&node).unwrap().status.loan.as_ref();
        if let Some(loan) = loan.filter(|_| !self.one_in(3)) {
            let (number, problem) = (loan.number + self.below(5) / 4, "x".repeat(self.below(2) as usize));
            let report = Some(LoanReport { number, problem, is_done: !self.one_in(4) });
            return Action::LoanReport(log::NodeLoanReport { node, report });
        }
        let borrower = self.pick(["slurm", "slurm", "slurm", "pbs", ""]).unwrap().to_owned();
        let action = self.pick([
            Lend(borrower.clone()),
            Reclaim(borrower.clone()),
            Share(Sharing { borrower, hold_seconds: 1, problem: String::new() }),
        ]);
        let (by, request) = (
            self.pick(["root", "root", ""]).unwrap().into(),
            ChangeLoansRequest { nodes: vec![node], action, force: self.one_in(4) },
        );
        Action::ChangeLoans(log::ChangeLoans { by, request: Some(request) })
    }

    fn submit(&mut self, state: &State, uid: u32) -> Submit {
        let specs = (0..=self.below(2)).map(|_| JobSpec {
            name: self.below(2).to_string(),
            array: self.one_in(3).then(|| ArraySpec {
                indices: vec![IndexRange { first: 0, last: 3, step: 1 }],
                throttle: self.below(3) as u32,
            }),
            dependencies: self.one_in(2).then(|| self.dependencies(state)),
            requeue: self.below(4) as i32,
            begin_ms: if self.one_in(8) { state.now() + 1000 } else { 0 },
            ..JobSpec::default()
        });
        let mut submit = submission(state, uid, specs.collect());
        submit.ended_parents = self.ended(state);
        if self.one_in(6) {
            (submit.total, submit.offset) = (3, self.below(3) as u32);
        }
        if self.one_in(4) {
            submit.files.clear();
        }
        submit
    }

    fn dependencies(&mut self, state: &State) -> Dependencies {
        let conditions = (0..=self.below(2)).map(|_| {
            let JobRef { id, indices } = self.reference(state);
            let index = indices.first().map(|range| range.first).filter(|_| state.array(JobId(id)).is_some());
            Condition { kind: self.below(6) as i32, job: id, index, ..Condition::default() }
        });
        Dependencies {
            conditions: conditions.collect(),
            any: self.one_in(3),
            keep_if_unsatisfiable: Some(self.one_in(3)),
        }
    }

    /// What intake would find in the history.
    fn ended(&mut self, state: &State) -> Vec<Family> {
        let outcome = Outcome::new(if self.one_in(3) { JobState::Failed } else { JobState::Completed }, "");
        let gone = (1..=state.header().last_job_id)
            .filter(|&id| !state.is_unfinished(JobId(id)) && !state.is_provisional(JobId(id)));
        gone.map(|id| Family { id, outcome: Some(outcome.clone()), ..Family::default() }).collect()
    }

    fn reference(&mut self, state: &State) -> JobRef {
        let live = self.pick(state.jobs().map(|job| job.family().0)).filter(|_| !self.one_in(4));
        let id = live.unwrap_or_else(|| self.below(state.header().last_job_id + 2));
        JobRef { id, indices: Vec::from_iter(self.one_in(3).then(|| IndexRange::single(self.below(4) as u32))) }
    }

    fn change(&mut self, state: &State) -> JobChange {
        use job_change::Action::*;
        let update = JobUpdate {
            name: self.one_in(2).then(|| self.below(2).to_string()),
            time_limit_seconds: self.one_in(2).then(|| self.below(100)),
            dependencies: self.one_in(3).then(|| self.dependencies(state)),
            nice: self.one_in(2).then_some(5),
            ..JobUpdate::default()
        };
        let requeue = Requeue(RequeueJob { hold: self.one_in(3) });
        let signal = Signal(rota_proto::Signal::default());
        JobChange {
            action: self.pick([
                Cancel(Done {}),
                Hold(Done {}),
                Release(Done {}),
                requeue,
                signal,
                CancelStep(0),
                Update(update),
            ]),
        }
    }

    /// It looks at no node's use, as a faulty scheduler would not.
    fn start(&mut self, state: &State) -> Option<Start> {
        let is_careful = !self.one_in(5);
        let job = self.pick(state.jobs().filter(|job| job.is_ready() || !is_careful))?;
        let shares = (0..=self.below(4) / 3).map(|_| {
            let node = state.ledger().node_named(self.pick(NODES).unwrap()).unwrap();
            Share {
                node: node.name().into(),
                boot_id: if is_careful { node.status.facts().boot_id.clone() } else { "0".into() },
                tasks: vec![1],
                cpus: vec![self.below(5) as u32],
                gpus: Vec::from_iter(self.one_in(4).then_some(0)),
                memory_bytes: self.below(5),
                ..Share::default()
            }
        });
        let mut allocation = Allocation { partition: "main".into(), shares: shares.collect(), ..Allocation::default() };
        allocation.licences.extend(self.one_in(3).then(|| ("matlab".into(), 1)));
        let index = job.tasks.as_ref().and_then(|tasks| self.pick(tasks.indices.iter()));
        Some(Start {
            job: job.id.0,
            attempt: job.restarts,
            index,
            allocation: Some(allocation),
            request_hash: request_hash(job.request()),
        })
    }

    fn report(&mut self, state: &State) -> log::NodeReport {
        let Some(attempt) = self.pick(state.ledger().attempts()) else { return log::NodeReport::default() };
        let outcome = Some(Outcome { exit_code: self.below(2) as i32, ..Outcome::default() });
        let event = match self.one_in(4) {
            true => report::Event::StepEnded(StepEnded { step: 0, outcome, usage: None }),
            false => {
                let requeue = self.one_in(6).then(|| RequeueJob { hold: self.one_in(2) });
                report::Event::Ended(Ended { outcome, requeue, unstarted: self.one_in(6), ..Ended::default() })
            }
        };
        let node = self.pick(&attempt.allocation.shares).unwrap().node.clone();
        log::NodeReport { node, report: Some(Report { id: Some(attempt.id), event: Some(event) }) }
    }

    fn step(&mut self, state: &State) -> log::StartStep {
        let Some(attempt) = self.pick(state.ledger().attempts()) else { return log::StartStep::default() };
        let share =
            |share: &Share| StepShare { node: share.node.clone(), cpus: share.cpus.clone(), ..StepShare::default() };
        let step = Step {
            shares: attempt.allocation.shares.iter().map(share).collect(),
            overlap: self.one_in(2),
            ..Step::default()
        };
        log::StartStep { id: Some(attempt.id), step: Some(step) }
    }
}
