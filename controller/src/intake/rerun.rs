//! Puts jobs that have ended back in the queue. They pass the same admission as a submission.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use rota_model::policy::Private;
use rota_model::{ArrayPart, Caller, ConditionState, Dependencies, Job, JobId, JobKind, JobSpec};
use rota_model::{ConditionKind, Moment, Outcome, Requeue, Seconds};
use rota_proto::{EndedJob, NEW_LEVEL, RerunJobsRequest};
use rota_scheduler::{Admission, QueueBounds, check_deadline};
use rota_state::command::{Action, Comeback, File, Rerun, Submit};
use rota_state::{Hash, JobRefused, Packer, SHORT_LIST, State, conditions_hash};

use super::filter::{Answer, Question};
use super::parents::Parents;
use super::submission::BYTES_PER_PART;
use super::{Intake, TRIES, once};
use crate::error::{Error, Result, Unavailable};
use crate::readers;
use crate::replica::Replica;
use crate::store::History;
use crate::syntax::SYNTAX;

const MAX_JOBS: usize = 10_000;
const JOBS_PER_COMMAND: usize = 256;
/// For so long after its end, whoever could have requeued a job may have it run again. Later, that is for its owner.
const JUST_ENDED: Seconds = Seconds(300);

impl Intake {
    pub async fn rerun_jobs(&self, caller: &Caller, RerunJobsRequest { jobs, hold }: RerunJobsRequest) -> Result {
        if jobs.len() > MAX_JOBS {
            return Err(Error::OverLimit(format!("one call puts at most {MAX_JOBS} jobs back in the queue")));
        }
        let (mut done, mut tries) = (0, 0);
        while done < jobs.len() {
            let state = self.consensus.read().await?;
            state.require_level(NEW_LEVEL, "running an ended job again")?;
            let call = Arc::new(Call { state, replica: self.consensus.replica.clone(), caller: caller.clone(), hold });
            let wanted: Vec<_> = jobs[done..].iter().take(JOBS_PER_COMMAND).copied().collect();
            let finder = call.clone();
            let found = readers::run(move || finder.find_together(&wanted)).await?;
            let answers = self.filter_reruns(&call, &found).await?;
            let (covered, rerun) = readers::run(move || call.admit(found, answers)).await?;
            let is_done = match rerun {
                Some(it) => {
                    self.try_commit(caller, once(caller, None, [b""])?, Action::Rerun(it.into())).await?.is_some()
                }
                None => true,
            };
            (done, tries) = if is_done { (done + covered, 0) } else { (done, tries + 1) };
            if tries == TRIES {
                return Err(Unavailable::StateKeptChanging.into());
            }
        }
        Ok(())
    }

    /// Gives an answer for each job, or none at all where the site has no filter.
    async fn filter_reruns(&self, call: &Call, found: &[Option<Job>]) -> Result<Vec<Answer>> {
        let policy = &call.state.config().policy;
        if policy.submit_filter.is_none() {
            return Ok(Vec::new());
        }
        let question = |job: &Job| Question::of_submission(&call.owner_of(job), &job.spec);
        let questions: Vec<_> = found.iter().flatten().map(question).collect();
        Ok(self.filter.ask(policy, questions.into_iter()).await?.transpose()?.unwrap_or_default())
    }
}

struct Call {
    state: Arc<State>,
    replica: Arc<Replica>,
    caller: Caller,
    hold: bool,
}

impl Call {
    /// Reads the first of `wanted` that belong together. `None` stands for one that has come back already.
    fn find_together(&self, wanted: &[EndedJob]) -> Result<Vec<Option<Job>>> {
        let (mut found, mut submission, mut attempts) = (Vec::new(), None, BTreeSet::new());
        for ended in wanted {
            let job = self.find(ended)?;
            if let Some(job) = &job
                && (*submission.get_or_insert(job.submission_id()) != job.submission_id()
                    || !attempts.insert(job.attempt()))
            {
                break;
            }
            found.push(job);
        }
        Ok(found)
    }

