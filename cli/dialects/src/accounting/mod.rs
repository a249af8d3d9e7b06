//! Slurm's words for accounts, users, QOS and their limits, as `sacctmgr` takes them and its dump files hold them.

pub mod dump;
pub mod limits;
pub mod settings;
#[cfg(test)]
mod tests;
pub mod tree;
pub mod tres;

use std::fmt;

use anyhow::{Result, bail};

use crate::spelling::{items, suggestion};

/// One `Key=value`, `Key+=value` or `Key-=value`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub key: String,
    pub operator: Operator,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Set,
    Add,
    Remove,
}

impl Setting {
    pub fn new(key: &str, value: &str) -> Self {
        Self { key: key.into(), operator: Operator::Set, value: value.into() }
    }

    /// `None` for a word without `=`.
    pub fn parse(word: &str) -> Option<Self> {
        let (key, value) = word.split_once('=')?;
        let (key, operator) = match key.trim() {
            key if let Some(key) = key.strip_suffix('+') => (key, Operator::Add),
            key if let Some(key) = key.strip_suffix('-') => (key, Operator::Remove),
            key => (key, Operator::Set),
        };
        Some(Self { key: key.into(), operator, value: unquoted(value).into() })
    }

    /// Slurm lifts a setting with -1.
    pub fn clears(&self) -> bool {
        self.value.is_empty() || crate::time::is_unlimited(&self.value)
    }

    pub fn list(&self) -> impl Iterator<Item = &str> {
        items(&self.value).map(unquoted).filter(|item| !item.is_empty())
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = match self.operator {
            Operator::Set => "",
            Operator::Add => "+",
            Operator::Remove => "-",
        };
        write!(f, "{}{sign}={}", self.key, self.value)
    }
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// Finds a row by one of its names, which have spaces between. A name may be cut short while only one row begins so.
pub fn find<T>(word: &str, rows: impl Iterator<Item = (&'static str, T)>) -> Result<T> {
    let mut rows: Vec<_> = rows.collect();
    let positions = |matches: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..rows.len()).filter(|&position| rows[position].0.split(' ').any(matches)).collect()
    };
    let exact = positions(&|name| name.eq_ignore_ascii_case(word));
    let begun = positions(&|name| name.get(..word.len().max(1)).is_some_and(|it| it.eq_ignore_ascii_case(word)));
    match (&exact[..], &begun[..]) {
        (&[position, ..], _) | (_, &[position]) => Ok(rows.swap_remove(position).1),
        (_, []) => bail!("{word:?} is not known here{}", suggestion(word, rows.iter().flat_map(|it| it.0.split(' ')))),
        (_, several) => {
            let names: Vec<_> = several.iter().map(|&position| first_name(rows[position].0)).collect();
            bail!("{word:?} could be any of {}", names.join(", "))
        }
    }
}

pub fn first_name(names: &'static str) -> &'static str {
    names.split(' ').next().unwrap_or(names)
}
