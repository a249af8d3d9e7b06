//! Lends nodes to another scheduler, so that each has at most one owner.
//!
//! A node without a loan is rota's. From `Opening` on it is the borrower's, and the only way back leads through the
//! agent's word that it has closed the node there and seen it empty.

use rota_proto::change_loans_request::Action;
use rota_proto::config::check_name;
use rota_proto::log::{ChangeLoans, NodeLoanReport};
use rota_proto::units::Seconds;
use rota_proto::{Event, EventKind, LOANS_LEVEL, Loan, LoanOrder, LoanPhase, Sharing};

use crate::refuse::{self, Result};
use crate::{Node, NodeId, State};

const MAX_PROBLEM_BYTES: usize = 1024;

impl Node {
    /// What its agent is to do. The loan lacks its problem, so that reporting one causes no new order.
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

    /// The phase that a request begins, if it changes anything.
    fn phase_after(&self, action: &Action, force: bool) -> Option<LoanPhase> {
        let Some(loan) = &self.status.loan else {
            return match action {
                Action::Lend(_) => Some(LoanPhase::Emptying),
                Action::Reclaim(borrower) if !borrower.is_empty() => Some(LoanPhase::Closing),
                _ => None,
            };
        };
        let is_closing = loan.phase() == LoanPhase::Closing;
        match action {
            Action::Lend(borrower) if is_closing || *borrower != loan.borrower => Some(LoanPhase::Emptying),
            // Even a loan that has opened nothing: the borrower may have had the node before rota knew of it.
            Action::Reclaim(_) if !is_closing || (force && !loan.is_forced) => Some(LoanPhase::Closing),
            _ => None,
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
            let Some(loan) = node.status.loan.as_ref().filter(|loan| loan.borrower != *borrower) else { continue };
            // A mistyped name can be put right, since the agent closes whatever it has opened elsewhere.
            if !(matches!(action, Action::Lend(_)) && (loan.phase() == LoanPhase::Emptying || loan.is_forced)) {
                let (name, other) = (node.name(), &loan.borrower);
                return Err(refuse::wrong_state(format!("node {name} has a loan to {other}; reclaim it first")));
            }
        }
        for id in ids {
            if !by.is_empty() {
                self.set_sharing(id, &action, &by);
            }
            let node = self.ledger.node(id);
            let Some(phase) = node.phase_after(&action, request.force) else { continue };
            let borrower =
                node.status.loan.as_ref().filter(|_| borrower.is_empty()).map_or(borrower, |it| &it.borrower);
            let is_forced = request.force && phase == LoanPhase::Closing;
            self.begin_phase(
                id,
                Loan { borrower: borrower.clone(), by: by.clone(), is_forced, ..Loan::default() },
                phase,
            );
        }
        Ok(())
    }

    pub(crate) fn take_loan_report(&mut self, NodeLoanReport { node, report }: NodeLoanReport) -> Result {
        let (id, mut report) = (self.require_node(&node)?, report.unwrap_or_default());
        report.problem.truncate(report.problem.floor_char_boundary(MAX_PROBLEM_BYTES));
        if report.number == 0 {
            self.ledger
                .edit_status(id, |status| status.sharing.iter_mut().for_each(|it| it.problem = report.problem.clone()));
            self.events.push(crate::Event::NodeChanged(node));
            return Ok(());
        }
        let node = self.ledger.node(id);
        let Some(loan) = node.status.loan.clone().filter(|loan| loan.number == report.number) else { return Ok(()) };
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
            Action::Share(it) => (
                Some(Sharing { problem: String::new(), ..it.clone() }),
                format!("shared with {}, for {} at a time", it.borrower, Seconds(it.hold_seconds)),
            ),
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
