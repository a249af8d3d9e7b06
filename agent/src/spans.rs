//! A node's spans of a job's trace: the launch, and the run until its last process is gone.

use rota_proto::trace::{self, Span};
use rota_proto::units::now_ms;
use rota_proto::{Instruction, JobState, Outcome};

pub struct Spans {
    ordered_ms: u64,
    run: Option<Span>,
}

impl Spans {
    /// An agent that has restarted under a job lacks its `first` instruction, and tells nothing of the launch.
    pub fn begin(first: Option<&Instruction>) -> Self {
        Self { ordered_ms: now_ms(), run: first.and_then(run) }
    }

    pub fn end(self, latest: &Instruction, outcome: &Outcome, launched_ms: u64) {
        if let Some(run) = self.run.as_ref()
            && launched_ms > 0
        {
            run.id.child_span("launch", 0, self.ordered_ms..launched_ms).export();
        }
        let is_clean = matches!(outcome.state(), JobState::Completed | JobState::Pending);
        let has_failed = !is_clean || outcome.exit_code != 0 || outcome.signal != 0;
        if let Some(run) = self.run.or_else(|| run(latest)) {
            let run = Span { error: has_failed.then(|| outcome.message.clone()), ..run };
            run.with("process.exit.code", outcome.exit_code).with("rota.job.signal", outcome.signal).export_now();
        }
    }
}

fn run(instruction: &Instruction) -> Option<Span> {
    if !trace::is_exported() {
        return None;
    }
    let job = instruction.assignment.as_ref()?.job.as_ref()?;
    let span = job.run_span(&instruction.node).span("run", Some(job.trace()), job.allocation().started_ms..0);
    Some(span.with("rota.job.id", job.label()).with("rota.job.attempt", job.restarts))
}
