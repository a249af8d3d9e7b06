//! Why a call fails. Only the edges turn this into a gRPC status or an HTTP code.

use std::io;
use std::sync::Arc;

use rota_model::{Refusal, RefusalKind};
use rota_proto::convert::Malformed;
use rota_rpc::UNREACHED;
use rota_state::{JobRefused, Refused};
use rota_transport::SetupError;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong, whatever the state of the cluster.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The request would be right at another time.
    #[error("{0}")]
    WrongState(String),
    /// It is not known who calls.
    #[error("{0}")]
    Unauthenticated(String),
    /// The caller is known, and lacks the right.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    OverLimit(String),
    /// A retry came so late that the first try's reply is no longer kept.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// The caller should try again, here or at another controller.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// One job of a submission of several was refused. They count from 1.
    #[error("job {number} of the submission ({name:.80}): {cause}")]
    InJob { number: usize, name: String, cause: Box<Error> },
    /// Shared, since every command of a log entry gets the same error.
    #[error("{0}")]
    Storage(Arc<io::Error>),
    #[error("{0}")]
    Internal(String),
    /// The answer of another daemon, or of the connection to it. It is passed on unchanged.
    #[error("{}", .0.message())]
    Remote(tonic::Status),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unavailable {
    #[error(
        "there is no quorum: controller {controller} finds no leader, which takes {} of the {voters} controllers",
        .voters / 2 + 1
    )]
    NoQuorum { controller: String, voters: usize },
    #[error("controller {controller} does not lead")]
    NotLeader { controller: String },
    #[error("{UNREACHED} ({controller} is no member of the cluster)")]
    NotMember { controller: String },
    /// The other controllers no longer accept this one's certificate. Its caller is not at fault.
    #[error("{0}")]
    Removed(String),
    #[error("controller {controller} is catching up with the leader")]
    CatchingUp { controller: String },
    #[error("the leader has changed")]
    LeaderChanged,
    #[error("the cluster changed while the request was on its way")]
    StateKeptChanging,
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub fn unavailable(cause: impl ToString) -> Self {
        Unavailable::Other(cause.to_string()).into()
    }

    pub fn too_large(bytes: usize, limit: usize) -> Self {
        Self::OverLimit(format!("the request has {bytes} bytes, and the limit is {limit}"))
    }

    /// Whether the same request may succeed if it is sent again.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unavailable(_) => true,
            Self::Remote(status) => rota_transport::is_transient(status),
            _ => false,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal.kind {
            RefusalKind::Invalid => Self::Invalid(refusal.message),
            RefusalKind::NotFound => Self::NotFound(refusal.message),
            RefusalKind::AlreadyEnded | RefusalKind::WrongState => Self::WrongState(refusal.message),
            RefusalKind::Forbidden => Self::Forbidden(refusal.message),
            RefusalKind::OverLimit => Self::OverLimit(refusal.message),
            RefusalKind::OutcomeUnknown => Self::OutcomeUnknown(refusal.message),
            RefusalKind::LookAgain => Self::unavailable(refusal.message),
        }
    }
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        Refusal::from(refused).into()
    }
}

impl From<JobRefused> for Error {
    fn from(refused: JobRefused) -> Self {
        Refusal::from(refused).into()
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::Invalid(malformed.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Storage(Arc::new(error))
    }
}

/// A fault in the controller's own certificates or keys.
impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        match status.code() {
            tonic::Code::Unauthenticated => Unavailable::Removed(status.message().into()).into(),
            _ => Self::Remote(status),
        }
    }
}

#[cfg(test)]
mod tests {
    use rota_transport::{Grant, Host, is_transient};

    use super::*;

    #[test]
    fn a_removed_controller_sends_its_callers_to_another() {
        let leaders_answer = Host::new("c1", [Grant::Controller]).check_standing(u64::MAX).unwrap_err();
        let passed_on = tonic::Status::from(Error::from(leaders_answer));
        assert!(is_transient(&passed_on) && passed_on.message().contains("c1 has been removed"), "{passed_on}");
    }
}
