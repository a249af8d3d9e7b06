//! What users do to jobs that they have submitted.

use std::sync::Arc;

use rota_model::{
    Caller, Cause, Detail, Event, EventKind, Hold, HoldCause, JobChange, JobId, JobKind, JobRef, JobState,
};
use rota_model::{JobUpdate, Moment, Outcome, Requeue, Signal, TimeLimit};

use super::dependencies::EndedParents;
use super::sweeps::cancelled_by;
use super::{ArrayChange, JobRecord, Waits};
use crate::accounting::{about, about_tasks};
use crate::command::{ChangeJobs, Target};
use crate::previous_release::Since3;
use crate::refused::JobRefused;
use crate::{Effect, State};

type Result<T = ()> = std::result::Result<T, JobRefused>;

/// The most records of one array that a change reaches in its own entry.
const RECORDS_AT_ONCE: usize = 256;

impl State {
    pub(crate) fn change_jobs(&mut self, command: ChangeJobs) -> Vec<(u32, JobRefused)> {
        let (caller, ended_parents) = (Arc::new(command.caller), EndedParents::new(command.ended_parents));
        let refusals = (0..).zip(command.targets).filter_map(|(position, target)| {
            let target = target.ok_or(JobRefused::NotNamed {});
            let verdict = target.and_then(|target| self.change_target(target, &caller, &ended_parents));
            Some((position, verdict.err()?))
        });
        refusals.collect()
    }

