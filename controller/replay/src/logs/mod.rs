//! A log of jobs, whatever its format was.

mod history;
mod sacct;
mod swf;
mod text;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rota_model::{AccountName, Job, Moment, Request, Seconds};

pub use self::swf::{write_swf, write_swf_gzipped};
use crate::left_out::LeftOut;

/// Of any time in a log, and any length. It is over a century, and keeps their sums far from overflowing.
const LONGEST: Seconds = Seconds(u32::MAX as u64);

#[derive(Debug, Default)]
pub struct Log {
    /// In the order of their submission. There is at least one.
    pub(crate) jobs: Vec<LoggedJob>,
    pub(crate) left_out: LeftOut,
    /// Of the machine, if the log says.
    pub(crate) cpus: Option<u64>,
    /// What only a log in SWF has.
    pub(crate) swf: Option<swf::Source>,
    /// Most jobs ask for what another has asked for, and share its copy.
    requests: HashSet<Arc<Request>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoggedJob {
    pub id: String,
    pub name: String,
    pub user: String,
    pub account: Option<AccountName>,
    /// Its terms have its QOS and its user's groups.
    pub request: Arc<Request>,
    /// When it became free to start, if that was later than its submission.
    pub submitted: Moment,
    /// What really happened, if the log says.
    pub started: Option<Moment>,
    pub ran: Seconds,
    /// How many it held.
    pub cpus: u64,
    /// Counted from 1.
    pub line: usize,
}

impl Log {
    /// Tells the format from the content.
    pub fn read(input: impl Read) -> Result<Self> {
        let text = text::read(input)?;
        ensure!(!text.trim().is_empty(), "it is empty");
        let log = match sacct::Header::find(&text) {
            Some(header) => sacct::read(&header, &text)?,
            None if swf::is_swf(&text) => swf::read(text),
            None => bail!(
                "it is neither SWF, with 18 numbers on a line, nor the output of sacct with its headings; {}",
                sacct::ADVICE
            ),
        };
        log.finish()
    }

    /// Of the attempts that a cluster with so many CPUs lists.
    pub fn of_history(jobs: &[Job], cpus: u64) -> Result<Self> {
        Self { cpus: Some(cpus), ..history::read(jobs) }.finish()
    }

    pub fn job_count(&self) -> usize {
        self.jobs.len()
    }

    /// Whether its times are dates, and not only seconds from its beginning.
    pub(crate) fn is_dated(&self) -> bool {
        self.swf.as_ref().is_none_or(|source| source.is_dated)
    }

    /// The most CPUs that its jobs really held at once.
    pub(crate) fn peak_cpus(&self) -> u64 {
        let runs = self.jobs.iter().filter_map(|job| Some((job.started?, job.ran, i128::from(job.cpus))));
        let mut changes: Vec<_> = runs.flat_map(|(start, ran, cpus)| [(start, cpus), (start + ran, -cpus)]).collect();
        changes.sort_unstable();
        let (mut held, mut peak) = (0, 0);
        for (_, change) in changes {
            held += change;
            peak = peak.max(held);
        }
        peak as u64
    }

    fn finish(mut self) -> Result<Self> {
        match self.left_out.summary() {
            _ if !self.jobs.is_empty() => self.jobs.sort_by_key(|job| job.submitted),
            none if none.is_empty() => bail!("it has no jobs"),
            reasons => bail!("it has no job that can be replayed: {reasons}"),
        }
        Ok(self)
    }

    fn shared(&mut self, request: Request) -> Arc<Request> {
        if let Some(known) = self.requests.get(&request) {
            return known.clone();
        }
        let request = Arc::new(request);
        self.requests.insert(request.clone());
        request
    }

    /// Each attempt is replayed as a job. A later one did not wait while an earlier one ran.
    fn submit_attempts_in_turn(&mut self) {
        let mut by_start: Vec<_> = self.jobs.iter_mut().filter_map(|job| Some((job.started?, job))).collect();
        by_start.sort_by_key(|(started, _)| *started);
        let mut last_ends = HashMap::new();
        for (started, job) in by_start {
            if let Some(earlier) = last_ends.insert(job.id.clone(), started + job.ran) {
                job.submitted = job.submitted.max(earlier).min(started);
            }
        }
    }
}
