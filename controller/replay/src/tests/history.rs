//! rota's own history.

use rota_model::*;

use super::{Why, counts};
use crate::Log;

fn at(seconds: u64) -> Moment {
    Moment::EPOCH + Seconds(seconds)
}

/// It was submitted at 100.
fn job(id: u64, spec: JobSpec, started: u64, ended: u64) -> Job {
    let user = User { uid: Uid(1), gid: 1, groups: Vec::new(), name: "ada".into() };
    let shares = vec![Share { cpus: BitSet::first_n(2), ..Share::default() }];
    let allocation = Allocation::new("main", at(started), shares);
    Job { allocation: Some(allocation), ended: Some(at(ended)), ..Job::pending(JobId(id), user, spec, at(100)) }
}

fn task(index: u32, started: u64, ended: u64) -> Job {
    let spec = JobSpec { array: Some(ArraySpec { throttle: 2, ..ArraySpec::default() }), ..JobSpec::default() };
    let array = Some(ArrayPart { array_id: JobId(1), tasks: ArrayTasks::One(index) });
    Job { array, ..job(10 + u64::from(index), spec, started, ended) }
}

fn after(index: Option<u32>) -> JobSpec {
    let conditions = vec![Condition { job: JobId(1), index, ..Condition::default() }];
    JobSpec { dependencies: Some(Dependencies { conditions, ..Dependencies::default() }), ..JobSpec::default() }
}

#[test]
fn a_job_enters_the_queue_when_it_was_free_to_start() {
    let jobs = [
        task(1, 100, 150),
        task(2, 100, 120),
        task(3, 125, 200),
        job(2, after(None), 210, 220),
        job(3, after(Some(1)), 160, 170),
        job(4, JobSpec { begin: Some(at(300)), ..JobSpec::default() }, 301, 302),
        Job { ended: None, ..job(5, JobSpec::default(), 100, 0) },
        Job { allocation: None, ..job(6, JobSpec::default(), 0, 110) },
    ];
    let log = Log::of_history(&jobs, 4).unwrap();
    let entered: Vec<_> = log.jobs.iter().map(|job| (&*job.id, job.submitted.as_secs())).collect();
    assert_eq!(entered, [("1_1", 100), ("1_2", 100), ("1_3", 120), ("3", 150), ("2", 200), ("4", 300)]);
    assert_eq!(counts(&log.left_out), [(Why::NeverRan, 1), (Why::StillRunning, 1)]);
}
