//! How a refusal reaches a caller.

use rota_proto::{Refusal, RefusalKind};
use tonic::{Code, Status};

pub fn status_of(refusal: Refusal) -> Status {
    let code = match refusal.kind() {
        RefusalKind::Invalid => Code::InvalidArgument,
        RefusalKind::NotFound => Code::NotFound,
        RefusalKind::AlreadyEnded | RefusalKind::WrongState => Code::FailedPrecondition,
        RefusalKind::Forbidden => Code::PermissionDenied,
        RefusalKind::OverLimit => Code::ResourceExhausted,
        RefusalKind::OutcomeUnknown => Code::Aborted,
        RefusalKind::LookAgain => Code::Unavailable,
    };
    Status::new(code, refusal.message)
}
