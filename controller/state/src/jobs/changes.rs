//! What users do to jobs that they have submitted.

use std::sync::Arc;

use rota_model::policy::Private;
use rota_model::{
    Caller, Cause, Detail, Event, EventKind, Hold, HoldCause, JobChange, JobId, JobKind, JobRef, JobState,
};
use rota_model::{Dependencies, Indices, JobTerms, JobUpdate, Moment, Outcome, Requeue, Signal, TimeLimit};

use super::dependencies::EndedParents;
use super::sweeps::cancelled_by;
use super::{Errand, JobRecord, ListId, Waits};
use crate::accounting::about_tasks;
use crate::command::{ChangeJobs, Target};
use crate::indexing::Indexing;
use crate::previous_release::Since3;
use crate::refused::{JobRefused, Refused};
use crate::{AttemptState, Effect, State};

type Result<T = (), E = JobRefused> = std::result::Result<T, E>;

/// A change that has been accepted.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub caller: Arc<Caller>,
    pub target: Target,
    /// It has the new dependencies, unless each record is to keep them itself.
    pub list: Option<ListId>,
}

impl State {
    pub(crate) fn change_jobs(&mut self, command: ChangeJobs) -> Result<Vec<(u32, JobRefused)>, Refused> {
        let first =
            command.targets.iter().flatten().find_map(|target| self.records_of(&JobRef::whole(target.job.id)).next());
        self.check_bounds(&command.bounds, first.map_or("", |job| &job.class.user.name))?;
        let (caller, ended_parents) = (Arc::new(command.caller), EndedParents::new(command.ended_parents));
        let refusals = (0..).zip(command.targets).filter_map(|(position, target)| {
            let target = target.ok_or(JobRefused::NotNamed {});
            let verdict = target.and_then(|target| self.change_target(target, &caller, &ended_parents));
            Some((position, verdict.err()?))
        });
        Ok(refusals.collect())
    }

    fn not_owner(&self, job: JobId, record: &JobRecord) -> JobRefused {
        let is_private = self.config().policy.hides(Private::Jobs);
        JobRefused::NotOwner {
            job,
            name: if is_private { "another user".into() } else { record.class.user.name.clone() },
        }
    }

    pub(super) fn may_manage(&self, caller: &Caller, job: &JobRecord) -> bool {
        self.rulebook().may_manage(caller, job.uid(), job.class.account.as_deref())
    }

