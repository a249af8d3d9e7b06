//! Lists jobs from one view, a page at a time. A reader that stalls holds no thread.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::sync::{Arc, OnceLock};

use futures::{Stream, stream};
use prost::Message;
use rota_model::{AttemptId, Caller, Job, JobFilter, JobId, JobRef, Moment, Seconds};
use rota_proto::convert::read;
use rota_proto::{JobList, ListJobsRequest};
use rota_scheduler::{Forecast, Survey};
use rota_state::State;

use super::lookup::{each_part, ended_attempts, narrowed};
use super::privacy::Privacy;
use crate::error::Result;
use crate::intake::read_reference;
use crate::replica::Replica;
use crate::{blocking, readers};

const RECENTLY: Seconds = Seconds(300);
const PAGE_BYTES: usize = 1 << 20;
/// A page also ends after this many jobs were looked at, so that other readers get a turn.
const EXAMINED_PER_PAGE: usize = 50_000;

/// Where the jobs come from, and how far that has been read.
enum Source {
    Queue {
        from: JobId,
    },
    /// It may stand for the parts of a heterogeneous job.
    Unresolved {
        reference: JobRef,
    },
    Named {
        reference: JobRef,
        from: JobId,
    },
    History {
        from: Option<u64>,
    },
    NamedInHistory {
        reference: JobRef,
        from: u64,
    },
}

struct Listing {
    state: Arc<State>,
    replica: Arc<Replica>,
    caller: Caller,
    filter: JobFilter,
    /// `Moment::NEVER` lists no ended job.
    ended_since: Moment,
    with_steps: bool,
    with_earlier_attempts: bool,
    sources: VecDeque<Source>,
    /// Two references may name one job.
    named: HashSet<(AttemptId, String)>,
    survey: Survey,
    wants_whole_forecast: bool,
    /// Fetched for the first job that waits.
    forecast: OnceLock<Arc<Forecast>>,
}

#[derive(Default)]
struct Page {
    jobs: Vec<rota_proto::Job>,
    bytes: usize,
    examined: usize,
}

impl Page {
    fn count_and_check_room(&mut self) -> bool {
        self.examined += 1;
        self.bytes < PAGE_BYTES && self.examined <= EXAMINED_PER_PAGE
    }
}

/// The pages are messages, since their size is what bounds them.
pub fn list(
    state: Arc<State>,
    replica: Arc<Replica>,
    caller: Caller,
    request: ListJobsRequest,
) -> Result<impl Stream<Item = Result<JobList>>> {
    let ListJobsRequest { filter, ended_since_ms, recently_ended, with_steps, with_earlier_attempts, .. } = request;
    let recently = recently_ended.then(|| Moment::now() - RECENTLY);
    let ended_since = ended_since_ms.map(Moment::from_millis).into_iter().chain(recently).min();
    let mut filter = filter.unwrap_or_default();
    let mut references = filter.jobs.drain(..).map(read_reference).collect::<Result<Vec<_>>>()?;
    references.sort_by_key(|reference| reference.id);

    let mut sources: VecDeque<_> = references.into_iter().map(|reference| Source::Unresolved { reference }).collect();
    if sources.is_empty() {
        sources.push_back(Source::Queue { from: JobId::MIN });
        sources.extend(ended_since.map(|_| Source::History { from: None }));
    }
    let (filter, ended_since, named) = (read(filter)?, ended_since.unwrap_or(Moment::NEVER), HashSet::new());
    let listing = Listing {
        survey: Survey::new(&state, Moment::now()),
        wants_whole_forecast: request.with_whole_forecast,
        forecast: OnceLock::new(),
        state,
        replica,
        caller,
        filter,
        ended_since,
        with_steps,
        with_earlier_attempts,
        sources,
        named,
    };
    Ok(stream::try_unfold((listing, true), async |(mut listing, is_first)| {
        if listing.sources.is_empty() {
            return Ok(None);
        }
        readers::run(move || {
            let jobs = if is_first { listing.next_page() } else { blocking::at_low_priority(|| listing.next_page()) }?;
            Ok(Some((JobList { jobs }, (listing, false))))
        })
        .await
    }))
}

impl Listing {
    fn next_page(&mut self) -> io::Result<Vec<rota_proto::Job>> {
        let (state, mut page) = (self.state.clone(), Page::default());
        while let Some(source) = self.sources.pop_front() {
            if let Some(rest) = self.read(source, &state, &mut page)? {
                self.sources.push_front(rest);
                break;
            }
        }
        Ok(page.jobs)
    }

