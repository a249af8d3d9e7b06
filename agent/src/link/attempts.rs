//! What an agent makes of the leader's orders and its supervisors' reports. Events in, actions out; no I/O.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rota_model::{
    Assignment, AttemptId, Ended, Job, JobFiles, JobState, LoanOrder, LoanPhase, Outcome, Report, StepEnded,
};
use rota_proto::convert::read;
use rota_proto::share_runs::unfold;
use rota_proto::{FILES_SLOTS, LEVELS, Order, order};
use rota_supervisor::spool::Term;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Comes before anything else that the term's first order causes.
    SaveTerm(Term),
    Send(Report),
    Start(Assignment),
    Instruct(Assignment),
    /// Kill what is left of it, drop its record, and then call [`AttemptTable::dropped`].
    Drop(AttemptId),
    Reboot(u64),
}

pub struct AttemptTable {
    node: String,
    boot_id: String,
    term: Term,
    attempts: BTreeMap<AttemptId, Held>,
    /// Not started yet, since attempts that were given up may still use what these have been given.
    waiting: BTreeMap<AttemptId, Assignment>,
    /// How many attempts are being dropped and have not ended.
    dying: usize,
    /// The latest, until it is taken.
    loan: Option<LoanOrder>,
    /// By slot. The leader decides what is kept, and for how long.
    files: BTreeMap<u32, JobFiles>,
}

/// What a new leader has to be told of an attempt.
#[derive(Default)]
struct Held {
    /// Its start, and then its end in place of that.
    latest: Option<Report>,
    steps: BTreeMap<u32, StepEnded>,
    /// The number of the last suspension that it has followed.
    suspension: Option<u64>,
    dropping: bool,
}

impl Held {
    fn has_ended(&self) -> bool {
        matches!(self.latest, Some(Report::Ended(..)))
    }

    fn is_dying(&self) -> bool {
        self.dropping && !self.has_ended()
    }
}

impl AttemptTable {
    pub fn new(node: String, boot_id: String, term: Term, started: &[AttemptId]) -> Self {
        let attempts = started.iter().map(|&id| (id, Held::default())).collect();
        Self { node, boot_id, term, attempts, waiting: BTreeMap::new(), dying: 0, loan: None, files: BTreeMap::new() }
    }

    /// The attempts for the hello of a new stream. The leader assigns all others anew.
    pub fn list_for_hello(&mut self) -> Vec<AttemptId> {
        self.waiting.clear();
        self.files.clear();
        self.attempts.keys().copied().collect()
    }

    /// Fails for an order from a deposed leader.
    pub fn obey(&mut self, Order { epoch, term, order, files_slot, share_runs }: Order) -> Result<Vec<Action>> {
        let term = Term { epoch, number: term };
        ensure!(term >= self.term, "it gives orders for {term:?}, and {:?} has begun", self.term);
        let mut actions = Vec::new();
        if std::mem::replace(&mut self.term, term) < term {
            actions.push(Action::SaveTerm(term));
        }
        match order {
            Some(order::Order::Welcome(welcome)) => {
                actions.extend(read::<Vec<_>, _>(welcome.forget)?.into_iter().filter_map(|id| self.forget(id)));
                actions.extend(self.reports().map(Action::Send));
                self.loan = Some(LoanOrder::default());
            }
            Some(order::Order::Loan(order)) => self.loan = Some(read(order)?),
            Some(order::Order::Reboot(number)) => actions.push(Action::Reboot(number)),
            Some(order::Order::Assignment(assignment)) => {
                let mut assignment: Assignment = read(assignment)?;
                assignment.files = self.keep_or_fetch(files_slot, assignment.files);
                if let Some(allocation) = assignment.job.as_mut().and_then(|job| job.allocation.as_mut())
                    && let [own] = &allocation.shares[..]
                    && !share_runs.is_empty()
                {
                    allocation.shares = unfold(&share_runs, own)?;
                }
                actions.extend(self.assign(assignment));
            }
            Some(order::Order::DropFiles(_)) => self.files.clear(),
            Some(order::Order::Forget(id)) => actions.extend(self.forget(read(id)?)),
            Some(order::Order::Sample(_)) => {}
            Some(order::Order::Heartbeat(_) | order::Order::Directory(_) | order::Order::Certificate(_)) | None => {}
        }
        Ok(actions)
    }

    pub fn reported(&mut self, report: Report) -> Vec<Action> {
        let Some(held) = report.attempt().and_then(|id| self.attempts.get_mut(&id)) else {
            return vec![Action::Send(report)];
        };
        let was_dying = held.is_dying();
        match report.clone() {
            Report::StepEnded(_, ended) => drop(held.steps.insert(ended.step, ended)),
            Report::Suspended(_, number) => held.suspension = Some(number),
            report => held.latest = Some(report),
        }
        if !held.dropping {
            return vec![Action::Send(report)];
        }
        self.dying -= usize::from(was_dying && !held.is_dying());
        std::mem::take(&mut self.waiting).into_values().filter_map(|assignment| self.assign(assignment)).collect()
    }

    pub fn dropped(&mut self, id: AttemptId) {
        self.attempts.remove(&id);
    }

