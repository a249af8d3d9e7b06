//! Changing a submitted job: every dialect applies its options to the job, and the difference is sent.

use anyhow::{Result, ensure};
use rota_proto::{JobSpec, JobUpdate, Launch, Request};

/// Fails if they differ in something that cannot change.
pub fn between(before: &JobSpec, after: &JobSpec) -> Result<JobUpdate> {
    fn changed<T: PartialEq + Clone>(before: &T, after: &T) -> Option<T> {
        (before != after).then(|| after.clone())
    }
    let (old, new) = (before.launch(), after.launch());
    let without_output = |launch: &Launch| Launch { stdout: Vec::new(), stderr: Vec::new(), ..launch.clone() };
    let indices = |spec: &JobSpec| spec.array.as_ref().map(|array| array.indices.clone());
    ensure!(before.array.is_some() || after.array.is_none(), "the job is not an array");
    for (what, is_the_same) in [
        ("the indices of an array", indices(before) == indices(after)),
        ("the warning signal", before.warning == after.warning),
        ("the QOS or wckey", (&before.qos, &before.wckey) == (&after.qos, &after.wckey)),
        ("the extra text", before.extra == after.extra),
        ("how the script is started", without_output(old) == without_output(new)),
    ] {
        ensure!(is_the_same, "{what} cannot change; cancel the job and submit it again");
    }
    ensure!(before.hold == after.hold, "a hold is not part of a change; use `rota hold` or `rota release`");

    let without_time = |request: &Request| Request { time_limit_seconds: None, ..request.clone() };
    let is_reshaped = without_time(before.request()) != without_time(after.request());
    let throttle = |spec: &JobSpec| spec.array.as_ref().map_or(0, |array| array.throttle);
    Ok(JobUpdate {
        name: changed(&before.name, &after.name),
        comment: changed(&before.comment, &after.comment),
        account: changed(&before.account, &after.account),
        nice: changed(&before.nice, &after.nice),
        begin_ms: changed(&before.begin_ms, &after.begin_ms),
        requeue: changed(&before.requeue, &after.requeue),
        throttle: changed(&throttle(before), &throttle(after)),
        dependencies: changed(before.dependencies(), after.dependencies()),
        mail: changed(&before.mail, &after.mail).flatten(),
        request: is_reshaped.then(|| after.request().clone()),
        time_limit_seconds: changed(&before.request().time_limit_seconds, &after.request().time_limit_seconds)
            .flatten(),
        stdout: changed(&old.stdout, &new.stdout),
        stderr: changed(&old.stderr, &new.stderr),
    })
}
