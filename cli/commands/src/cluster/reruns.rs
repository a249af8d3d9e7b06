//! The calls that put jobs back in the queue, whether they run or have ended.

use anyhow::Result;
use rota_dialects::array::label;
use rota_model::{Job, JobChange, JobFilter, JobRef, Refusal, RefusalKind, Requeue, RequeueJob};
use rota_proto::{EndedJob, RerunJobsRequest};
use rota_rpc::CallError;
use tonic::Code;

use super::{Cluster, Ended};

const JOBS_PER_CALL: usize = 1000;

impl Cluster {
    /// As in Slurm, it also reaches a job that has just ended. Gives those that were left as they are.
    pub fn requeue(&self, jobs: &[JobRef], hold: bool) -> Result<Vec<(usize, Refusal)>> {
        let mut refusals = Vec::new();
        for (position, refusal) in self.change(jobs, JobChange::Requeue(RequeueJob { hold }))? {
            let refusal = match refusal.kind {
                RefusalKind::AlreadyEnded => self.requeue_ended(&jobs[position], hold, refusal)?,
                _ => Some(refusal),
            };
            refusals.extend(refusal.map(|refusal| (position, refusal)));
        }
        Ok(refusals)
    }

    fn requeue_ended(&self, job: &JobRef, hold: bool, mut refusal: Refusal) -> Result<Option<Refusal>> {
        let mut records = self.jobs(JobFilter { jobs: vec![job.clone()], ..JobFilter::default() }, Ended::Recently)?;
        records.retain(|record| record.state.has_ended());
        if records.is_empty() {
            refusal.message += &format!("; if it failed, `rota retry {}` runs it again", label(job));
            return Ok(Some(refusal));
        }
        if records.iter().any(|record| record.spec.requeue == Requeue::Never) {
            return Ok(Some(Refusal::wrong_state(format!("job {} was submitted with --no-requeue", label(job)))));
        }
        self.rerun(&records, hold)
    }

    /// Puts these ended jobs back in the queue, under their ids. It stops at the first that is refused.
    pub fn rerun(&self, ended: &[Job], hold: bool) -> Result<Option<Refusal>> {
        let named = |job: &Job| EndedJob { id: job.id.0, restarts: job.restarts, tasks: job.indices().len() };
        for jobs in ended.chunks(JOBS_PER_CALL) {
            let request = RerunJobsRequest { jobs: jobs.iter().map(named).collect(), hold };
            match call!(self.rerun_jobs(request.clone())) {
                Ok(_) => {}
                Err(error) if error.code() == Code::Unimplemented => {
                    return Ok(Some(Refusal::wrong_state("running an ended job again needs release 0.3")));
                }
                Err(error @ CallError::Refused(_)) => return Ok(Some(Refusal::wrong_state(error.to_string()))),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}
