//! Nodes that are switched off, started or rebooted.

use crate::Moment;

/// A node that is on has none. While a node has one, no job starts there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Power {
    pub phase: PowerPhase,
    /// When the phase began.
    pub since: Moment,
    /// Of the event that began the phase, which tells it from every other.
    pub number: u64,
    /// The phase's program has run to its end, so a new leader does not run it again.
    pub has_run: bool,
    /// How the program failed. The node still gets its time, since the program may have failed for other nodes only.
    pub problem: Option<String>,
}

/// In the order of how soon the node could take a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PowerPhase {
    Rebooting,
    Starting,
    Off,
    Stopping,
    /// It did not start in time. The site is told, and then it is stopped.
    Failing,
}

impl PowerPhase {
    /// One of [`crate::Node::STATES`].
    pub fn state(self) -> &'static str {
        match self {
            Self::Rebooting => "rebooting",
            Self::Starting => "starting",
            Self::Off => "off",
            Self::Stopping | Self::Failing => "stopping",
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Rebooting => "being rebooted",
            Self::Starting => "being started",
            Self::Off => "switched off",
            Self::Stopping => "being switched off",
            Self::Failing => "did not start",
        }
    }
}

impl Power {
    pub fn describe(&self) -> String {
        match &self.problem {
            Some(problem) => format!("{}; {problem}", self.phase.describe()),
            None => self.phase.describe().into(),
        }
    }
}

/// What an administrator has asked for, and has yet to happen. A node has one at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PowerRequest {
    pub goal: PowerGoal,
    pub urgency: Urgency,
    /// May be empty.
    pub reason: String,
    pub after_reboot: AfterReboot,
    /// The cluster sets these two.
    pub by: String,
    pub since: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerGoal {
    Reboot,
    Stop,
    Start,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Jobs go on starting, and it happens when the node has none.
    WhenIdle,
    /// No more jobs start.
    Soon,
    /// Its jobs are stopped, as if it had failed.
    Now,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterReboot {
    AsBefore,
    /// A drain that is older than the request is lifted.
    Resume,
    Down,
}

impl PowerRequest {
    pub fn new(goal: PowerGoal, urgency: Urgency, reason: String) -> Self {
        Self { goal, urgency, reason, after_reboot: AfterReboot::AsBefore, by: String::new(), since: Moment::EPOCH }
    }

    pub fn keeps_jobs_off(&self) -> bool {
        self.goal != PowerGoal::Start && self.urgency != Urgency::WhenIdle
    }

    pub fn describe(&self) -> String {
        let when = if self.keeps_jobs_off() { "once its jobs have ended" } else { "when it is idle" };
        let what = match self.goal {
            PowerGoal::Reboot => format!("to be rebooted {when}"),
            PowerGoal::Stop => format!("to be switched off {when}"),
            PowerGoal::Start => "to be started".into(),
        };
        if self.reason.is_empty() { what } else { format!("{what}: {}", self.reason) }
    }
}
