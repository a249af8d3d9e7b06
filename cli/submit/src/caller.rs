//! Gathers the circumstances of this process, which a job inherits.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use bstr::{BStr, BString};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, umask};
use rota_dialects::flags::CommandSyntax;
use rota_dialects::{Caller, Environment};
use rota_model::ProcessLimit;
use rota_proto::ReadFile;

/// More than any cluster may be set to accept, so that reading `/dev/zero` ends.
const MAX_FILE_BYTES: u64 = 64 << 20;

const LIMITS: &[(&str, Resource)] = &[
    ("AS", Resource::RLIMIT_AS),
    ("CORE", Resource::RLIMIT_CORE),
    ("CPU", Resource::RLIMIT_CPU),
    ("DATA", Resource::RLIMIT_DATA),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("RSS", Resource::RLIMIT_RSS),
    ("STACK", Resource::RLIMIT_STACK),
];

/// Call it before any thread starts: reading the umask changes it for a moment.
pub fn current() -> Result<Caller> {
    let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
    umask(mask);
    let limit = |&(name, resource): &(&str, Resource)| {
        Ok(ProcessLimit { name: name.into(), soft: getrlimit(resource)?.0, propagate: false })
    };
    Ok(Caller {
        environment: environment().into(),
        directory: bytes(std::env::current_dir().context("cannot tell the working directory")?.into()),
        host: nix::unistd::gethostname()?.to_string_lossy().into(),
        umask: mask.bits(),
        limits: LIMITS.iter().map(limit).collect::<Result<_>>()?,
        now: Timestamp::now(),
        zone: TimeZone::system,
        read_file: read_once,
        is_directory: |path| std::path::Path::new(OsStr::from_bytes(path)).is_dir(),
    })
}

pub fn environment() -> Environment {
    Environment(std::env::vars_os().map(|(name, value)| (bytes(name), bytes(value))).collect())
}

/// The options of the variables and then of the command line, and the operands.
pub fn parse<T: Default>(syntax: &CommandSyntax<T>, arguments: Vec<OsString>) -> Result<(T, Vec<String>)> {
    let mut options = T::default();
    let warnings = syntax.read_variables(&mut options, &environment())?;
    let parsed = syntax.parse(&mut options, &words(arguments))?;
    warnings.iter().chain(&parsed.warnings).for_each(crate::console::warn);
    Ok((options, parsed.operands.iter().map(ToString::to_string).collect()))
}

pub fn words(arguments: Vec<OsString>) -> Vec<BString> {
    arguments.into_iter().map(bytes).collect()
}

fn bytes(text: OsString) -> BString {
    text.into_vec().into()
}

/// The path `-` is stdin.
pub fn read_file(path: &BStr) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(OsStr::from_bytes(path))?) };
    let mut content = Vec::new();
    if source.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(content)
}

/// Options may be read several times, and by two programs, but stdin and pipes give their content only once.
fn read_once(path: &BStr) -> io::Result<Vec<u8>> {
    if let Some(content) = read_files().get(path) {
        return Ok(content.clone());
    }
    let content = read_file(path)?;
    read_files().insert(path.into(), content.clone());
    Ok(content)
}

pub(crate) fn has_read(path: &BStr) -> bool {
    read_files().contains_key(path)
}

pub(crate) fn take_read_files() -> Vec<ReadFile> {
    let files = std::mem::take(&mut *read_files());
    files.into_iter().map(|(path, content)| ReadFile { path: path.into(), content }).collect()
}

pub(crate) fn count_as_read(files: Vec<ReadFile>) {
    read_files().extend(files.into_iter().map(|file| (file.path.into(), file.content)));
}

fn read_files() -> MutexGuard<'static, BTreeMap<BString, Vec<u8>>> {
    static FILES: Mutex<BTreeMap<BString, Vec<u8>>> = Mutex::new(BTreeMap::new());
    FILES.lock().unwrap_or_else(PoisonError::into_inner)
}