    /// The node is handed over only once nothing is left on it, even of attempts that the ledger has given up.
    pub fn take_loan_order(&mut self) -> Option<LoanOrder> {
        let is_empty = self.attempts.is_empty() && self.waiting.is_empty();
        self.loan.take_if(|order| is_empty || order.loan.as_ref().is_none_or(|loan| loan.phase == LoanPhase::Closing))
    }

    fn reports(&self) -> impl Iterator<Item = Report> {
        self.attempts.iter().filter(|(_, held)| !held.dropping).flat_map(|(&id, held)| {
            let steps = held.steps.values().map(move |ended| Report::StepEnded(id, ended.clone()));
            steps.chain(held.suspension.map(|number| Report::Suspended(id, number))).chain(held.latest.clone())
        })
    }

    fn forget(&mut self, id: AttemptId) -> Option<Action> {
        self.waiting.remove(&id);
        let held = self.attempts.get_mut(&id).filter(|held| !held.dropping)?;
        held.dropping = true;
        self.dying += usize::from(held.is_dying());
        Some(Action::Drop(id))
    }

    fn keep_or_fetch(&mut self, slot: u32, sent: Option<JobFiles>) -> Option<JobFiles> {
        if !(1..=FILES_SLOTS).contains(&(slot as usize)) {
            return sent;
        }
        if let Some(JobFiles { script, environment }) = sent {
            // Copies, since a slice of the stream's buffer would keep all of that alive.
            self.files
                .insert(slot, JobFiles { script: script.to_vec().into(), environment: environment.to_vec().into() });
        }
        self.files.get(&slot).cloned()
    }

    fn assign(&mut self, mut assignment: Assignment) -> Option<Action> {
        let id = assignment.id;
        if let Some(held) = self.attempts.get_mut(&id) {
            held.steps
                .retain(|number, _| assignment.job.iter().flat_map(|job| &job.steps).any(|step| step.id == *number));
            return (!held.has_ended() && !held.dropping).then_some(Action::Instruct(assignment));
        }
        let earlier = self.waiting.remove(&id);
        assignment.files = assignment.files.or(earlier.and_then(|earlier| earlier.files));
        if let Some(outcome) = self.reason_not_to_start(&assignment) {
            let report = Report::Ended(id, Ended::new(outcome));
            self.attempts.insert(id, Held { latest: Some(report.clone()), ..Held::default() });
            return Some(Action::Send(report));
        }
        if self.dying > 0 {
            self.waiting.insert(id, assignment);
            return None;
        }
        self.attempts.insert(id, Held::default());
        Some(Action::Start(assignment))
    }

