//! What users do to jobs that they have submitted.

use std::sync::Arc;

use rota_proto::indices::Indices;
use rota_proto::job_change::Action;
use rota_proto::log::{Caller, ChangeJobs, Family, Target, Waits};
use rota_proto::{
    Event, EventKind, Hold, HoldCause, JobKind, JobRef, JobRefusal, JobState, JobUpdate, NumberedSignal, Outcome,
    Requeue, RequeueJob, Signal,
};

use crate::attempts::final_outcome;
use crate::journal::about;
use crate::refuse::{self, Result};
use crate::sweeps::cancelled_by;
use crate::{Job, JobId, State};

/// How many signals an attempt remembers for an agent that is away.
const SIGNALS_KEPT: usize = 32;

impl State {
    pub(crate) fn change_jobs(&mut self, command: &ChangeJobs) -> Vec<JobRefusal> {
        let refusals = (0..).zip(&command.targets).filter_map(|(position, target)| {
            self.change_target(command, target).err().map(|refusal| JobRefusal { position, refusal: Some(refusal) })
        });
        refusals.collect()
    }

    /// The unfinished records that `reference` names, if they are the caller's.
    pub fn records_for(&self, caller: &Caller, reference: &JobRef) -> Result<Vec<&Arc<Job>>> {
        let id = JobId(reference.id);
        let records = self.records_of(reference);
        match records.first() {
            _ if id.0 == 0 || id.0 > self.header.last_job_id || self.is_provisional(id) => {
                Err(refuse::not_found(format!("there is no job {id}")))
            }
            None if self.is_unfinished(id) => {
                Err(refuse::already_ended(format!("job {id} has no such unfinished task")))
            }
            None => Err(refuse::already_ended(format!("job {id} has already ended"))),
            Some(job) if job.uid() != caller.user().uid && !caller.is_administrator => {
                Err(refuse::forbidden(format!("job {id} belongs to {}", job.class.user().name)))
            }
            Some(_) => Ok(records),
        }
    }

    /// Of an array, it changes the tasks that allow it, and is refused only if none does.
    fn change_target(&mut self, command: &ChangeJobs, target: &Target) -> Result {
        let action = target.change.as_ref().and_then(|change| change.action.as_ref());
        let (Some(reference), Some(action)) = (&target.job, action) else {
            return Err(refuse::invalid("the request names no job or no change"));
        };
        let records = self.records_for(command.caller(), reference)?;
        let event = deed(action, command.caller()).zip(records.first()).map(|(deed, job)| about(job, deed));
        let verdicts = records.iter().map(|job| self.allows(job, action, command).map(|()| job.id));
        let (allowed, refused): (Vec<_>, Vec<_>) = verdicts.partition(Result::is_ok);
        if allowed.is_empty() {
            return refused.into_iter().try_for_each(|verdict| verdict.map(drop));
        }
        let wanted = Indices::new(&reference.indices).unwrap_or_default();
        if let Some(event) = event {
            let tasks = if event.first_job == reference.id { wanted.to_string() } else { event.tasks };
            self.note(Event { tasks, ..event });
        }
        for id in allowed.into_iter().flatten() {
            let id = self.split_off(id, &wanted).unwrap_or(id);
            self.change(id, action, command);
        }
        Ok(())
    }

    fn allows(&self, job: &Job, action: &Action, command: &ChangeJobs) -> Result {
        let refuse_as = |state: &str| Err(refuse::wrong_state(format!("job {} {state}", job.id)));
        let caller = command.caller();
        match action {
            Action::Cancel(_) => Ok(()),
            _ if self.canceller_of(job).is_some() => Err(refuse::already_ended(format!("job {} is cancelled", job.id))),
            Action::Release(_) if job.hold == Hold::Administrator && !caller.is_administrator => {
                Err(refuse::forbidden(format!("an administrator holds job {}, and only one can release it", job.id)))
            }
            Action::Hold(_) | Action::Release(_) => Ok(()),
            Action::Update(update) => self.allows_update(job, update, command),
            Action::Requeue(_) if job.kind != JobKind::Batch => refuse_as("has no script to run again"),
            Action::Requeue(_) if job.requeue == Requeue::Never => refuse_as("was submitted with --no-requeue"),
            Action::Finish(_) if job.kind == JobKind::Batch => refuse_as("ends when its script does"),
            Action::Finish(_) => Ok(()),
            _ if !job.is_running() => refuse_as("is not running"),
            Action::CancelStep(step) | Action::Signal(Signal { step: Some(step), .. }) => {
                self.require_live_step(job, *step)
            }
            Action::Requeue(_) | Action::Signal(_) => Ok(()),
        }
    }

    fn allows_update(&self, job: &Job, update: &JobUpdate, command: &ChangeJobs) -> Result {
        let JobUpdate { account, begin_ms, dependencies, request, stdout, stderr, time_limit_seconds, .. } = update;
        let shapes_the_start = account.is_some() || begin_ms.is_some() || dependencies.is_some() || request.is_some();
        if job.is_running() && (shapes_the_start || stdout.is_some() || stderr.is_some()) {
            return Err(refuse::wrong_state(format!("job {} has started, so that can no longer change", job.id)));
        }
        let extends = |new: u64| job.request().time_limit().is_some_and(|old| new == 0 || new > old);
        if job.is_running() && time_limit_seconds.is_some_and(extends) && !command.caller().is_administrator {
            return Err(refuse::forbidden("only an administrator gives a running job more time"));
        }
        if update.throttle.is_some() && job.tasks.is_none() {
            return Err(refuse::invalid(format!("job {} is not an array", job.id)));
        }
        dependencies.iter().try_for_each(|dependencies| self.require_parents(dependencies, &command.ended_parents))
    }

