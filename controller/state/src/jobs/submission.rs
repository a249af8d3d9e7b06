//! How jobs enter the state: at once, or staged in parts and then activated.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use rota_model::{ArraySummary, Caller, Dependencies, Hold, HoldCause, JobId, JobRef, Moment, Seconds, Uid};

use super::dependencies::EndedParents;
use super::heterogeneous::require_whole;
use super::{Class, Errand, Hash, JobPhase, JobRecord, SweepKind, Waits};
use crate::State;
use crate::command::{Accepted, Asked, Made, Once, Submit};
use crate::previous_release::Since3;
use crate::refused::{Refused, Result};
use crate::wire::UnpackedJob;

/// How long the parts of a submission wait for the next one.
const STAGING_PATIENCE: Seconds = Seconds(300);

/// A submission whose parts are arriving.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Staging {
    pub once: Once,
    pub first_id: JobId,
    pub total: u32,
    pub received: u32,
    pub touched: Moment,
    /// Of those received, with an array counted by its tasks.
    pub tasks: u64,
}

impl Staging {
    fn ids(&self) -> RangeInclusive<JobId> {
        self.first_id..=self.first_id.plus(u64::from(self.total) - 1)
    }

    /// Turns positions in the submission into ids.
    fn resolve(&self, dependencies: &mut Dependencies) -> Result {
        for condition in dependencies.conditions.iter_mut().filter(|condition| condition.in_submission) {
            let JobId(position) = condition.job;
            if position >= self.total.into() {
                return Err(Refused::NoSuchPosition);
            }
            (condition.job, condition.in_submission) = (self.first_id.plus(position), false);
        }
        Ok(())
    }
}

pub(super) struct NewJob {
    pub record: JobRecord,
    pub array: Option<ArraySummary>,
}

impl State {
    /// Takes one part of a submission. Gives the first job's id once it has all parts.
    pub(crate) fn submit(&mut self, once: Once, submit: Submit) -> Result<Option<JobId>> {
        let mut staging = self.staging_for(once, self.stagings.get(&once.key).copied(), &submit)?;
        self.require_new_calls(&submit)?;
        let Submit { caller, offset, classes, jobs: admitted, files, ended_parents, calls, .. } = submit;
        let is_whole = staging.received == 0 && admitted.len() == staging.total as usize;
        let Caller { user, origin, .. } = &caller;
        let class = |Asked { account, mut request }| {
            request.terms.het_part.iter_mut().for_each(|part| part.leader = staging.first_id);
            Class { user: user.clone(), account, request, origin: origin.clone() }
        };
        let classes: Vec<_> = classes.into_iter().map(|asked| self.jobs.shared(class(asked).into())).collect();
        let files: BTreeMap<_, _> = files.into_iter().map(|file| (file.hash, file.content)).collect();
        let ended_parents = EndedParents::new(ended_parents);

        let mut jobs = Vec::with_capacity(admitted.len());
        // A retry may cut its parts elsewhere, so it is jobs that are skipped, not parts.
        for (position, admitted) in (offset.into()..).zip(admitted).skip((staging.received - offset) as usize) {
            let job = admitted.unpack(self.does(Since3::LongListsAreKeptOnce))?;
            self.require_parents_and_files(&job, user.uid, &files, &ended_parents)?;
            jobs.push(self.new_job(staging.first_id.plus(position), job, &classes, &staging)?);
        }
        require_whole(jobs.iter().map(|job| &job.record), staging.total)?;

        // From here on, nothing is refused.
        if staging.received == 0 {
            self.next_job_ids(staging.total.into());
        }
        staging.received += jobs.len() as u32;
        staging.tasks += jobs.iter().map(|job| job.record.count()).sum::<u64>();
        for (call, NewJob { record, .. }) in calls.iter().zip(&jobs) {
            self.note_submission(&Staging { total: 1, tasks: record.count(), ..staging }, &user.name, Some(record));
            self.keep_receipt(call, &Accepted { made: Made::Jobs { first: record.id }, ..Accepted::default() });
        }
        // An entry makes room only for one receipt of each command.
        self.expire_receipts(calls.len());
        if calls.is_empty() && staging.received == staging.total {
            self.note_submission(&staging, &user.name, jobs.first().map(|job| &job.record));
        }
        let waiting = self.add_new_jobs(jobs, &files, &ended_parents, is_whole);
        if is_whole {
            waiting.iter().for_each(|&id| self.activate(id));
        } else if staging.received < staging.total {
            self.stagings.insert(once.key, staging);
            return Ok(None);
        } else {
            self.stagings.remove(&once.key);
            self.begin_sweep(staging.ids(), SweepKind::Activate);
        }
        Ok(Some(staging.first_id))
    }

