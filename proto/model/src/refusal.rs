//! A no, as the user is told it.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Invalid,
    NotFound,
    AlreadyEnded,
    Forbidden,
    WrongState,
    OverLimit,
    /// A retry is too old to tell what became of the first try.
    OutcomeUnknown,
    /// Between controllers only: what the command assumed has changed, so make it again.
    LookAgain,
}

macro_rules! constructors {
    ($($name:ident => $kind:ident,)+) => {$(
        pub fn $name(message: impl Into<String>) -> Self {
            Self { kind: RefusalKind::$kind, message: message.into() }
        }
    )+};
}

impl Refusal {
    constructors! {
        invalid => Invalid,
        not_found => NotFound,
        already_ended => AlreadyEnded,
        forbidden => Forbidden,
        wrong_state => WrongState,
        over_limit => OverLimit,
    }
}

/// For one of the jobs that a request names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobRefusal {
    pub position: u32,
    pub refusal: Refusal,
}
