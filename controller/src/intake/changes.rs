//! Changes to jobs. An update passes the same admission as a submission.

use std::collections::BTreeMap;

use prost::Message;
use rota_proto::indices::Indices;
use rota_proto::job_change::Action as Change;
use rota_proto::log::command::Action;
use rota_proto::log::{Caller, ChangeJobs, Target};
use rota_proto::{ChangeJobsRequest, JobChange, JobRef, JobRefusal, JobUpdate, Refusal};
use rota_state::{State, refuse};

use super::once::for_command;
use super::parents::{Parents, would_wait_for_itself};
use super::submission::check_mail;
use super::{Intake, once};
use crate::error::{Error, Result, Unavailable};
use crate::readers;
use crate::syntax::SYNTAX;

const MAX_CHANGE_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 1024;
const MAX_RANGES: usize = 10_000;
const MAX_SIGNAL: i32 = 64;
const TARGETS_PER_COMMAND: usize = 500;
const BYTES_PER_COMMAND: usize = 1 << 20;

impl Intake {
    pub async fn change_jobs(&self, caller: &Caller, request: ChangeJobsRequest) -> Result<Vec<JobRefusal>> {
        let change = request.change.unwrap_or_default();
        check(&self.consensus.replica.state(), caller, &change)?;
        request.jobs.iter().try_for_each(check_reference)?;
        let parts = request.jobs.iter().map(Message::encode_to_vec).chain([change.encode_to_vec()]);
        let once = once(caller, request.idempotency.as_ref(), parts)?;

        let largest = change.encoded_len() + request.jobs.iter().map(Message::encoded_len).max().unwrap_or_default();
        let per_command = (BYTES_PER_COMMAND / largest.max(1)).clamp(1, TARGETS_PER_COMMAND);
        let mut refusals = Vec::new();
        for (number, jobs) in request.jobs.chunks(per_command).enumerate() {
            let target = |job: &JobRef| Target { job: Some(job.clone()), change: Some(change.clone()) };
            let command = ChangeJobs {
                caller: Some(caller.clone()),
                targets: jobs.iter().map(target).collect(),
                ended_parents: Vec::new(),
            };
            let (command, mut not_admitted) = match change.action {
                Some(Change::Update(_)) => self.admit_updates(command).await?,
                _ => (command, BTreeMap::new()),
            };
            let reply = self.attempt(caller, for_command(once, number), Action::ChangeJobs(command)).await?;
            refusals.extend(reply.ok_or(Unavailable::StateKeptChanging)?.job_refusals.into_iter().map(|refused| {
                JobRefusal {
                    position: refused.position + (number * per_command) as u32,
                    refusal: not_admitted.remove(&refused.position).or(refused.refusal),
                }
            }));
        }
        Ok(refusals)
    }

    /// A target that is not admitted keeps its place, emptied, so that a retry has the same positions.
    async fn admit_updates(&self, mut command: ChangeJobs) -> Result<(ChangeJobs, BTreeMap<u32, Refusal>)> {
        let (state, replica) = (self.consensus.read().await?, self.consensus.replica.clone());
        readers::run(move || {
            let (caller, mut refusals) = (command.caller().clone(), BTreeMap::new());
            let mut parents = Parents::new(&state, &replica.history);
            for (position, target) in (0..).zip(&mut command.targets) {
                let Target { job: Some(job), change: Some(JobChange { action: Some(Change::Update(update)) }) } =
                    target
                else {
                    continue;
                };
                update.dependencies.iter_mut().try_for_each(|dependencies| parents.check(dependencies, &[]))?;
                if let Err(refusal) = admit(&state, &caller, job, update) {
                    refusals.insert(position, refusal);
                    *target = Target::default();
                }
            }
            command.ended_parents = parents.take_ended();
            Ok((command, refusals))
        })
        .await
    }
}

pub fn check_reference(job: &JobRef) -> Result {
    if job.indices.len() > MAX_RANGES || Indices::new(&job.indices).is_err() {
        return Err(Error::Invalid(format!("the tasks of job {} are not up to {MAX_RANGES} valid ranges", job.id)));
    }
    Ok(())
}

fn check(state: &State, caller: &Caller, change: &JobChange) -> Result {
    let invalid = |message: String| Err(Error::Invalid(message));
    match &change.action {
        None => invalid("the request names no change".into()),
        _ if change.encoded_len() > MAX_CHANGE_BYTES => {
            invalid(format!("a change has at most {MAX_CHANGE_BYTES} bytes"))
        }
        Some(Change::Signal(signal)) if !(0..=MAX_SIGNAL).contains(&signal.number) => {
            invalid(format!("there is no signal {}", signal.number))
        }
        Some(Change::Update(update)) if update.name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) => {
            invalid(format!("a job's name has at most {MAX_NAME_BYTES} bytes"))
        }
        Some(Change::Update(JobUpdate { nice: Some(..0), .. })) if !caller.is_administrator => {
            Err(Error::Forbidden("only an administrator gives a job a negative nice value".into()))
        }
        Some(Change::Update(JobUpdate { mail: Some(mail), .. })) => check_mail(state, mail).map(drop),
        Some(_) => Ok(()),
    }
}

fn admit(state: &State, caller: &Caller, reference: &JobRef, update: &mut JobUpdate) -> refuse::Result {
    let records = state.records_for(caller, reference)?;
    if update.dependencies.as_ref().is_some_and(|it| would_wait_for_itself(state, reference, it)) {
        return Err(refuse::invalid(format!("job {} would wait for itself", reference.id)));
    }
    if update.request.is_none() && update.account.is_none() && update.time_limit_seconds.is_none() {
        return Ok(());
    }
    let (mut admitted, mut account) = (None, None);
    for job in records.into_iter().filter(|job| !job.is_running()) {
        let mut spec = state.show(job).spec.unwrap_or_default();
        let mut request = update.request.clone().or(spec.request.take()).unwrap_or_default();
        request.state_time_limit(update.time_limit_seconds);
        // The nice value is left out: an administrator may have set a negative one, which admission would refuse.
        (spec.request, spec.nice) = (Some(request), 0);
        spec.account = update.account.clone().unwrap_or(spec.account);
        rota_scheduler::admit(state, &SYNTAX, caller, job.class.user(), &mut spec)?;
        (admitted, account) = (spec.request, Some(spec.account));
    }
    if admitted.is_none() && (update.request.is_some() || update.account.is_some()) {
        return Err(refuse::wrong_state(format!("job {} has started, so that cannot change", reference.id)));
    }
    update.request = update.request.take().and(admitted);
    update.account = update.account.take().and(account);
    Ok(())
}
