//! Who did what and when. The cluster stores the facts, and they become words here.

use std::fmt;
use std::ops::Range;

use crate::units::counted;
use crate::{
    BitSet, Cause, JobId, JobState, JobUpdate, Loan, Moment, Outcome, Reservation, RotationPhase, Seconds, Sharing,
    Shortfall,
};
use crate::{Power, PowerRequest};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// From 0 without gaps, and the same on every controller.
    pub number: u64,
    pub time: Moment,
    pub kind: EventKind,
    /// The user who did it. Empty if the cluster did.
    pub by: String,
    /// Whose job or token it is about.
    pub owner: String,
    /// It is about `jobs` jobs or arrays, with consecutive ids from this one.
    pub first_job: JobId,
    pub jobs: u32,
    /// Tasks of that array, such as `3` or `1-9:2`. Empty for all of it. Many ranges are abridged, as in `1,4,...,99`.
    pub tasks: String,
    /// A host list.
    pub nodes: String,
    pub detail: Option<Detail>,
}

impl Event {
    /// It gets its number and its time when the cluster records it.
    pub fn new(kind: EventKind, by: &str, detail: Option<Detail>) -> Self {
        let (owner, first_job, tasks, nodes) = Default::default();
        Self { number: 0, time: Moment::EPOCH, kind, by: by.into(), owner, first_job, jobs: 0, tasks, nodes, detail }
    }

    /// The others are for their owner and administrators.
    pub fn is_public(&self) -> bool {
        !matches!(self.kind, EventKind::TokenCreated | EventKind::TokenRevoked)
    }

    pub fn job_ids(&self) -> Range<JobId> {
        self.first_job..self.first_job.plus(self.jobs.into())
    }

    /// The jobs as users write them, or else the nodes.
    pub fn subject(&self) -> String {
        let Self { first_job, tasks, .. } = self;
        match self.jobs {
            0 => self.nodes.clone(),
            1 if tasks.is_empty() => first_job.to_string(),
            1 if tasks.bytes().all(|byte| byte.is_ascii_digit()) => format!("{first_job}_{tasks}"),
            1 => format!("{first_job}_[{tasks}]"),
            jobs => format!("{first_job}-{}", first_job.plus(u64::from(jobs) - 1)),
        }
    }

    /// Empty if it has none.
    pub fn detail_in_words(&self) -> String {
        self.detail.as_ref().map(Detail::to_string).unwrap_or_default()
    }

    /// The detail, and the nodes where they are not the subject.
    pub fn remarks(&self) -> String {
        match self.jobs > 0 && !self.nodes.is_empty() {
            true => format!("{} on {}", self.detail_in_words(), self.nodes).trim_start().into(),
            false => self.detail_in_words(),
        }
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum EventKind {
            $($(#[$doc])* $kind,)+
        }

        impl EventKind {
            pub const ALL: &[Self] = &[$(Self::$kind),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)+
                }
            }
        }
    };
}

kinds! {
    JobSubmitted = "job_submitted",
    JobStarted = "job_started",
    JobEnded = "job_ended",
    /// An attempt is over, and the job waits for its next.
    JobQueuedAgain = "job_queued_again",
    JobCancelled = "job_cancelled",
    JobHeld = "job_held",
    JobReleased = "job_released",
    JobRequeued = "job_requeued",
    JobSignalled = "job_signalled",
    JobUpdated = "job_updated",
    JobSuspended = "job_suspended",
    JobResumed = "job_resumed",
    /// It must give way to another job.
    JobPreempted = "job_preempted",
    NodeUp = "node_up",
    NodeSilent = "node_silent",
    NodeLost = "node_lost",
    NodeDrained = "node_drained",
    NodeResumed = "node_resumed",
    NodeDeclaredDead = "node_declared_dead",
    /// A step in lending it or reclaiming it.
    NodeLoan = "node_loan",
    /// A step in switching it off, starting it or rebooting it, or a request for that.
    NodePower = "node_power",
    ConfigApplied = "config_applied",
    /// Accounts, users or QOS have changed, or their past use was reset.
    DirectoryChanged = "directory_changed",
    ReservationCreated = "reservation_created",
    ReservationUpdated = "reservation_updated",
    ReservationDeleted = "reservation_deleted",
    TokenCreated = "token_created",
    TokenRevoked = "token_revoked",
    HostInvited = "host_invited",
    HostJoined = "host_joined",
    HostRemoved = "host_removed",
    /// A step in changing the certificate authority.
    AuthorityRotation = "authority_rotation",
    ControllerElected = "controller_elected",
    ControllerChanged = "controller_changed",
    /// Its state is not that of another.
    ControllerDiffers = "controller_differs",
}