    pub(super) fn require_parents_and_files(
        &self,
        job: &UnpackedJob,
        owner: Uid,
        files: &BTreeMap<Hash, Bytes>,
        ended_parents: &EndedParents,
    ) -> Result {
        job.dependencies.iter().try_for_each(|dependencies| self.require_parents(dependencies, ended_parents))?;
        let is_stored = |hash: &Hash| files.contains_key(hash) || self.has_file(owner, *hash);
        if job.files.iter().flatten().all(is_stored) { Ok(()) } else { Err(Refused::FileGone) }
    }

    /// Gives those that have dependencies. They are still staged, and so are all if the submission is not whole.
    pub(super) fn add_new_jobs(
        &mut self,
        jobs: Vec<NewJob>,
        files: &BTreeMap<Hash, Bytes>,
        ended_parents: &EndedParents,
        is_whole: bool,
    ) -> Vec<JobId> {
        let mut waiting = Vec::new();
        for NewJob { mut record, array } in jobs {
            for (hash, content) in record.files.iter().flatten().filter_map(|hash| files.get_key_value(hash)) {
                self.files.add(record.uid(), *hash, content);
            }
            let is_array = record.array.is_some();
            if let Some(waits) = record.waits.as_mut().filter(|waits| self.needs_shared_list(waits, is_array)) {
                let list = self.add_shared_list(waits, is_array);
                *waits = self.jobs.lists.known(list).waits_of_new_member().into();
            }
            // A job with dependencies must not be judged before it has heard of all its parents.
            if record.waits.is_some() {
                waiting.push(record.id);
            } else if is_whole {
                record.phase = JobPhase::Pending;
            }
            array.into_iter().for_each(|array| self.add_array(array));
            self.add_record(record);
        }
        for &id in &waiting {
            match self.jobs.known(id).list() {
                Some(list) => {
                    self.catch_up_list(list, ended_parents);
                    self.tell_verdict(id);
                }
                None => self.catch_up(id, ended_parents),
            }
        }
        waiting
    }

    /// If one of the calls is a retry, intake sends each by itself.
    fn require_new_calls(&self, Submit { calls, jobs, total, .. }: &Submit) -> Result {
        if !calls.is_empty() && (calls.len() != jobs.len() || jobs.len() != *total as usize) {
            return Err(Refused::Miscounted);
        }
        let mut keys = BTreeSet::new();
        let is_new = |call: &Once| {
            keys.insert(call.key) && self.earlier_reply(call) == Ok(None) && !self.stagings.contains_key(&call.key)
        };
        if calls.iter().all(is_new) { Ok(()) } else { Err(Refused::ChangedDuringSubmission) }
    }

    pub(super) fn staging_for(&self, once: Once, begun: Option<Staging>, submit: &Submit) -> Result<Staging> {
        let (first_id, total, touched) = (self.header.last_job_id.plus(1), submit.total, self.now());
        let staging = begun.unwrap_or(Staging { once, first_id, total, received: 0, touched, tasks: 0 });
        let (jobs, limit) = (self.jobs.len() as u64, submit.max_jobs.unwrap_or(u64::MAX));
        let is_of_this_config = match submit.was_current {
            true => self.has_same_config_as(submit.config_revision),
            false => submit.config_revision == self.header.config_revision,
        };
        if staging.once.fingerprint != once.fingerprint || staging.total != total {
            Err(Refused::KeyInUse)
        } else if submit.jobs.is_empty() || u64::from(submit.offset) + submit.jobs.len() as u64 > total.into() {
            Err(Refused::Miscounted)
        } else if submit.offset > staging.received || !is_of_this_config {
            Err(Refused::ChangedDuringSubmission)
        } else if begun.is_none() && jobs + u64::from(total) > limit {
            Err(Refused::TooManyJobs { jobs, more: total, limit })
        } else if begun.is_none() && jobs + u64::from(total) > limit.saturating_sub(submit.kept_for_others) {
            Err(Refused::KeptForOthers { jobs, limit, kept: submit.kept_for_others })
        } else {
            // The counts already have a part that is sent again.
            if submit.offset as usize + submit.jobs.len() > staging.received as usize {
                self.check_bounds(&submit.bounds, &submit.caller.user.name)?;
            }
            Ok(Staging { touched, ..staging })
        }
    }

