//! The gRPC status of each error, for clients, agents and other controllers alike.

use std::io;

use tonic::{Code, Status};

use crate::error::Error;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Remote(status) => status,
            error => Self::new(code(&error), error.to_string()),
        }
    }
}

fn code(error: &Error) -> Code {
    match error {
        Error::Invalid(_) => Code::InvalidArgument,
        Error::NotFound(_) => Code::NotFound,
        Error::WrongState(_) => Code::FailedPrecondition,
        Error::Unauthenticated(_) => Code::Unauthenticated,
        Error::Forbidden(_) => Code::PermissionDenied,
        Error::OverLimit(_) => Code::ResourceExhausted,
        Error::OutcomeUnknown(_) => Code::Aborted,
        Error::Unavailable(_) => Code::Unavailable,
        Error::InJob { cause, .. } => code(cause),
        Error::Storage(error) => Status::from(io::Error::from(error.kind())).code(),
        Error::Internal(_) => Code::Internal,
        Error::Remote(status) => status.code(),
    }
}
