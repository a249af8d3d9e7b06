//! Changing a submitted job: every dialect applies its options to the job, and the difference is sent.

use anyhow::{Result, ensure};
use rota_model::{JobSpec, JobUpdate, Launch, Request, TimeLimit};

/// Fails if they differ in something that cannot change.
pub fn between(before: &JobSpec, after: &JobSpec) -> Result<JobUpdate> {
    fn changed<T: PartialEq + Clone>(before: &T, after: &T) -> Option<T> {
        (before != after).then(|| after.clone())
    }
    let (old, new) = (&before.launch, &after.launch);
    let without_output = |launch: &Launch| Launch { stdout: Vec::new(), stderr: Vec::new(), ..launch.clone() };
    let indices = |spec: &JobSpec| spec.array.as_ref().map(|array| array.ranges.clone());
    ensure!(before.array.is_some() || after.array.is_none(), "the job is not an array");
    for (what, is_the_same) in [
        ("the indices of an array", indices(before) == indices(after)),
        ("the warning signal", before.warning == after.warning),
        ("the wckey", before.wckey == after.wckey),
        ("the extra text", before.extra == after.extra),
        ("how the script is started", without_output(old) == without_output(new)),
    ] {
        ensure!(is_the_same, "{what} cannot change; cancel the job and submit it again");
    }
    ensure!(before.hold == after.hold, "a hold is not part of a change; use `rota hold` or `rota release`");

    let without_time =
        |request: &Request| Request { time_limit: TimeLimit::Unstated, min_time: None, ..request.clone() };
    let is_reshaped = without_time(&before.request) != without_time(&after.request);
    let throttle = |spec: &JobSpec| spec.array.as_ref().map_or(0, |array| array.throttle);
    let dependencies = |spec: &JobSpec| spec.dependencies.clone().unwrap_or_default();
    Ok(JobUpdate {
        name: changed(&before.name, &after.name),
        comment: changed(&before.comment, &after.comment),
        account: changed(&before.account, &after.account),
        nice: changed(&before.nice, &after.nice),
        begin: changed(&before.begin, &after.begin),
        requeue: changed(&before.requeue, &after.requeue),
        throttle: changed(&throttle(before), &throttle(after)),
        dependencies: changed(&dependencies(before), &dependencies(after)),
        mail: changed(&before.mail, &after.mail).flatten(),
        request: is_reshaped.then(|| after.request.clone()),
        time_limit: changed(&before.request.time_limit, &after.request.time_limit).unwrap_or(TimeLimit::Unstated),
        stdout: changed(&old.stdout, &new.stdout),
        stderr: changed(&old.stderr, &new.stderr),
        qos: changed(&before.qos, &after.qos),
        min_time: changed(&before.request.min_time, &after.request.min_time),
        priority: None,
        top: false,
    })
}
