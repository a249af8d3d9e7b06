//! Logs in SWF, and what holds for every replay.

use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use rota_model::Seconds;

use super::*;
use crate::{write_swf, write_swf_gzipped};

const CPUS: i64 = 12;

/// Some are too large, run past their limit, have none, or take no time.
fn jobs() -> impl Strategy<Value = Vec<SwfJob>> {
    let fields = (0..300i64, -1..50i64, 0..120i64, 1..=CPUS + 1, -1..150i64, -1..4i64);
    let job = |(submit, wait, run, processors, limit, user)| SwfJob { submit, wait, run, processors, limit, user };
    vec(fields.prop_map(job), 1..14)
}

fn written(log: &Log) -> String {
    let mut out = Vec::new();
    write_swf(log, &replayed("", log, "").schedule, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    #[test]
    fn no_replay_oversubscribes_or_starts_a_job_early(jobs in jobs()) {
        let before = log(&swf(&format!("MaxProcs: {CPUS}"), &jobs));
        let after = log(&written(&before));
        prop_assert!(after.peak_cpus() <= CPUS as u64);
        let schedule = replayed("", &before, "").schedule;
        for ((job, start), rewritten) in before.jobs.iter().zip(&schedule.starts).zip(&after.jobs) {
            prop_assert_eq!(start.is_some(), job.cpus <= CPUS as u64);
            prop_assert!(start.is_none_or(|start| start.at >= job.submitted && start.cpus == job.cpus));
            prop_assert_eq!(rewritten.started, start.map(|start| start.at));
        }
    }

    /// Whatever the scheduler decides before a job ends, it decides the same if that job runs longer.
    #[test]
    fn the_scheduler_learns_no_run_time_early(mut jobs in jobs(), chosen: prop::sample::Index) {
        let starts = |jobs: &[SwfJob]| {
            let log = log(&swf(&format!("MaxProcs: {}", CPUS + 1), jobs));
            let starts = replayed("", &log, "").schedule.starts.into_iter().map(|start| start.unwrap().at);
            let mut by_line: Vec<_> = log.jobs.iter().map(|job| job.line).zip(starts).collect();
            by_line.sort();
            by_line.into_iter().map(|(_, at)| at).collect::<Vec<_>>()
        };
        let (chosen, before) = (chosen.index(jobs.len()), starts(&jobs));
        let end = before[chosen] + Seconds(jobs[chosen].run as u64);
        jobs[chosen].run += 1000;
        for (before, after) in before.into_iter().zip(starts(&jobs)) {
            prop_assert_eq!(before.min(end), after.min(end));
        }
    }

    #[test]
    fn the_way_a_file_was_saved_changes_nothing(jobs in jobs()) {
        let clean = swf("MaxProcs: 8", &jobs);
        let saved = format!("\u{feff}{}\r\n", clean.replace('\n', " \r\n").replace(" -1", "\t-1.00").to_lowercase());
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packed.write_all(saved.as_bytes()).unwrap();
        let (clean, saved) = (log(&clean), Log::read(&packed.finish().unwrap()[..]).unwrap());
        prop_assert_eq!((clean.jobs, clean.cpus), (saved.jobs, saved.cpus));
    }

    #[test]
    fn no_numbers_cause_a_panic(lines in vec(vec("-1|0|1|3|4294967295|1e30", 18), 1..4)) {
        let lines: Vec<_> = lines.iter().map(|fields| fields.join(" ")).collect();
        if let Ok(log) = Log::read(format!("; MaxProcs: 4\n{}", lines.join("\n")).as_bytes()) {
            let report = crate::Report::new("", &log, &[replayed("", &log, "")]);
            prop_assert!(report.write_html(&mut Vec::new()).is_ok());
        }
    }
}

#[test]
fn jobs_that_cannot_be_replayed_are_counted_and_keep_their_lines() {
    let jobs = [swf_job(5, 10, 1, 60), swf_job(-1, 10, 1, 60), swf_job(0, -1, 1, 60), swf_job(0, 10, -1, 60)];
    let text = swf("MaxProcs: 4 (2, 2)", &jobs) + "\n1 5 3 4 1 -1 -1 1 60 -1 2 1 7 -1 -1 -1 -1 -1\n5 6 7\n";
    let log = log(&text);
    let reasons = [Why::Unreadable, Why::Repeated, Why::NoSubmitTime, Why::NeverRan, Why::NoCpus];
    assert_eq!((counts(&log.left_out), log.cpus), (reasons.map(|why| (why, 1)).into(), Some(4)));
    let waits: Vec<i64> =
        written(&log).lines().skip(1).filter_map(|line| line.split(' ').nth(2)?.parse().ok()).collect();
    assert_eq!(waits, [0, -1, -1, -1, -1, 7]);
}

#[test]
fn the_cluster_is_as_large_as_the_header_or_else_the_largest_job() {
    let cluster = |header| Cluster::of_log(&log(&swf(header, &[swf_job(0, 1, 6, 1)]))).unwrap();
    let sizes = ["MaxProcs: 40000", "MaxNodes: 9", "MaxNodes: 2", "MaxProcs: -1"].map(cluster);
    assert_eq!(sizes.map(|it| (it.cpus(), it.notes.len())), [(40_000, 0), (9, 1), (6, 1), (6, 1)]);
}

#[test]
fn gzipped_output_reads_back() {
    let (before, mut packed) = (log(&swf("MaxProcs: 1", &[swf_job(0, 9, 1, 9); 2])), Vec::new());
    write_swf_gzipped(&before, &replayed("", &before, "").schedule, &mut packed).unwrap();
    assert_eq!(Log::read(&packed[..]).unwrap().jobs, log(&written(&before)).jobs);
    assert!(format!("{:#}", Log::read(&packed[..packed.len() / 2]).unwrap_err()).starts_with("cannot unpack it"));
}

#[test]
fn what_is_no_log_says_so() {
    assert_eq!((error(" \n"), error("; MaxProcs: 4")), ("it is empty".into(), "it has no jobs".into()));
    assert!(error("1|ada|2030-01-01T00:00:00").contains("neither SWF"));
    assert!(error(&swf("", &[swf_job(0, -1, 1, 1)])).contains("1 left out, such as line 2 (the log has no run time"));
}
