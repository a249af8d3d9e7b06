//! The lines of a `slurm.conf`, and the keys on them.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, anyhow};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Empty for the `slurm.conf` itself.
    pub file: String,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}line {}", self.file, if self.file.is_empty() { "" } else { ", " }, self.line)
    }
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub key: String,
    pub value: String,
    pub place: Place,
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

/// The keys of one record that are still to be read, by their names in lower case.
#[derive(Clone, Default)]
pub struct Keys(BTreeMap<String, Pair>);

impl Keys {
    /// Later keys replace earlier ones.
    pub fn add(&mut self, pairs: &[Pair]) {
        self.0.extend(pairs.iter().map(|pair| (pair.key.to_lowercase(), pair.clone())));
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|pair| pair.value.as_str())
    }

    pub fn remove(&mut self, name: &str) -> Option<Pair> {
        self.0.remove(name)
    }

    /// Reads a key, which then counts as used.
    pub fn take<T>(&mut self, name: &str, read: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let value = self.peek(name, read);
        self.remove(name);
        value
    }

    pub fn peek<T>(&self, name: &str, read: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.0.get(name).map(|pair| read(&pair.value).with_context(|| pair.key.clone())).transpose()
    }

    /// Each one's name in lower case, and the pair as it was written.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Pair)> {
        self.0.iter().map(|(name, pair)| (name.as_str(), pair))
    }
}

/// Lines without their comments, joined where one ends in a backslash, by the number of the first.
pub fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (line, number) in text.lines().zip(1..) {
        let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| !line[..at].ends_with('\\'));
        let line = line[..comment.unwrap_or(line.len())].trim_end().replace("\\#", "#");
        let content = line.trim_end_matches('\\');
        match lines.last_mut() {
            Some((_, joined)) if continues => joined.push_str(content),
            _ => lines.push((number, content.trim_start().into())),
        }
        continues = line.ends_with('\\');
    }
    lines
}

/// `Key=value Key = "a value"`.
pub fn pairs(mut rest: &str, place: &Place) -> Result<Vec<Pair>> {
    let mut pairs = Vec::new();
    while !rest.trim().is_empty() {
        let split = rest.split_once('=').filter(|(key, _)| key.split_whitespace().count() == 1);
        let (key, after) = split.ok_or_else(|| anyhow!("{:?} is not KEY=VALUE", rest.trim()))?;
        let spaced = after.trim_start();
        let (value, after) = match spaced.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').with_context(|| format!("{key}: a quote is not closed"))?,
            None => match spaced.split_once(char::is_whitespace).unwrap_or((spaced, "")) {
                (next_pair, _) if next_pair.contains('=') && spaced.len() < after.len() => ("", spaced),
                value_and_rest => value_and_rest,
            },
        };
        pairs.push(Pair { key: key.trim().into(), value: value.trim().into(), place: place.clone() });
        rest = after;
    }
    Ok(pairs)
}
