//! Lists and follows events. Their numbers are the same everywhere, so a reader resumes at any controller.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, stream};
use prost::Message;
use rota_proto::log::Caller;
use rota_proto::{Event, EventKind, EventList, ListEventsRequest, hostlist};
use rota_state::State;
use tokio::time::{sleep, timeout};

use super::watching::PROVE_CURRENT_AFTER;
use super::{Claim, MAX_FILTER_BYTES, Service, check_size};
use crate::error::Result;
use crate::raft::Consensus;
use crate::readers;
use crate::store::CLOCK_SLACK_MS;

/// A list ends after this many of the history's pages, so that other readers get a turn.
const PAGES_PER_LIST: usize = 16;
/// A follower of a busy cluster wakes this often, and not for each entry of the log.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

struct EventReader {
    consensus: Arc<Consensus>,
    state: Arc<State>,
    filter: Filter,
    /// Unset until the first list.
    next: Option<u64>,
    is_past_the_end: bool,
}

struct Filter {
    caller: Caller,
    request: ListEventsRequest,
    jobs: Vec<u64>,
    nodes: HashSet<String>,
}

impl Service {
    pub async fn list_events(
        &self,
        claim: &Claim,
        request: ListEventsRequest,
    ) -> Result<impl Stream<Item = Result<EventList>> + use<>> {
        let caller = self.reader(claim).await?;
        check_size(request.encoded_len(), MAX_FILTER_BYTES)?;
        let state = self.state(request.stale).await?;
        Ok(list(self.consensus.clone(), state, Filter::new(caller, request)))
    }
}

/// The first list comes at once, even if it is empty, and so gives the reader a place to resume from.
fn list(consensus: Arc<Consensus>, state: Arc<State>, filter: Filter) -> impl Stream<Item = Result<EventList>> {
    let reader = EventReader { consensus, state, filter, next: None, is_past_the_end: false };
    stream::try_unfold(reader, async |mut reader| {
        if reader.is_past_the_end {
            return Ok(None);
        } else if reader.next == Some(reader.state.journal().next()) {
            if !reader.filter.request.follow {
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
        if timeout(PROVE_CURRENT_AFTER, more).await.is_err() && !self.filter.request.stale {
            self.consensus.read().await?;
        }
        self.state = self.consensus.replica.state();
        Ok(())
    }

    fn read(&mut self) -> io::Result<EventList> {
        let (history, journal, request) = (&self.consensus.replica.history, self.state.journal(), &self.filter.request);
        let first =
            self.next.or(request.from).map_or_else(|| history.event_at(request.since_ms, journal.archived()), Ok)?;
        let notable = !request.kinds.is_empty() && !request.kinds().any(EventKind::is_about_jobs);
        let pages: Vec<_> =
            history.pages(first..journal.archived(), notable).take(PAGES_PER_LIST).collect::<io::Result<_>>()?;
        let next = pages.get(PAGES_PER_LIST - 1).map_or(journal.next(), |last| last.next);
        let all = pages.iter().flat_map(|page| &page.events).chain(journal.recent());
        let all = all.filter(|event| (first..next).contains(&event.number));

        let mut events = Vec::new();
        for event in all {
            self.is_past_the_end |=
                request.until_ms > 0 && event.time_ms.saturating_sub(CLOCK_SLACK_MS) > request.until_ms;
            if self.filter.admits(event) {
                events.push(event.clone());
            }
        }
        self.next = Some(next);
        Ok(EventList { events, next })
    }
}

impl Filter {
    fn new(caller: Caller, mut request: ListEventsRequest) -> Self {
        let (mut jobs, nodes) = (std::mem::take(&mut request.jobs), request.nodes.drain(..).collect());
        jobs.sort_unstable();
        Self { caller, request, jobs, nodes }
    }

    fn admits(&self, event: &Event) -> bool {
        let Self { caller, request: ListEventsRequest { kinds, users, since_ms, until_ms, .. }, jobs, nodes } = self;
        let first_job = jobs.get(jobs.partition_point(|&id| id < event.first_job));
        (event.is_public() || caller.is_administrator || caller.user().name == event.owner)
            && event.time_ms >= *since_ms
            && (*until_ms == 0 || event.time_ms < *until_ms)
            && (kinds.is_empty() || kinds.contains(&event.kind))
            && (users.is_empty() || users.contains(&event.by) || users.contains(&event.owner))
            && (jobs.is_empty() || first_job.is_some_and(|id| event.job_ids().contains(id)))
            && (nodes.is_empty() || hostlist::expand(&event.nodes).iter().flatten().any(|node| nodes.contains(node)))
    }
}
