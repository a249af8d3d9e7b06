//! Nodes that are lent to another scheduler.

use crate::{Moment, Seconds};

/// While a node has one, rota starts nothing there. Only its agent's report ends a phase.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loan {
    /// The other scheduler. It names the hook.
    pub borrower: String,
    pub phase: LoanPhase,
    /// The user who asked for it. `None` if the node's sharing did.
    pub by: Option<String>,
    /// When the phase began.
    pub since: Moment,
    /// Of the event that began the phase, which tells it from every other.
    pub number: u64,
    /// Why the agent cannot finish the phase. It keeps trying.
    pub problem: Option<String>,
    /// While closing: an administrator has given their word that the borrower does not use the node.
    pub is_forced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoanPhase {
    /// rota's jobs run to their end.
    Emptying,
    /// The borrower owns the node, and is being told so.
    Opening,
    Lent,
    /// The node is being closed in the borrower, whose jobs run to their end.
    Closing,
}

impl Loan {
    /// One of [`crate::Node::STATES`].
    pub fn state(&self) -> &'static str {
        match self.phase {
            LoanPhase::Emptying | LoanPhase::Opening => "lending",
            LoanPhase::Lent => "lent",
            LoanPhase::Closing => "reclaiming",
        }
    }

    /// Who has the node, or what is awaited.
    pub fn describe(&self) -> String {
        let borrower = &self.borrower;
        let phase = match self.phase {
            LoanPhase::Emptying => format!("goes to {borrower} once it is empty"),
            LoanPhase::Opening => format!("is being opened in {borrower}"),
            LoanPhase::Lent => format!("lent to {borrower}"),
            LoanPhase::Closing if self.is_forced => "comes back once its agent answers".into(),
            LoanPhase::Closing => format!("comes back once it is closed and empty in {borrower}"),
        };
        match &self.problem {
            Some(problem) => format!("{phase}; {problem}"),
            None => phase,
        }
    }
}

/// The node is lent while it is idle and the borrower has jobs waiting, and reclaimed when rota has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sharing {
    pub borrower: String,
    /// The least time between two changes.
    pub hold: Seconds,
    /// Why the agent cannot tell whether the borrower has jobs waiting.
    pub problem: Option<String>,
}

/// Lending and reclaiming end a node's sharing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoanChange {
    /// To this borrower.
    Lend(String),
    /// From this borrower, even if no loan is on record, or else from whoever has the node.
    Reclaim(Option<String>),
    Share(Sharing),
}

impl LoanChange {
    pub fn borrower(&self) -> Option<&String> {
        match self {
            Self::Lend(borrower) | Self::Share(Sharing { borrower, .. }) => Some(borrower),
            Self::Reclaim(borrower) => borrower.as_ref(),
        }
    }
}

/// What a node's agent is to do. It takes the place of the order before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoanOrder {
    /// The phase to finish.
    pub loan: Option<Loan>,
    /// For an idle node without a loan: say whether this borrower has jobs waiting.
    pub sharing: Option<Sharing>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoanReport {
    /// The loan's, or 0 for a problem of the sharing.
    pub number: u64,
    pub is_done: bool,
    pub problem: Option<String>,
}