    /// Gives what is left of the source if the page fills up.
    fn read(&mut self, source: Source, state: &State, page: &mut Page) -> io::Result<Option<Source>> {
        let (replica, length) = (self.replica.clone(), state.header().history_length);
        match source {
            Source::Queue { from } => {
                for job in state.jobs_from(from) {
                    if !page.count_and_check_room() {
                        return Ok(Some(Source::Queue { from: job.id }));
                    }
                    let is_wanted = match state.canceller_of(job) {
                        Some(_) => self.ended_since < Moment::NEVER,
                        None => state.passes(&self.filter, job),
                    };
                    if is_wanted {
                        self.add(self.survey.show(job), page);
                    }
                }
            }
            Source::Unresolved { reference } => {
                if !page.count_and_check_room() {
                    return Ok(Some(Source::Unresolved { reference }));
                }
                let parts = each_part(state, &replica.history, reference)?;
                if self.ended_since < Moment::NEVER {
                    self.sources
                        .extend(parts.iter().map(|it| Source::NamedInHistory { reference: it.clone(), from: 0 }));
                }
                let named = parts.into_iter().rev().map(|reference| Source::Named { reference, from: JobId::MIN });
                named.for_each(|source| self.sources.push_front(source));
            }
            Source::Named { reference, from } => {
                let mut records: Vec<_> = state.records_of(&reference).collect();
                records.retain(|job| job.id >= from && !state.is_provisional(job.submission_id()));
                records.sort_by_key(|job| job.id);
                for job in records {
                    if !page.count_and_check_room() {
                        return Ok(Some(Source::Named { reference, from: job.id }));
                    }
                    narrowed(self.survey.show(job), &reference.indices)
                        .into_iter()
                        .for_each(|job| self.add_named(job, page));
                }
            }
            Source::History { from } => {
                let from = from.map_or_else(|| replica.history.position_at(self.ended_since, length), Ok)?;
                let jobs: Box<dyn Iterator<Item = _>> = match self.filter.uids[..] {
                    [uid] => Box::new(replica.history.attempts_of(uid, from..length)),
                    _ => Box::new(replica.history.attempts(from..length)),
                };
                for stored in jobs {
                    let (position, job) = stored?;
                    if !page.count_and_check_room() {
                        return Ok(Some(Source::History { from: Some(position) }));
                    }
                    self.add(job, page);
                }
            }
            Source::NamedInHistory { reference, from } => {
                if !page.count_and_check_room() {
                    return Ok(Some(Source::NamedInHistory { reference, from }));
                }
                for stored in ended_attempts(state, &replica.history, &reference, from)? {
                    let (position, job) = stored?;
                    self.add_named(job, page);
                    if !page.count_and_check_room() {
                        return Ok(Some(Source::NamedInHistory { reference, from: position + 1 }));
                    }
                }
            }
        }
        Ok(None)
    }

    fn forecast(&self) -> &Forecast {
        let (forecasts, state) = (&self.replica.forecasts, &self.state);
        self.forecast.get_or_init(|| match self.wants_whole_forecast {
            true => forecasts.with(state, state.header().last_job_id),
            false => forecasts.at_hand(state),
        })
    }

    fn add_named(&mut self, job: Job, page: &mut Page) {
        if self.named.insert((job.attempt(), job.label())) {
            self.add(job, page);
        }
    }

    fn add(&self, job: Job, page: &mut Page) {
        let Some(mut job) = (Privacy { state: &self.state, caller: &self.caller }).job(job) else { return };
        // Even the queue has ended jobs: those that are marked as cancelled, until they are swept.
        let is_too_old = job.state.has_ended() && job.ended.unwrap_or(Moment::EPOCH) < self.ended_since;
        if is_too_old || (job.was_requeued && !self.with_earlier_attempts) || !self.filter.admits(&job) {
            return;
        }
        if !self.with_steps {
            job.steps.clear();
        } else if !job.state.has_ended() {
            job.steps.extend(self.state.steps_of(job.id).cloned());
        }
        if job.is_in_line() {
            self.forecast().fill_in(&mut job, Moment::now());
        }
        let job = rota_proto::Job::from(job);
        page.bytes += job.encoded_len();
        page.jobs.push(job);
    }
}
