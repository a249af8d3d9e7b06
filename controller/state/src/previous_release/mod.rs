//! Everything in which `apply` differs while the last release may still be among the controllers.
//!
//! Until the cluster reaches `NEW_LEVEL`, this build must decide and store exactly as that release does, even where
//! that is a bug. `digest.rs` beside this file has that release's digest.

mod digest;

use rota_model::{Cause, Detail, Drain, Outcome, Partition, Seconds};
use rota_proto::{LOANS_LEVEL, NEW_LEVEL};

use crate::State;
use crate::command::{Accepted, Action};
use crate::nodes::MAX_RESERVATIONS;
use crate::refused::{JobRefused, Result};
use crate::validation::begin_now_if_unstated;

/// Its defaults, which its entries do not carry.
const MAX_JOBS: u64 = 10_000_000;
const HALF_LIFE: Seconds = Seconds::days(7);

/// What `apply` does from `NEW_LEVEL` on, and the last release does not.
#[derive(Clone, Copy)]
pub enum Since3 {
    /// An attempt after which its job is requeued goes to the history.
    EarlierAttemptsAreArchived,
    /// So do scripts and environments.
    FilesAreArchived,
    /// An attempt's run time is added up whenever its state changes.
    RunTimeAccumulates,
    /// A node's report can make an attempt one that ran out of memory, or one that its script wants run again.
    ReportsAmendEndings,
    /// A job starts over if any of its nodes could not start it, and not only the first.
    AnyNodeRestartsAJob,
    /// A step has run out of memory if any of its tasks has, whatever the others exit with.
    OutOfMemoryOutranks,
    /// When a step ends on one node, the job's other nodes are not told.
    StepEndsConcernOneNode,
    /// An array's tasks and events get no copy of a long list of indices or conditions.
    LongListsAreKeptOnce,
    /// Conditions that are many, or are on tasks, are kept once for all the records that wait on them.
    ListsAreShared,
    /// An update that leaves a job's conditions alone does not look at its parents again.
    OnlyNewConditionsCatchUp,
    /// Work on very many of an array's records or ranges is spread over entries.
    ArraysAreWalked,
    /// A sweep spares jobs that came to match its filter after it began.
    SweepsAreNumbered,
    /// Cancelling by name uses the index of names, and no sweep.
    CancelByNameIsDirect,
    /// An array's summary counts its failures by their kind.
    FailuresAreCounted,
    RequeueKeepsAnAdministratorsHold,
    /// A charge tells its payer's present spell apart, and keeps a user's last runs.
    ChargesKeepSpellsAndRuns,
    /// Charges are also for the accounts above a job's, for members, QOS and partitions, and count toward budgets.
    ChargesFollowThePolicy,
    /// The directory has records of its own in a snapshot.
    DirectoryIsKeptApart,
    /// So have the classes of jobs.
    ClassesAreStoredOnce,
    ConfigRevisionsAreKept,
    RestoreIsAHoldCause,
}

impl State {
    /// Whether the last release may still be among the members.
    pub fn is_at_old_level(&self) -> bool {
        self.header.level < NEW_LEVEL
    }

    /// The argument only says at each call which difference is meant. They all begin at one level.
    pub(crate) fn does(&self, _: Since3) -> bool {
        !self.is_at_old_level()
    }

    /// A build that knows an action must answer as one that does not, until the action's level is reached.
    pub(crate) fn level_has(&self, action: &Action) -> bool {
        match action {
            Action::ChangeLoans(_) | Action::LoanReport(_) => self.header.level >= LOANS_LEVEL,
            Action::Rotate(_) | Action::ChangeDirectory(_) | Action::AdvancePower(_) | Action::Rerun(_) => {
                self.header.level >= NEW_LEVEL
            }
            _ => true,
        }
    }

    /// Does to a command of the last release what `prepare` has done to a later one.
    ///
    /// Defaults go by what is absent and not by the level, since an entry may be on its way when the level rises.
    pub(crate) fn translate(&self, action: &mut Action) -> Result {
        // That release looks at this limit before it looks at a reservation's name.
        let is_over_limit =
            matches!(action, Action::ChangeReservation(_)) && self.reservations.len() >= MAX_RESERVATIONS;
        if self.is_at_old_level() && !is_over_limit {
            self.validate(action)?;
        }
        match action {
            Action::Submit(submit) => {
                submit.max_jobs.get_or_insert(self.config().settings.max_jobs.unwrap_or(MAX_JOBS));
            }
            Action::Plan(plan) => {
                for start in plan.starts.iter_mut().filter(|start| start.time_limit.is_none()) {
                    let partition = self.config().partition(&start.allocation.partition);
                    start.time_limit = partition.and_then(Partition::implied_time_limit);
                }
            }
            Action::ChangeReservation(reservation) => begin_now_if_unstated(&mut reservation.change, self.now()),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn half_life(&self) -> Seconds {
        self.header.half_life.or(self.config().settings.fair_share_half_life).unwrap_or(HALF_LIFE)
    }

    /// The last release stores words where this one stores facts. If one of its sentences changes while it is the
    /// last, the old sentence must move here; the test of its recorded log shows that.
    pub(crate) fn in_words_if_old_level<T: InWords>(&self, value: T) -> T {
        if self.is_at_old_level() { value.in_words() } else { value }
    }
}

pub trait InWords {
    fn in_words(self) -> Self;
}

impl InWords for Cause {
    fn in_words(self) -> Self {
        self.to_string().into()
    }
}

impl InWords for Detail {
    fn in_words(self) -> Self {
        Self::Text { text: self.to_string() }
    }
}

impl InWords for Outcome {
    fn in_words(self) -> Self {
        Self { cause: self.cause.in_words(), ..self }
    }
}

impl InWords for Drain {
    fn in_words(self) -> Self {
        Self { reason: self.reason.in_words(), ..self }
    }
}

impl InWords for Accepted {
    fn in_words(mut self) -> Self {
        for (_, refused) in &mut self.job_refusals {
            *refused = JobRefused::Worded { refusal: refused.clone().into() };
        }
        self
    }
}

impl<T: InWords> InWords for Option<T> {
    fn in_words(self) -> Self {
        self.map(T::in_words)
    }
}