    /// The unfinished records that `reference` names, if there are any and they are the caller's.
    pub fn records_for<'a>(
        &'a self,
        caller: &Caller,
        reference: &JobRef,
    ) -> Result<impl Iterator<Item = &'a Arc<JobRecord>> + use<'a>> {
        let job = reference.id;
        let mut records = self.records_of(reference).peekable();
        match records.peek() {
            _ if job == JobId(0) || job > self.header.last_job_id || self.is_provisional(job) => {
                Err(JobRefused::NoSuchJob { job })
            }
            None if self.is_unfinished(job) => Err(JobRefused::NoSuchTask { job }),
            None => Err(JobRefused::AlreadyEnded { job }),
            Some(first) if !caller.may_act_for(first.uid()) => {
                Err(JobRefused::NotOwner { job, name: first.class.user.name.clone() })
            }
            Some(_) => Ok(records),
        }
    }

    /// `apply` looks only at the first records of a large array, and accepts the change. So intake asks this first.
    pub fn allows_for_any_task(&self, target: &Target, caller: &Caller) -> Result {
        if sets_dependencies(&target.change) {
            return Ok(());
        }
        let no_parents = EndedParents::default();
        let mut first_refusal = None;
        for job in self.records_for(caller, &target.job)? {
            let Err(refusal) = self.allows(job, &target.change, caller, &no_parents) else { return Ok(()) };
            first_refusal.get_or_insert(refusal);
        }
        first_refusal.map_or(Ok(()), Err)
    }

    /// Of an array, it changes the tasks that allow it, and is refused only if none does.
    fn change_target(&mut self, target: Target, caller: &Arc<Caller>, ended_parents: &EndedParents) -> Result {
        // New dependencies cannot wait, since a parent could end in the meantime and leave no trace in the state.
        // Nor may they overtake the changes that do.
        let may_wait = self.does(Since3::ArrayChangesAreDeferred) && !sets_dependencies(&target.change);
        let array = self.records_for(caller, &target.job)?.next().map_or(target.job.id, |job| job.submission_id());
        while !may_wait && self.is_being_changed(array) {
            self.continue_array_changes(RECORDS_AT_ONCE);
        }
        let most = if may_wait { RECORDS_AT_ONCE } else { usize::MAX };
        let mut records = self.records_for(caller, &target.job)?;
        let first_records: Vec<_> = records.by_ref().take(most).cloned().collect();
        let has_more = records.next().is_some();
        drop(records);

        let verdicts = first_records.iter().map(|job| self.allows(job, &target.change, caller, ended_parents));
        let verdicts: Vec<_> = verdicts.collect();
        if !has_more && verdicts.iter().all(Result::is_err) {
            return verdicts.into_iter().collect();
        }
        self.note_change(&first_records[0], &target, caller);
        if has_more || self.is_being_changed(array) {
            let (caller, target) = (caller.clone(), target.into());
            self.array_changes.push_back(ArrayChange { array, caller, target, reached: None });
            return Ok(());
        }
        for (job, _) in first_records.iter().zip(verdicts).filter(|(_, verdict)| verdict.is_ok()) {
            // A change to one record can end another, whose dependency it makes impossible.
            if self.jobs.get(job.id).is_some() {
                self.change_record(job.id, &target, caller, ended_parents);
            }
        }
        Ok(())
    }

    fn note_change(&mut self, first: &JobRecord, Target { job, change }: &Target, caller: &Caller) {
        let (kind, detail) = match change {
            JobChange::Cancel => (EventKind::JobCancelled, None),
            JobChange::CancelStep(step) => (EventKind::JobCancelled, Some(Detail::OnlyStep { step: *step })),
            JobChange::Hold => (EventKind::JobHeld, None),
            JobChange::Release => (EventKind::JobReleased, None),
            JobChange::Requeue(_) => (EventKind::JobRequeued, None),
            JobChange::Signal(signal) => (EventKind::JobSignalled, Some(Detail::Signal { signal: signal.number })),
            JobChange::Update(update) => {
                (EventKind::JobUpdated, Some(Detail::Updated { fields: update.changed_fields() }))
            }
            // When srun releases its own allocation, only the job's end is recorded.
            JobChange::Finish(_) => return,
        };
        let event = Event::new(kind, &caller.user.name, detail);
        self.note(match first.submission_id() == job.id {
            true => about_tasks(first, job.indices.to_string(), event),
            false => about(first, event),
        });
    }

    pub(super) fn allows(
        &self,
        record: &JobRecord,
        change: &JobChange,
        caller: &Caller,
        ended: &EndedParents,
    ) -> Result {
        let job = record.id;
        match change {
            JobChange::Cancel => Ok(()),
            _ if self.canceller_of(record).is_some() => Err(JobRefused::Cancelled { job }),
            JobChange::Release if record.hold == Hold::Administrator && !caller.is_administrator => {
                Err(JobRefused::HeldByAdministrator { job })
            }
            JobChange::Hold | JobChange::Release => Ok(()),
            JobChange::Update(update) => {
                allows_update(record, update, caller)?;
                update.dependencies.iter().try_for_each(|dependencies| self.require_parents(dependencies, ended))
            }
            JobChange::Requeue(_) if record.kind != JobKind::Batch => Err(JobRefused::HasNoScript { job }),
            JobChange::Requeue(_) if record.requeue == Requeue::Never => Err(JobRefused::NeverRequeued { job }),
            JobChange::Finish(_) if record.kind == JobKind::Batch => Err(JobRefused::EndsWithScript { job }),
            JobChange::Finish(_) => Ok(()),
            _ if !record.is_running() => Err(JobRefused::NotRunning { job }),
            &JobChange::CancelStep(step) | &JobChange::Signal(Signal { step: Some(step), .. }) => {
                match self.step(job, step) {
                    None => Err(JobRefused::NoSuchStep { job, step }),
                    Some(found) if found.state.has_ended() => Err(JobRefused::StepEnded { job, step }),
                    Some(_) => Ok(()),
                }
            }
            JobChange::Requeue(_) | JobChange::Signal(_) => Ok(()),
        }
    }

    pub(super) fn change_record(&mut self, id: JobId, target: &Target, caller: &Caller, ended_parents: &EndedParents) {
        let id = self.split_off(id, &target.job.indices).unwrap_or(id);
        let job = self.jobs.known(id).clone();
        let attempt = job.attempt();
        match &target.change {
            JobChange::Cancel => self.cancel(id, caller),
            JobChange::Hold => {
                let hold = if caller.user.uid == job.uid() { Hold::User } else { Hold::Administrator };
                self.edit_job(id, |job| job.hold = job.hold.max(hold));
            }
            JobChange::Release => {
                self.edit_job(id, |job| (job.hold, job.hold_cause) = (Hold::None, HoldCause::Request))
            }
            JobChange::Requeue(requeue) => {
                let user = caller.user.name.clone();
                self.stop(attempt, Outcome::because(JobState::Cancelled, Cause::Requeued { user }));
                self.edit_attempt(attempt, |attempt| attempt.ending_mut().requeue = Some(*requeue));
            }
            JobChange::Signal(signal) => self.edit_attempt(attempt, |attempt| attempt.add_signal(*signal)),
            JobChange::CancelStep(step) => self.stop_step(attempt, *step, cancelled_by(caller)),
            JobChange::Finish(outcome) if job.is_running() => self.stop(attempt, outcome.clone().made_final()),
            JobChange::Finish(_) => self.cancel(id, caller),
            JobChange::Update(update) => self.update(&job, update, ended_parents),
        }
    }

    pub(super) fn cancel(&mut self, id: JobId, caller: &Caller) {
        let outcome = self.in_words_if_old_level(cancelled_by(caller));
        let job = self.jobs.known(id);
        if !job.is_running() {
            return self.end_job(id, outcome);
        }
        let attempt = job.attempt();
        self.stop(attempt, outcome.clone());
        if self.does(Since3::ReportsAmendEndings) {
            self.ledger.attempt_mut(attempt).ending_mut().is_cancelled = true;
        }
        // It may have been stopping in order to run again.
        if self.ledger.known(attempt).ending().is_some_and(|ending| ending.requeue.is_some()) {
            self.edit_attempt(attempt, |attempt| attempt.ending_mut().outcome = outcome);
            self.edit_attempt(attempt, |attempt| attempt.ending_mut().requeue = None);
        }
    }

    fn update(&mut self, before: &JobRecord, update: &JobUpdate, ended_parents: &EndedParents) {
        let (id, now) = (before.id, self.now());
        self.spare_from_earlier_sweeps(id);
        self.edit_job(id, |job| edit(job, update, now));
        if let (Some(throttle), Some(array)) = (update.throttle, self.array_mut(before.submission_id())) {
            array.throttle = throttle;
        }
        if before.is_running() {
            let class = self.jobs.known(id).class.clone();
            self.edit_attempt(before.attempt(), |attempt| attempt.class = class);
        }
        if update.dependencies.is_some() || !self.does(Since3::OnlyNewConditionsCatchUp) {
            self.catch_up(id, ended_parents);
        } else {
            // Under another name, it may be the singleton's turn.
            self.meet_singleton_or_cancel(id);
        }
        self.call_next_singleton(before.uid(), &before.name);
    }

    pub(crate) fn edit_job(&mut self, id: JobId, edit: impl FnOnce(&mut JobRecord)) {
        self.jobs.edit(id, edit);
        self.announce(id, self.jobs.known(id).submission_id());
    }

    pub(super) fn announce(&mut self, id: JobId, submission: JobId) {
        self.effects.push(Effect::JobChanged(id));
        if submission != id {
            self.effects.push(Effect::JobChanged(submission));
        }
    }
}

