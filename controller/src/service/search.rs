//! Searches the queue and the history for jobs that match some words.

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use rota_model::{Allocation, Job, JobId, JobRef, JobState, Moment, PartitionName, Uid, User};
use rota_scheduler::Survey;
use rota_state::{JobRecord, State};

use super::{Viewer, lookup};

pub const JOBS_PER_PAGE: usize = 25;
/// Counting stops here, so that a search for something common is as quick as one page.
const MOST_COUNTED: usize = 10_000;
/// How many of the history's entries a search reads: at first, and if it is asked to go further back.
const HISTORY_SEARCHED: u64 = 5000;
const MOST_SEARCHED: u64 = 200_000;
const HISTORY_STRIDE: u64 = 100;
const MAX_WORDS: usize = 8;
/// What the word "failed" finds.
const FAILURES: [JobState; 5] =
    [JobState::Failed, JobState::Timeout, JobState::OutOfMemory, JobState::NodeFail, JobState::Deadline];

/// Which jobs are searched.
#[derive(Clone, Copy, PartialEq)]
pub enum SearchedJobs {
    All,
    Pending,
    Running,
    Ended,
}

/// A job matches if each word is a part of its name, or its state, user, account, partition or node. A word that is its
/// id finds it whatever `among` and `owner` are, and however old it is.
pub struct Search<'a> {
    pub text: &'a str,
    pub among: SearchedJobs,
    pub owner: Option<Uid>,
    /// How many matches come before the wanted page.
    pub skip: usize,
    pub goes_far_back: bool,
}

#[derive(Default)]
pub struct Found {
    /// One page: those that an id names, then those that run, those that wait, and those that have ended last.
    pub jobs: Vec<Job>,
    pub count: usize,
    /// The search stopped early, so more than `count` may match.
    pub may_be_more: bool,
    /// It has given up at the jobs that ended then.
    pub gave_up_at: Option<Moment>,
}

struct Word {
    lowercase: String,
    states: Vec<JobState>,
}

/// What words are compared with, which a record and a job both have.
struct Facts<'a> {
    name: &'a str,
    state: JobState,
    user: &'a User,
    account: Option<&'a str>,
    partitions: &'a [PartitionName],
    allocation: Option<&'a Allocation>,
}

struct Run<'a> {
    search: &'a Search<'a>,
    viewer: &'a Viewer,
    survey: Survey,
    words: Vec<Word>,
    page: Range<usize>,
    /// Those that were found by their id.
    named: HashSet<JobId>,
    found: Found,
}

impl Viewer {
    pub fn search_jobs(&self, search: &Search) -> io::Result<Found> {
        let (now, skip) = (Moment::now(), search.skip.min(MOST_COUNTED));
        let mut run = Run {
            search,
            viewer: self,
            survey: Survey::new(&self.state, now),
            words: search.text.split_whitespace().take(MAX_WORDS).map(Word::new).collect(),
            page: skip..skip + JOBS_PER_PAGE,
            named: HashSet::new(),
            found: Found::default(),
        };
        run.by_id()?;
        if search.among != SearchedJobs::Ended {
            run.in_queue();
        }
        if matches!(search.among, SearchedJobs::All | SearchedJobs::Ended) {
            run.in_history()?;
        }
        let mut found = run.found;
        found.may_be_more |= found.count >= MOST_COUNTED;
        if found.jobs.iter().any(Job::is_in_line)
            && let Some(forecast) = self.replica.forecasts.if_ready(&self.state)
        {
            found.jobs.iter_mut().for_each(|job| forecast.fill_in(job, now));
        }
        Ok(found)
    }
}

