//! The ways in which the state says no. They become words only when somebody is told.

use rota_model::units::counted;
use rota_model::{JobId, Refusal, RefusalKind};

use crate::command::QueueBound;

pub(crate) type Result<T = (), E = Refused> = std::result::Result<T, E>;

/// Why a whole command has changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    /// By validation, or by the edge that could not read the command.
    #[error(transparent)]
    Worded(#[from] Refusal),
    #[error(transparent)]
    Job(#[from] JobRefused),

    #[error("the cluster's feature level has no such command")]
    UnknownCommand,
    #[error("the cluster is being founded")]
    NotFounded,
    #[error("the cluster is already founded")]
    AlreadyFounded,
    #[error("this idempotency key was used for a different request; use a new key")]
    KeyWasUsed,
    #[error("this idempotency key is in use for a different request; use a new key")]
    KeyInUse,
    #[error(
        "the first try is too long ago to tell whether it took effect; \
         look for the job in the queue and the history before you send it with a new key"
    )]
    OutcomeUnknown,

    #[error("the submission does not have the jobs that it counts")]
    Miscounted,
    #[error("a job has no request")]
    NoRequest,
    #[error("a batch job needs a script")]
    NoScript,
    #[error("the array has no valid indices")]
    NoIndices,
    #[error("a job depends on a position that the submission does not have")]
    NoSuchPosition,
    #[error("the cluster changed during the submission")]
    ChangedDuringSubmission,
    #[error("a script or environment is no longer stored")]
    FileGone,
    #[error(
        "the cluster has {jobs} unfinished jobs, and {more} more would pass its limit of {limit} (setting max_jobs)"
    )]
    TooManyJobs { jobs: u64, more: u32, limit: u64 },
    #[error(
        "the cluster has {jobs} unfinished jobs and may have {limit} (setting max_jobs), of which the last {kept} are \
         kept for users who have few; wait for some of yours to end"
    )]
    KeptForOthers { jobs: u64, limit: u64, kept: u64 },
    #[error(
        "{} has {} waiting or running, and {} more would pass its limit of {}",
        .bound.payer.in_words(.user), counted(*.queued, "job"), .bound.more, .bound.limit
    )]
    TooManyQueued { bound: QueueBound, queued: u64, user: String },

    #[error("the job is no longer running")]
    NoLongerRunning,
    #[error("job {job} has had {limit} steps, which is the limit")]
    TooManySteps { job: JobId, limit: u32 },
    #[error("another step came first")]
    StepDoesNotFit,

    #[error("the configuration has no node {0:?}")]
    NoSuchNode(String),
    #[error("node {0} is not silent; drain it, or cancel its jobs")]
    NodeNotSilent(String),
    #[error("node {node} has a loan to {borrower}; reclaim it first")]
    LentToAnother { node: String, borrower: String },
    #[error("node {node} has {}; drain it and wait, or give --force", counted(*.jobs, "job"))]
    NodeHasJobs { node: String, jobs: usize },

    #[error("there is no reservation {0:?}")]
    NoSuchReservation(String),
    #[error("there already is a reservation {0}")]
    ReservationExists(String),
    #[error("there are {0} reservations, which is the limit")]
    TooManyReservations(usize),
    #[error("a reservation needs nodes, and an end after its start and after now")]
    EmptyReservation,
    #[error("node {node} is in reservation {reservation} at that time")]
    NodeReserved { node: String, reservation: String },
    #[error("node {node} has {} that no other reservation has at that time, not {wanted}", counted(*.left, "CPU"))]
    TooFewCpusToReserve { node: String, left: u64, wanted: u32 },

    #[error("the configuration has changed meanwhile; look at it again")]
    ConfigChanged,
    #[error("node {0} has jobs that use what this takes away; drain it, and apply this once they have ended")]
    NodeInUse(String),
    #[error("node {0} is being lent or reclaimed; let that finish or, if it is gone, reclaim it with --force")]
    NodeChangingHands(String),
    #[error("{0} has changed meanwhile; look at it again")]
    RecordChanged(String),
    #[error("{record} has {} waiting or running; cancel them, or let them end", counted(*.jobs, "job"))]
    RecordInUse { record: String, jobs: u64 },
    #[error("there is no revision {revision}; the cluster keeps {first} to {last}")]
    NoSuchRevision { revision: u64, first: u64, last: u64 },

    #[error("{user} has {limit} tokens, which is the limit")]
    TooManyTokens { user: String, limit: usize },
    #[error("at most {0} hosts are invited at a time")]
    TooManyInvitations(usize),
    #[error("a cluster remembers at most {0} removed hosts")]
    TooManyRemovals(usize),
    #[error("the token does not invite this host, or has been withdrawn or replaced; {}", invite_again(.0))]
    NotInvited(String),
    #[error("the token has expired; {}", invite_again(.0))]
    InvitationExpired(String),
    #[error("{} has already joined with this token; {}", .0, invite_again(.0))]
    InvitationUsed(String),
    #[error("another rotation of the authority came first")]
    AnotherRotation,
}

fn invite_again(host: &str) -> String {
    format!("`rota host invite {host}` makes a new token")
}

