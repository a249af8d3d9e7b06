//! Changes to jobs. An update passes the same admission as a submission.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use prost::Message;
use rota_model::{Caller, JobChange, JobRef, JobRefusal, JobSpec, JobUpdate, Moment, Refusal, Request, TimeLimit};
use rota_proto::convert::{read, write};
use rota_proto::{ChangeJobsReply, ChangeJobsRequest, NEW_LEVEL};
use rota_scheduler::{Admission, QueueBounds, check_deadline};
use rota_state::State;
use rota_state::command::{Action, ChangeJobs, Target};
use tokio::time::timeout;

use super::once::for_command;
use super::once::identity;
use super::parents::{Parents, would_wait_for_itself};
use super::submission::{MAX_WARNINGS, check_mail};
use super::{Intake, heterogeneous, once};
use crate::error::{Error, Result, Unavailable};
use crate::readers;
use crate::syntax::SYNTAX;

const MAX_CHANGE_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 1024;
const MAX_RANGES: usize = 10_000;
/// A step that does not fit the array's own leaves a range for each task that it names.
const MAX_PICKED_TASKS: u64 = 100_000;
const MAX_SIGNAL: i32 = 64;
const TARGETS_PER_COMMAND: usize = 500;
const BYTES_PER_COMMAND: usize = 1 << 20;
/// How long the reply waits for a change to reach every task of a large array. The change goes on after that.
const ARRAY_PATIENCE: Duration = Duration::from_secs(10);

impl Intake {
    pub async fn change_jobs(&self, caller: &Caller, request: ChangeJobsRequest) -> Result<ChangeJobsReply> {
        let ChangeJobsRequest { idempotency, jobs, change } = request;
        let state = self.consensus.replica.state();
        let size = change.as_ref().map_or(0, Message::encoded_len);
        let encoded_change = change.as_ref().map(|it| identity(&state, "rota.v1.JobChange", it)).unwrap_or_default();
        let change = read(change)?;
        check(&state, caller, &change, size)?;
        let largest = size + jobs.iter().map(Message::encoded_len).max().unwrap_or_default();
        let once = once(caller, idempotency.as_ref(), jobs.iter().map(Message::encode_to_vec).chain([encoded_change]))?;
        let jobs = jobs.into_iter().map(read_reference).collect::<Result<Vec<_>>>()?;

        let per_command = (BYTES_PER_COMMAND / largest.max(1)).clamp(1, TARGETS_PER_COMMAND);
        let (mut refusals, mut warnings) = (Vec::new(), BTreeSet::new());
        for (number, jobs) in jobs.chunks(per_command).enumerate() {
            let targets = jobs.iter().map(|job| Some(Target { job: job.clone(), change: change.clone() })).collect();
            let command = ChangeJobs::new(caller.clone(), targets);
            let (command, mut not_admitted) = self.admit_targets(command, &mut warnings).await?;
            let reply = self.try_commit(caller, for_command(once, number), Action::ChangeJobs(command)).await?;
            for (position, refused) in reply.ok_or(Unavailable::StateKeptChanging)?.job_refusals {
                let refusal = not_admitted.remove(&position).unwrap_or_else(|| refused.into());
                refusals.push(JobRefusal { position: position + (number * per_command) as u32, refusal });
            }
        }
        drop(timeout(ARRAY_PATIENCE, self.await_array_changes(&jobs)).await);
        Ok(ChangeJobsReply { refusals: write(refusals), warnings: warnings.into_iter().take(MAX_WARNINGS).collect() })
    }

    /// So that whoever lists the jobs next finds all of them changed.
    async fn await_array_changes(&self, jobs: &[JobRef]) -> Result {
        let is_named = |state: &State, array| {
            jobs.iter().any(|job| job.id == array || state.job(job.id).is_some_and(|it| it.submission_id() == array))
        };
        let state = self.consensus.replica.state();
        // A follower hears the reply before it applies the entry.
        if jobs.iter().any(|job| state.array(job.id).is_some()) {
            self.consensus.read().await?;
        }
        drop(state);
        let mut views = self.consensus.replica.views();
        drop(views.wait_for(|view| !view.state.arrays_being_changed().any(|array| is_named(&view.state, array))).await);
        Ok(())
    }

