//! Lists jobs from one view, a page at a time. A reader that stalls holds no thread.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::sync::Arc;

use futures::{Stream, stream};
use prost::Message;
use rota_proto::indices::Indices;
use rota_proto::log::Caller;
use rota_proto::units::now_ms;
use rota_proto::{Job, JobFilter, JobList, JobRef, ListJobsRequest};
use rota_scheduler::Survey;
use rota_state::{JobId, State};

use super::identity::hide_from;
use super::lookup::{ended, narrowed};
use crate::error::Result;
use crate::replica::Replica;
use crate::{blocking, readers};

const RECENTLY_MS: u64 = 300_000;
const PAGE_BYTES: usize = 1 << 20;
/// A page also ends after this many jobs were looked at, so that other readers get a turn.
const EXAMINED_PER_PAGE: usize = 50_000;

/// Where the jobs come from, and how far that has been read.
enum Source {
    Queue { from: JobId },
    Named { reference: JobRef, from: JobId },
    History { from: Option<u64> },
    NamedInHistory { reference: JobRef, from: u64 },
}

struct Listing {
    state: Arc<State>,
    replica: Arc<Replica>,
    caller: Caller,
    filter: JobFilter,
    ended_since_ms: u64,
    with_steps: bool,
    sources: VecDeque<Source>,
    /// Two references may name one job.
    named: HashSet<(u64, String)>,
}

#[derive(Default)]
struct Page {
    jobs: Vec<Job>,
    bytes: usize,
    examined: usize,
}

impl Page {
    /// Also counts one more job as examined.
    fn has_room(&mut self) -> bool {
        self.examined += 1;
        self.bytes < PAGE_BYTES && self.examined <= EXAMINED_PER_PAGE
    }
}

pub fn list(
    state: Arc<State>,
    replica: Arc<Replica>,
    caller: Caller,
    request: ListJobsRequest,
) -> impl Stream<Item = Result<JobList>> {
    let recently = request.recently_ended.then(|| now_ms().saturating_sub(RECENTLY_MS));
    let ended_since_ms = request.ended_since_ms.into_iter().chain(recently).min();
    let mut filter = request.filter.unwrap_or_default();
    let mut references = std::mem::take(&mut filter.jobs);
    references.sort_by_key(|reference| reference.id);

    let mut sources: VecDeque<_> =
        references.iter().map(|it| Source::Named { reference: it.clone(), from: JobId(0) }).collect();
    if references.is_empty() {
        sources.push_back(Source::Queue { from: JobId(0) });
        sources.extend(ended_since_ms.map(|_| Source::History { from: None }));
    } else if ended_since_ms.is_some() {
        sources.extend(references.into_iter().map(|reference| Source::NamedInHistory { reference, from: 0 }));
    }
    let (ended_since_ms, with_steps) = (ended_since_ms.unwrap_or(u64::MAX), request.with_steps);
    let listing =
        Listing { state, replica, caller, filter, ended_since_ms, with_steps, sources, named: HashSet::new() };
    stream::try_unfold((listing, true), async |(mut listing, is_first)| {
        if listing.sources.is_empty() {
            return Ok(None);
        }
        readers::run(move || {
            let jobs = if is_first { listing.next_page() } else { blocking::at_low_priority(|| listing.next_page()) }?;
            Ok(Some((JobList { jobs }, (listing, false))))
        })
        .await
    })
}

impl Listing {
    fn next_page(&mut self) -> io::Result<Vec<Job>> {
        let (state, mut page) = (self.state.clone(), Page::default());
        let survey = Survey::new(&state, now_ms());
        while let Some(source) = self.sources.pop_front() {
            if let Some(rest) = self.read(source, &state, &survey, &mut page)? {
                self.sources.push_front(rest);
                break;
            }
        }
        Ok(page.jobs)
    }

    /// Gives what is left of the source if the page fills up.
    fn read(&mut self, source: Source, state: &State, survey: &Survey, page: &mut Page) -> io::Result<Option<Source>> {
        let (replica, length) = (self.replica.clone(), state.header().history_length);
        match source {
            Source::Queue { from } => {
                for job in state.jobs_from(from) {
                    if !page.has_room() {
                        return Ok(Some(Source::Queue { from: job.id }));
                    }
                    let is_wanted = match state.canceller_of(job) {
                        Some(_) => self.ended_since_ms < u64::MAX,
                        None => state.passes(&self.filter, job),
                    };
                    if is_wanted {
                        self.add(survey.show(job), page);
                    }
                }
            }
            Source::Named { reference, from } => {
                let (wanted, mut records) =
                    (Indices::new(&reference.indices).unwrap_or_default(), state.records_of(&reference));
                records.retain(|job| job.id >= from && !state.is_provisional(job.family()));
                records.sort_by_key(|job| job.id);
                for job in records {
                    if !page.has_room() {
                        return Ok(Some(Source::Named { reference, from: job.id }));
                    }
                    narrowed(survey.show(job), &wanted).into_iter().for_each(|job| self.add_named(job, page));
                }
            }
            Source::History { from } => {
                let from = from.map_or_else(|| replica.history.position_at(self.ended_since_ms, length), Ok)?;
                let jobs: Box<dyn Iterator<Item = _>> = match self.filter.uids[..] {
                    [uid] => Box::new(replica.history.jobs_of(uid, from..length)),
                    _ => Box::new(replica.history.jobs(from..length)),
                };
                for stored in jobs {
                    let (position, job) = stored?;
                    if !page.has_room() {
                        return Ok(Some(Source::History { from: Some(position) }));
                    }
                    self.add(job, page);
                }
            }
            Source::NamedInHistory { reference, from } => {
                if !page.has_room() {
                    return Ok(Some(Source::NamedInHistory { reference, from }));
                }
                for stored in ended(state, &replica.history, &reference, from)? {
                    let (position, job) = stored?;
                    self.add_named(job, page);
                    if !page.has_room() {
                        return Ok(Some(Source::NamedInHistory { reference, from: position + 1 }));
                    }
                }
            }
        }
        Ok(None)
    }

    fn add_named(&mut self, job: Job, page: &mut Page) {
        if self.named.insert((job.id, job.label())) {
            self.add(job, page);
        }
    }

    fn add(&self, mut job: Job, page: &mut Page) {
        // Even the queue has ended jobs: those that are marked as cancelled, until they are swept.
        if !self.filter.admits(&job) || (job.state().has_ended() && job.ended_ms < self.ended_since_ms) {
            return;
        }
        match self.with_steps {
            true => job.steps.extend(self.state.steps_of(JobId(job.id)).cloned()),
            false => job.steps.clear(),
        }
        hide_from(&self.caller, &mut job);
        page.bytes += job.encoded_len();
        page.jobs.push(job);
    }
}
