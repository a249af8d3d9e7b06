//! A node's spans of a job's trace: the launch, and the run until its last process is gone.

use rota_proto::trace::{self, Span};
use rota_proto::units::now_ms;
use rota_proto::{Instruction, JobState, Outcome};

#[derive(Default)]
pub struct Spans {
    launch: Option<Span>,
    run: Option<Span>,
}

impl Spans {
    pub fn begin_launch(&mut self, instruction: &Instruction) {
        self.run = run(instruction);
        self.launch = self.run.as_ref().map(|run| run.id.child_span("launch", 0, now_ms()..0));
    }

    pub fn end_launch(&mut self) {
        self.launch.take().into_iter().for_each(end);
    }

    /// An agent that has restarted under the job knows it from the `latest` instruction, if it has had one.
    pub fn end_run(&mut self, latest: &Instruction, outcome: &Outcome) {
        let is_clean = matches!(outcome.state(), JobState::Completed | JobState::Pending);
        let has_failed = !is_clean || outcome.exit_code != 0 || outcome.signal != 0;
        if let Some(run) = self.run.take().or_else(|| run(latest)) {
            let run = Span { error: has_failed.then(|| outcome.message.clone()), ..run };
            end(run.with("process.exit.code", outcome.exit_code).with("rota.job.signal", outcome.signal));
        }
    }
}

fn run(instruction: &Instruction) -> Option<Span> {
    let job = instruction.assignment.as_ref()?.job.as_ref().filter(|_| trace::is_exported())?;
    let span = job.run_span(&instruction.node).span("run", Some(job.trace()), job.allocation().started_ms..0);
    Some(span.with("rota.job.id", job.label()).with("rota.job.attempt", job.restarts))
}

fn end(span: Span) {
    Span { times_ms: span.times_ms.start..now_ms().max(span.times_ms.start), ..span }.export();
}
