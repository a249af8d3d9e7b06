//! The circumstances of the command that submits a job.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bstr::{BStr, BString, ByteSlice};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use rota_model::{Dialect, Launch, ProcessLimit};

/// Every task of an array takes its copy to the history.
const MAX_SUBMIT_LINE: usize = 1024;

#[derive(Clone, Debug)]
pub struct Caller {
    pub environment: Arc<Environment>,
    pub directory: BString,
    pub host: String,
    pub umask: u32,
    pub limits: Vec<ProcessLimit>,
    pub now: Timestamp,
    /// Called only when a local time is read, since finding the zone takes a while.
    pub zone: fn() -> TimeZone,
    pub read_file: fn(&BStr) -> io::Result<Vec<u8>>,
    pub is_directory: fn(&BStr) -> bool,
}

impl Caller {
    /// Someone in `/work` at noon UTC on 15 June 2030, whose only variable is `HOME`.
    pub fn example() -> Self {
        let mut environment = Environment::default();
        environment.set("HOME", "/home/ada");
        Self {
            environment: environment.into(),
            directory: "/work".into(),
            host: "login".into(),
            umask: 0o022,
            limits: vec![ProcessLimit { name: "NOFILE".into(), soft: 1024, propagate: false }],
            now: Timestamp::from_second(1_907_755_200).unwrap_or_default(),
            zone: || TimeZone::UTC,
            read_file: |_| Err(io::ErrorKind::NotFound.into()),
            is_directory: |_| false,
        }
    }

    pub fn local_time(&self) -> ZonedDateTime {
        self.now.to_zoned_datetime((self.zone)())
    }

    pub fn read(&self, path: &BStr) -> Result<Vec<u8>> {
        (self.read_file)(path).with_context(|| format!("cannot read {path}"))
    }

    pub fn absolute(&self, path: &[u8]) -> Vec<u8> {
        match path.strip_prefix(b"./").unwrap_or(path) {
            _ if path.starts_with(b"/") => path.into(),
            b"" | b"." => self.directory.to_vec(),
            relative => [self.directory.trim_end_with(|c| c == '/'), b"/", relative].concat(),
        }
    }

    /// The part of a launch that no option decides.
    pub fn launch(&self, dialect: Dialect, command: &str, arguments: &[BString]) -> Launch {
        let mut submit_line =
            bstr::join(" ", [command.as_bytes()].into_iter().chain(arguments.iter().map(|it| &it[..])));
        submit_line.truncate(MAX_SUBMIT_LINE);
        Launch {
            dialect,
            submit_line,
            submit_dir: self.directory.to_vec(),
            submit_host: self.host.clone(),
            umask: self.umask,
            limits: self.limits.clone(),
            ..Launch::default()
        }
    }
}

/// Variables by name. Neither names nor values need be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment(pub BTreeMap<BString, BString>);

impl Environment {
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&BStr> {
        self.0.get(name.as_ref().as_bstr()).map(|value| value.as_bstr())
    }

    pub fn set(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.0.insert(name.as_ref().into(), value.as_ref().into());
    }

    /// A token would be stored with the job, and reach every program in it. Jobs need none.
    pub fn drop_token(&mut self) {
        self.0.remove(b"ROTA_TOKEN".as_bstr());
        self.0.remove(b"SLURM_JWT".as_bstr());
    }

    /// Takes a list such as `A,B=1,C='x,y'`. A name alone has its value in `source`, if any.
    pub fn import(&mut self, list: &[u8], source: &Self) -> Result<()> {
        for item in split_outside_quotes(list) {
            match item.split_once_str("=") {
                Some((name, value)) => {
                    ensure!(!name.trim_ascii().is_empty(), "{:?} lacks a variable's name", item.as_bstr());
                    self.set(name.trim_ascii(), value);
                }
                None => self.0.extend(source.get(item.trim_ascii()).map(|it| (item.trim_ascii().into(), it.into()))),
            }
        }
        Ok(())
    }

    /// `NAME=value` entries, each ended by a NUL, as a submission carries them.
    pub fn encode(&self) -> Vec<u8> {
        let parts: Vec<&[u8]> = self.0.iter().flat_map(|(name, value)| [name, &b"="[..], value, b"\0"]).collect();
        parts.concat()
    }
}

/// Quotes around a value protect its commas, and are removed. Elsewhere they are ordinary text.
fn split_outside_quotes(mut rest: &[u8]) -> Vec<Vec<u8>> {
    let mut items = Vec::new();
    while !rest.is_empty() {
        let value = rest.find_byteset("=,").filter(|&at| rest[at] == b'=').map_or(0, |at| at + 1);
        let quote = rest.get(value).filter(|byte| b"'\"".contains(byte));
        let close = quote.and_then(|&quote| rest[value + 1..].find_byte(quote)).map(|length| value + 1 + length);
        let from = close.unwrap_or(0);
        let end = rest[from..].find_byte(b',').map_or(rest.len(), |at| from + at);
        items.push(match close {
            Some(close) => [&rest[..value], &rest[value + 1..close], &rest[close + 1..end]].concat(),
            None => rest[..end].into(),
        });
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_protect_the_commas_of_a_value() {
        let mut environment = Environment::default();
        environment.import(br#"A=1,B='x,y',HOME,GONE,C="p=q",D=it's,E="#, &Caller::example().environment).unwrap();
        assert_eq!(environment.encode().as_bstr(), "A=1\0B=x,y\0C=p=q\0D=it's\0E=\0HOME=/home/ada\0");
    }
}
