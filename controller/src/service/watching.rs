//! Follows jobs until they have ended. It wakes only when one of them changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use rota_model::policy::Private;
use rota_model::{ArraySummary, AttemptId, Caller, Job, JobProgress, JobRef, JobState, Outcome, Step};
use rota_state::{JobRecord, State};

use super::lookup::{ended, exit_status, first_part, narrowed, unknown};
use super::privacy::Privacy;
use crate::error::Result;
use crate::raft::Consensus;
use crate::readers;
use crate::replica::{Subscription, Topic};
use crate::store::History;

/// A controller that is cut off hears of no change. It finds that out, and sends the caller elsewhere.
pub const PROVE_CURRENT_AFTER: Duration = Duration::from_secs(5);

struct Watched {
    reference: JobRef,
    sent: Option<JobProgress>,
    /// For one task: a length that the history had before the task ended.
    ends_after: u64,
    /// The attempt of which the steps were last sent, and how many it had then.
    steps_sent: Option<(AttemptId, u32)>,
}

struct Watcher {
    consensus: Arc<Consensus>,
    caller: Caller,
    changes: Subscription,
    unfinished: BTreeMap<usize, Watched>,
}

/// Fails at once if a job is unknown.
pub async fn watch(
    consensus: Arc<Consensus>,
    caller: Caller,
    jobs: Vec<JobRef>,
) -> Result<impl Stream<Item = Result<JobProgress>>> {
    let (state, replica) = (consensus.read().await?, consensus.replica.clone());
    let may_name_a_part = jobs.iter().any(|job| !job.indices.is_empty());
    let resolve = move || jobs.into_iter().map(|job| Ok(first_part(&state, &replica.history, job)?)).collect();
    let jobs: Vec<_> = if may_name_a_part { readers::run(resolve).await } else { resolve() }?;
    let changes = consensus.replica.subscribe(jobs.iter().map(|job| Topic::Job(job.id)).collect());
    let all = (0..jobs.len()).collect();
    let unseen = |reference| Watched { reference, sent: None, ends_after: 0, steps_sent: None };
    let unfinished = jobs.into_iter().map(unseen).enumerate().collect();
    let (first, watch) = Watcher { consensus, caller, changes, unfinished }.look_at(all).await?;
    let later = stream::try_unfold(watch, Watcher::next).map_ok(|news| stream::iter(news).map(Ok)).try_flatten();
    Ok(stream::iter(first).map(Ok).chain(later))
}

impl Watcher {
    async fn next(mut self) -> Result<Option<(Vec<JobProgress>, Self)>> {
        while !self.unfinished.is_empty() {
            match tokio::time::timeout(PROVE_CURRENT_AFTER, self.changes.changed()).await {
                Ok(changed) => return self.look_at(changed).await.map(Some),
                Err(_) => drop(self.consensus.read().await?),
            }
        }
        Ok(None)
    }

    async fn look_at(mut self, positions: BTreeSet<usize>) -> Result<(Vec<JobProgress>, Self)> {
        readers::run(move || {
            let (replica, mut news) = (&self.consensus.replica, Vec::new());
            let state = replica.state();
            for position in positions {
                let Some(watched) = self.unfinished.get_mut(&position) else { continue };
                let mut progress =
                    JobProgress { position: position as u32, ..watched.progress(&state, &replica.history)? };
                let privacy = Privacy { state: &state, caller: &self.caller };
                if watched.sent.is_none() && !watched.is_shown(privacy, &progress, &replica.history)? {
                    return Err(unknown(&state, &watched.reference));
                }
                progress.job = progress.job.and_then(|job| privacy.job(job));
                if watched.sent.as_ref() == Some(&progress) {
                    continue;
                }
                watched.sent = Some(progress.clone());
                if progress.state.has_ended() {
                    self.unfinished.remove(&position);
                }
                news.push(progress);
            }
            Ok((news, self))
        })
        .await
    }
}

