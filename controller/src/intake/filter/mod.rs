//! The site's submit filter, which may change or refuse each job before it is admitted.

mod messages;
mod process;

use std::sync::Arc;
use std::time::Duration;

use rota_model::policy::Policy;
use rota_model::{Refusal, Seconds};
use tokio::sync::Mutex;
use tokio::time::timeout;

pub use self::messages::{Answer, Question};
use self::process::{Failure, Process, Program};
use crate::error::{Error, Result};

const DEFAULT_TIMEOUT: Seconds = Seconds(5);
/// So many are sent without waiting for an answer. Other callers have their turn between two batches.
const QUESTIONS_PER_BATCH: usize = 256;

#[derive(Default)]
pub struct SubmitFilter(Arc<Mutex<Option<Process>>>);

/// One answer for each question, or why the filter gave none.
pub type Verdict = Result<Vec<Answer>, Refusal>;

impl SubmitFilter {
    /// `None` if the site has no filter. It fails only if the filter is too busy, which is worth a retry.
    pub async fn ask(&self, policy: &Policy, mut questions: impl Iterator<Item = Question>) -> Result<Option<Verdict>> {
        let Some(path) = &policy.submit_filter else {
            drop(self.0.try_lock().map(|mut process| process.take()));
            return Ok(None);
        };
        let (patience, mut answers) = (policy.submit_filter_timeout.unwrap_or(DEFAULT_TIMEOUT), Vec::new());
        loop {
            let batch: Vec<_> = questions.by_ref().take(QUESTIONS_PER_BATCH).collect();
            if batch.is_empty() {
                return Ok(Some(Ok(answers)));
            }
            let turn = timeout(patience.duration(), self.0.clone().lock_owned()).await;
            let mut process = turn.map_err(|_| Error::unavailable("the site's submit filter is busy"))?;
            let program = Program::at(path);
            // In a task of its own, or a caller who hangs up would leave answers behind for the next.
            let asking =
                tokio::spawn(async move { exchange(&mut process, program, &batch, patience.duration()).await });
            match asking.await.map_err(|error| Error::Internal(error.to_string()))? {
                Ok(more) => answers.extend(more),
                Err(failure) => {
                    tracing::warn!(program = path, %failure, "the submit filter has failed");
                    let message = format!("the site's submit filter {failure}; try again, or tell an administrator");
                    return Ok(Some(Err(Refusal::wrong_state(message))));
                }
            }
        }
    }
}

/// A process that fails is ended, and the next batch starts another.
async fn exchange(
    slot: &mut Option<Process>,
    program: Program,
    questions: &[Question],
    patience: Duration,
) -> Result<Vec<Answer>, Failure> {
    if let Some(mut process) = slot.take().filter(|process| process.program == program) {
        match process.ask(questions, patience).await {
            // It may have died long ago, which says nothing about these jobs.
            Err(Failure::Exited) => {}
            answers => return answers.inspect(|_| *slot = Some(process)),
        }
    }
    let mut process = Process::start(program)?;
    process.ask(questions, patience).await.inspect(|_| *slot = Some(process))
}
