//! How jobs enter the state: at once, or staged in parts and then activated.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use rota_proto::indices::Indices;
use rota_proto::log::sweep::Kind;
use rota_proto::log::{AdmittedJob, Caller, Class, Family, Once, Phase, Staging, Submit, Waits};
use rota_proto::{Done, Hold, HoldCause, JobKind};

use crate::jobs::Entry;
use crate::receipts::Key;
use crate::refuse::{self, Result};
use crate::{Hash, Job, JobId, State, Tasks};

/// How long the parts of a submission wait for the next one.
const STAGING_PATIENCE_MS: u64 = 300_000;

impl State {
    /// Takes one part of a submission. Gives the first job's id once it has all parts.
    pub(crate) fn submit(&mut self, once: Once, submit: Submit) -> Result<Option<JobId>> {
        let mut staging = self.staging_for(once, &submit)?;
        let Submit { caller, offset, total, classes, jobs: admitted, files, ended_parents, .. } = submit;
        let caller = caller.unwrap_or_default();
        let Caller { user, origin, .. } = &caller;
        let owned = |class| self.jobs.shared(Class { user: user.clone(), origin: origin.clone(), ..class }.into());
        let classes: Vec<_> = classes.into_iter().map(owned).collect();
        let sent: BTreeMap<&[u8], _> = files.iter().map(|file| (&*file.hash, &file.content)).collect();
        let is_whole = staging.received == 0 && admitted.len() == total as usize;
        let mut jobs = Vec::with_capacity(admitted.len());
        // A retry may cut its parts elsewhere, so it is jobs that are skipped, not parts.
        for (position, admitted) in (offset.into()..).zip(admitted).skip((staging.received - offset) as usize) {
            self.require_parents(admitted.spec().dependencies(), &ended_parents)?;
            let throttle = admitted.spec().array.as_ref().map_or(0, |array| array.throttle);
            let job = self.new_job(position, &staging, &classes, admitted)?;
            let is_there = |hash: &Hash| sent.contains_key(&hash[..]) || self.has_file(job.uid(), *hash);
            if !job.files.iter().flatten().all(is_there) {
                return Err(refuse::look_again("a script or environment is no longer stored"));
            }
            jobs.push((job, throttle));
        }

        if staging.received == 0 {
            self.next_job_ids(total.into());
        }
        staging.received += jobs.len() as u32;
        staging.tasks += jobs.iter().map(|(job, _)| job.count()).sum::<u64>();
        if staging.received == staging.total {
            self.note_submission(&staging, &caller, jobs.first().map(|(job, _)| job));
        }
        let waiting: Vec<_> = jobs.iter().filter(|(job, _)| job.waits.is_some()).map(|(job, _)| job.id).collect();
        for (mut job, throttle) in jobs {
            for hash in job.files.iter().flatten() {
                sent.get(&hash[..]).into_iter().for_each(|content| self.files.add(job.uid(), *hash, content));
            }
            // A job with dependencies must not be judged before it has heard of all its parents.
            job.phase = if is_whole && job.waits.is_none() { Phase::Pending } else { Phase::Staged };
            self.add_job(job, throttle);
        }
        waiting.iter().for_each(|&id| self.catch_up(id, &ended_parents));
        if is_whole {
            waiting.iter().for_each(|&id| self.activate(id));
        } else if staging.received < staging.total {
            self.stagings.insert(Key::of(&once), staging);
            return Ok(None);
        } else {
            self.stagings.remove(&Key::of(&once));
            self.begin_sweep(staged_ids(&staging), Kind::Activate(Done {}));
        }
        Ok(Some(JobId(staging.first_id)))
    }

    fn staging_for(&self, once: Once, submit: &Submit) -> Result<Staging> {
        let first_id = self.header.last_job_id + 1;
        let begun = self.stagings.get(&Key::of(&once)).copied();
        let staging =
            begun.unwrap_or(Staging { once: Some(once), first_id, total: submit.total, ..Staging::default() });
        let max_jobs = self.settings().max_jobs;
        if staging.once.is_some_and(|first| first.fingerprint != once.fingerprint) || staging.total != submit.total {
            Err(refuse::invalid("this idempotency key is in use for a different request; use a new key"))
        } else if submit.jobs.is_empty() || u64::from(submit.offset) + submit.jobs.len() as u64 > submit.total.into() {
            Err(refuse::invalid("the submission does not have the jobs that it counts"))
        } else if submit.offset > staging.received || submit.config_revision != self.header.config_revision {
            Err(refuse::look_again("the cluster changed during the submission"))
        } else if begun.is_none() && self.jobs.len() as u64 + u64::from(submit.total) > max_jobs {
            Err(refuse::over_limit(format!(
                "the cluster has {} unfinished jobs, and {} more would pass its limit of {max_jobs} (setting max_jobs)",
                self.jobs.len(),
                submit.total
            )))
        } else {
            Ok(Staging { touched_ms: self.now(), ..staging })
        }
    }