impl Run<'_> {
    /// The other words narrow down what the ids name. An array's tasks come in the order of their indices.
    fn by_id(&mut self) -> io::Result<()> {
        let (mut references, mut others) = (Vec::new(), Vec::new());
        for word in &self.words {
            match rota_dialects::array::job_ref(&word.lowercase) {
                Ok(id) => references.extend(lookup::each_part(&self.viewer.state, &self.viewer.replica.history, id)?),
                Err(_) => others.push(word),
            }
        }
        let (mut jobs, mut is_cut) = (Vec::new(), false);
        for reference in &references {
            for (read, job) in (0..).zip(self.named_by(reference)?) {
                if read >= MOST_SEARCHED || jobs.len() >= MOST_COUNTED {
                    is_cut = true;
                    break;
                }
                jobs.extend(Some(job?).filter(|job| others.iter().all(|word| word.matches(&Facts::of_job(job)))));
            }
        }
        self.found.may_be_more = is_cut;
        let place = |job: &Job| (job.submission_id(), job.array.as_ref().and_then(|part| part.first()));
        jobs.sort_by_key(place);
        jobs.dedup_by_key(|job| place(job));
        for job in jobs.into_iter().filter_map(|job| self.viewer.privacy().job(job)) {
            self.named.insert(job.id);
            self.found.add(&self.page, || Some(job));
        }
        Ok(())
    }

    fn named_by(&self, reference: &JobRef) -> io::Result<impl Iterator<Item = io::Result<Job>>> {
        let state = &self.viewer.state;
        let unfinished = state.records_of(reference).filter(|job| !state.is_provisional(job.submission_id()));
        let unfinished = unfinished.filter_map(|job| lookup::narrowed(self.survey.show(job), &reference.indices));
        let ended = lookup::ended(state, &self.viewer.replica.history, reference, 0)?;
        Ok(unfinished.map(Ok).chain(ended.map(|stored| stored.map(|(_, job)| job))))
    }

    fn in_queue(&mut self) {
        let state = &*self.viewer.state;
        let attempts = state.ledger().attempts().filter(|attempt| !attempt.is_abandoned());
        let mut running: Vec<_> = attempts.filter_map(|attempt| state.job(attempt.id.job)).collect();
        running.sort_by_key(|job| (job.submission_id(), job.index()));
        let waiting = state.jobs().take_while(|_| self.search.among != SearchedJobs::Running);
        for job in running.into_iter().chain(waiting.filter(|job| !job.is_running())) {
            if self.found.count >= MOST_COUNTED {
                break;
            } else if self.is_of_owner(job.uid()) && self.matches(job.id, &Facts::of_record(state, job)) {
                self.found.add(&self.page, || self.viewer.privacy().job(self.survey.show(job)));
            }
        }
    }

    /// It reads backwards, and no further than it must to tell that there is another page.
    fn in_history(&mut self) -> io::Result<()> {
        let (history, length) = (&self.viewer.replica.history, self.viewer.state.header().history_length);
        let oldest = history.entries(0..length).next().transpose()?.map_or(length, |(position, _)| position);
        // One user's jobs have an index, so those of others do not hide them.
        let owner = self.search.owner.or(self.viewer.sees_only_own_jobs().then(|| self.viewer.uid()));
        let stride_before = |end: u64| match owner {
            Some(uid) => history.piece_of_user_before(uid, end),
            None => Ok((end > oldest).then(|| end.min(length).saturating_sub(HISTORY_STRIDE)..end.min(length))),
        };
        let most = if self.search.goes_far_back { MOST_SEARCHED } else { HISTORY_SEARCHED };
        let (mut end, mut read, mut reached) = (u64::MAX, 0, None);
        while let Some(stride) = stride_before(end)? {
            if self.found.count > self.page.end || read >= most {
                self.found.may_be_more = true;
                self.found.gave_up_at = (self.found.count <= self.page.end).then(|| reached.unwrap_or(Moment::now()));
                break;
            }
            (end, read) = (stride.start, read + stride.end - stride.start);
            let jobs: Vec<_> = history.jobs(stride.start..stride.end.min(length)).collect::<io::Result<_>>()?;
            for (_, job) in jobs.into_iter().rev() {
                reached = job.ended;
                if self.is_of_owner(job.user.uid) && self.matches(job.id, &Facts::of_job(&job)) {
                    self.found.add(&self.page, || self.viewer.privacy().job(job));
                }
            }
        }
        Ok(())
    }

    fn is_of_owner(&self, uid: Uid) -> bool {
        self.search.owner.is_none_or(|owner| owner == uid)
    }

    fn matches(&self, id: JobId, facts: &Facts) -> bool {
        self.search.among.include(facts.state)
            && self.words.iter().all(|word| word.matches(facts))
            && self.viewer.privacy().shows_job(facts.user.uid, facts.account)
            && !self.named.contains(&id)
    }
}

impl Found {
    /// Only a job on the page is made.
    fn add(&mut self, page: &Range<usize>, job: impl FnOnce() -> Option<Job>) {
        if page.contains(&self.count) {
            self.jobs.extend(job());
        }
        self.count += 1;
    }
}

impl SearchedJobs {
    fn include(self, state: JobState) -> bool {
        match self {
            Self::All => true,
            Self::Pending => state == JobState::Pending,
            Self::Running => state != JobState::Pending && !state.has_ended(),
            Self::Ended => state.has_ended(),
        }
    }
}

impl Word {
    fn new(word: &str) -> Self {
        let lowercase = word.to_lowercase();
        // The page writes "out of memory" as three words.
        let names = |state: &JobState| {
            let name = state.name();
            name.split('_').chain([name]).any(|part| part.eq_ignore_ascii_case(word))
        };
        let states = match lowercase.as_str() {
            "fail" | "failed" => FAILURES.into(),
            "canceled" => vec![JobState::Cancelled],
            _ => JobState::ALL.into_iter().filter(names).collect(),
        };
        Self { lowercase, states }
    }

    fn matches(&self, facts: &Facts) -> bool {
        let partitions = facts.allocation.map_or(facts.partitions, |it| std::slice::from_ref(&it.partition));
        let nodes = facts.allocation.into_iter().flat_map(Allocation::nodes).map(String::as_str);
        let names = [facts.user.name.as_str()].into_iter().chain(facts.account);
        let mut names = names.chain(partitions.iter().map(|it| it.as_str())).chain(nodes);
        self.states.contains(&facts.state)
            || names.any(|name| name.eq_ignore_ascii_case(&self.lowercase))
            || contains_in_any_case(facts.name, &self.lowercase)
    }
}

impl<'a> Facts<'a> {
    fn of_job(job: &'a Job) -> Self {
        Self {
            name: &job.spec.name,
            state: job.state,
            user: &job.user,
            account: job.spec.account.as_deref(),
            partitions: &job.spec.request.partitions,
            allocation: job.allocation.as_ref(),
        }
    }

    fn of_record(state: &State, job: &'a JobRecord) -> Self {
        let attempt = job.allocation().and_then(|_| state.ledger().attempt(job.attempt()));
        let own_state = attempt.map_or(JobState::Pending, |attempt| attempt.job_state());
        Self {
            name: &job.name,
            state: state.cancellation_of(job).map_or(own_state, |outcome| outcome.state),
            user: &job.class.user,
            account: job.class.account.as_deref(),
            partitions: &job.request().partitions,
            allocation: job.allocation(),
        }
    }
}

fn contains_in_any_case(text: &str, lowercase: &str) -> bool {
    // Most names are ASCII, which needs no copy.
    if text.is_ascii() {
        return text.as_bytes().windows(lowercase.len()).any(|part| part.eq_ignore_ascii_case(lowercase.as_bytes()));
    }
    text.to_lowercase().contains(lowercase)
}