impl Refused {
    pub fn kind(&self) -> RefusalKind {
        use Refused::*;
        match self {
            Worded(refusal) => refusal.kind,
            Job(refused) => refused.kind(),
            UnknownCommand | KeyWasUsed | KeyInUse => RefusalKind::Invalid,
            Miscounted | NoRequest | NoScript | NoIndices | NoSuchPosition => RefusalKind::Invalid,
            ReservationExists(_) | EmptyReservation | NodeReserved { .. } | TooFewCpusToReserve { .. } => {
                RefusalKind::Invalid
            }
            NoSuchNode(_) | NoSuchReservation(_) | NoSuchRevision { .. } => RefusalKind::NotFound,
            NotInvited(_) | InvitationExpired(_) | InvitationUsed(_) => RefusalKind::Forbidden,
            AlreadyFounded | ConfigChanged | AnotherRotation => RefusalKind::WrongState,
            NodeNotSilent(_) | NodeInUse(_) | NodeHasJobs { .. } => RefusalKind::WrongState,
            LentToAnother { .. } | NodeChangingHands(_) => RefusalKind::WrongState,
            TooManyJobs { .. } | TooManySteps { .. } | TooManyTokens { .. } => RefusalKind::OverLimit,
            TooManyReservations(_) | TooManyInvitations(_) | TooManyRemovals(_) => RefusalKind::OverLimit,
            KeptForOthers { .. } | TooManyQueued { .. } => RefusalKind::OverLimit,
            RecordChanged(_) | RecordInUse { .. } => RefusalKind::WrongState,
            OutcomeUnknown => RefusalKind::OutcomeUnknown,
            NotFounded | ChangedDuringSubmission | FileGone | NoLongerRunning | StepDoesNotFit => {
                RefusalKind::LookAgain
            }
        }
    }
}

/// Why one of a command's jobs is left as it is. Receipts keep these, to answer a retry alike.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobRefused {
    /// As feature levels 1 and 2 keep it.
    #[error("{refusal}")]
    Worded { refusal: Refusal },

    #[error("the request names no job or no change")]
    NotNamed {},
    #[error("there is no job {job}")]
    NoSuchJob { job: JobId },
    #[error("job {job} has no such unfinished task")]
    NoSuchTask { job: JobId },
    #[error("job {job} has already ended")]
    AlreadyEnded { job: JobId },
    #[error("job {job} is cancelled")]
    Cancelled { job: JobId },
    #[error("job {job} belongs to {name}")]
    NotOwner { job: JobId, name: String },
    #[error("an administrator holds job {job}, and only one can release it")]
    HeldByAdministrator { job: JobId },
    #[error("job {job} has no script to run again")]
    HasNoScript { job: JobId },
    #[error("job {job} was submitted with --no-requeue")]
    NeverRequeued { job: JobId },
    #[error("job {job} ends when its script does")]
    EndsWithScript { job: JobId },
    #[error("job {job} is not running")]
    NotRunning { job: JobId },
    #[error("job {job} has no step {step}")]
    NoSuchStep { job: JobId, step: u32 },
    #[error("step {job}.{step} has already ended")]
    StepEnded { job: JobId, step: u32 },
    #[error("job {job} has started, so that can no longer change")]
    AlreadyStarted { job: JobId },
    #[error("only an administrator gives a running job more time")]
    MoreTime {},
    #[error("job {job} is not an array")]
    NotAnArray { job: JobId },
    #[error("job {job} has just ended")]
    ParentJustEnded { job: JobId },
    #[error("only an operator suspends and resumes jobs")]
    OnlyOperatorsSuspend {},
    #[error("job {job} is not suspended")]
    NotSuspended { job: JobId },
    #[error("job {job} is being ended")]
    BeingEnded { job: JobId },

    // The rest are for the parts of a plan.
    #[error("job {job} has changed")]
    Changed { job: JobId },
    #[error("it has no nodes")]
    NoNodes {},
    #[error("node {name} does not exist")]
    UnknownNode { name: String },
    #[error("node {name} is named twice")]
    NodeNamedTwice { name: String },
    #[error("node {name} is not in service")]
    NodeOutOfService { name: String },
    #[error("node {name} does not have those CPUs free")]
    CpusTaken { name: String },
    #[error("node {name} does not have those GPUs free")]
    GpusTaken { name: String },
    #[error("node {name} does not have that much free")]
    NodeFull { name: String },
    #[error("too few {name} licences are free")]
    LicencesTaken { name: String },
}

impl JobRefused {
    pub fn kind(&self) -> RefusalKind {
        use JobRefused::*;
        match self {
            Worded { refusal } => refusal.kind,
            NotNamed {} | NotAnArray { .. } => RefusalKind::Invalid,
            NoSuchJob { .. } | NoSuchStep { .. } => RefusalKind::NotFound,
            NoSuchTask { .. } | AlreadyEnded { .. } | Cancelled { .. } | StepEnded { .. } => RefusalKind::AlreadyEnded,
            NotOwner { .. } | HeldByAdministrator { .. } | MoreTime {} | OnlyOperatorsSuspend {} => {
                RefusalKind::Forbidden
            }
            HasNoScript { .. } | NeverRequeued { .. } | EndsWithScript { .. } => RefusalKind::WrongState,
            NotRunning { .. } | AlreadyStarted { .. } | NotSuspended { .. } | BeingEnded { .. } => {
                RefusalKind::WrongState
            }
            ParentJustEnded { .. } | Changed { .. } | NoNodes {} | LicencesTaken { .. } => RefusalKind::LookAgain,
            UnknownNode { .. } | NodeNamedTwice { .. } | NodeOutOfService { .. } => RefusalKind::LookAgain,
            CpusTaken { .. } | GpusTaken { .. } | NodeFull { .. } => RefusalKind::LookAgain,
        }
    }
}

impl From<Refused> for Refusal {
    fn from(refused: Refused) -> Self {
        Self { kind: refused.kind(), message: refused.to_string() }
    }
}

impl From<JobRefused> for Refusal {
    fn from(refused: JobRefused) -> Self {
        Refused::Job(refused).into()
    }
}
