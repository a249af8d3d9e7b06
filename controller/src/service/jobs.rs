//! The calls about jobs: submitting, listing, explaining and changing them.

use std::time::Instant;

use futures::Stream;
use prost::Message;
use rota_proto::log::CancelMatching;
use rota_proto::log::command::Action;
use rota_proto::{
    CancelMatchingRequest, ChangeJobsRequest, Explanation, GetUsageRequest, JobFiles, JobList, JobProgress, JobRef,
    JobRefusal, ListJobsRequest, StartStepReply, StartStepRequest, SubmitReply, SubmitRequest, UsageReply,
};

use super::{Claim, MAX_FILTER_BYTES, Service, check_size, listing, lookup, usage, watching};
use crate::error::{Error, Result};
use crate::intake::{check_reference, once};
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
            tokio::spawn(arrival.export(self.consensus.replica.clone(), reply.first_id));
        }
        Ok(reply)
    }

    pub async fn list_jobs(
        &self,
        claim: &Claim,
        request: ListJobsRequest,
    ) -> Result<impl Stream<Item = Result<JobList>> + use<>> {
        let caller = self.reader(claim).await?;
        request.filter.iter().flat_map(|filter| &filter.jobs).try_for_each(check_reference)?;
        let state = self.state(request.stale).await?;
        Ok(listing::list(state, self.consensus.replica.clone(), caller, request))
    }

    pub async fn watch_jobs(
        &self,
        claim: &Claim,
        jobs: Vec<JobRef>,
    ) -> Result<impl Stream<Item = Result<JobProgress>> + use<>> {
        let caller = self.reader(claim).await?;
        jobs.iter().try_for_each(check_reference)?;
        watching::watch(self.consensus.clone(), caller, jobs).await
    }

    pub async fn job_files(&self, claim: &Claim, reference: JobRef) -> Result<JobFiles> {
        let caller = self.user(claim).await?;
        check_reference(&reference)?;
        let state = self.consensus.read().await?;
        let files = state.records_for(&caller, &reference)?.first().and_then(|job| state.files_of(job));
        files.ok_or_else(|| Error::WrongState(format!("job {} has no script", reference.id)))
    }

    pub async fn explain(&self, claim: &Claim, reference: JobRef) -> Result<Explanation> {
        let caller = self.reader(claim).await?;
        check_reference(&reference)?;
        let (state, replica) = (self.consensus.read().await?, self.consensus.replica.clone());
        readers::run(move || lookup::explain(&state, &replica.history, &caller, &reference)).await
    }

    /// Gives the refusals, for those of the jobs that were not changed.
    pub async fn change_jobs(&self, claim: &Claim, request: ChangeJobsRequest) -> Result<Vec<JobRefusal>> {
        let caller = self.user(claim).await?;
        self.intake.change_jobs(&caller, request).await
    }

    pub async fn cancel_matching(&self, claim: &Claim, request: CancelMatchingRequest) -> Result {
        let caller = self.user(claim).await?;
        let filter = request.filter.unwrap_or_default();
        check_size(filter.encoded_len(), MAX_FILTER_BYTES)?;
        if !filter.jobs.is_empty() {
            return Err(Error::Invalid("a filter for cancelling names no jobs; cancel those with ChangeJobs".into()));
        }
        let once = once(&caller, request.idempotency.as_ref(), [filter.encode_to_vec()])?;
        let cancel = CancelMatching { caller: Some(caller.clone()), filter: Some(filter) };
        self.intake.commit(&caller, once, Action::CancelMatching(cancel)).await?;
        Ok(())
    }

    pub async fn start_step(&self, claim: &Claim, request: StartStepRequest) -> Result<StartStepReply> {
        let caller = self.user(claim).await?;
        self.intake.start_step(&caller, request).await
    }

    pub async fn usage(&self, claim: &Claim, request: GetUsageRequest) -> Result<UsageReply> {
        self.reader(claim).await?;
        let (state, replica) = (self.state(request.stale).await?, self.consensus.replica.clone());
        readers::run(move || Ok(usage::sum(&state, &replica.history, request)?)).await
    }
}
