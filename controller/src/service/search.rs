//! Searches the queue, or the latest of the history, for jobs that match some words.

use std::io;

use rota_model::{AccountName, Allocation, Job, JobId, Moment, PartitionName, User};
use rota_scheduler::Survey;

use super::privacy::Privacy;
use crate::store::History;

pub const JOBS_PER_PAGE: usize = 25;
/// Counting stops here, so that a search for something common is as quick as one page.
const MOST_COUNTED: usize = 10_000;
/// A search of ended jobs looks at this many of the history's latest entries.
const HISTORY_SEARCHED: u64 = 5000;
const HISTORY_STRIDE: u64 = 100;
const MAX_WORDS: usize = 8;

/// Which jobs are searched.
#[derive(Clone, Copy, PartialEq)]
pub enum SearchedJobs {
    Pending,
    Running,
    Unfinished,
    Ended,
}

/// A job matches if each word is its id, a part of its name, or its user, account, partition or node.
pub struct Search {
    words: Vec<Word>,
    among: SearchedJobs,
    /// How many matches come before the wanted page.
    skip: usize,
}

struct Word {
    lowercase: String,
    /// If it reads as `7` or `7_3`.
    job_id: Option<JobId>,
}

pub struct Found {
    /// One page.
    pub jobs: Vec<Job>,
    pub count: usize,
    /// The search stopped early, so more than `count` may match.
    pub may_be_more: bool,
}

impl Search {
    pub fn new(text: &str, among: SearchedJobs, skip: usize) -> Self {
        let word = |word: &str| Word {
            lowercase: word.to_lowercase(),
            job_id: word.split('_').next().and_then(|id| id.parse().ok()).map(JobId),
        };
        Self { words: text.split_whitespace().take(MAX_WORDS).map(word).collect(), among, skip: skip.min(MOST_COUNTED) }
    }

    pub(super) fn run(&self, privacy: Privacy, history: &History) -> io::Result<Found> {
        match self.among {
            SearchedJobs::Ended => self.in_history(privacy, history),
            _ => Ok(self.in_queue(privacy)),
        }
    }

    /// Those that run come first.
    fn in_queue(&self, privacy: Privacy) -> Found {
        let state = privacy.state;
        let attempts = state.ledger().attempts().filter(|attempt| !attempt.is_abandoned());
        let running =
            (self.among != SearchedJobs::Pending).then(|| attempts.filter_map(|attempt| state.job(attempt.id.job)));
        let pending = (self.among != SearchedJobs::Running).then(|| state.jobs().filter(|job| !job.is_running()));
        let matching = running.into_iter().flatten().chain(pending.into_iter().flatten()).filter(|job| {
            let facts = facts(&job.class.user, &job.class.account, &job.request().partitions, job.allocation());
            privacy.shows_job(job.uid(), job.class.account.as_deref())
                && self.matches([job.id, job.submission_id()], &job.name, facts)
        });
        let matching: Vec<_> = matching.take(MOST_COUNTED).collect();
        let survey = Survey::new(state, Moment::now());
        let jobs = matching
            .iter()
            .skip(self.skip)
            .take(JOBS_PER_PAGE)
            .filter_map(|job| privacy.job(survey.show(job)))
            .collect();
        Found { jobs, count: matching.len(), may_be_more: matching.len() == MOST_COUNTED }
    }

    /// The latest come first. It reads no further than it must to tell that there is another page.
    fn in_history(&self, privacy: Privacy, history: &History) -> io::Result<Found> {
        let length = privacy.state.header().history_length;
        let (mut end, mut matching) = (length, Vec::new());
        while end > length.saturating_sub(HISTORY_SEARCHED) && matching.len() <= self.skip + JOBS_PER_PAGE {
            let start = end.saturating_sub(HISTORY_STRIDE);
            let stride: Vec<_> = history.jobs(start..end).collect::<io::Result<_>>()?;
            matching.extend(stride.into_iter().rev().filter_map(|(_, job)| privacy.job(job)).filter(|job| {
                let facts = facts(&job.user, &job.spec.account, &job.spec.request.partitions, job.allocation.as_ref());
                self.matches([job.id, job.submission_id()], &job.spec.name, facts)
            }));
            end = start;
        }
        let count = matching.len();
        let jobs = matching.into_iter().skip(self.skip).take(JOBS_PER_PAGE).collect();
        Ok(Found { jobs, count, may_be_more: end > 0 })
    }

    fn matches<'a>(&self, ids: [JobId; 2], name: &str, facts: impl Iterator<Item = &'a str> + Clone) -> bool {
        self.words.iter().all(|word| {
            word.job_id.is_some_and(|id| ids.contains(&id))
                || facts.clone().any(|fact| fact.eq_ignore_ascii_case(&word.lowercase))
                || contains_in_any_case(name, &word.lowercase)
        })
    }
}

/// What a word must equal to match.
fn facts<'a>(
    user: &'a User,
    account: &'a Option<AccountName>,
    partitions: &'a [PartitionName],
    allocation: Option<&'a Allocation>,
) -> impl Iterator<Item = &'a str> + Clone {
    let partitions =
        allocation.map_or(partitions, |it| std::slice::from_ref(&it.partition)).iter().map(|it| it.as_str());
    let nodes = allocation.into_iter().flat_map(|it| &it.shares).map(|share| share.node.as_str());
    [user.name.as_str()].into_iter().chain(account.as_deref()).chain(partitions).chain(nodes)
}

fn contains_in_any_case(text: &str, lowercase: &str) -> bool {
    // Most names are ASCII, which needs no copy.
    if text.is_ascii() {
        return text.as_bytes().windows(lowercase.len()).any(|part| part.eq_ignore_ascii_case(lowercase.as_bytes()));
    }
    text.to_lowercase().contains(lowercase)
}
