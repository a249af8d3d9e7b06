//! One field of one row of a listing.

use std::cmp::Ordering;

use rota_model::hostlist::natural_order;
use rota_model::{JobId, Uid};

/// A field's text, and the number by which it sorts, if it has one.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub text: String,
    rank: Option<u64>,
    pub overflows: bool,
}

impl Cell {
    pub fn ranked(rank: u64, text: impl Into<String>) -> Self {
        Self { text: text.into(), rank: Some(rank), overflows: false }
    }

    /// Where it is aligned right, a number is shown whole even if its column is narrower. A word is still cut.
    pub fn uncut(self) -> Self {
        Self { overflows: self.text.starts_with(|c: char| c.is_ascii_digit()), ..self }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank).then_with(|| natural_order(&self.text, &other.text))
    }
}

impl std::fmt::Display for Cell {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.pad(&self.text)
    }
}

macro_rules! cells {
    ($($kind:ty),+) => {$(
        impl From<$kind> for Cell {
            fn from(value: $kind) -> Self {
                Self { text: value.to_string(), rank: None, overflows: false }
            }
        }
    )+};
}
cells!(String, &String, &str, std::path::Display<'_>, JobId, Uid, u64, u32, i32, usize);
