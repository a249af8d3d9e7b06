//! Lists and follows events. Their numbers are the same everywhere, so a reader resumes at any controller.

use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, stream};
use prost::Message;
use rota_model::{Caller, Event, EventKind, JobId, Moment, hostlist};
use rota_proto::ListEventsRequest;
use rota_proto::convert::read;
use rota_state::{EventPage, State};
use tokio::time::{sleep, timeout};

use super::privacy::Privacy;
use super::watching::PROVE_CURRENT_AFTER;
use super::{Claim, MAX_FILTER_BYTES, Service, check_size};
use crate::error::Result;
use crate::raft::Consensus;
use crate::readers;
use crate::store::CLOCK_SLACK;

/// A list ends after this many of the history's pages, so that other readers get a turn.
const PAGES_PER_LIST: usize = 16;
/// A follower of a busy cluster wakes this often, and not for each entry of the log.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

struct EventReader {
    consensus: Arc<Consensus>,
    state: Arc<State>,
    filter: Filter,
    /// Where an earlier reader has stopped.
    from: Option<u64>,
    follows: bool,
    accepts_stale: bool,
    /// Unset until the first list.
    next: Option<u64>,
    is_past_the_end: bool,
}

struct Filter {
    caller: Caller,
    period: Range<Moment>,
    kinds: Vec<EventKind>,
    users: Vec<String>,
    /// Sorted.
    jobs: Vec<JobId>,
    nodes: HashSet<String>,
}

impl Service {
    pub async fn list_events(
        &self,
        claim: &Claim,
        request: ListEventsRequest,
    ) -> Result<impl Stream<Item = Result<EventPage>> + use<>> {
        let caller = self.reader(claim).await?;
        check_size(request.encoded_len(), MAX_FILTER_BYTES)?;
        let state = self.state(request.stale).await?;
        let ListEventsRequest { from, follow: follows, stale: accepts_stale, .. } = request;
        let (consensus, filter) = (self.consensus.clone(), Filter::new(caller, request)?);
        Ok(list(EventReader {
            consensus,
            state,
            filter,
            from,
            follows,
            accepts_stale,
            next: None,
            is_past_the_end: false,
        }))
    }
}

/// The first list comes at once, even if it is empty, and so gives the reader a place to resume from.
fn list(reader: EventReader) -> impl Stream<Item = Result<EventPage>> {
    stream::try_unfold(reader, async |mut reader| {
        if reader.is_past_the_end {
            return Ok(None);
        } else if reader.next == Some(reader.state.journal().next()) {
            if !reader.follows {
                return Ok(None);
            }
            reader.await_more().await?;
        }
        readers::run(move || Ok(Some((reader.read()?, reader)))).await
    })
}

impl EventReader {
    async fn await_more(&mut self) -> Result {
        sleep(FOLLOW_INTERVAL).await;
        let (mut views, next) = (self.consensus.replica.views(), self.next);
        let more = async { views.wait_for(|view| Some(view.state.journal().next()) > next).await.is_ok() };
        if timeout(PROVE_CURRENT_AFTER, more).await.is_err() && !self.accepts_stale {
            self.consensus.read().await?;
        }
        self.state = self.consensus.replica.state();
        Ok(())
    }

    fn read(&mut self) -> io::Result<EventPage> {
        let (history, journal, filter) = (&self.consensus.replica.history, self.state.journal(), &self.filter);
        let first =
            self.next.or(self.from).map_or_else(|| history.event_at(filter.period.start, journal.archived()), Ok)?;
        let notable = !filter.kinds.is_empty() && !filter.kinds.iter().any(|kind| kind.is_about_jobs());
        let pages: Vec<_> =
            history.pages(first..journal.archived(), notable).take(PAGES_PER_LIST).collect::<io::Result<_>>()?;
        let next = pages.get(PAGES_PER_LIST - 1).map_or(journal.next(), |last| last.next);
        let all = pages.iter().flat_map(|page| &page.events).map(Arc::as_ref).chain(journal.recent());

        let mut events = Vec::new();
        for event in all.filter(|event| (first..next).contains(&event.number)) {
            self.is_past_the_end |= event.time - CLOCK_SLACK > filter.period.end;
            if filter.admits(event) && (Privacy { state: &self.state, caller: &filter.caller }).shows_event(event) {
                events.push(event.clone().into());
            }
        }
        self.next = Some(next);
        Ok(EventPage { events, next })
    }
}

impl Filter {
    fn new(caller: Caller, request: ListEventsRequest) -> Result<Self> {
        let ListEventsRequest { kinds, users, mut jobs, nodes, since_ms, until_ms, .. } = request;
        jobs.sort_unstable();
        let period = read(since_ms)?..read::<Option<Moment>, _>(until_ms)?.unwrap_or(Moment::NEVER);
        Ok(Self { caller, period, kinds: read(kinds)?, users, jobs: read(jobs)?, nodes: nodes.into_iter().collect() })
    }

    fn admits(&self, event: &Event) -> bool {
        let Self { period, kinds, users, jobs, nodes, .. } = self;
        let first_job = jobs.get(jobs.partition_point(|&id| id < event.first_job));
        period.contains(&event.time)
            && (kinds.is_empty() || kinds.contains(&event.kind))
            && (users.is_empty() || users.contains(&event.by) || users.contains(&event.owner))
            && (jobs.is_empty() || first_job.is_some_and(|id| event.job_ids().contains(id)))
            && (nodes.is_empty() || hostlist::expand(&event.nodes).iter().flatten().any(|node| nodes.contains(node)))
    }
}
