//! Lends nodes to another scheduler, so that each has at most one owner.
//!
//! A node without a loan is rota's. From `Opening` on it is the borrower's, and the only way back leads through the
//! agent's word that it has closed the node there and seen it empty.

use rota_model::{Detail, Event, EventKind, Loan, LoanChange, LoanOrder, LoanPhase, Sharing};

use super::{NodeId, NodeRecord};
use crate::command::{ChangeLoans, NodeLoanReport};
use crate::refused::{Refused, Result};
use crate::{Effect, State};

const MAX_PROBLEM_BYTES: usize = 1024;

impl NodeRecord {
    /// What its agent is to do. The loan lacks its problem, so that reporting one causes no new order.
    pub fn loan_order(&self) -> LoanOrder {
        let loan = self.status.loan.clone().map(|loan| Loan { problem: None, ..loan });
        let is_spare = loan.is_none() && self.attempts.is_empty();
        LoanOrder { loan, sharing: if is_spare { self.status.sharing.clone() } else { None } }
    }

    /// Whether its sharing, which has looked at an earlier state, may still make this change.
    fn sharing_allows(&self, change: &LoanChange) -> bool {
        let is_shared =
            self.status.sharing.as_ref().is_some_and(|sharing| Some(&sharing.borrower) == change.borrower());
        is_shared && if matches!(change, LoanChange::Lend(_)) { self.is_idle() } else { self.status.loan.is_some() }
    }

    fn require_same_borrower(&self, change: &LoanChange) -> Result {
        match (&self.status.loan, change.borrower()) {
            (Some(loan), Some(borrower)) if loan.borrower != *borrower => {
                // A mistyped name can be put right, since the agent closes whatever it has opened elsewhere.
                let is_open_to_correction = loan.phase == LoanPhase::Emptying || loan.is_forced;
                match change {
                    LoanChange::Lend(_) if is_open_to_correction => Ok(()),
                    _ => Err(Refused::LentToAnother { node: self.name().into(), borrower: loan.borrower.clone() }),
                }
            }
            _ => Ok(()),
        }
    }

    /// The phase that a request begins and with whom, if it changes anything.
    fn phase_after(&self, change: &LoanChange, force: bool) -> Option<(LoanPhase, String)> {
        let loan = self.status.loan.as_ref();
        let is_closing = loan.is_some_and(|loan| loan.phase == LoanPhase::Closing);
        match (change, loan) {
            (LoanChange::Lend(borrower), Some(loan)) if !is_closing && *borrower == loan.borrower => None,
            (LoanChange::Lend(borrower), _) => Some((LoanPhase::Emptying, borrower.clone())),
            // Even a loan that has opened nothing: the borrower may have had the node before rota knew of it.
            (LoanChange::Reclaim(_), Some(loan)) if !is_closing || (force && !loan.is_forced) => {
                Some((LoanPhase::Closing, loan.borrower.clone()))
            }
            (LoanChange::Reclaim(Some(borrower)), None) => Some((LoanPhase::Closing, borrower.clone())),
            (LoanChange::Reclaim(_) | LoanChange::Share(_), _) => None,
        }
    }
}

impl State {
    pub(crate) fn change_loans(&mut self, ChangeLoans { by, nodes, change, force }: ChangeLoans) -> Result {
        let mut ids = self.require_nodes(&nodes)?;
        if by.is_none() {
            ids.retain(|&id| self.ledger.node(id).sharing_allows(&change));
        }
        ids.iter().try_for_each(|&id| self.ledger.node(id).require_same_borrower(&change))?;
        for id in ids {
            if let Some(by) = &by {
                self.set_sharing(id, &change, by);
            }
            if let Some((phase, borrower)) = self.ledger.node(id).phase_after(&change, force) {
                self.begin_phase(id, phase, borrower, by.clone(), force && phase == LoanPhase::Closing);
            }
        }
        Ok(())
    }

    pub(crate) fn take_loan_report(&mut self, NodeLoanReport { node, mut report }: NodeLoanReport) -> Result {
        let id = self.require_node(&node)?;
        if let Some(problem) = &mut report.problem {
            problem.truncate(problem.floor_char_boundary(MAX_PROBLEM_BYTES));
        }
        if report.number == 0 {
            self.ledger.edit_status(id, |status| {
                if let Some(sharing) = &mut status.sharing {
                    sharing.problem = report.problem;
                }
            });
            self.effects.push(Effect::NodeChanged(node));
            return Ok(());
        }
        match self.ledger.node(id).status.loan.clone() {
            Some(loan) if loan.number == report.number && report.is_done => self.finish_phase(id, loan),
            Some(loan) if loan.number == report.number && loan.problem != report.problem => {
                self.set_loan(id, Loan { problem: report.problem, ..loan }, None);
            }
            // It is a repeat, or about a phase that is over.
            _ => {}
        }
        Ok(())
    }

    fn finish_phase(&mut self, id: NodeId, Loan { phase, borrower, by, is_forced, .. }: Loan) {
        let is_empty = self.ledger.node(id).attempts.is_empty();
        match phase {
            LoanPhase::Emptying if is_empty => self.begin_phase(id, LoanPhase::Opening, borrower, by, is_forced),
            LoanPhase::Opening => self.begin_phase(id, LoanPhase::Lent, borrower, by, is_forced),
            LoanPhase::Closing => {
                let now = self.now();
                self.ledger.edit_status(id, |status| (status.loan, status.reclaimed) = (None, Some(now)));
                self.note_loan(id, by.as_deref(), Detail::Reclaimed {});
            }
            LoanPhase::Emptying | LoanPhase::Lent => {}
        }
    }

    fn set_sharing(&mut self, id: NodeId, change: &LoanChange, by: &str) {
        let sharing = match change {
            LoanChange::Share(sharing) => Some(Sharing { problem: None, ..sharing.clone() }),
            LoanChange::Lend(_) | LoanChange::Reclaim(_) => None,
        };
        if sharing != self.ledger.node(id).status.sharing {
            let detail = sharing.clone().map_or(Detail::NoLongerShared {}, |sharing| Detail::Shared { sharing });
            self.ledger.edit_status(id, |status| status.sharing = sharing);
            self.note_loan(id, Some(by), detail);
        }
    }

    fn begin_phase(&mut self, id: NodeId, phase: LoanPhase, borrower: String, by: Option<String>, is_forced: bool) {
        let (since, number) = (self.now(), self.journal.next());
        let loan = Loan { borrower, phase, by: by.clone(), since, number, problem: None, is_forced };
        self.set_loan(id, loan, by.as_deref());
    }

    fn set_loan(&mut self, id: NodeId, loan: Loan, by: Option<&str>) {
        self.note_loan(id, by, Detail::LoanChanged { loan: loan.clone() });
        self.ledger.edit_status(id, |status| status.loan = Some(loan));
    }

    fn note_loan(&mut self, id: NodeId, by: Option<&str>, detail: Detail) {
        let name = self.ledger.node(id).name().to_owned();
        self.note_nodes([&name], Event::new(EventKind::NodeLoan, by.unwrap_or_default(), Some(detail)));
        self.effects.push(Effect::NodeChanged(name));
    }
}
