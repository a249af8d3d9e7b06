//! What a node reports of the end of an attempt or a step.

use rota_model::{Dialect, Ended, JobState, Outcome, RequeueJob};

pub fn failure(node: &str, error: &anyhow::Error) -> Ended {
    Ended::new(Outcome { exit_code: 1, ..Outcome::because(JobState::Failed, format!("on {node}: {error:#}")) })
}

/// For a failure that any job would meet on this node. It drains the node, which would otherwise fail the whole queue.
pub fn node_fault(node: &str, fault: String) -> Ended {
    let outcome = Outcome::because(JobState::NodeFail, format!("on {node}: {fault}"));
    Ended { fault: Some(fault), unstarted: true, ..Ended::new(outcome) }
}

/// Combines its own `exit`, the `verdict` if it was stopped, and the message if a process was killed for memory.
pub fn judge(exit: Outcome, verdict: Option<Outcome>, memory_kill: Option<String>) -> Outcome {
    let cause = match (verdict, memory_kill) {
        (None, None) => return exit,
        (Some(verdict), None) => verdict,
        (Some(verdict), Some(kill)) if verdict.cause.is_some() => {
            Outcome { cause: Some(format!("{}; before that, {kill}", verdict.message()).into()), ..verdict }
        }
        // A stop without a reason only follows an end on another node.
        (_, Some(kill)) => Outcome::because(JobState::OutOfMemory, kill),
    };
    Outcome { exit_code: exit.exit_code.max(cause.exit_code), signal: exit.signal, ..cause }
}

/// In Grid Engine, 99 asks to run again, and 100 to wait in the queue until somebody has looked at the error.
pub fn requeue_asked_by(dialect: Dialect, exit: &Outcome) -> Option<RequeueJob> {
    match (dialect, exit.exit_code) {
        (Dialect::GridEngine, 99) => Some(RequeueJob { hold: false }),
        (Dialect::GridEngine, 100) => Some(RequeueJob { hold: true }),
        _ => None,
    }
}
