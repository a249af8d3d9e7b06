//! A job as the cluster shows it, in the queue or in the history.

use std::time::Duration;

use crate::policy::{Factors, LimitReached};
use crate::{Allocation, AppliedLimit, ArrayOutline, ArrayPart, AttemptId, Indices, JobId, JobSpec, Moment, Outcome};
use crate::{PartitionName, Preempted, Share, Step, Suspension, Turn, Usage, User};

/// An array is one of these for the tasks that have not started, and one for each other task.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub user: User,
    pub spec: JobSpec,
    pub state: JobState,
    pub hold: Hold,
    pub hold_cause: HoldCause,
    /// Why a pending job waits.
    pub reason: Reason,
    /// Where that is a limit.
    pub limit: Option<LimitReached>,
    pub submitted: Moment,
    /// How often it went back to the queue. This also numbers its attempts.
    pub restarts: u32,
    /// Of the present attempt, or of the one with which it ended.
    pub allocation: Option<Allocation>,
    /// Known from the moment that it is completing.
    pub outcome: Option<Outcome>,
    pub ended: Option<Moment>,
    /// This is an earlier attempt, after which the job went back to the queue.
    pub was_requeued: bool,
    pub array: Option<ArrayPart>,
    /// Stands in for a long list of indices, which `spec` then lacks.
    pub outline: Option<ArrayOutline>,
    /// If it ended while it waited for a long list of conditions, their hash. `spec` then lacks them.
    pub dropped_conditions: Option<u64>,
    pub steps: Vec<Step>,
    pub usage: Option<Usage>,
    pub limits: Vec<AppliedLimit>,
    /// For a pending job, or the first of the tasks that it stands for, as far as a forecast tells.
    pub expected_start: Option<Moment>,
    pub place_in_line: Option<u64>,
    /// The same for some more of those tasks. [`Self::turn_of`] fills in the others.
    pub turns: Vec<Turn>,
    /// For a pending job that is free to start: higher goes first.
    pub priority: u32,
    /// What that follows from, where the site has weights.
    pub factors: Option<Factors>,
    pub suspension: Option<Suspension>,
    /// The length of this attempt's suspensions that are over.
    pub suspended: Duration,
    pub preempted: Option<Preempted>,
}

impl Job {
    /// A job that has just entered the queue.
    pub fn pending(id: JobId, user: User, spec: JobSpec, submitted: Moment) -> Self {
        Self {
            id,
            user,
            spec,
            state: JobState::Pending,
            hold: Hold::None,
            hold_cause: HoldCause::Request,
            reason: Reason::None,
            limit: None,
            submitted,
            restarts: 0,
            allocation: None,
            outcome: None,
            ended: None,
            was_requeued: false,
            array: None,
            outline: None,
            dropped_conditions: None,
            steps: Vec::new(),
            usage: None,
            limits: Vec::new(),
            expected_start: None,
            place_in_line: None,
            turns: Vec::new(),
            priority: 0,
            factors: None,
            suspension: None,
            suspended: Duration::ZERO,
            preempted: None,
        }
    }

    /// As users write it: `7`, `7_3`, `7_[4-9%2]` for tasks that wait together, or `7+1` for a part.
    pub fn label(&self) -> String {
        if let Some(part) = self.het_part() {
            return format!("{}+{}", part.leader, part.offset);
        }
        let Some(part) = &self.array else { return self.id.to_string() };
        match (part.index(), self.spec.array.as_ref().map_or(0, |array| array.throttle)) {
            (Some(index), _) => format!("{}_{index}", part.array_id),
            (None, 0) => format!("{}_[{}]", part.array_id, part.indices()),
            (None, throttle) => format!("{}_[{}%{throttle}]", part.array_id, part.indices()),
        }
    }

    /// The id that its submission returned.
    pub fn submission_id(&self) -> JobId {
        self.array.as_ref().map_or(self.id, |part| part.array_id)
    }

    /// Its index, if it is one task of an array.
    pub fn index(&self) -> Option<u32> {
        self.array.as_ref()?.index()
    }

    /// The array tasks that it stands for.
    pub fn indices(&self) -> Indices {
        self.array.as_ref().map(ArrayPart::indices).unwrap_or_default()
    }

    /// Of the whole array that it belongs to.
    pub fn array_outline(&self) -> Option<ArrayOutline> {
        self.outline.or_else(|| ArrayOutline::of(&self.spec.array.as_ref()?.indices().ok()?))
    }

    pub fn attempt(&self) -> AttemptId {
        AttemptId { job: self.id, attempt: self.restarts }
    }

    pub fn started(&self) -> Option<Moment> {
        self.allocation.as_ref().map(|allocation| allocation.started)
    }

    /// For how long this attempt has been suspended in all.
    pub fn time_suspended(&self, now: Moment) -> Duration {
        self.suspended + self.suspension.as_ref().map_or(Duration::ZERO, |it| self.ended.unwrap_or(now) - it.since)
    }

    /// Without the time for which it was suspended.
    pub fn run_time(&self, now: Moment) -> Option<Duration> {
        Some((self.ended.unwrap_or(now) - self.started()?).saturating_sub(self.time_suspended(now)))
    }