    /// Makes a command of as many as fit into one, and gives how many those are. There is no command if they have all
    /// come back already.
    fn admit(&self, found: Vec<Option<Job>>, answers: Vec<Answer>) -> Result<(usize, Option<Rerun>)> {
        let (state, history, caller) = (&*self.state, &self.replica.history, &self.caller);
        let Some(first) = found.iter().flatten().next() else { return Ok((found.len(), None)) };
        let (id, owner) = (first.submission_id(), self.owner_of(first));
        let (mut admission, mut parents) =
            (Admission::new(state, &SYNTAX, caller, &owner.user), Parents::new(state, history));
        let (mut packer, mut comebacks, mut files) = (Packer::default(), Vec::new(), BTreeMap::new());
        let (mut covered, mut bounds, mut answers) = (0, QueueBounds::default(), answers.into_iter());
        for job in found {
            if packer.bytes() >= BYTES_PER_PART {
                break;
            }
            covered += 1;
            let Some(job) = job else { continue };
            let hashes = files_of_ended(state, history, &job, &mut files)?.map(|file| file.hash);
            packer.add(self.admit_job(&job, answers.next(), &mut admission, &mut parents)?, Some(hashes));
            bounds.add(&admission.take_bounds(), job.array.as_ref().map_or(1, ArrayPart::count));
            let outcome = job.outcome.clone().unwrap_or(Outcome::new(job.state));
            comebacks.push(Comeback { ended: job.attempt(), array: job.array, outcome });
        }
        let submit = Submit {
            was_current: true,
            bounds: bounds.to_vec(),
            files: files.into_values().collect(),
            ended_parents: parents.take_ended(),
            ..packer.take(owner.clone(), state.header().config_revision)
        };
        let header = state.header();
        let ended_array = if state.is_unfinished(id) { None } else { history.array(id, header.history_length)? };
        Ok((
            covered,
            Some(Rerun { by: caller.user.name.clone(), submit, comebacks, ended_array, reruns: header.reruns }),
        ))
    }

    /// Their groups may have changed since.
    fn owner_of(&self, job: &Job) -> Caller {
        if self.caller.user.uid == job.user.uid { self.caller.clone() } else { Caller::new(job.user.clone()) }
    }

    /// `None` if the job has gone back to the queue since that end.
    fn find(&self, &EndedJob { id, restarts, tasks }: &EndedJob) -> Result<Option<Job>> {
        let (state, history, caller, id) = (&self.state, &self.replica.history, &self.caller, JobId(id));
        let unknown = || Error::NotFound(format!("the history has no such end of job {id}"));
        let mut ends = history.ends(id, state.header().history_length)?.into_iter().map(|(_, job)| job);
        let job = ends.find(|job| job.restarts == restarts).ok_or_else(unknown)?;
        if !state.rulebook().may_manage(caller, job.user.uid, job.spec.account.as_deref()) {
            let is_private = state.config().policy.hides(Private::Jobs);
            return Err(if is_private {
                unknown()
            } else {
                JobRefused::NotOwner { job: id, name: job.user.name }.into()
            });
        }
        if job.was_requeued {
            return Ok(None);
        }
        let (label, is_owner) = (job.label(), caller.user.uid == job.user.uid);
        if job.spec.kind != JobKind::Batch {
            Err(JobRefused::HasNoScript { job: id }.into())
        } else if job.het_part().is_some() {
            Err(Error::WrongState(format!("job {label} is heterogeneous and has ended; submit it again")))
        } else if job.spec.requeue == Requeue::Never && !is_owner {
            Err(JobRefused::NeverRequeued { job: id }.into())
        } else if !caller.may_act_for(job.user.uid) && job.ended.is_none_or(|at| at + JUST_ENDED < Moment::now()) {
            Err(Error::Forbidden(format!("job {label} ended over {JUST_ENDED} ago, so only its owner runs it again")))
        } else if tasks != 0 && tasks != job.indices().len().max(1) {
            Err(Error::WrongState(format!("tasks {label} ended together, and can only run again together")))
        } else {
            Ok(Some(job))
        }
    }

