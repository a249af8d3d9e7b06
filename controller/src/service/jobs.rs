//! The calls about jobs: submitting, listing, explaining and changing them.

use std::time::Instant;

use futures::Stream;
use prost::Message;
use rota_model::{Explanation, Job, JobFiles, JobId, JobProgress, Moment, Step, Tally};
use rota_proto::convert::read;
use rota_proto::{
    CancelMatchingRequest, ChangeJobsRequest, GetUsageRequest, JobList, ListJobsRequest, StartStepRequest,
};
use rota_proto::{ChangeJobsReply, RerunJobsRequest, SubmitReply, SubmitRequest};
use rota_state::command::{Action, CancelMatching};

use super::privacy::Privacy;
use super::{Claim, MAX_FILTER_BYTES, Service, check_size, listing, lookup, usage, watching};
use crate::error::{Error, Result};
use crate::intake::{once, read_reference};
use crate::readers;
use crate::traces::Arrival;

impl Service {
    /// `traceparent` is the caller's own trace, to which the jobs' traces get a link.
    pub async fn submit(
        &self,
        claim: &Claim,
        request: SubmitRequest,
        traceparent: Option<&str>,
    ) -> Result<SubmitReply> {
        let began = Instant::now();
        let arrival = Arrival::of(&request, traceparent);
        let caller = self.user(claim).await?;
        let reply = self.intake.submit(caller, request).await?;
        self.submission_seconds.observe(began.elapsed().as_secs_f64());
        if let Some(arrival) = arrival {
            tokio::spawn(arrival.export(self.consensus.replica.clone(), JobId(reply.first_id)));
        }
        Ok(reply)
    }

    pub async fn list_jobs(
        &self,
        claim: &Claim,
        request: ListJobsRequest,
    ) -> Result<impl Stream<Item = Result<JobList>> + use<>> {
        let caller = self.reader(claim).await?;
        let state = self.state(request.stale).await?;
        listing::list(state, self.consensus.replica.clone(), caller, request)
    }

    pub async fn watch_jobs(
        &self,
        claim: &Claim,
        jobs: Vec<rota_proto::JobRef>,
    ) -> Result<impl Stream<Item = Result<JobProgress>> + use<>> {
        let caller = self.reader(claim).await?;
        let jobs = jobs.into_iter().map(read_reference).collect::<Result<_>>()?;
        watching::watch(self.consensus.clone(), caller, jobs).await
    }

    pub async fn job_files(&self, claim: &Claim, reference: rota_proto::JobRef) -> Result<JobFiles> {
        let caller = self.user(claim).await?;
        let reference = read_reference(reference)?;
        let (state, replica) = (self.consensus.read().await?, self.consensus.replica.clone());
        readers::run(move || lookup::files(&state, &replica.history, &caller, &reference)).await
    }

    pub async fn explain(&self, claim: &Claim, reference: rota_proto::JobRef) -> Result<Explanation> {
        let caller = self.reader(claim).await?;
        let reference = read_reference(reference)?;
        let (state, replica) = (self.consensus.read().await?, self.consensus.replica.clone());
        readers::run(move || lookup::explain(&state, &replica, &caller, &reference)).await
    }

    pub async fn change_jobs(&self, claim: &Claim, request: ChangeJobsRequest) -> Result<ChangeJobsReply> {
        let caller = self.user(claim).await?;
        self.intake.change_jobs(&caller, request).await
    }

    pub async fn rerun_jobs(&self, claim: &Claim, request: RerunJobsRequest) -> Result {
        let caller = self.user(claim).await?;
        self.intake.rerun_jobs(&caller, request).await
    }

    pub async fn cancel_matching(&self, claim: &Claim, request: CancelMatchingRequest) -> Result {
        let caller = self.user(claim).await?;
        let no_filter = || Error::Invalid("the request has no filter; to cancel every job, give an empty one".into());
        let filter = request.filter.ok_or_else(no_filter)?;
        check_size(filter.encoded_len(), MAX_FILTER_BYTES)?;
        if !filter.jobs.is_empty() {
            return Err(Error::Invalid("a filter for cancelling names no jobs; cancel those with ChangeJobs".into()));
        }
        let once = once(&caller, request.idempotency.as_ref(), [filter.encode_to_vec()])?;
        let cancel = CancelMatching { caller: caller.clone(), filter: read(filter)? };
        self.intake.commit(&caller, once, Action::CancelMatching(cancel)).await?;
        Ok(())
    }

    pub async fn start_step(&self, claim: &Claim, request: StartStepRequest) -> Result<(Job, Step)> {
        let caller = self.user(claim).await?;
        self.intake.start_step(&caller, request).await
    }

    pub async fn usage(&self, claim: &Claim, request: GetUsageRequest) -> Result<Vec<Tally>> {
        let caller = self.reader(claim).await?;
        let (state, replica) = (self.state(request.stale).await?, self.consensus.replica.clone());
        let until = read::<Option<Moment>, _>(request.until_ms)?.unwrap_or(Moment::NEVER);
        let period = Moment::from_millis(request.since_ms)..until;
        readers::run(move || {
            let mut tallies = usage::sum(&state, &replica.history, period, Moment::now())?;
            tallies.retain(|tally| Privacy { state: &state, caller: &caller }.shows_tally(tally));
            Ok(tallies)
        })
        .await
    }
}