impl EventKind {
    pub fn is_about_jobs(self) -> bool {
        self < Self::NodeUp
    }
}

/// What an event tells beyond its kind. Its words are cut at [`Self::MAX_BYTES`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    /// A name, or what a user, a hook or a controller has worded.
    Text {
        text: String,
    },
    Because {
        cause: Cause,
    },
    JobCount {
        count: u32,
    },
    JobEnded {
        outcome: Outcome,
    },
    OnlyStep {
        step: u32,
    },
    ByFilter {},
    Signal {
        signal: i32,
    },
    /// As `JobUpdate::changed_fields` gives them.
    Updated {
        fields: BitSet,
    },
    AfterReboot {},
    TakenDown {
        cause: Cause,
    },
    TooLittleHardware {
        shortfall: Shortfall,
    },
    LoanChanged {
        loan: Loan,
    },
    Reclaimed {},
    Shared {
        sharing: Sharing,
    },
    NoLongerShared {},
    PowerChanged {
        power: Power,
    },
    PoweredOn {},
    /// Its agent still answered, long after it should have been off.
    StayedOn {},
    PowerRequested {
        request: PowerRequest,
    },
    PowerRequestCancelled {},
    Revision {
        revision: u64,
    },
    ValidFor {
        lifetime: Seconds,
    },
    RotationReached {
        phase: RotationPhase,
    },
    /// Without its nodes, which the event has.
    Reserved {
        reservation: Reservation,
    },
}

impl Detail {
    pub const MAX_BYTES: usize = 1024;

    /// Empty words are no detail.
    pub fn text(text: impl Into<String>) -> Option<Self> {
        let text = text.into();
        (!text.is_empty()).then_some(Self::Text { text })
    }

    /// Keeps no more of users' own text than is ever shown.
    pub fn truncate(&mut self) {
        match self {
            Self::Text { text } => text.truncate(text.floor_char_boundary(Self::MAX_BYTES)),
            Self::Because { cause } | Self::TakenDown { cause } => cause.truncate(Self::MAX_BYTES),
            Self::JobEnded { outcome } => outcome.cause.iter_mut().for_each(|cause| cause.truncate(Self::MAX_BYTES)),
            _ => {}
        }
    }

    fn words(&self) -> String {
        match self {
            Self::Text { text } => text.clone(),
            Self::Because { cause } => cause.to_string(),
            Self::JobCount { count } => counted(*count, "job"),
            Self::JobEnded { outcome } => ending(outcome),
            Self::OnlyStep { step } => format!("only step {step}"),
            Self::ByFilter {} => "all that match a filter".into(),
            Self::Signal { signal } => format!("signal {signal}"),
            Self::Updated { fields } => JobUpdate::field_names(fields).join(", "),
            Self::AfterReboot {} => "after a reboot".into(),
            Self::TakenDown { cause } => format!("{cause} (jobs stopped)"),
            Self::TooLittleHardware { shortfall } => shortfall.to_string(),
            Self::LoanChanged { loan } => loan.describe(),
            Self::Reclaimed {} => "reclaimed".into(),
            Self::Shared { sharing } => format!("shared with {}, for {} at a time", sharing.borrower, sharing.hold),
            Self::NoLongerShared {} => "no longer shared".into(),
            Self::PowerChanged { power } => power.describe(),
            Self::PoweredOn {} => "on".into(),
            Self::StayedOn {} => "did not go off, and is in service again".into(),
            Self::PowerRequested { request } => request.describe(),
            Self::PowerRequestCancelled {} => "the request is cancelled".into(),
            Self::Revision { revision } => format!("revision {revision}"),
            Self::Reserved { reservation } => reservation.name.clone(),
            Self::ValidFor { lifetime } => format!("valid for {lifetime}"),
            Self::RotationReached { phase } => match phase {
                RotationPhase::Trusting => "hosts learn of a new authority".into(),
                RotationPhase::Issuing => "hosts get new certificates".into(),
                RotationPhase::Finished => "the old authority, tokens and invitations are void".into(),
            },
        }
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let words = self.words();
        f.write_str(&words[..words.floor_char_boundary(Self::MAX_BYTES)])
    }
}

fn ending(outcome: &Outcome) -> String {
    let state = outcome.state.name().replace('_', " ").to_lowercase();
    match outcome.message() {
        _ if outcome.state == JobState::Completed => state,
        message if message.is_empty() => format!("{state}: exit code {}", outcome.exit_status()),
        message if message.starts_with(&state) => message,
        message => format!("{state}: {message}"),
    }
}