    fn admit_job(
        &self,
        job: &Job,
        answer: Option<Answer>,
        admission: &mut Admission,
        parents: &mut Parents,
    ) -> Result<JobSpec> {
        // Singletons go by their ids, so a later one that runs would not hold this one up.
        if job.spec.conditions().iter().any(|condition| condition.kind == ConditionKind::Singleton)
            && let Some(other) = self.state.namesake(job.user.uid, &job.spec.name, job.submission_id())
        {
            let label = job.label();
            return Err(Error::WrongState(format!(
                "job {label} is a singleton, and job {other} of that name has not ended"
            )));
        }
        let dependencies = match job.dropped_conditions {
            Some(hash) => Some(self.list_of_array(job, hash)?),
            None => still_to_meet(job),
        };
        let nice = if self.caller.is_operator() { job.spec.nice } else { job.spec.nice.max(0) };
        // A crontab's line may have another job by now, so this one runs only once.
        let mut spec =
            JobSpec { array: None, hold: self.hold, nice, dependencies, timetable: None, ..job.spec.clone() };
        if let Some(answer) = answer {
            answer.apply_to(&mut spec)?;
        }
        admission.admit(&mut spec)?;
        check_deadline(&self.state, &spec, Moment::now())?;
        spec.dependencies.iter_mut().try_for_each(|dependencies| parents.check(dependencies, &[]))?;
        Ok(JobSpec { array: job.spec.array.clone(), ..spec })
    }

    /// A task leaves a long list of conditions behind when it ends. The record under its array's id may still have it.
    fn list_of_array(&self, task: &Job, hash: u64) -> Result<Dependencies> {
        let (state, array) = (&self.state, task.submission_id());
        let rest = match state.job(array) {
            Some(rest) => Some(state.show(rest)),
            None => self.replica.history.job(array, state.header().history_length)?,
        };
        let gone = || format!("the dependencies of job {} are not kept; submit it again", task.label());
        let list = rest.and_then(|rest| rest.spec.dependencies);
        list.filter(|list| conditions_hash(&list.conditions) == hash).ok_or_else(|| Error::WrongState(gone()))
    }
}

/// A job that ended before its conditions were met waits for them again.
fn still_to_meet(job: &Job) -> Option<Dependencies> {
    let all = job.spec.dependencies.as_ref()?;
    let mut unmet = all.clone();
    unmet.conditions.retain(|condition| condition.state != ConditionState::Met);
    if unmet.conditions.is_empty() || (all.any && unmet.conditions.len() < all.conditions.len()) {
        return None;
    }
    // An array's long list stays whole, since its tasks know it by its hash.
    Some(if job.array.is_some() && all.conditions.len() > SHORT_LIST { all.clone() } else { unmet })
}

/// Its script and its environment. `found` has the files of its owner that were read before, and gets these.
pub fn files_of_ended(
    state: &State,
    history: &History,
    job: &Job,
    found: &mut BTreeMap<Hash, File>,
) -> Result<[File; 2]> {
    let gone = || Error::WrongState(format!("the history does not have the script of job {}", job.label()));
    let hashes = history.file_hashes(job.id, state.header().history_length)?.ok_or_else(gone)?;
    for hash in hashes {
        let Entry::Vacant(place) = found.entry(hash) else { continue };
        let content = match state.file(job.user.uid, hash) {
            Some(content) => content.clone(),
            None => history.file(job.user.uid, hash)?.ok_or_else(gone)?,
        };
        place.insert(File { hash, content });
    }
    Ok(hashes.map(|hash| found[&hash].clone()))
}
