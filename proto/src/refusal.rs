//! How a refusal reaches a caller.

use tonic::{Code, Status};

use crate::{Refusal, RefusalKind};

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.kind() {
            RefusalKind::Invalid => Code::InvalidArgument,
            RefusalKind::NotFound => Code::NotFound,
            RefusalKind::AlreadyEnded | RefusalKind::WrongState => Code::FailedPrecondition,
            RefusalKind::Forbidden => Code::PermissionDenied,
            RefusalKind::OverLimit => Code::ResourceExhausted,
            RefusalKind::OutcomeUnknown => Code::Aborted,
            RefusalKind::LookAgain => Code::Unavailable,
        };
        Self::new(code, refusal.message)
    }
}
