//! The cluster at one moment of the past, from the attempts and events on record. No log is replayed.

mod conditions;
mod crowding;
mod events;
mod jobs;
mod nodes;
mod timeline;
mod why;

use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use prost::Message;
use rota_model::policy::Private;
use rota_model::{Caller, Explanation, Job, JobFilter, Moment, NodeList, Seconds};
use rota_proto::convert::read;
use rota_proto::{ExplainAtRequest, JobList, ListJobsAtRequest, ListNodesAtRequest};
use rota_state::State;

use self::events::Events;
use self::jobs::{Scan, WaitingTasks};
pub use self::timeline::{Lane, Stay, Stint};
use super::lookup::unknown;
use super::privacy::Privacy;
use super::{Claim, Service};
use crate::error::{Error, Result};
use crate::intake::read_reference;
use crate::readers;
use crate::replica::Replica;
use crate::store::History;

/// A caller's clock may be so far ahead, and its "now" still counts as the past.
const CALLERS_LEAD: Seconds = Seconds(2);
const LIST_BYTES: usize = 1 << 20;

/// A moment, and the view from which it is looked back at.
struct Past {
    at: Moment,
    state: Arc<State>,
    replica: Arc<Replica>,
}

impl Past {
    fn history(&self) -> &History {
        &self.replica.history
    }

    fn history_length(&self) -> u64 {
        self.state.header().history_length
    }

    /// The earliest moment of which the records are whole.
    fn beginning(&self) -> io::Result<Moment> {
        match self.history().expired_before(self.history_length())? {
            Some(moment) => Ok(moment),
            None => Ok(events::read(self, 0)?.first().map_or(Moment::EPOCH, |founding| founding.time)),
        }
    }

    fn check_is_on_record(&self) -> Result {
        let (now, beginning) = (Moment::now(), self.beginning()?);
        if self.at > now + CALLERS_LEAD {
            let ahead = Seconds::from(self.at - now);
            return Err(Error::Invalid(format!("that time is {ahead} in the future, and only the past is on record")));
        }
        if self.at < beginning {
            let (age, kept) = (Seconds::from(now - beginning), self.state.settings().history);
            return Err(Error::NotFound(format!(
                "that time is before the oldest record, which is {age} old; the setting `history` keeps them for {kept}"
            )));
        }
        Ok(())
    }

    /// As in `5m before` or `2h later`.
    fn relative(&self, moment: Moment) -> String {
        match moment <= self.at {
            true => format!("{} before", Seconds::from(self.at - moment)),
            false => format!("{} later", Seconds::from(moment - self.at).max(Seconds(1))),
        }
    }
}

impl Service {
    async fn past(&self, at_ms: u64, accepts_stale: bool) -> Result<Past> {
        let (state, replica) = (self.state(accepts_stale).await?, self.consensus.replica.clone());
        let past = Past { at: Moment::from_millis(at_ms), state, replica };
        readers::run(move || past.check_is_on_record().map(|()| past)).await
    }

    pub async fn list_jobs_at(
        &self,
        claim: &Claim,
        request: ListJobsAtRequest,
    ) -> Result<impl Stream<Item = Result<JobList>> + use<>> {
        let caller = self.reader(claim).await?;
        let mut filter = request.filter.unwrap_or_default();
        let jobs = filter.jobs.drain(..).map(read_reference).collect::<Result<_>>()?;
        let filter = JobFilter { jobs, ..read(filter)? };
        let past = self.past(request.at_ms, request.stale).await?;
        let listing = readers::run(move || {
            let scan = Scan::new(&past, filter)?;
            Ok(Listing { past, caller, scan, waiting: Some(WaitingTasks::default()) })
        });
        let batches = stream::try_unfold(listing.await?, async |mut listing| {
            readers::run(move || Ok(listing.next_lists()?.map(|lists| (lists, listing)))).await
        });
        Ok(batches.map_ok(|lists| stream::iter(lists.into_iter().map(Ok))).try_flatten())
    }

    pub async fn list_nodes_at(&self, claim: &Claim, request: ListNodesAtRequest) -> Result<NodeList> {
        let caller = self.reader(claim).await?;
        let past = self.past(request.at_ms, request.stale).await?;
        if (Privacy { state: &past.state, caller: &caller }).hides(Private::Events) {
            return Err(Error::Forbidden("this site keeps events private, and with them the past of its nodes".into()));
        }
        readers::run(move || {
            let list = nodes::Cluster::of(&past, &Events::new(&past)?)?.list;
            Ok(Privacy { state: &past.state, caller: &caller }.nodes(list))
        })
        .await
    }

    pub async fn explain_at(&self, claim: &Claim, request: ExplainAtRequest) -> Result<Explanation> {
        let caller = self.reader(claim).await?;
        let reference = read_reference(request.job.unwrap_or_default())?;
        let past = self.past(request.at_ms, false).await?;
        readers::run(move || {
            let (mut explanation, privacy) =
                (why::explain(&past, &reference)?, Privacy { state: &past.state, caller: &caller });
            // They tell who held which nodes, and which were out of service.
            let topics = [Private::Jobs, Private::Nodes, Private::Reservations, Private::Events];
            if topics.into_iter().any(|topic| privacy.hides(topic)) {
                explanation.details.clear();
            }
            let job = privacy.job(explanation.job).ok_or_else(|| unknown(&past.state, &reference))?;
            Ok(Explanation { job, ..explanation })
        })
        .await
    }
}

struct Listing {
    past: Past,
    caller: Caller,
    scan: Scan,
    /// They come last, and then this is `None`.
    waiting: Option<WaitingTasks>,
}

impl Listing {
    fn next_lists(&mut self) -> io::Result<Option<Vec<JobList>>> {
        let Some(waiting) = &mut self.waiting else { return Ok(None) };
        let jobs = match self.scan.next_batch(&self.past)? {
            Some(jobs) => jobs.into_iter().filter_map(|job| waiting.keep_if_one(job)).collect(),
            None => self.waiting.take().map(WaitingTasks::into_rows).unwrap_or_default(),
        };
        Ok(Some(self.as_lists(jobs)))
    }

    /// Even an empty list is sent, which tells the caller that the search goes on.
    fn as_lists(&self, jobs: Vec<Job>) -> Vec<JobList> {
        let (mut lists, mut list, mut bytes) = (Vec::new(), JobList::default(), 0);
        let privacy = Privacy { state: &self.past.state, caller: &self.caller };
        for job in jobs.into_iter().filter_map(|job| privacy.job(job)) {
            if bytes > LIST_BYTES {
                lists.push(std::mem::take(&mut list));
                bytes = 0;
            }
            bytes += list.jobs.push_mut(job.into()).encoded_len();
        }
        lists.push(list);
        lists
    }
}
