//! A node's state in words, as commands, metrics and the web page give it.

use crate::{Liveness, Loan, LoanPhase, Node};

impl Node {
    pub const STATES: [&str; 12] = [
        "idle",
        "busy",
        "full",
        "reserved",
        "draining",
        "drained",
        "lending",
        "lent",
        "reclaiming",
        "silent",
        "lost",
        "never seen",
    ];

    pub fn state(&self) -> &'static str {
        match (self.liveness(), self.drain.is_some(), self.jobs.is_empty()) {
            (Liveness::Unknown, ..) => "never seen",
            (Liveness::Silent, ..) => "silent",
            (Liveness::Lost, ..) => "lost",
            _ if let Some(loan) = &self.loan => loan.state(),
            (_, true, true) => "drained",
            (_, true, false) => "draining",
            (_, false, true) if !self.reservations.is_empty() => "reserved",
            (_, false, true) => "idle",
            _ if self.used_cpus < self.cpus => "busy",
            _ => "full",
        }
    }
}

impl Loan {
    pub fn state(&self) -> &'static str {
        match self.phase() {
            LoanPhase::Emptying | LoanPhase::Opening => "lending",
            LoanPhase::Lent => "lent",
            LoanPhase::Closing => "reclaiming",
        }
    }

    /// Who has the node, or what is awaited.
    pub fn describe(&self) -> String {
        let Self { borrower, problem, .. } = self;
        let phase = match self.phase() {
            LoanPhase::Emptying => format!("goes to {borrower} once it is empty"),
            LoanPhase::Opening => format!("is being opened in {borrower}"),
            LoanPhase::Lent => format!("lent to {borrower}"),
            LoanPhase::Closing if self.is_forced => "comes back once its agent answers".into(),
            LoanPhase::Closing => format!("comes back once it is closed and empty in {borrower}"),
        };
        if problem.is_empty() { phase } else { format!("{phase}; {problem}") }
    }
}
