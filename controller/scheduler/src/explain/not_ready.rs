//! Words why a job is not even tried: a hold, a dependency, a begin time or a throttle.

use rota_model::units::counted;
use rota_model::{Cause, Condition, ConditionKind, HoldCause, Moment, hostlist};
use rota_state::{JobRecord, State};

use crate::stages::classes::NotReady;
use crate::words::{JOBS_NAMED, from_now, listed};

/// Gives the cause, and lines of detail.
pub fn describe(state: &State, now: Moment, job: &JobRecord, not_ready: NotReady) -> (String, Vec<String>) {
    let id = job.id;
    let cause = match not_ready {
        NotReady::HeldByUser(HoldCause::ExitCode) => {
            format!("its script exited with code 100, which holds it; `rota release {id}` runs it again")
        }
        NotReady::HeldByUser(HoldCause::Restore) => format!(
            "it is held since the cluster was restored from a backup, after which it may have run; if it has not, \
             `rota release {id}` lets it start"
        ),
        NotReady::HeldByUser(_) => format!("it is held; `rota release {id}` lets it start"),
        NotReady::HeldByAdministrator => "an administrator holds it".into(),
        NotReady::BeginTime { at } => format!("it may not begin for another {}", from_now(at, now)),
        NotReady::ArrayThrottle { running } => {
            let running = counted(running, "task");
            format!("its array runs {running}, which is as many as its throttle allows")
        }
        NotReady::ArrayBeingChanged => "a change to its array has yet to reach all of its tasks".into(),
        NotReady::EarlierAttempt => {
            let shares = state.attempt_in_the_way(job).into_iter().flat_map(|attempt| attempt.held_shares());
            let nodes = hostlist::fold(shares.map(|(_, share)| &share.node));
            format!(
                "its last attempt may still run on {nodes}, until the agent returns or an administrator declares it dead"
            )
        }
        NotReady::DependencyFailed => {
            let failure = job.waits.as_ref().and_then(|waits| waits.broken_by.clone()).unwrap_or_else(|| "".into());
            Cause::DependencyNeverMet { failure: failure.into() }.to_string()
        }
        NotReady::DependencyOpen => {
            let open = state.open_conditions(job);
            let any = job.waits.as_ref().is_some_and(|waits| waits.is_any()) && open.len() > 1;
            let awaited = listed(open.iter().map(|condition| awaited(state, job, condition)));
            let parents = open.iter().filter_map(|condition| state.job(condition.job)).take(JOBS_NAMED);
            let details = parents.map(|parent| {
                format!("job {} is {}", parent.id, if parent.is_running() { "running" } else { "pending" })
            });
            return (format!("it waits for {}{awaited}", if any { "any of: " } else { "" }), details.collect());
        }
    };
    (cause, Vec::new())
}

fn awaited(state: &State, job: &JobRecord, condition: &Condition) -> String {
    let parent = condition.index.map_or(condition.job.to_string(), |index| format!("{}_{index}", condition.job));
    match condition.kind {
        ConditionKind::After => format!("job {parent} to start"),
        ConditionKind::AfterAny => format!("job {parent} to end"),
        ConditionKind::AfterOk => format!("job {parent} to succeed"),
        ConditionKind::AfterNotOk => format!("job {parent} to fail"),
        ConditionKind::AfterCorresponding if condition.after_any_outcome => {
            format!("the same task of job {parent} to end")
        }
        ConditionKind::AfterCorresponding => format!("the same task of job {parent} to succeed"),
        ConditionKind::Singleton => {
            format!("job {} of the same name to end", state.singleton_in_the_way(job).unwrap_or_default())
        }
    }
}