    pub(super) fn new_job(
        &self,
        id: JobId,
        mut job: UnpackedJob,
        classes: &[Arc<Class>],
        staging: &Staging,
    ) -> Result<NewJob> {
        let class = classes.get(job.class).ok_or(Refused::NoRequest)?;
        job.dependencies.iter_mut().try_for_each(|dependencies| staging.resolve(dependencies))?;
        let mut record = JobRecord {
            id,
            class: class.clone(),
            name: job.name.into(),
            kind: job.kind,
            phase: JobPhase::Staged,
            nice: job.nice,
            hold: if job.hold { Hold::User } else { Hold::None },
            hold_cause: HoldCause::Request,
            requeue: job.requeue,
            submitted: self.now(),
            not_before: job.begin.filter(|&begin| begin > self.now()),
            restarts: 0,
            waits: job.dependencies.and_then(Waits::new).map(Arc::new),
            array: None,
            wants_mail: job.wants_mail,
            recurs: job.recurs,
            preempted: None,
            first_sweep: 0,
            files: job.files,
            details: job.details,
        };
        let Some((indices, throttle)) = job.array else { return Ok(NewJob { record, array: None }) };
        record.set_tasks(id, indices.clone());
        let array = ArraySummary { indices, throttle, ..ArraySummary::new(id, record.name.to_string(), record.uid()) };
        Ok(NewJob { record, array: Some(array) })
    }

    pub(crate) fn add_record(&mut self, job: JobRecord) {
        self.files.add_user(&job);
        self.jobs.insert(job);
    }

    /// Gives the first of them.
    pub(crate) fn next_job_ids(&mut self, count: u64) -> JobId {
        let header = self.header_mut();
        let first = header.last_job_id.plus(1);
        header.last_job_id = header.last_job_id.plus(count);
        first
    }

    /// Puts a staged job or array into the queue. News for `aftercorr` may have split it while it was staged.
    pub(crate) fn activate(&mut self, submitted: JobId) {
        if !self.fits_one_entry(&JobRef::whole(submitted)) {
            return self.walks.begin(Errand::Activate { array: submitted });
        }
        for id in self.staged_records(submitted).collect::<Vec<_>>() {
            self.activate_record(id);
        }
    }

    pub(super) fn activate_record(&mut self, id: JobId) {
        self.edit_job(id, |job| job.phase = JobPhase::Pending);
        self.meet_singleton_or_cancel(id);
    }

    /// Drops a staged job, or a record of an array, whose submission was never completed. Gives whether that was all.
    pub(crate) fn discard(&mut self, submitted: JobId) -> bool {
        let at_once = if self.does(Since3::ArraysAreWalked) { 1 } else { usize::MAX };
        for id in self.staged_records(submitted).take(at_once).collect::<Vec<_>>() {
            let job = self.remove_record(id);
            self.call_next_singleton(job.uid(), &job.name);
        }
        let is_done = self.staged_records(submitted).next().is_none();
        if is_done {
            self.remove_array(submitted);
        }
        is_done
    }

    fn staged_records(&self, submitted: JobId) -> impl Iterator<Item = JobId> {
        self.records_of(&JobRef::whole(submitted)).filter(|job| job.phase == JobPhase::Staged).map(|job| job.id)
    }

    /// Whether the id belongs to a submission that has not taken effect, and may never.
    pub fn is_provisional(&self, id: JobId) -> bool {
        self.stagings.values().any(|staging| staging.ids().contains(&id)) || self.is_being_discarded(id)
    }

    pub(crate) fn next_staging_expiry(&self) -> Option<Moment> {
        self.stagings.values().map(|staging| staging.touched + STAGING_PATIENCE).min()
    }

    pub(crate) fn expire_stagings(&mut self) {
        for (key, staging) in self.stagings.clone() {
            if staging.touched + STAGING_PATIENCE <= self.now() {
                self.stagings.remove(&key);
                self.begin_sweep(staging.ids(), SweepKind::Discard);
            }
        }
    }
}
