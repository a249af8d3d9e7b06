//! Logs made here, read and replayed.

mod history;
mod policy;
mod sacct;
mod stories;
mod swf;

use rota_dialects::config::from_toml;

use crate::left_out::{LeftOut, Why};
use crate::{Cluster, Log, Replayed, replay};

#[track_caller]
fn log(text: &str) -> Log {
    Log::read(text.as_bytes()).unwrap()
}

#[track_caller]
fn error(text: &str) -> String {
    format!("{:#}", Log::read(text.as_bytes()).unwrap_err())
}

/// Without a configuration if `toml` is empty.
#[track_caller]
fn replayed(name: &str, log: &Log, toml: &str) -> Replayed {
    let cluster = match toml {
        "" => Cluster::of_log(log).unwrap(),
        _ => Cluster::configured(from_toml(toml.as_bytes()).unwrap(), log).unwrap(),
    };
    let mut calls = 0;
    let schedule = replay(log, &cluster, false, || calls += 1).unwrap();
    assert_eq!(calls, log.job_count());
    Replayed { name: name.into(), cluster, schedule }
}

fn counts(left_out: &LeftOut) -> Vec<(Why, u64)> {
    left_out.0.iter().map(|(&why, jobs)| (why, jobs.count)).collect()
}

/// The fields of a line of SWF that a replay reads.
#[derive(Clone, Copy, Debug)]
struct SwfJob {
    submit: i64,
    wait: i64,
    run: i64,
    processors: i64,
    limit: i64,
    user: i64,
}

/// Of a job of user 1 that did not wait.
fn swf_job(submit: i64, run: i64, processors: i64, limit: i64) -> SwfJob {
    SwfJob { submit, wait: 0, run, processors, limit, user: 1 }
}

fn swf(header: &str, jobs: &[SwfJob]) -> String {
    let line = |(number, &SwfJob { submit, wait, run, processors, limit, user })| {
        format!("{number} {submit} {wait} {run} {processors} -1 -1 {processors} {limit} -1 1 {user} 7 -1 -1 -1 -1 -1\n")
    };
    format!("; {header}\n{}", (1..).zip(jobs).map(line).collect::<String>())
}