    fn reason_not_to_start(&self, assignment: &Assignment) -> Option<Outcome> {
        let Self { node, boot_id, .. } = self;
        let mut shares = assignment.job.iter().flat_map(Job::shares);
        if let Some(stop) = &assignment.stop {
            Some(Outcome::because(JobState::Cancelled, stop.why.clone()))
        } else if !shares.any(|share| share.node == *node && share.boot_id == *boot_id) {
            Some(Outcome::because(JobState::NodeFail, format!("node {node} rebooted")))
        } else if assignment.level > *LEVELS.end() {
            let message = format!("it needs feature level {}; upgrade the agent of {node}", assignment.level);
            Some(Outcome::because(JobState::NodeFail, message))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use rota_model::{Allocation, JobId, JobSpec, Loan, Moment, Seconds, Share, StopOrder, Uid, User};
    use rota_proto::Welcome;
    use rota_proto::convert::write;

    use super::*;

    fn id(job: u64) -> AttemptId {
        AttemptId { job: JobId(job), attempt: 0 }
    }

    fn table(started: &[AttemptId]) -> AttemptTable {
        AttemptTable::new("n1".into(), "this boot".into(), Term { epoch: 0, number: 3 }, started)
    }

    fn assignment(job: u64, boot_id: &str) -> Assignment {
        let shares = vec![Share { node: "n1".into(), boot_id: boot_id.into(), ..Share::default() }];
        let allocation = Allocation::new("main", Moment::EPOCH, shares);
        let user = User { uid: Uid(1000), gid: 1000, groups: Vec::new(), name: "alice".into() };
        Assignment {
            id: id(job),
            job: Some(Job {
                allocation: Some(allocation),
                ..Job::pending(JobId(job), user, JobSpec::default(), Moment::EPOCH)
            }),
            files: None,
            stop: None,
            signals: Vec::new(),
            kill_wait: Seconds(30),
            max_processes: 100,
            origin: String::new(),
            level: *LEVELS.end(),
            node_has_gpus: false,
            gpu_sockets: Vec::new(),
            gpu_kinds: Vec::new(),
            mpi: rota_model::Mpi::Auto,
            het_parts: Vec::new(),
            container_runtime: None,
        }
    }

    fn assign(table: &mut AttemptTable, assignment: &Assignment) -> Vec<Action> {
        table.obey(in_term_3(order::Order::Assignment(assignment.clone().into()))).unwrap()
    }

    fn in_term_3(order: order::Order) -> Order {
        Order { term: 3, order: Some(order), ..Order::default() }
    }

    fn welcome(term: u64, forget: &[AttemptId]) -> Order {
        Order {
            term,
            ..in_term_3(order::Order::Welcome(Welcome { forget: write(forget.to_vec()), ..Welcome::default() }))
        }
    }

    fn ended(job: u64, state: JobState, message: &str) -> Report {
        Report::Ended(id(job), Ended::new(Outcome::because(state, message)))
    }

    #[test]
    fn files_are_kept_in_their_slot_until_they_are_dropped_or_the_stream_ends() {
        let files = |script: &'static str| Some(JobFiles { script: script.into(), ..JobFiles::default() });
        let (mut table, mut jobs) = (table(&[]), 1..);
        let mut start = |table: &mut AttemptTable, files_slot, files| {
            let assignment = Assignment { files, ..assignment(jobs.next().unwrap(), "this boot") };
            let order = Order { files_slot, ..in_term_3(order::Order::Assignment(assignment.into())) };
            let Some(Action::Start(started)) = table.obey(order).unwrap().pop() else { panic!("it did not start") };
            started.files
        };
        for (slot, script) in [(1, "a"), (2, "b"), (1, "c"), (0, "d"), (u32::MAX, "e")] {
            assert_eq!(start(&mut table, slot, files(script)), files(script));
        }
        assert_eq!([1, 2, 0, u32::MAX].map(|slot| start(&mut table, slot, None)), [files("c"), files("b"), None, None]);
        table.obey(in_term_3(order::Order::DropFiles(rota_proto::Done {}))).unwrap();
        assert_eq!(start(&mut table, 1, None), None);
        start(&mut table, 1, files("a"));
        table.list_for_hello();
        assert_eq!(start(&mut table, 1, None), None);
    }

    #[test]
    fn a_deposed_leader_is_refused() {
        let mut table = table(&[]);
        assert_eq!(table.obey(welcome(4, &[])).unwrap(), [Action::SaveTerm(Term { epoch: 0, number: 4 })]);
        assert!(table.obey(welcome(3, &[])).is_err());
        assert!(table.obey(Order { epoch: 1, ..welcome(1, &[]) }).is_ok());
        assert!(table.obey(welcome(5, &[])).is_err());
    }

    #[test]
    fn an_attempt_starts_once_and_its_end_is_told_until_it_is_forgotten() {
        let (mut table, job) = (table(&[]), assignment(7, "this boot"));
        assert_eq!(assign(&mut table, &job), [Action::Start(job.clone())]);
        assert_eq!(assign(&mut table, &job), [Action::Instruct(job.clone())]);

        let end = ended(7, JobState::Completed, "");
        assert_eq!(table.reported(end.clone()), [Action::Send(end.clone())]);
        assert_eq!(assign(&mut table, &job), []);
        assert_eq!(table.obey(welcome(3, &[])).unwrap(), [Action::Send(end)]);
        assert_eq!(table.obey(welcome(3, &[id(7)])).unwrap(), [Action::Drop(id(7))]);
        table.dropped(id(7));
        assert_eq!(table.list_for_hello(), []);
    }

    #[test]
    fn what_was_stopped_or_meant_for_another_boot_never_starts() {
        let mut table = table(&[]);
        let rebooted = ended(7, JobState::NodeFail, "node n1 rebooted");
        assert_eq!(assign(&mut table, &assignment(7, "the last boot")), [Action::Send(rebooted)]);

        let stopped = Assignment { stop: Some(StopOrder::default()), ..assignment(8, "this boot") };
        assert_eq!(assign(&mut table, &stopped), [Action::Send(ended(8, JobState::Cancelled, ""))]);
        assert_eq!(assign(&mut table, &assignment(8, "this boot")), []);
    }

    #[test]
    fn a_node_is_not_handed_over_while_an_attempt_that_was_given_up_lives() {
        let mut table = table(&[id(1)]);
        table.obey(welcome(3, &[id(1)])).unwrap();
        let (borrower, phase, since) = ("slurm".into(), LoanPhase::Emptying, Moment::EPOCH);
        let loan = Loan { borrower, phase, by: None, since, number: 1, problem: None, is_forced: false };
        let lend = LoanOrder { loan: Some(loan), sharing: None };
        table.obey(in_term_3(order::Order::Loan(lend.clone().into()))).unwrap();
        assert_eq!(table.take_loan_order(), None);
        table.dropped(id(1));
        assert_eq!([table.take_loan_order(), table.take_loan_order()], [Some(lend), None]);
    }

    #[test]
    fn nothing_starts_while_an_attempt_that_was_given_up_lives() {
        let mut table = table(&[id(1)]);
        assert_eq!(table.obey(welcome(3, &[id(1)])).unwrap(), [Action::Drop(id(1))]);
        let first = Assignment { files: Some(JobFiles::default()), ..assignment(2, "this boot") };
        assert_eq!(assign(&mut table, &first), []);
        assert_eq!(assign(&mut table, &assignment(2, "this boot")), []);
        assert_eq!(table.reported(ended(1, JobState::NodeFail, "")), [Action::Start(first)]);
    }
}
