//! Another scheduler, to which a node is lent. It runs jobs there whenever it may.

use rota_model::{Loan, LoanPhase, LoanReport};

use crate::seeded::{now_ms, one_in, within};

/// It outlasts the node's agent and its boots.
#[derive(Default)]
pub struct Borrower {
    is_open: bool,
    busy_until_ms: u64,
    /// What the agent has written down.
    pub record: String,
}

impl Borrower {
    pub fn may_use_the_node(&self) -> bool {
        self.is_open || self.busy_until_ms > now_ms()
    }

    /// One run of the hook. It may fail, before it has taken effect or after.
    pub fn serve(&mut self, loan: &Loan) -> LoanReport {
        let fails = one_in(5);
        let took_effect = match loan.phase {
            _ if fails && one_in(2) => false,
            LoanPhase::Emptying | LoanPhase::Lent => true,
            LoanPhase::Opening => {
                (self.record, self.is_open) = (loan.borrower.clone(), true);
                true
            }
            LoanPhase::Closing => {
                if std::mem::take(&mut self.is_open) {
                    self.busy_until_ms = now_ms() + within(0..1000);
                }
                !self.may_use_the_node()
            }
        };
        let is_done = took_effect && !fails;
        if is_done && loan.phase == LoanPhase::Closing {
            self.record.clear();
        }
        LoanReport { number: loan.number, is_done, problem: fails.then(|| "it fails".into()) }
    }
}