    fn new_job(&self, position: u64, staging: &Staging, classes: &[Arc<Class>], admitted: AdmittedJob) -> Result<Job> {
        let (id, mut spec) = (JobId(staging.first_id + position), admitted.spec.unwrap_or_default());
        let class = classes.get(admitted.class as usize).ok_or_else(|| refuse::invalid("a job has no request"))?;
        let hash = |hash: &[u8]| Hash::try_from(hash).map_err(|_| refuse::invalid("a batch job needs a script"));
        let files = match spec.kind() {
            JobKind::Batch => Some([hash(&admitted.script)?, hash(&admitted.environment)?]),
            JobKind::Interactive | JobKind::Standing => None,
        };
        let tasks = spec.array.as_ref().map(|array| match Indices::new(&array.indices) {
            Ok(indices) if !indices.is_empty() => Ok(Tasks { array: id, indices }),
            _ => Err(refuse::invalid("the array has no valid indices")),
        });
        let mut dependencies = spec.dependencies.take().filter(|dependencies| !dependencies.conditions.is_empty());
        for condition in dependencies.iter_mut().flat_map(|it| &mut it.conditions).filter(|it| it.in_submission) {
            if condition.job >= staging.total.into() {
                return Err(refuse::invalid("a job depends on a position that the submission does not have"));
            }
            (condition.job, condition.in_submission) = (staging.first_id + condition.job, false);
        }
        Ok(Job {
            id,
            class: class.clone(),
            name: std::mem::take(&mut spec.name).into(),
            kind: spec.kind(),
            phase: Phase::Staged,
            nice: spec.nice,
            hold: if spec.hold { Hold::User } else { Hold::None },
            hold_cause: HoldCause::Request,
            requeue: spec.requeue(),
            submitted_ms: self.now(),
            not_before_ms: if spec.begin_ms > self.now() { spec.begin_ms } else { 0 },
            restarts: 0,
            waits: dependencies.map(|it| Box::new(Waits { dependencies: Some(it), ..Waits::default() })),
            tasks: tasks.transpose()?,
            wants_mail: spec.mail.is_some(),
            first_sweep: 0,
            files,
            // Two encoded messages, one after the other, read as one.
            details: [&spec.encode_to_vec()[..], &admitted.launch].concat().into(),
        })
    }

    fn add_job(&mut self, job: Job, throttle: u32) {
        if let Some(tasks) = &job.tasks {
            let (id, name, indices) = (job.id.0, job.name.to_string(), tasks.indices.ranges().into());
            let family = Family { id, name, uid: job.uid(), indices, throttle, ..Family::default() };
            self.arrays.insert(job.id, family.into());
        }
        self.files.count(&job, Entry::Add);
        self.jobs.insert(job);
    }

    /// Puts a staged job or array into the queue.
    pub(crate) fn activate(&mut self, family: JobId) {
        for id in self.staged_records(family) {
            self.edit_job(id, |job| job.phase = Phase::Pending);
            self.judge(id);
        }
    }

    /// Drops a staged job or array whose submission was never completed.
    pub(crate) fn discard(&mut self, family: JobId) {
        for id in self.staged_records(family) {
            if let Some(job) = self.jobs.remove(id) {
                self.files.count(&job, Entry::Remove);
                self.call_next_singleton(job.uid(), &job.name);
            }
        }
        self.arrays.remove(&family);
    }

    fn staged_records(&self, family: JobId) -> Vec<JobId> {
        let records = self.records_of(&rota_proto::JobRef::whole(family.0));
        records.iter().filter(|job| job.phase == Phase::Staged).map(|job| job.id).collect()
    }

    /// Whether the id belongs to a submission that has not taken effect, and may never.
    pub fn is_provisional(&self, id: JobId) -> bool {
        self.stagings.values().any(|staging| staged_ids(staging).contains(&id.0)) || self.is_being_discarded(id)
    }

    pub(crate) fn next_staging_expiry(&self) -> Option<u64> {
        self.stagings.values().map(|staging| staging.touched_ms + STAGING_PATIENCE_MS).min()
    }

    pub(crate) fn expire_stagings(&mut self) {
        for (key, staging) in self.stagings.clone() {
            if staging.touched_ms + STAGING_PATIENCE_MS <= self.now() {
                self.stagings.remove(&key);
                self.begin_sweep(staged_ids(&staging), Kind::Discard(Done {}));
            }
        }
    }
}

fn staged_ids(staging: &Staging) -> std::ops::RangeInclusive<u64> {
    staging.first_id..=staging.first_id + u64::from(staging.total) - 1
}
