//! What `rota why` adds for a job that has ended: the end of its output, and the request that would have been enough.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;
use rota_dialects::quantity::exact_size;
use rota_dialects::time::slurm_clock;
use rota_model::request::MEMORY;
use rota_model::units::{MIB, counted};
use rota_model::{Bytes, Dialect, Job, JobKind, JobState, Seconds, Uid};
use serde::Serialize;

use crate::facts::{JobFacts, Stream};

const LAST_LINES: usize = 10;
const LAST_BYTES: u64 = 4096;
/// A request is worth a remark if it is so many times what would have been enough.
const FAR: u64 = 3;
const TIME_STEP: Seconds = Seconds(300);
const MEMORY_STEP: Bytes = Bytes(128 * MIB);

#[derive(Serialize)]
pub struct OutputEnd {
    stream: &'static str,
    path: String,
    last_lines: Vec<String>,
    /// Why this host cannot show them.
    problem: Option<String>,
}

impl OutputEnd {
    /// For a batch job that has run. One file may have both streams.
    pub fn all_of(job: &Job) -> Vec<Self> {
        if job.spec.kind != JobKind::Batch || job.allocation.is_none() {
            return Vec::new();
        }
        let (out, err) = (job.path(Stream::Out), job.path(Stream::Err));
        let files = if out == err { vec![("output", out)] } else { vec![("stdout", out), ("stderr", err)] };
        let read = |(stream, path): (_, std::path::PathBuf)| {
            let lines = last_lines(&path, job.user.uid);
            let problem =
                lines.as_ref().err().map(|error| error.get_ref().map_or(error.kind().to_string(), ToString::to_string));
            Self { stream, path: path.display().to_string(), last_lines: lines.unwrap_or_default(), problem }
        };
        files.into_iter().filter(|(_, path)| path != Path::new("/dev/null")).map(read).collect()
    }

    pub fn in_words(&self) -> Vec<String> {
        let remark = match (&self.problem, self.last_lines.len()) {
            (Some(problem), _) => format!("which this host cannot read: {problem}"),
            (None, 0) => "which is empty".into(),
            (None, _) => "which ends with:".into(),
        };
        let heading = format!("{}: {}, {remark}", self.stream, self.path);
        [heading].into_iter().chain(self.last_lines.iter().map(|line| format!("  {line}"))).collect()
    }
}

/// The job's owner chose the path. So whoever asks, root too, is shown only a plain file of that user's.
fn last_lines(path: &Path, owner: Uid) -> io::Result<Vec<String>> {
    let check = |found: Metadata| match found.is_file() && found.uid() == owner.0 {
        true => Ok(()),
        false => Err(io::Error::other("it is not a plain file of the job's owner")),
    };
    // Before, since opening a device has effects. And after, since the path may have changed in between.
    check(path.metadata()?)?;
    let mut file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY).open(path)?;
    check(file.metadata()?)?;
    let skipped = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LAST_BYTES)))?;
    let mut end = Vec::new();
    file.take(LAST_BYTES).read_to_end(&mut end)?;
    let lines: Vec<_> = end.trim_ascii_end().lines().collect();
    let is_first_cut = skipped > 0 && lines.len() > 1;
    let first = lines.len().saturating_sub(LAST_LINES).max(is_first_cut.into());
    // A terminal would show only the last state of a progress bar.
    let shown = |line: &&[u8]| line.rsplit_str("\r").next().unwrap_or_default().to_str_lossy().replace('\t', "    ");
    Ok(lines[first..].iter().map(shown).collect())
}

/// Each is set where the request was far above it. They have half as much again as was used.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Enough {
    time_limit_seconds: Option<u64>,
    /// On each node.
    memory_bytes: Option<u64>,
    cpus: Option<u64>,
}

impl Enough {
    /// For a job, or for each of an array's tasks. Only a success shows what the whole work takes.
    pub fn for_all(jobs: &[Job]) -> Option<Self> {
        let first = jobs.first().filter(|_| jobs.iter().all(|job| job.state == JobState::Completed))?;
        let most = |of: fn(&Job) -> u64| jobs.iter().map(of).max().unwrap_or(0);
        let with_margin = |used: u64, step: u64| (used + used / 2).max(1).next_multiple_of(step);
        let if_far_below = |enough: u64, asked: u64| (enough.saturating_mul(FAR) <= asked).then_some(enough);

        let time = with_margin(most(|job| job.elapsed().0), TIME_STEP.0);
        let memory = with_margin(most(|job| job.used().peak_memory.0), MEMORY_STEP.0);
        let states_memory = first.spec.request.all_demands().any(|it| it.resource == MEMORY && !it.is_default);
        let granted = first.shares().iter().map(|share| share.memory.0).max().filter(|_| states_memory);
        let cpus = with_margin(most(busy_percent), 100) / 100;
        // Idle tasks may have waited for each other, which fewer CPUs would not mend.
        let is_one_task = first.size().tasks == 1;
        let enough = Self {
            time_limit_seconds: first.time_limit().and_then(|limit| if_far_below(time, limit.0)),
            memory_bytes: granted.and_then(|granted| if_far_below(memory, granted)),
            cpus: if is_one_task { if_far_below(cpus, first.asked().cpus) } else { None },
        };
        (enough != Self::default()).then_some(enough)
    }

    pub fn in_words(&self, dialect: Dialect) -> String {
        let (time, memory) = (self.time_limit_seconds.map(Seconds), self.memory_bytes);
        let (parts, separator) = match dialect {
            Dialect::Slurm => {
                let time = time.map(|time| format!("--time={}", slurm_clock(time)));
                let memory = memory.map(|bytes| format!("--mem={}", exact_size(bytes)));
                ([time, memory, self.cpus.map(|cpus| format!("--cpus-per-task={cpus}"))], " ")
            }
            _ => {
                let memory = memory.map(|bytes| format!("{} of memory on each node", Bytes(bytes)));
                let time = time.map(|time| format!("a time limit of {time}"));
                ([time, memory, self.cpus.map(|cpus| counted(cpus, "CPU"))], ", ")
            }
        };
        let request = parts.into_iter().flatten().collect::<Vec<_>>().join(separator);
        format!("it used far less than it asked for; this would have been enough: {request}")
    }
}

/// Of one CPU, on average.
fn busy_percent(job: &Job) -> u64 {
    let ran = job.ended.and_then(|ended| job.run_time(ended)).unwrap_or_default().max(Duration::from_secs(1));
    (job.used().cpu().as_millis() * 100 / ran.as_millis()) as u64
}