fn sets_dependencies(change: &JobChange) -> bool {
    matches!(change, JobChange::Update(update) if update.dependencies.is_some())
}

fn allows_update(job: &JobRecord, update: &JobUpdate, caller: &Caller) -> Result {
    let JobUpdate { account, begin, dependencies, request, stdout, stderr, .. } = update;
    let shapes_the_start = account.is_some() || begin.is_some() || dependencies.is_some() || request.is_some();
    if job.is_running() && (shapes_the_start || stdout.is_some() || stderr.is_some()) {
        return Err(JobRefused::AlreadyStarted { job: job.id });
    }
    let gives_more_time = match (job.request().time_limit, update.time_limit) {
        (TimeLimit::Of(_), TimeLimit::Unlimited) => true,
        (TimeLimit::Of(old), TimeLimit::Of(new)) => new > old,
        _ => false,
    };
    if job.is_running() && gives_more_time && !caller.is_administrator {
        return Err(JobRefused::MoreTime {});
    }
    if update.throttle.is_some() && job.array.is_none() {
        return Err(JobRefused::NotAnArray { job: job.id });
    }
    Ok(())
}

fn edit(job: &mut JobRecord, update: &JobUpdate, now: Moment) {
    fn set<T>(field: &mut T, value: Option<T>) {
        if let Some(value) = value {
            *field = value;
        }
    }
    let class = Arc::make_mut(&mut job.class);
    set(&mut class.account, update.account.clone());
    set(&mut class.request, update.request.clone());
    class.request.state_time_limit(update.time_limit);

    set(&mut job.name, update.name.as_deref().map(Arc::from));
    set(&mut job.nice, update.nice);
    set(&mut job.requeue, update.requeue);
    set(&mut job.not_before, update.begin.map(|begin| begin.filter(|&begin| begin > now)));
    set(&mut job.waits, update.dependencies.clone().map(|dependencies| Waits::new(dependencies).map(Arc::new)));
    job.wants_mail |= update.mail.is_some();
    job.details = job.details.updated(update);
}
