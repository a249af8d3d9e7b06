//! A node's spans of a job's trace: the launch, and the run until its last process is gone.

use rota_model::trace::{self, Span};
use rota_model::{JobState, Moment, Outcome};
use rota_supervisor::Instruction;

pub struct Spans {
    ordered: Moment,
    run: Option<Span>,
}

impl Spans {
    /// An agent that has restarted under a job lacks its `first` instruction, and tells nothing of the launch.
    pub fn begin(first: Option<&Instruction>) -> Self {
        Self { ordered: Moment::now(), run: first.and_then(run) }
    }

    pub fn end(self, latest: &Instruction, outcome: &Outcome, launched: Option<Moment>) {
        if let Some(run) = self.run.as_ref()
            && let Some(launched) = launched
        {
            run.id.child_span("launch", 0, self.ordered..launched).export();
        }
        let is_clean = matches!(outcome.state, JobState::Completed | JobState::Pending);
        let has_failed = !is_clean || outcome.exit_code != 0 || outcome.signal != 0;
        if let Some(run) = self.run.or_else(|| run(latest)) {
            let run = Span { error: has_failed.then(|| outcome.message()), ..run };
            run.with("process.exit.code", outcome.exit_code).with("rota.job.signal", outcome.signal).export_now();
        }
    }
}

fn run(instruction: &Instruction) -> Option<Span> {
    if !trace::is_exported() {
        return None;
    }
    let job = instruction.assignment.as_ref()?.job.as_ref()?;
    let span = job.run_span(&instruction.node).span("run", Some(job.trace()), job.started()?..Moment::EPOCH);
    Some(span.with("rota.job.id", job.label()).with("rota.job.attempt", job.restarts))
}
