//! The ways to say no.

use rota_proto::{Refusal, RefusalKind};

pub type Result<T = ()> = std::result::Result<T, Refusal>;

macro_rules! refusals {
    ($($name:ident => $kind:ident,)+) => {$(
        pub fn $name(message: impl Into<String>) -> Refusal {
            Refusal { kind: RefusalKind::$kind.into(), message: message.into() }
        }
    )+};
}

refusals! {
    invalid => Invalid,
    not_found => NotFound,
    already_ended => AlreadyEnded,
    forbidden => Forbidden,
    wrong_state => WrongState,
    over_limit => OverLimit,
    outcome_unknown => OutcomeUnknown,
    look_again => LookAgain,
}
