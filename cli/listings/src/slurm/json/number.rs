//! Slurm's numbers that may be unset or infinite, and its exit codes.

use nix::sys::signal::Signal;
use rota_model::{Moment, Seconds};

use super::shape::shape;

#[derive(Clone, Copy, PartialEq)]
pub enum Number<T = u64> {
    Unset,
    Infinite,
    Set(T),
}

pub const UNSET: Number = Number::Unset;
pub const INFINITE: Number = Number::Infinite;
pub const ZERO: Number = Number::Set(0);

shape! { "uint64_no_val_struct" for Number: |it, site|
    "set" => matches!(it, Number::Set(_));
    "infinite" => *it == Number::Infinite;
    "number" => if let Number::Set(number) = *it { number } else { 0 };
}

shape! { "float64_no_val_struct" for Number<f64>: |it, site|
    "set" => matches!(it, Number::Set(_));
    "infinite" => *it == Number::Infinite;
    "number" => if let Number::Set(number) = *it { number } else { 0.0 };
}

pub fn set(number: impl Into<u64>) -> Number {
    Number::Set(number.into())
}

pub fn or_unset(number: Option<impl Into<u64>>) -> Number {
    number.map_or(UNSET, set)
}

pub fn or_infinite(number: Option<impl Into<u64>>) -> Number {
    number.map_or(INFINITE, set)
}

/// The model has 0 for a count that is left open.
pub fn stated(count: u32) -> Option<u32> {
    (count > 0).then_some(count)
}

pub fn fraction(number: Option<f64>) -> Number<f64> {
    number.map_or(Number::Unset, |it| if it.is_finite() { Number::Set(it) } else { Number::Infinite })
}

pub fn minutes(length: Option<Seconds>) -> Option<u64> {
    length.map(|length| length.0.div_ceil(60))
}

/// 0 is never.
pub fn epoch(moment: impl Into<Option<Moment>>) -> u64 {
    moment.into().map_or(0, Moment::as_secs)
}

pub fn time(moment: impl Into<Option<Moment>>) -> Number {
    set(epoch(moment))
}

/// The code and the signal.
pub struct Exit(pub (i32, i32));

shape! { "process_exit_code_verbose" for Exit: |it, site|
    "status" => vec![match it.0 { (0, 0) => "SUCCESS", (_, 0) => "ERROR", _ => "SIGNALED" }];
    "return_code" => or_unset((it.0.1 == 0).then_some(it.0.0.unsigned_abs()));
    "signal.id" => or_unset(stated(it.0.1.unsigned_abs()));
    "signal.name" => Signal::try_from(it.0.1).map_or("", |signal| signal.as_str().trim_start_matches("SIG"));
}
