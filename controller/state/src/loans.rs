//! Lends nodes to another scheduler, so that each has at most one owner.
//!
//! A node without a loan is rota's. From `Opening` on it is the borrower's, and the only way back leads through the
//! agent's word that it has closed the node there and seen it empty.

use rota_proto::change_loans_request::Action;
use rota_proto::config::check_name;
use rota_proto::log::{ChangeLoans, NodeLoanReport};
use rota_proto::units::Seconds;
use rota_proto::{Event, EventKind, LOANS_LEVEL, Loan, LoanOrder, LoanPhase};

use crate::refuse::{self, Result};
use crate::{Node, NodeId, State};

const MAX_PROBLEM_BYTES: usize = 1024;

/// What an action does to a node's loan.
enum Move {
    Stay,
    To(LoanPhase),
    Cancel,
}

impl Node {
    /// What its agent is to do. It lacks the problem, so that reporting one causes no new order.
    pub fn loan_order(&self) -> LoanOrder {
        let loan = self.status.loan.clone().map(|loan| Loan { problem: String::new(), ..loan });
        LoanOrder {
            loan,
            sharing: self.status.sharing.clone().filter(|_| self.status.loan.is_none() && self.attempts.is_empty()),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.takes_jobs() && self.attempts.is_empty()
    }

    fn move_for(&self, action: &Action) -> Move {
        let loan = self.status.loan.as_ref();
        match (action, loan.map(Loan::phase)) {
            (Action::Lend(_), None) => Move::To(LoanPhase::Emptying),
            // It may be open there, so the loan must not become one that can be cancelled.
            (Action::Lend(_), Some(LoanPhase::Closing)) if self.attempts.is_empty() => Move::To(LoanPhase::Opening),
            (Action::Lend(_), Some(LoanPhase::Closing)) => Move::To(LoanPhase::Emptying),
            (Action::Lend(_) | Action::Share(_), _) | (Action::Reclaim(_), Some(LoanPhase::Closing)) => Move::Stay,
            (Action::Reclaim(borrower), None) if borrower.is_empty() => Move::Stay,
            // The agent has no hook of that name, so it has opened nothing, and could close nothing.
            (Action::Reclaim(_), Some(LoanPhase::Emptying)) if loan.is_some_and(|it| !it.problem.is_empty()) => {
                Move::Cancel
            }
            (Action::Reclaim(_), _) => Move::To(LoanPhase::Closing),
        }
    }
}

impl State {
    pub fn require_loans(&self) -> Result {
        match self.header.level {
            LOANS_LEVEL.. => Ok(()),
            level => Err(refuse::wrong_state(format!(
                "lending nodes needs feature level {LOANS_LEVEL}, and the cluster is at level {level}; see `rota upgrade status`"
            ))),
        }
    }

    pub(crate) fn change_loans(&mut self, ChangeLoans { by, request }: ChangeLoans) -> Result {
        let request = request.unwrap_or_default();
        let action = request.action.ok_or_else(|| refuse::invalid("the request names no change"))?;
        let borrower = match &action {
            Action::Lend(borrower) | Action::Reclaim(borrower) => borrower,
            Action::Share(sharing) => &sharing.borrower,
        };
        if action != Action::Reclaim(String::new()) {
            check_name("the other scheduler", borrower).map_err(refuse::invalid)?;
        }
        let mut ids = request.nodes.iter().map(|name| self.require_node(name)).collect::<Result<Vec<_>>>()?;
        if by.is_empty() {
            ids.retain(|&id| {
                let node = self.ledger.node(id);
                let is_shared = node.status.sharing.as_ref().is_some_and(|sharing| sharing.borrower == *borrower);
                is_shared && if matches!(action, Action::Lend(_)) { node.is_idle() } else { node.status.loan.is_some() }
            });
        }
        for node in ids.iter().map(|&id| self.ledger.node(id)).filter(|_| !borrower.is_empty()) {
            if let Some(loan) = node.status.loan.as_ref().filter(|loan| loan.borrower != *borrower) {
                let (name, other) = (node.name(), &loan.borrower);
                return Err(refuse::wrong_state(format!("node {name} has a loan to {other}; reclaim it first")));
            }
        }
        for id in ids {
            if !by.is_empty() {
                self.set_sharing(id, &action, &by);
            }
            let node = self.ledger.node(id);
            let borrower = node.status.loan.as_ref().map_or(borrower, |loan| &loan.borrower).clone();
            match node.move_for(&action) {
                Move::Stay => {}
                Move::To(phase) => self.begin_phase(id, Loan { borrower, by: by.clone(), ..Loan::default() }, phase),
                Move::Cancel => self.end_loan(id, &by),
            }
        }
        Ok(())
    }

    pub(crate) fn take_loan_report(&mut self, NodeLoanReport { node, report }: NodeLoanReport) -> Result {
        let (id, mut report) = (self.require_node(&node)?, report.unwrap_or_default());
        let node = self.ledger.node(id);
        let Some(loan) = node.status.loan.clone().filter(|loan| loan.number == report.number) else { return Ok(()) };
        report.problem.truncate(report.problem.floor_char_boundary(MAX_PROBLEM_BYTES));
        match loan.phase() {
            _ if !report.is_done && report.problem != loan.problem => {
                self.set_loan(id, Loan { problem: report.problem, ..loan }, "");
            }
            _ if !report.is_done => {}
            LoanPhase::Emptying if node.attempts.is_empty() => self.begin_phase(id, loan, LoanPhase::Opening),
            LoanPhase::Opening => self.begin_phase(id, loan, LoanPhase::Lent),
            LoanPhase::Closing => self.end_loan(id, &loan.by),
            LoanPhase::Emptying | LoanPhase::Lent => {}
        }
        Ok(())
    }

    fn set_sharing(&mut self, id: NodeId, action: &Action, by: &str) {
        let (sharing, detail) = match action {
            Action::Share(it) => {
                (Some(it.clone()), format!("shared with {}, for {} at a time", it.borrower, Seconds(it.hold_seconds)))
            }
            _ => (None, "no longer shared".into()),
        };
        if sharing != self.ledger.node(id).status.sharing {
            self.ledger.edit_status(id, |status| status.sharing = sharing);
            self.note_loan(id, by, detail);
        }
    }

    fn begin_phase(&mut self, id: NodeId, loan: Loan, phase: LoanPhase) {
        let (since_ms, number, by) = (self.now(), self.journal.next(), loan.by.clone());
        self.set_loan(id, Loan { phase: phase.into(), since_ms, number, problem: String::new(), ..loan }, &by);
    }

    fn set_loan(&mut self, id: NodeId, loan: Loan, by: &str) {
        self.note_loan(id, by, loan.describe());
        self.ledger.edit_status(id, |status| status.loan = Some(loan));
    }

    fn end_loan(&mut self, id: NodeId, by: &str) {
        let now = self.now();
        self.ledger.edit_status(id, |status| (status.loan, status.reclaimed_ms) = (None, now));
        self.note_loan(id, by, "reclaimed".into());
    }

    fn note_loan(&mut self, id: NodeId, by: &str, detail: String) {
        let name = self.ledger.node(id).name().to_owned();
        self.note_nodes([&name], Event::new(EventKind::NodeLoan, by, detail));
        self.events.push(crate::Event::NodeChanged(name));
    }
}
