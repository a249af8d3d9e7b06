//! A node's processes. They outlive its agent, and end with its boot.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use rota_agent::link::{Launcher, NodeNews, Term};
use rota_model::{Assignment, AttemptId, Ended, Loan, LoanOrder, LoanPhase, Outcome, Report};

use crate::borrower::Borrower;
use crate::checker::{Checker, Run};
use crate::host::Host;
use crate::seeded::{now_ms, within};

/// What lasts for one boot of a node, or longer.
#[derive(Default)]
pub struct Boot {
    pub id: u64,
    term: Term,
    records: BTreeMap<AttemptId, Rc<Run>>,
    /// The number of each attempt's suspension, and when its supervisor follows that.
    suspensions: BTreeMap<AttemptId, (u64, u64)>,
    borrower: Borrower,
}

impl Boot {
    pub fn reboot(&mut self) {
        self.records.values().for_each(|run| run.end_by(now_ms()));
        *self = Self { id: self.id + 1, borrower: std::mem::take(&mut self.borrower), ..Self::default() };
    }
}

pub struct SimulatedLauncher {
    node: Host,
    boot: Rc<RefCell<Boot>>,
    checker: Rc<Checker>,
    reported: BTreeSet<AttemptId>,
    dismissed: BTreeSet<AttemptId>,
    reported_suspensions: BTreeSet<(AttemptId, u64)>,
    /// The phase in hand, and when the hook runs next.
    loan: Option<(Loan, u64)>,
}

impl SimulatedLauncher {
    pub fn new(node: Host, boot: Rc<RefCell<Boot>>, checker: Rc<Checker>) -> Self {
        let (reported, dismissed, reported_suspensions) = Default::default();
        Self { node, boot, checker, reported, dismissed, reported_suspensions, loan: None }
    }

    fn kill(&self, id: AttemptId) -> bool {
        self.boot.borrow_mut().suspensions.remove(&id);
        self.boot.borrow().records.get(&id).inspect(|run| run.end_by(now_ms() + within(0..400))).is_some()
    }

    fn follow_suspension(&mut self) -> Option<NodeNews> {
        let boot = self.boot.borrow();
        let is_news = |id, (number, due_ms)| due_ms <= now_ms() && !self.reported_suspensions.contains(&(id, number));
        let (&id, &(number, _)) = boot.suspensions.iter().find(|&(&id, &suspension)| is_news(id, suspension))?;
        self.reported_suspensions.insert((id, number));
        boot.records.get(&id)?.suspend();
        Some(NodeNews::Report(Report::Suspended(id, number)))
    }

    fn run_hook(&mut self) -> Option<NodeNews> {
        let (loan, _) = self.loan.take_if(|(_, due_ms)| *due_ms <= now_ms())?;
        let Boot { borrower, records, .. } = &mut *self.boot.borrow_mut();
        let report = borrower.serve(&loan);
        tracing::info!(phase = ?loan.phase, ?report, "the hook runs");
        if borrower.may_use_the_node() && records.values().any(|run| run.is_alive()) {
            self.checker.fail(format!("{:?} is opened in another scheduler while a job runs there", self.node));
        }
        self.loan = (!report.is_done).then(|| (loan, now_ms() + within(100..400)));
        Some(NodeNews::Loan(report))
    }

    fn look(&mut self) -> Option<NodeNews> {
        let records = &mut self.boot.borrow_mut().records;
        let has_news = |id| !self.reported.contains(id) || self.dismissed.contains(id);
        let id = *records.iter().find(|(id, run)| !run.is_alive() && has_news(*id))?.0;
        if self.reported.insert(id) {
            return Some(NodeNews::Report(Report::Ended(id, Ended::new(Outcome::of_exit(0, 0)))));
        }
        records.remove(&id);
        self.reported.remove(&id);
        self.dismissed.remove(&id);
        Some(NodeNews::Dropped(id))
    }
}

impl Launcher for SimulatedLauncher {
    fn adopt_all(&mut self) -> Result<Vec<AttemptId>> {
        Ok(self.boot.borrow().records.keys().copied().collect())
    }

    fn term(&self) -> Term {
        self.boot.borrow().term
    }

    fn save_term(&mut self, term: Term) -> io::Result<()> {
        self.boot.borrow_mut().term = term;
        Ok(())
    }

    fn set_cluster(&mut self, _: String) {}

    fn start(&mut self, assignment: Assignment) -> Result<()> {
        if self.boot.borrow().borrower.may_use_the_node() {
            self.checker.fail(format!("a job starts on {:?} while another scheduler has it", self.node));
        }
        let run = self.checker.witness_start(self.node, &assignment);
        self.boot.borrow_mut().records.insert(assignment.id, run);
        self.instruct(assignment);
        Ok(())
    }

    fn instruct(&mut self, assignment: Assignment) {
        self.checker.witness_order(&assignment);
        if assignment.stop.is_some() {
            self.kill(assignment.id);
            return;
        }
        let Boot { records, suspensions, .. } = &mut *self.boot.borrow_mut();
        match assignment.job.and_then(|job| job.suspension) {
            Some(it) => _ = suspensions.insert(assignment.id, (it.number, now_ms() + within(0..300))),
            None => {
                suspensions.remove(&assignment.id);
                records.get(&assignment.id).into_iter().for_each(|run| self.checker.witness_resumption(run));
            }
        }
    }

    fn dismiss(&mut self, id: AttemptId) -> bool {
        let is_known = self.kill(id);
        self.dismissed.extend(is_known.then_some(id));
        is_known
    }

    fn borrower(&self) -> Result<String> {
        Ok(self.boot.borrow().borrower.record.clone())
    }

    fn lend(&mut self, order: LoanOrder) {
        self.loan = order.loan.filter(|loan| loan.phase != LoanPhase::Lent).map(|it| (it, now_ms() + within(0..200)));
    }

    async fn news(&mut self) -> NodeNews {
        loop {
            match self.look().or_else(|| self.follow_suspension()).or_else(|| self.run_hook()) {
                Some(news) => return news,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }
}
