//! Why a job was stopped or a node drained. The cluster stores the facts, and they become words here.

use std::fmt;

use crate::{JobId, JobState};

/// Feature levels 1 and 2 stored only words. Two of their causes are still told apart by them.
const NEVER_MET: &str = "its dependency can never be met: ";
const HOST_REMOVED: &str = "removed from the cluster";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// As a user, a hook or an agent has worded it.
    Text {
        text: String,
    },
    Cancelled {
        user: String,
    },
    Requeued {
        user: String,
    },
    ScriptExited {
        exit_code: i32,
    },
    /// It names the first failure, which is handed on unchanged down a chain of dependencies.
    DependencyNeverMet {
        failure: Box<Cause>,
    },
    ParentEnded {
        job: JobId,
        name: String,
        state: JobState,
    },
    ParentTaskSucceeded {
        job: JobId,
        name: String,
    },
    ParentTaskFailed {
        job: JobId,
        name: String,
    },
    NodeRebooted {
        node: String,
    },
    NodeFellSilent {
        node: String,
    },
    NodeDeclaredDead {
        user: String,
        node: String,
    },
    NodeTakenDown {
        user: String,
        node: String,
        reason: Box<Cause>,
    },
    HostRemoved {},
    RestoredFromBackup {},
    Preempted {
        job: JobId,
    },
    DeadlineMissed {},
    /// The reason is what its program or hook had to say.
    DidNotComeUp {
        reason: Box<Cause>,
    },
}

impl Cause {
    /// If this is why a dependency can never be met, the failure at the start of the chain.
    pub fn first_failure(&self) -> Option<Self> {
        match self {
            Self::DependencyNeverMet { failure } => Some(Self::clone(failure)),
            Self::Text { text } => text.strip_prefix(NEVER_MET).map(Self::from),
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Text { text } if text.is_empty())
    }

    /// Cuts each text that somebody else has worded.
    pub fn truncate(&mut self, most_bytes: usize) {
        match self {
            Self::Text { text } => text.truncate(text.floor_char_boundary(most_bytes)),
            Self::DependencyNeverMet { failure: inner } | Self::NodeTakenDown { reason: inner, .. } => {
                inner.truncate(most_bytes)
            }
            _ => {}
        }
    }

    pub fn is_host_removal(&self) -> bool {
        match self {
            Self::Text { text } => text == HOST_REMOVED,
            cause => *cause == Self::HostRemoved {},
        }
    }
}

impl From<String> for Cause {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

impl From<&str> for Cause {
    fn from(text: &str) -> Self {
        Self::Text { text: text.into() }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text { text } => f.write_str(text),
            Self::Cancelled { user } => write!(f, "cancelled by {user}"),
            Self::Requeued { user } => write!(f, "requeued by {user}"),
            Self::ScriptExited { exit_code } => write!(f, "its script exited with code {exit_code}"),
            Self::DependencyNeverMet { failure } => write!(f, "{NEVER_MET}{failure}"),
            Self::ParentEnded { job, name, state } => write!(f, "job {job} ({name}) ended as {}", state.name()),
            Self::ParentTaskSucceeded { job, name } => write!(f, "a task of job {job} ({name}) succeeded"),
            Self::ParentTaskFailed { job, name } => write!(f, "a task of job {job} ({name}) failed"),
            Self::NodeRebooted { node } => write!(f, "node {node} rebooted"),
            Self::NodeFellSilent { node } => write!(f, "node {node} fell silent"),
            Self::NodeDeclaredDead { user, node } => write!(f, "{user} declared node {node} dead"),
            Self::NodeTakenDown { user, node, reason } => write!(f, "{user} took node {node} down: {reason}"),
            Self::HostRemoved {} => f.write_str(HOST_REMOVED),
            Self::RestoredFromBackup {} => f.write_str("restored from a backup, which lacks later drains"),
            Self::Preempted { job } => write!(f, "preempted by job {job}"),
            Self::DidNotComeUp { reason } if reason.is_empty() => f.write_str("it did not come up in time"),
            Self::DidNotComeUp { reason } => write!(f, "it did not come up in time; {reason}"),
            Self::DeadlineMissed {} => f.write_str("it could no longer have ended by its deadline"),
        }
    }
}