    fn change(&mut self, id: JobId, action: &Action, command: &ChangeJobs) {
        let Some(job) = self.jobs.get(id).cloned() else { return };
        let (caller, attempt) = (command.caller(), job.attempt());
        match action {
            Action::Cancel(_) => self.cancel(id, caller),
            Action::Hold(_) => {
                let hold = if caller.user().uid == job.uid() { Hold::User } else { Hold::Administrator };
                self.edit_job(id, |job| job.hold = job.hold.max(hold));
            }
            Action::Release(_) => {
                self.edit_job(id, |job| (job.hold, job.hold_cause) = (Hold::None, HoldCause::Request))
            }
            Action::Requeue(requeue) => {
                self.stop(attempt, Outcome::new(JobState::Cancelled, format!("requeued by {}", caller.user().name)));
                self.set_requeue(&job, Some(*requeue));
            }
            Action::Signal(signal) => self.reorder(attempt, |progress| {
                let number = progress.signals.last().map_or(1, |last| last.number + 1);
                progress.signals.push(NumberedSignal { number, signal: Some(*signal) });
                progress.signals.drain(..progress.signals.len().saturating_sub(SIGNALS_KEPT));
            }),
            Action::CancelStep(step) => self.stop_step(attempt, *step, cancelled_by(caller)),
            Action::Finish(outcome) if job.is_running() => self.stop(attempt, final_outcome(Some(outcome.clone()))),
            Action::Finish(_) => self.cancel(id, caller),
            Action::Update(update) => self.update(&job, update, &command.ended_parents),
        }
    }

    pub(crate) fn cancel(&mut self, id: JobId, caller: &Caller) {
        match self.jobs.get(id).cloned() {
            Some(job) if job.is_running() => {
                self.stop(job.attempt(), cancelled_by(caller));
                // It may have been stopping in order to run again.
                if self.ledger.attempt(job.attempt()).is_some_and(|attempt| attempt.progress.requeue.is_some()) {
                    self.reorder(job.attempt(), |progress| progress.outcome = Some(cancelled_by(caller)));
                    self.set_requeue(&job, None);
                }
            }
            _ => self.end_job(id, cancelled_by(caller)),
        }
    }

    fn set_requeue(&mut self, job: &Job, requeue: Option<RequeueJob>) {
        self.reorder(job.attempt(), |progress| progress.requeue = requeue);
    }

    fn update(&mut self, before: &Job, update: &JobUpdate, ended_parents: &[Family]) {
        let now = self.now();
        self.spare_from_earlier_sweeps(before.id);
        self.edit_job(before.id, |job| edit(job, update, now));
        if let (Some(throttle), Some(array)) = (update.throttle, self.arrays.get_mut(&before.family())) {
            Arc::make_mut(&mut array.summary).throttle = throttle;
        }
        if let Some(job) = self.jobs.get(before.id).filter(|job| job.is_running()).cloned() {
            self.ledger.attempt_mut(job.attempt()).into_iter().for_each(|attempt| attempt.class = job.class.clone());
            self.reorder(job.attempt(), |_| {});
        }
        self.catch_up(before.id, ended_parents);
        self.call_next_singleton(before.uid(), &before.name);
    }
}

/// The end of an allocation by its own command is no deed: the job's end tells it.
fn deed(action: &Action, caller: &Caller) -> Option<Event> {
    let (kind, detail) = match action {
        Action::Cancel(_) => (EventKind::JobCancelled, String::new()),
        Action::CancelStep(step) => (EventKind::JobCancelled, format!("only step {step}")),
        Action::Hold(_) => (EventKind::JobHeld, String::new()),
        Action::Release(_) => (EventKind::JobReleased, String::new()),
        Action::Requeue(_) => (EventKind::JobRequeued, String::new()),
        Action::Signal(signal) => (EventKind::JobSignalled, format!("signal {}", signal.number)),
        Action::Update(update) => (EventKind::JobUpdated, update.changed_fields().join(", ")),
        Action::Finish(_) => return None,
    };
    Some(Event::new(kind, &caller.user().name, detail))
}

fn edit(job: &mut Job, update: &JobUpdate, now_ms: u64) {
    fn set<T: Clone>(field: &mut T, value: &Option<T>) {
        value.iter().for_each(|value| field.clone_from(value));
    }
    let class = Arc::make_mut(&mut job.class);
    set(&mut class.account, &update.account);
    let request = class.request.get_or_insert_default();
    set(request, &update.request);
    request.state_time_limit(update.time_limit_seconds);

    set(&mut job.name, &update.name.as_deref().map(Arc::from));
    set(&mut job.nice, &update.nice);
    set(&mut job.requeue, &update.requeue.map(|_| update.requeue()));
    set(&mut job.not_before_ms, &update.begin_ms.map(|begin| if begin > now_ms { begin } else { 0 }));
    if let Some(dependencies) = &update.dependencies {
        let waits = Waits { dependencies: Some(dependencies.clone()), ..Waits::default() };
        job.waits = (!dependencies.conditions.is_empty()).then(|| waits.into());
    }
    job.edit_details(|details| {
        set(&mut details.comment, &update.comment);
        set(&mut details.begin_ms, &update.begin_ms);
        set(&mut details.mail, &update.mail.clone().map(Some));
        let launch = details.launch.get_or_insert_default();
        set(&mut launch.stdout, &update.stdout);
        set(&mut launch.stderr, &update.stderr);
    });
}
