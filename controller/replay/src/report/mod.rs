//! What a replay has found, beside what really happened or beside another replay. Its fields are those of `--json`.

mod charts;
mod figures;
mod forecasts;
mod groups;
mod html;
mod table;
mod timeline;
mod words;

use std::cmp::Reverse;

use rota_model::Moment;
use rota_model::units::counted;
use serde::Serialize;

use self::figures::{Figures, Ran, Runs};
use self::forecasts::ForecastErrors;
use self::groups::Groups;
use self::timeline::Timeline;
use crate::left_out::{LeftOut, Why};
use crate::logs::{Log, LoggedJob};
use crate::switches::Spans;
use crate::{Cluster, Schedule};

pub struct Replayed {
    /// What the report calls it, such as the path of its configuration.
    pub name: String,
    pub cluster: Cluster,
    pub schedule: Schedule,
}

#[derive(Serialize)]
pub struct Report {
    log: String,
    /// Without those that the log itself makes it leave out.
    jobs: usize,
    /// Unknown if the log has no dates.
    first_submission: Option<String>,
    last_submission: Option<String>,
    left_out: Vec<Omission>,
    notes: Vec<String>,
    /// The one to compare with comes first.
    schedules: Vec<Summary>,
    #[serde(skip)]
    period: Period,
}

/// From the first submission to the last end of any schedule.
#[derive(Clone, Copy)]
struct Period {
    from: Moment,
    until: Moment,
    is_dated: bool,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    cpus: u64,
    left_out: Vec<Omission>,
    notes: Vec<String>,
    overall: Figures,
    /// Only if they were asked for.
    forecasts: Option<ForecastErrors>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spans: Option<Spans>,
    /// Every schedule has the same groups, in the same order.
    by_user: Vec<Group>,
    by_account: Vec<Group>,
    by_partition: Vec<Group>,
    by_size: Vec<Group>,
    #[serde(skip)]
    timeline: Timeline,
}

#[derive(Serialize)]
struct Group {
    /// Empty for the jobs that have no user, account or partition.
    name: String,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Omission {
    reason: Why,
    jobs: u64,
    example: String,
    /// The most frequent comes first.
    causes: Vec<Cause>,
}

#[derive(Serialize)]
struct Cause {
    cause: String,
    jobs: u64,
}

/// One way to divide the jobs.
struct Breakdown {
    noun: &'static str,
    of: fn(&Summary) -> &[Group],
    /// The groups that used most come first, so a list of them may be cut short.
    is_ranked: bool,
}

const BREAKDOWNS: [Breakdown; 4] = [
    Breakdown { noun: "size", of: |summary| &summary.by_size, is_ranked: false },
    Breakdown { noun: "partition", of: |summary| &summary.by_partition, is_ranked: true },
    Breakdown { noun: "account", of: |summary| &summary.by_account, is_ranked: true },
    Breakdown { noun: "user", of: |summary| &summary.by_user, is_ranked: true },
];

impl Report {
    /// One replay is put beside the log's own waits, if it has any. Two are put beside each other.
    pub fn new(name: &str, log: &Log, replays: &[Replayed]) -> Self {
        let mut schedules: Vec<_> = replays.iter().map(|replay| (Some(replay), replayed_runs(log, replay))).collect();
        if let [only] = replays
            && log.jobs.iter().any(|job| job.started.is_some())
        {
            schedules.insert(0, (None, logged_runs(log, only)));
        }
        let from = log.jobs.first().map_or(Moment::EPOCH, |job| job.submitted);
        let until = schedules.iter().map(|(_, runs)| runs.last_end()).fold(from, Moment::max);
        let period = Period { from, until, is_dated: log.is_dated() };

        let [users, accounts, partitions, sizes] = [
            Groups::by_name(log, |job| job.user.clone()),
            Groups::by_name(log, |job| job.account.as_deref().unwrap_or_default().into()),
            Groups::by_name(log, |job| job.request.partitions.join(",")),
            Groups::by_size(log),
        ];
        let summary = |(replay, runs): (Option<&Replayed>, Runs)| Summary {
            name: replay.map_or("log".into(), |replay| replay.name.clone()),
            cpus: runs.cpus,
            left_out: replay.map(|replay| omissions(&replay.schedule.left_out)).unwrap_or_default(),
            notes: replay.map(|replay| replay.cluster.notes.clone()).unwrap_or_default(),
            overall: runs.overall(),
            forecasts: replay.and_then(|replay| ForecastErrors::of(log, &replay.schedule)),
            spans: replay.and_then(|replay| replay.schedule.spans),
            by_user: users.figures(&runs),
            by_account: accounts.figures(&runs),
            by_partition: partitions.figures(&runs),
            by_size: sizes.figures(&runs),
            timeline: Timeline::of(&runs, period),
        };
        let date = |job: Option<&LoggedJob>| job.filter(|_| log.is_dated()).map(|job| words::timestamp(job.submitted));
        Self {
            log: name.into(),
            jobs: log.jobs.len(),
            first_submission: date(log.jobs.first()).map(|it| it.to_string()),
            last_submission: date(log.jobs.last()).map(|it| it.to_string()),
            left_out: omissions(&log.left_out),
            notes: notes(log),
            schedules: schedules.into_iter().map(summary).collect(),
            period,
        }
    }

    /// Those that say more than the overall figures do.
    fn breakdowns(&self) -> impl Iterator<Item = &Breakdown> {
        BREAKDOWNS.iter().filter(|breakdown| self.groups(breakdown).iter().any(|group| !group.name.is_empty()))
    }

    fn groups(&self, breakdown: &Breakdown) -> &[Group] {
        self.schedules.first().map_or(&[], breakdown.of)
    }
}

fn replayed_runs(log: &Log, replay: &Replayed) -> Runs {
    let starts = log.jobs.iter().zip(&replay.schedule.starts);
    Runs::new(starts.map(|(job, start)| start.map(|it| Ran::of(job, it.at, it.cpus))).collect(), replay.schedule.cpus)
}

/// Where the log does not tell the size of its machine, that of the replay's is the best guess.
fn logged_runs(log: &Log, replay: &Replayed) -> Runs {
    let cpus = log.cpus.unwrap_or_else(|| log.peak_cpus().max(replay.schedule.cpus));
    Runs::new(log.jobs.iter().map(|job| job.started.map(|at| Ran::of(job, at, job.cpus))).collect(), cpus)
}

fn omissions(left_out: &LeftOut) -> Vec<Omission> {
    let mut omissions = Vec::new();
    for (&reason, jobs) in &left_out.0 {
        let mut causes: Vec<_> =
            jobs.causes.iter().map(|(cause, &jobs)| Cause { cause: cause.clone(), jobs }).collect();
        causes.sort_by_key(|cause| Reverse(cause.jobs));
        omissions.push(Omission { reason, jobs: jobs.count, example: jobs.example.clone(), causes });
    }
    omissions
}

/// What in the log makes a replay less telling.
fn notes(log: &Log) -> Vec<String> {
    let count = |test: fn(&LoggedJob) -> bool| log.jobs.iter().filter(|job| test(job)).count();
    let notes = [
        (count(|job| job.user.is_empty()), "without a user, counted as one user's"),
        (count(|job| job.request.time_limit.length().is_none()), "without a time limit, given the default if any"),
        (
            count(|job| job.request.time_limit.length().is_some_and(|limit| job.ran > limit)),
            "that ran past the time limit, and did so again",
        ),
    ];
    let found = notes.into_iter().filter(|(jobs, _)| *jobs > 0);
    found.map(|(jobs, which)| format!("The log has {} {which}.", counted(jobs, "job"))).collect()
}
