//! Starts a step within a running job, once the job's other steps leave room.

use std::time::Duration;

use prost::Message;
use rota_model::{Caller, Job, JobId, JobRef, Refusal, Step, StepRequest};
use rota_proto::StartStepRequest;
use rota_state::State;
use rota_state::command::{Action, Once, StartStep};
use tokio::time::timeout;

use super::once::identity;
use super::{Intake, once};
use crate::error::Result;
use crate::replica::Topic;
use crate::syntax::SYNTAX;

const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A controller that is cut off hears of no change, and must find that out.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// For `awaits_job`. It is short, since a caller that has been stopped meanwhile could not launch its step.
const JOB_PATIENCE: Duration = Duration::from_millis(500);

impl Intake {
    pub async fn start_step(&self, caller: &Caller, request: StartStepRequest) -> Result<(Job, Step)> {
        let (id, wanted) = (JobId(request.job), request.step.unwrap_or_default());
        if wanted.encoded_len() > MAX_REQUEST_BYTES {
            return Err(Refusal::over_limit(format!("a step's request has at most {MAX_REQUEST_BYTES} bytes")).into());
        }
        let step = identity(&self.consensus.replica.state(), "rota.v1.StepRequest", &wanted);
        let once = once(caller, request.idempotency.as_ref(), [id.0.to_be_bytes().into(), step])?;
        let wanted = wanted.try_into()?;
        let mut changes = self.consensus.replica.subscribe(vec![Topic::Job(id)]);
        if request.awaits_job {
            let is_pending = || {
                let state = self.consensus.replica.state();
                state.own_record(caller, &JobRef::whole(id)).is_ok_and(|job| state.attempt_of(job).is_none())
            };
            let started = async {
                while is_pending() {
                    changes.changed().await;
                }
            };
            let _ = timeout(JOB_PATIENCE, started).await;
        }
        // The first try goes by this controller's own view. A refusal or a wait is checked against a current one.
        let mut is_current = false;
        loop {
            let state = if is_current { self.consensus.read().await? } else { self.consensus.replica.state() };
            match next_action(&state, caller, id, &wanted, &once) {
                Ok(NextAction::Answer(reply)) => return Ok(*reply),
                Ok(NextAction::Start(start)) => {
                    self.try_commit(caller, once, Action::StartStep(*start)).await?;
                    is_current = self.consensus.replica.state().earlier_reply(&once)?.is_none();
                }
                _ if !is_current => is_current = true,
                Err(refusal) => return Err(refusal),
                Ok(NextAction::Wait) if request.immediate => {
                    return Err(Refusal::wrong_state(format!(
                        "job {id} is suspended, or its other steps hold what this one needs"
                    ))
                    .into());
                }
                Ok(NextAction::Wait) => {
                    drop(state);
                    drop(timeout(LOOK_AGAIN_AFTER, changes.changed()).await);
                }
            }
        }
    }
}

enum NextAction {
    Answer(Box<(Job, Step)>),
    Start(Box<StartStep>),
    Wait,
}

fn next_action(state: &State, caller: &Caller, id: JobId, wanted: &StepRequest, once: &Once) -> Result<NextAction> {
    state.own_record(caller, &JobRef::whole(id))?;
    let running = state.job(id).and_then(|job| Some((job, state.attempt_of(job)?)));
    let (job, attempt) = running.ok_or_else(|| Refusal::wrong_state(format!("job {id} is not running")))?;
    if attempt.is_stopping() {
        return Err(Refusal::already_ended(format!("job {id} is ending")).into());
    }
    if let Some(started) = state.earlier_reply(once)? {
        let step = state.step(id, started.made.step()).cloned();
        let step = step.ok_or_else(|| Refusal::already_ended(format!("job {id} was requeued")))?;
        return Ok(NextAction::Answer((state.show(job), step).into()));
    }
    if attempt.suspension().is_some() {
        return Ok(NextAction::Wait);
    }
    Ok(rota_scheduler::lay_out_step(state, &SYNTAX, attempt, wanted)?.map_or(NextAction::Wait, |step| {
        let step = Step { origin: caller.origin.clone(), ..step };
        NextAction::Start(StartStep { id: attempt.id, step }.into())
    }))
}