    /// Whether its script's exit code has put it back in the queue, to wait until it is released.
    pub fn is_held_by_exit_code(&self) -> bool {
        self.state == JobState::Pending && self.hold_cause == HoldCause::ExitCode
    }

    /// None before it has started.
    pub fn shares(&self) -> &[Share] {
        self.allocation.as_ref().map_or(&[], |allocation| &allocation.shares)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &String> {
        self.shares().iter().map(|share| &share.node)
    }

    /// The one in which it runs or ran, else those that it may run in.
    pub fn partitions(&self) -> &[PartitionName] {
        match &self.allocation {
            Some(allocation) => std::slice::from_ref(&allocation.partition),
            None => &self.spec.request.partitions,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum JobState {
    Pending,
    Running,
    /// Its outcome is known, and its processes are being ended.
    Completing,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    NodeFail,
    Suspended,
    Preempted,
    /// It could no longer have ended by its deadline.
    Deadline,
}

impl JobState {
    /// Positions in it are stored, so new states go at its end.
    pub const ALL: [Self; 12] = [
        Self::Pending,
        Self::Running,
        Self::Completing,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::Timeout,
        Self::OutOfMemory,
        Self::NodeFail,
        Self::Suspended,
        Self::Preempted,
        Self::Deadline,
    ];

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Suspended | Self::Completing)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "PENDING",
            Self::Running => "RUNNING",
            Self::Completing => "COMPLETING",
            Self::Completed => "COMPLETED",
            Self::Failed => "FAILED",
            Self::Cancelled => "CANCELLED",
            Self::Timeout => "TIMEOUT",
            Self::OutOfMemory => "OUT_OF_MEMORY",
            Self::NodeFail => "NODE_FAIL",
            Self::Suspended => "SUSPENDED",
            Self::Preempted => "PREEMPTED",
            Self::Deadline => "DEADLINE",
        }
    }
}

/// The later outranks the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    None,
    User,
    /// Put on another user's job. Only an administrator releases it.
    Administrator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldCause {
    /// Somebody asked for it.
    Request,
    /// The job comes from a backup, and may have run since that was taken.
    Restore,
    /// Its script asked for it, as a Grid Engine job does by exiting with 100.
    ExitCode,
}

/// Why a job waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    None,
    Resources,
    Priority,
    Dependency,
    DependencyNeverSatisfied,
    HeldByUser,
    HeldByAdministrator,
    BeginTime,
    ArrayThrottle,
    Licences,
    PartitionDown,
    /// Nodes that it needs are down, drained or reserved.
    NodesUnavailable,
    /// Its own reservation has not begun.
    Reservation,
    UserLimit,
    AccountLimit,
    /// Its last attempt may still run on a silent node.
    EarlierAttempt,
    /// The configuration has changed, and no longer has room for it.
    Impossible,
    /// Its owner may release it, once sure that it has not run since the backup.
    HeldAfterRestore,
    QosLimit,
    PartitionLimit,
    /// Its owner may no longer charge its account.
    InvalidAccount,
    /// Its QOS, or its partition's, does not exist.
    InvalidQos,
    /// Its partition no longer admits its owner, its account or its QOS.
    UserNotAllowed,
    AccountNotAllowed,
    QosNotAllowed,
}

impl Reason {
    /// As JSON and the web page give it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Resources => "resources",
            Self::Priority => "priority",
            Self::Dependency => "dependency",
            Self::DependencyNeverSatisfied => "dependency_never_satisfied",
            Self::HeldByUser => "held_by_user",
            Self::HeldByAdministrator => "held_by_administrator",
            Self::BeginTime => "begin_time",
            Self::ArrayThrottle => "array_throttle",
            Self::Licences => "licences",
            Self::PartitionDown => "partition_down",
            Self::NodesUnavailable => "nodes_unavailable",
            Self::Reservation => "reservation",
            Self::UserLimit => "user_limit",
            Self::AccountLimit => "account_limit",
            Self::EarlierAttempt => "earlier_attempt",
            Self::Impossible => "impossible",
            Self::HeldAfterRestore => "held_after_restore",
            Self::QosLimit => "qos_limit",
            Self::PartitionLimit => "partition_limit",
            Self::InvalidAccount => "invalid_account",
            Self::InvalidQos => "invalid_qos",
            Self::UserNotAllowed => "user_not_allowed",
            Self::AccountNotAllowed => "account_not_allowed",
            Self::QosNotAllowed => "qos_not_allowed",
        }
    }
}

/// What a watcher hears of a job. For an array, the state is that of the whole, and the outcome its worst task's.
#[derive(Clone, Debug, PartialEq)]
pub struct JobProgress {
    /// Among the jobs that are watched.
    pub position: u32,
    pub state: JobState,
    pub outcome: Option<Outcome>,
    /// `None` for more than one task.
    pub job: Option<Job>,
    /// The address of each node's agent, in the order of the allocation's shares.
    pub addresses: Vec<String>,
    /// For a whole array that has ended: how many tasks it had. Else 0.
    pub array_size: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub job: Job,
    /// Why it waits, or why it ended.
    pub cause: String,
    /// Who or what is in the way; for an ended job, use against request.
    pub details: Vec<String>,
    /// Changes that would start it now.
    pub remedies: Vec<String>,
}
