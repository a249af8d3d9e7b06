//! Admits one caller's small submissions together, if they arrive while an earlier one is being committed.
//!
//! They then share one command, so the caller, the request and the files are judged, sent and read once. This takes
//! only the plain case: after any refusal, each submission goes the usual way, and gets its own answer there.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::FutureExt;
use rota_model::{Caller, JobId, Uid};
use rota_proto::SubmitReply;
use rota_scheduler::Admission;
use rota_state::command::{Action, Submit};
use rota_state::{Packer, State};
use tokio::sync::oneshot;

use super::Intake;
use super::parents::Parents;
use super::submission::Submission;
use crate::error::{Error, Result};
use crate::store::History;
use crate::syntax::SYNTAX;

/// With submissions of less than 64 KiB, a command stays below 4 MiB.
const CALLS_PER_COMMAND: usize = 64;

/// A user is in here while a task commits their submissions. Each waits in a call, and those are bounded.
#[derive(Default)]
pub struct Gathering(Mutex<HashMap<Uid, VecDeque<Waiting>>>);

struct Waiting {
    submission: Arc<Submission>,
    answer: oneshot::Sender<Result<SubmitReply>>,
}

impl Gathering {
    fn queues(&self) -> MutexGuard<'_, HashMap<Uid, VecDeque<Waiting>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says whether no task serves this user yet.
    fn add(&self, uid: Uid, waiting: Waiting) -> bool {
        let mut queues = self.queues();
        let is_first = !queues.contains_key(&uid);
        queues.entry(uid).or_default().push_back(waiting);
        is_first
    }

    /// The oldest that still waits, and others of the same caller. A user may call from several hosts.
    fn take(&self, uid: Uid) -> Option<Vec<Waiting>> {
        let mut queues = self.queues();
        let queue = queues.get_mut(&uid)?;
        while queue.pop_front_if(|it| it.answer.is_closed()).is_some() {}
        let Some(first) = queue.front().map(|it| it.submission.clone()) else {
            queues.remove(&uid);
            return None;
        };
        let oldest = queue.drain(..queue.len().min(CALLS_PER_COMMAND)).filter(|it| !it.answer.is_closed());
        let (taken, others): (Vec<_>, Vec<_>) = oldest.partition(|it| it.submission.caller == first.caller);
        others.into_iter().rev().for_each(|other| queue.push_front(other));
        Some(taken)
    }
}

impl Intake {
    /// For a submission of one job. `None` means that it has made none, and must go by itself.
    pub(super) async fn submit_with_others(
        self: &Arc<Self>,
        submission: &Arc<Submission>,
    ) -> Option<Result<SubmitReply>> {
        let (uid, (answer, reply)) = (submission.caller.user.uid, oneshot::channel());
        if self.gathering.add(uid, Waiting { submission: submission.clone(), answer }) {
            let intake = self.clone();
            tokio::spawn(async move {
                while let Some(waiting) = intake.gathering.take(uid) {
                    // A panic must cost no more than these calls, which then go by themselves.
                    drop(AssertUnwindSafe(intake.commit_together(waiting)).catch_unwind().await);
                }
            });
        }
        reply.await.ok()
    }

    /// Those that it does not answer go by themselves.
    async fn commit_together(&self, waiting: Vec<Waiting>) {
        let Some(caller) = waiting.first().map(|it| it.submission.caller.clone()) else { return };
        let state = self.consensus.replica.state();
        let Ok((submit, warnings)) = admit(&state, &self.consensus.replica.history, &caller, &waiting) else { return };
        let cluster = state.config().name.clone();
        drop(state);
        let accepted = match self.encode(None, Action::Submit(submit)).await {
            Ok(command) => self.enqueue(&caller, command).await,
            Err(_) => return,
        };
        match accepted.map(|reply| reply.ok()?.made.first_job()) {
            Ok(Some(JobId(first))) => {
                for ((waiting, warnings), first_id) in waiting.into_iter().zip(warnings).zip(first..) {
                    drop(waiting.answer.send(Ok(SubmitReply {
                        first_id,
                        warnings,
                        cluster: cluster.clone(),
                        turn: None,
                    })));
                }
            }
            // That includes a command that was committed twice. Each call then finds its receipt.
            Ok(None) => {}
            // It may have been committed, and the callers' retries will find out.
            Err(error) => waiting.into_iter().for_each(|it| drop(it.answer.send(Err(error.clone())))),
        }
    }
}

/// Also gives each call's warnings.
fn admit(state: &State, history: &History, caller: &Caller, waiting: &[Waiting]) -> Result<(Submit, Vec<Vec<String>>)> {
    // One may have come while these waited, and an entry names only the configuration of its admission.
    if state.config().policy.submit_filter.is_some() {
        return Err(Error::WrongState("the site has a submit filter".into()));
    }
    let (mut admission, mut parents) =
        (Admission::new(state, &SYNTAX, caller, &caller.user), Parents::new(state, history));
    let (mut packer, mut files, mut sent, mut warnings) = (Packer::default(), Vec::new(), BTreeSet::new(), Vec::new());
    for Waiting { submission, .. } in waiting {
        let its_warnings = warnings.push_mut(Vec::new());
        let (spec, its_files) = submission.admit_job(state, 0, None, &mut admission, &mut parents, its_warnings)?;
        for &file in its_files.iter().flatten() {
            if sent.insert(file.hash) && !state.has_file(caller.user.uid, file.hash) {
                files.push(file.clone());
            }
        }
        packer.add(spec, its_files.map(|files| files.map(|file| file.hash)));
    }
    let (bounds, calls) = (admission.take_bounds().to_vec(), waiting.iter().map(|it| it.submission.once).collect());
    Ok((Submit { bounds, files, calls, ..packer.take(caller.clone(), state.header().config_revision) }, warnings))
}