impl Watched {
    fn is_shown(&self, privacy: Privacy, progress: &JobProgress, history: &History) -> Result<bool> {
        let state = privacy.state;
        Ok(match (&progress.job, state.records_of(&JobRef::whole(self.reference.id)).next()) {
            _ if !privacy.hides(Private::Jobs) => true,
            (Some(job), _) => privacy.shows_job(job.user.uid, job.spec.account.as_deref()),
            (None, Some(job)) => privacy.shows_job(job.uid(), job.class.account.as_deref()),
            (None, None) => {
                let array = history.array(self.reference.id, state.header().history_length)?;
                array.is_some_and(|array| privacy.shows_job(array.owner, None))
            }
        })
    }

    fn progress(&mut self, state: &State, history: &History) -> Result<JobProgress> {
        let (id, length) = (self.reference.id, state.header().history_length);
        let wanted = self.reference.indices.clone();
        if wanted.is_empty() && state.array(id).is_some() && state.is_unfinished(id) {
            return Ok(of_many(state.running_tasks(id) > 0));
        }
        if state.is_unfinished(id)
            && let Some(job) = state.records_of(&self.reference).next()
        {
            if wanted.len() > 1 {
                return Ok(of_many(state.records_of(&self.reference).any(|job| job.is_running())));
            }
            self.ends_after = if wanted.is_empty() { 0 } else { length };
            let shown = Job { steps: self.changing_steps(state, job), ..state.show(job) };
            return narrowed(shown, &wanted)
                .map(|job| of_one(state, job))
                .ok_or_else(|| unknown(state, &self.reference));
        }
        if wanted.is_empty()
            && let Some(ArraySummary { outcome: Some(worst), indices, .. }) = history.array(id, length)?
        {
            return Ok(JobProgress { array_size: indices.len(), ..of_ended(worst) });
        }
        let mut worst: Option<Job> = None;
        for stored in ended(state, history, &self.reference, self.ends_after)? {
            let (_, job) = stored?;
            if wanted.len() <= 1 {
                return Ok(of_one(state, job));
            }
            worst = worst.into_iter().chain([job]).max_by_key(exit_status);
        }
        worst.and_then(|job| job.outcome).map(of_ended).ok_or_else(|| unknown(state, &self.reference))
    }

    /// The steps that the caller has not yet seen end. With all of them, each step would cost more than the last.
    fn changing_steps(&mut self, state: &State, job: &JobRecord) -> Vec<Step> {
        let count = state.attempt_of(job).map_or(0, |attempt| attempt.step_count());
        let earlier = self.steps_sent.replace((job.attempt(), count));
        let Some((_, first_new)) = earlier.filter(|(attempt, _)| *attempt == job.attempt()) else {
            return state.steps_of(job.id).cloned().collect();
        };
        let sent = self.sent.iter().flat_map(|progress| &progress.job).flat_map(|job| &job.steps);
        let unended = sent.filter(|step| !step.state.has_ended()).map(|step| step.id);
        unended.chain(first_new..count).filter_map(|id| state.step(job.id, id)).cloned().collect()
    }
}

fn of_one(state: &State, job: Job) -> JobProgress {
    let address = |name: &String| Some(state.ledger().node_named(name)?.status.facts.as_ref()?.address.clone());
    let addresses = job.nodes().map(|name| address(name).unwrap_or_default()).collect();
    JobProgress {
        position: 0,
        state: job.state,
        outcome: job.outcome.clone(),
        addresses,
        job: Some(job),
        array_size: 0,
    }
}

fn of_many(is_running: bool) -> JobProgress {
    let state = if is_running { JobState::Running } else { JobState::Pending };
    JobProgress { position: 0, state, outcome: None, job: None, addresses: Vec::new(), array_size: 0 }
}

fn of_ended(outcome: Outcome) -> JobProgress {
    JobProgress { state: outcome.state, outcome: Some(outcome), ..of_many(false) }
}