    /// A target that is not admitted keeps its place, emptied, so that a retry has the same positions.
    async fn admit_targets(
        &self,
        mut command: ChangeJobs,
        warnings: &mut BTreeSet<String>,
    ) -> Result<(ChangeJobs, BTreeMap<u32, Refusal>)> {
        let own_view = self.consensus.replica.state();
        if !command.targets.iter().flatten().any(|target| needs_admission(&own_view, target)) {
            return Ok((command, BTreeMap::new()));
        }
        drop(own_view);
        let (state, replica) = (self.consensus.read().await?, self.consensus.replica.clone());
        let mut refusals = self.filter_updates(&state, &mut command, warnings).await?;
        readers::run(move || {
            let mut parents = Parents::new(&state, &replica.history);
            let mut bounds = QueueBounds::default();
            for (position, place) in (0..).zip(&mut command.targets) {
                let Some(target) = place else { continue };
                if let JobChange::Update(update) = &mut target.change {
                    update.dependencies.iter_mut().try_for_each(|dependencies| parents.check(dependencies, &[]))?;
                }
                if let Err(refusal) = admit(&state, &command.caller, target, &mut bounds) {
                    refusals.insert(position, refusal);
                    *place = None;
                }
            }
            (command.ended_parents, command.bounds) = (parents.take_ended(), bounds.to_vec());
            Ok((command, refusals))
        })
        .await
    }
}

pub fn read_reference(job: rota_proto::JobRef) -> Result<JobRef> {
    let id = job.id;
    let reference = if job.indices.len() <= MAX_RANGES { read(job).ok() } else { None };
    reference.ok_or_else(|| Error::Invalid(format!("the tasks of job {id} are not up to {MAX_RANGES} valid ranges")))
}

fn check(state: &State, caller: &Caller, change: &JobChange, bytes: usize) -> Result {
    let invalid = |message: String| Err(Error::Invalid(message));
    match change {
        _ if bytes > MAX_CHANGE_BYTES => invalid(format!("a change has at most {MAX_CHANGE_BYTES} bytes")),
        JobChange::Signal(signal) if !(0..=MAX_SIGNAL).contains(&signal.number) => {
            invalid(format!("there is no signal {}", signal.number))
        }
        JobChange::Update(update) if update.name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) => {
            invalid(format!("a job's name has at most {MAX_NAME_BYTES} bytes"))
        }
        JobChange::Update(update) => check_update(state, caller, update),
        JobChange::Suspend | JobChange::Resume => Ok(state.require_level(NEW_LEVEL, "suspending a job")?),
        _ => Ok(()),
    }
}

fn check_update(state: &State, caller: &Caller, update: &JobUpdate) -> Result {
    if update.qos.is_some() || update.priority.is_some() || update.top || update.min_time.is_some() {
        state.require_level(NEW_LEVEL, "changing a job's QOS, priority or least time")?;
    }
    // Under weights, the top of a user's jobs is also ahead of other users'.
    let raises = [
        (matches!(update.nice, Some(..0)), "gives a job a negative nice value"),
        (update.priority.is_some(), "sets a job's priority; a nice value lowers your own"),
        (update.top && state.config().policy.weights.is_some(), "moves a job to the top where priority has weights"),
    ];
    if let Some((_, what)) = raises.iter().find(|(is_asked, _)| *is_asked && !caller.is_operator()) {
        return Err(Error::Forbidden(format!("only an administrator or an operator {what}")));
    }
    update.mail.iter().try_for_each(|mail| check_mail(state, mail).map(drop))
}

/// `apply` alone can judge any other.
fn needs_admission(state: &State, Target { job, change }: &Target) -> bool {
    matches!(change, JobChange::Update(_)) || job.indices.len() > 1 || state.array(job.id).is_some()
}

