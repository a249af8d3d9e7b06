//! Takes updates through the submit filter, so that nobody submits a job that passes and then changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::{Caller, Job, JobChange, JobSpec, JobUpdate, Refusal, TimeLimit};
use rota_state::State;
use rota_state::command::{ChangeJobs, Target};

use super::Intake;
use super::changes::updated;
use super::filter::{Answer, Question};
use crate::error::Result;
use crate::readers;

/// A job that an update names, or one of each kind among an array's tasks.
struct Case {
    /// Of the target.
    position: u32,
    job: Job,
    after: JobSpec,
}

impl Intake {
    /// Gives the targets that the filter refuses, which it also empties. Its messages go to `warnings`.
    pub(super) async fn filter_updates(
        &self,
        state: &Arc<State>,
        command: &mut ChangeJobs,
        warnings: &mut BTreeSet<String>,
    ) -> Result<BTreeMap<u32, Refusal>> {
        let (policy, mut refusals) = (&state.config().policy, BTreeMap::new());
        if policy.submit_filter.is_none() {
            return Ok(refusals);
        }
        let (view, asked) = (state.clone(), command.clone());
        let cases = readers::run(move || Ok(cases(&view, &asked))).await?;
        let question =
            |Case { job, after, .. }: &Case| Question::of_update(&command.caller, job.id, &job.user, &job.spec, after);
        let questions: Vec<_> = cases.iter().map(question).collect();
        let Some(verdict) = self.filter.ask(policy, questions.into_iter()).await? else { return Ok(refusals) };

        let mut amended = BTreeMap::new();
        for (number, case) in cases.iter().enumerate() {
            let update = update_of(&command.targets[case.position as usize]).expect("a case is of an update");
            let answer = verdict.as_ref().map(|answers| &answers[number]).map_err(Refusal::clone);
            let refusal = match answer.and_then(|answer| amend(update, &case.after, answer, warnings)) {
                Ok(update) if *amended.entry(case.position).or_insert_with(|| update.clone()) == update => continue,
                Ok(_) => {
                    Refusal::invalid("the site's submit filter treats these tasks differently; change them in parts")
                }
                Err(refusal) => refusal,
            };
            refusals.entry(case.position).or_insert(refusal);
        }
        for (position, update) in amended {
            let target = command.targets[position as usize].as_mut().expect("a case is of a target");
            target.change = JobChange::Update(update.into());
        }
        refusals.keys().for_each(|&position| command.targets[position as usize] = None);
        Ok(refusals)
    }
}

fn update_of(target: &Option<Target>) -> Option<&JobUpdate> {
    if let JobChange::Update(update) = &target.as_ref()?.change { Some(update) } else { None }
}

/// A target that names nothing of the caller's has none, and admission refuses it.
fn cases(state: &State, ChangeJobs { caller, targets, .. }: &ChangeJobs) -> Vec<Case> {
    let mut cases = Vec::new();
    for (position, target) in (0..).zip(targets) {
        if let (Some(update), Some(target)) = (update_of(target), target) {
            let case = |job: Job| Case { position, after: as_asked(&job.spec, update), job };
            cases.extend(one_of_each_class(state, caller, target).map(case));
        }
    }
    cases
}

fn one_of_each_class(state: &State, caller: &Caller, target: &Target) -> impl Iterator<Item = Job> {
    let (records, mut seen) = (state.records_for(caller, &target.job).into_iter().flatten(), BTreeSet::new());
    records.filter(move |job| seen.insert(Arc::as_ptr(&job.class))).map(|job| state.show(job))
}

fn as_asked(before: &JobSpec, update: &JobUpdate) -> JobSpec {
    JobSpec {
        name: update.name.as_ref().unwrap_or(&before.name).clone(),
        comment: update.comment.as_ref().unwrap_or(&before.comment).clone(),
        nice: update.nice.unwrap_or(before.nice),
        array: before.array.clone(),
        ..updated(before.clone(), update)
    }
}

/// The update, with what the filter sets beside it or in its place.
fn amend(
    update: &JobUpdate,
    after: &JobSpec,
    answer: &Answer,
    warnings: &mut BTreeSet<String>,
) -> Result<JobUpdate, Refusal> {
    let mut filtered = after.clone();
    warnings.extend(answer.apply_to(&mut filtered)?);
    filtered.hold = after.hold;
    let set = rota_dialects::update::between(after, &filtered).map_err(|error| Refusal::invalid(error.to_string()))?;
    let asked = update.clone();
    Ok(JobUpdate {
        account: set.account.or(asked.account),
        qos: set.qos.or(asked.qos),
        nice: set.nice.or(asked.nice),
        comment: set.comment.or(asked.comment),
        request: set.request.or(asked.request),
        time_limit: if set.time_limit == TimeLimit::Unstated { asked.time_limit } else { set.time_limit },
        ..asked
    })
}