    /// The unfinished records that `reference` names, if there are any and the caller may manage them.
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
            Some(first) if !self.may_manage(caller, first) => Err(self.not_owner(job, first)),
            Some(_) => Ok(records),
        }
    }

    /// The first of those, if the caller may also read its script and run steps in it.
    pub fn own_record(&self, caller: &Caller, reference: &JobRef) -> Result<&Arc<JobRecord>> {
        let first = self.records_for(caller, reference)?.next().expect("without a record it is refused");
        if !caller.may_act_for(first.uid()) {
            return Err(self.not_owner(reference.id, first));
        }
        Ok(first)
    }

    /// `apply` accepts a change to a large array without a look at its records. So intake asks this first.
    pub fn allows_for_any_task(&self, target: &Target, caller: &Caller) -> Result {
        let mut first_refusal = None;
        for job in self.records_for(caller, &target.job)? {
            let Err(refusal) = self.allows(job, &target.change, caller) else { return Ok(()) };
            first_refusal.get_or_insert(refusal);
        }
        first_refusal.map_or(Ok(()), Err)
    }

    /// Of an array, it changes the tasks that allow it, and is refused only if none does.
    fn change_target(&mut self, target: Target, caller: &Arc<Caller>, ended_parents: &EndedParents) -> Result {
        let is_small = self.fits_one_entry(&target.job);
        // Of a large array, one record is enough to tell whose it is.
        let (named, most) = if is_small { (&target.job, usize::MAX) } else { (&JobRef::whole(target.job.id), 1) };
        let mut records: Vec<_> = self.records_for(caller, named)?.take(most).cloned().collect();
        records.extend(self.other_parts_changed(&records[0], &target));
        let (first, dependencies) = (&records[0], new_dependencies(&target.change));

        let has_parents = dependencies.map_or(Ok(()), |it| self.require_parents(it, ended_parents));
        let verdicts = records.iter().map(|job| self.allows(job, &target.change, caller).and(has_parents.clone()));
        let verdicts: Vec<_> = verdicts.collect();
        if is_small && verdicts.iter().all(Result::is_err) {
            return verdicts.into_iter().collect();
        }
        has_parents?;
        self.note_change(first, &target, caller);

        let (array, is_array) = (first.submission_id(), first.array.is_some());
        let must_wait = !is_small || self.is_being_changed(array);
        // A parent could end before the change reaches a record, so a list hears of it in the meantime.
        let waits = dependencies.cloned().and_then(Waits::new);
        let waits = waits.filter(|waits| must_wait || self.needs_shared_list(waits, is_array));
        let list = waits.map(|waits| self.add_shared_list(&waits, is_array));
        list.into_iter().for_each(|list| self.catch_up_list(list, ended_parents));
        let change = Change { caller: caller.clone(), target, list };
        if must_wait {
            self.walks.begin(Errand::Change { array, change: change.into() });
            return Ok(());
        }
        for (job, _) in records.iter().zip(verdicts).filter(|(_, verdict)| verdict.is_ok()) {
            // A change to one record can end another, whose dependency it makes impossible.
            if self.jobs.get(job.id).is_some() {
                self.change_record(job.id, &change.target.job.indices, &change, ended_parents);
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
            JobChange::Suspend => (EventKind::JobSuspended, None),
            JobChange::Resume => (EventKind::JobResumed, None),
            // When srun releases its own allocation, only the job's end is recorded.
            JobChange::Finish(_) => return,
        };
        let event = Event::new(kind, &caller.user.name, detail);
        self.note(match first.submission_id() == job.id && first.het_part().is_none() {
            true => about_tasks(first, job.indices.to_string(), event),
            false => self.about(first, event),
        });
    }

    pub(super) fn allows(&self, record: &JobRecord, change: &JobChange, caller: &Caller) -> Result {
        let job = record.id;
        match change {
            // The tasks of an array may have moved to different accounts.
            _ if !self.may_manage(caller, record) => Err(self.not_owner(job, record)),
            JobChange::Cancel => Ok(()),
            _ if self.canceller_of(record).is_some() => Err(JobRefused::Cancelled { job }),
            JobChange::Release if record.hold == Hold::Administrator && !caller.is_operator() => {
                Err(JobRefused::HeldByAdministrator { job })
            }
            JobChange::Hold | JobChange::Release => Ok(()),
            JobChange::Update(update) => allows_update(record, update, caller),
            JobChange::Requeue(_) if record.kind != JobKind::Batch => Err(JobRefused::HasNoScript { job }),
            JobChange::Requeue(_) if record.requeue == Requeue::Never => Err(JobRefused::NeverRequeued { job }),
            JobChange::Finish(_) if record.kind == JobKind::Batch => Err(JobRefused::EndsWithScript { job }),
            JobChange::Finish(_) => Ok(()),
            JobChange::Suspend | JobChange::Resume if !caller.is_operator() => Err(JobRefused::OnlyOperatorsSuspend {}),
            _ if !record.is_running() => Err(JobRefused::NotRunning { job }),
            JobChange::Suspend | JobChange::Resume => match self.ledger.known(record.attempt()).state {
                AttemptState::Suspended(..) => Ok(()),
                AttemptState::Running(_) if *change == JobChange::Suspend => Ok(()),
                AttemptState::Running(_) => Err(JobRefused::NotSuspended { job }),
                _ => Err(JobRefused::BeingEnded { job }),
            },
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

    /// It changes those of the record's tasks that are among `tasks`, or all if that is empty.
    pub(super) fn change_record(&mut self, id: JobId, tasks: &Indices, change: &Change, ended_parents: &EndedParents) {
        let Change { caller, target, list } = change;
        let id = self.split_off(id, tasks).unwrap_or(id);
        let job = self.jobs.known(id).clone();
        let attempt = job.attempt();
        match &target.change {
            JobChange::Cancel => self.cancel(id, caller),
            JobChange::Hold => {
                let hold = if caller.user.uid == job.uid() || !caller.is_operator() {
                    Hold::User
                } else {
                    Hold::Administrator
                };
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
            JobChange::Suspend => self.suspend(attempt, Some(caller.user.name.clone())),
            JobChange::Resume => self.let_resume(attempt),
            JobChange::Update(update) => self.update(&job, update, *list, ended_parents),
        }
    }

    pub(super) fn cancel(&mut self, id: JobId, caller: &Caller) {
        let outcome = self.in_words_if_old_level(cancelled_by(caller));
        let job = self.jobs.known(id);
        if !job.is_running() {
            return self.end_job(id, outcome);
        }
        let attempts = self.attempts_together(job.attempt());
        self.stop(attempts[0], outcome.clone());
        let was_to_run_again = self.ending_that_requeues(&attempts).is_some();
        for attempt in attempts {
            if self.does(Since3::ReportsAmendEndings) {
                self.ledger.attempt_mut(attempt).ending_mut().is_cancelled = true;
            }
            if was_to_run_again {
                self.edit_attempt(attempt, |attempt| attempt.ending_mut().outcome = outcome.clone());
                self.edit_attempt(attempt, |attempt| attempt.ending_mut().requeue = None);
            }
        }
    }

    fn update(&mut self, before: &JobRecord, update: &JobUpdate, list: Option<ListId>, ended_parents: &EndedParents) {
        let (id, now) = (before.id, self.now());
        self.spare_from_earlier_sweeps(id);
        let waits = match (list, &update.dependencies) {
            (Some(list), _) => Some(self.jobs.lists.known(list).waits_of_new_member().into()),
            (None, Some(dependencies)) => Waits::new(dependencies.clone()).map(Arc::new),
            (None, None) => before.waits.clone(),
        };
        let qos = update.qos.clone().filter(|_| self.directory().has_qos());
        self.edit_job(id, |job| {
            job.waits = waits;
            edit(job, update, now);
            if qos.is_some() {
                Arc::make_mut(&mut job.class).request.terms.qos = qos;
            }
        });
        if let (Some(throttle), Some(array)) = (update.throttle, self.array_mut(before.submission_id())) {
            array.throttle = throttle;
        }
        if before.is_running() {
            let class = self.jobs.known(id).class.clone();
            self.index_load(before.attempt(), Indexing::Remove);
            self.edit_attempt(before.attempt(), |attempt| attempt.class = class);
            self.index_load(before.attempt(), Indexing::Add);
        }
        if list.is_some() {
            self.tell_verdict(id);
        } else if update.dependencies.is_some() || !self.does(Since3::OnlyNewConditionsCatchUp) {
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

fn new_dependencies(change: &JobChange) -> Option<&Dependencies> {
    match change {
        JobChange::Update(update) => update.dependencies.as_ref(),
        _ => None,
    }
}

fn allows_update(job: &JobRecord, update: &JobUpdate, caller: &Caller) -> Result {
    let JobUpdate { account, begin, dependencies, request, stdout, stderr, qos, .. } = update;
    let shapes_the_start = account.is_some() || begin.is_some() || dependencies.is_some() || request.is_some();
    if job.is_running() && (shapes_the_start || qos.is_some() || stdout.is_some() || stderr.is_some()) {
        return Err(JobRefused::AlreadyStarted { job: job.id });
    }
    let gives_more_time = match (job.request().time_limit, update.time_limit) {
        (TimeLimit::Of(_), TimeLimit::Unlimited) => true,
        (TimeLimit::Of(old), TimeLimit::Of(new)) => new > old,
        _ => false,
    };
    if job.is_running() && gives_more_time && !caller.is_operator() {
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
    let JobTerms { priority, topped, het_part, .. } = class.request.terms;
    set(&mut class.request, update.request.clone());
    set(&mut class.request.min_time, update.min_time);
    class.request.terms.priority = update.priority.or(priority).filter(|&priority| priority > 0);
    class.request.terms.topped = if update.top { Some(now) } else { topped };
    class.request.terms.het_part = het_part;
    class.request.state_time_limit(update.time_limit);

    set(&mut job.name, update.name.as_deref().map(Arc::from));
    set(&mut job.nice, update.nice);
    set(&mut job.requeue, update.requeue);
    set(&mut job.not_before, update.begin.map(|begin| begin.filter(|&begin| begin > now)));
    job.wants_mail |= update.mail.is_some();
    job.details = job.details.updated(update);
}