fn admit(state: &State, caller: &Caller, target: &mut Target, bounds: &mut QueueBounds) -> Result<(), Refusal> {
    let (id, picked) = (target.job.id, state.cost_of_naming(&target.job));
    if picked > MAX_PICKED_TASKS {
        return Err(Refusal::invalid(format!(
            "that step picks {picked} tasks out of job {id}, and the limit is {MAX_PICKED_TASKS}; name them in parts"
        )));
    }
    let mut moved = QueueBounds::default();
    if let JobChange::Update(update) = &mut target.change {
        moved = admit_update(state, caller, &target.job, update)?;
    }
    state.allows_for_any_task(target, caller)?;
    bounds.add(&moved, 1);
    Ok(())
}

/// Gives the bounds of the payers to which the jobs move.
fn admit_update(
    state: &State,
    caller: &Caller,
    reference: &JobRef,
    update: &mut JobUpdate,
) -> Result<QueueBounds, Refusal> {
    let records = state.records_for(caller, reference)?;
    // The submit filter may have set it.
    if update.nice.is_some_and(|nice| nice < 0) && !caller.is_operator() {
        return Err(Refusal::forbidden("only an administrator or an operator gives a job a negative nice value"));
    }
    // These say which files the job writes as its owner, since a path may hold its name.
    if update.stdout.is_some() || update.stderr.is_some() || update.name.is_some() {
        state.own_record(caller, reference)?;
    }
    if update.dependencies.as_ref().is_some_and(|it| would_wait_for_itself(state, reference, it)) {
        return Err(Refusal::invalid(format!("job {} would wait for itself", reference.id)));
    }
    state.records_of(reference).take(1).try_for_each(|job| heterogeneous::check_dependencies(job, update))?;
    let moves_it = update.request.is_some() || update.account.is_some() || update.qos.is_some();
    let (mut admitted, mut bounds) = (None, QueueBounds::default());
    if !moves_it && update.time_limit == TimeLimit::Unstated && update.min_time.is_none() {
        return Ok(bounds);
    }
    for job in records.filter(|job| !job.is_running()) {
        let mut spec = updated(state.show(job).spec, update);
        let mut admission = Admission::new(state, &SYNTAX, caller, &job.class.user);
        admission.admit(&mut spec)?;
        if !state.rulebook().may_manage(caller, job.uid(), spec.account.as_deref()) {
            return Err(Refusal::forbidden(format!("you do not coordinate account {}", spec.account_name())));
        }
        check_deadline(state, &spec, Moment::now())?;
        heterogeneous::check_changed_part(state, job, &spec)?;
        let present = state.rulebook().payers(&job.class, &job.request().partitions);
        let named = if reference.indices.is_empty() { u64::MAX } else { reference.indices.len() };
        bounds.add(&admission.take_bounds().without(&present), job.count().min(named));
        admitted = Some(spec);
    }
    match admitted {
        Some(spec) if moves_it => {
            update.qos = (update.qos.is_some() || spec.request.terms.qos.is_some()).then_some(spec.qos);
            update.account = update.account.take().and(Some(spec.account));
            update.request = update.request.take().and(Some(spec.request));
            Ok(bounds)
        }
        None if moves_it => {
            Err(Refusal::wrong_state(format!("job {} has started, so that cannot change", reference.id)))
        }
        _ => Ok(bounds),
    }
}

/// The job as it is to be admitted.
pub fn updated(mut spec: JobSpec, update: &JobUpdate) -> JobSpec {
    if let Some(request) = &update.request {
        spec.request = Request { terms: spec.request.terms, ..request.clone() };
    }
    spec.request.state_time_limit(update.time_limit);
    spec.request.min_time = update.min_time.unwrap_or(spec.request.min_time);
    spec.begin = update.begin.unwrap_or(spec.begin);
    spec.account = update.account.clone().unwrap_or(spec.account);
    spec.qos = update.qos.clone().unwrap_or(spec.qos);
    // Neither is being changed. An administrator may have set `nice`, and a task may lack its array's indices.
    JobSpec { nice: 0, array: None, ..spec }
}
