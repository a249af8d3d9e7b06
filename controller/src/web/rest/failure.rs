//! Why a request fails, as an HTTP status and as Slurm's numbered error.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use rota_listings::slurm::json::{Notice, Refused, Reply, Site};
use rota_model::{Config, JobRef, Refusal, RefusalKind};
use serde_json::json;
use tonic::Code;

use super::call::JSON;
use crate::error::Error;

pub type Outcome<T = Response> = Result<T, Failure>;

/// The numbers are Slurm's, since clients compare them.
type Numbered = (u32, &'static str);
const NOT_AUTHENTICATED: Numbered = (1007, "not authenticated");
const DENIED: Numbered = (2002, "access denied");
const NO_SUCH_JOB: Numbered = (2017, "Invalid job id specified");
const ALREADY_ENDED: Numbered = (2021, "the job has ended");
const INVALID: Numbered = (9000, "the request is refused");
const UNAVAILABLE: Numbered = (1800, "the controllers cannot answer");

#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    pub notice: Notice,
}

impl Failure {
    pub fn new(status: StatusCode, description: impl Into<String>) -> Self {
        let code = match status {
            StatusCode::UNAUTHORIZED => NOT_AUTHENTICATED,
            StatusCode::FORBIDDEN => DENIED,
            _ if status.is_server_error() => UNAVAILABLE,
            _ => INVALID,
        };
        Self { status, notice: Notice { description: description.into(), source: String::new(), code } }
    }

    /// `source` is where the fault is, as in `#/job/tasks`.
    pub fn invalid(source: &str, why: impl std::fmt::Display) -> Self {
        let Notice { description, source, .. } = notice(source, why);
        Self::new(StatusCode::BAD_REQUEST, description).at(&source)
    }

    pub fn not_found(noun: &str, name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {noun} {name:?}"))
    }

    pub fn no_job(name: &str) -> Self {
        let mut failure = Self::not_found("job", name).at("#/job_id");
        failure.notice.code = NO_SUCH_JOB;
        failure
    }

    pub fn at(mut self, source: &str) -> Self {
        self.notice.source = source.into();
        self
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self {
            notice: Notice { source: self.notice.source, ..Self::new(status, self.notice.description).notice },
            status,
        }
    }
}

/// Its words begin with the field too, since many clients show nothing else.
pub fn notice(source: &str, why: impl std::fmt::Display) -> Notice {
    let description = match source.strip_prefix("#/") {
        Some(path) => format!("{}: {why:#}", path.replace('/', ".")),
        None => format!("{why:#}"),
    };
    Notice { description, source: source.into(), code: INVALID }
}

pub fn refused(job: &JobRef, refusal: Refusal) -> Refused {
    let (label, why) = (rota_dialects::array::label(job), refusal.message.clone());
    Refused { id: job.id.0, label, why, code: Failure::from(refusal).notice.code }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.kind {
            RefusalKind::NotFound => Some(NO_SUCH_JOB),
            RefusalKind::AlreadyEnded => Some(ALREADY_ENDED),
            _ => None,
        };
        let mut failure = Self::from(Error::from(refusal));
        failure.notice.code = code.unwrap_or(failure.notice.code);
        failure
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (is_transient, is_our_fault) = (error.is_transient(), matches!(error, Error::Storage(_)));
        let answer = tonic::Status::from(error);
        let status = match answer.code() {
            _ if is_transient => StatusCode::SERVICE_UNAVAILABLE,
            _ if is_our_fault => StatusCode::INTERNAL_SERVER_ERROR,
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::FailedPrecondition | Code::Aborted => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, answer.message())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let site = Site::for_reader(Config::default(), String::new(), String::new());
        let body = Reply { errors: vec![self.notice], warnings: Vec::new() }.around(json!({}), &site);
        let mut response = (self.status, [(header::CONTENT_TYPE, JSON)], body.to_string()).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
