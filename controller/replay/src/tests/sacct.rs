//! The output of `sacct`.

use proptest::prelude::*;
use rota_model::Bytes;

use super::*;
use crate::logs::LoggedJob;

/// Of Slurm 22.05, with a requeued job, an array, a dependency, a heterogeneous job, and two names that need care.
const RECORDED: &str = include_str!("sacct.txt");

fn described(job: &LoggedJob) -> String {
    let (request, wait) = (&job.request, (job.started.unwrap() - job.submitted).as_secs());
    let mut line = format!("{}: waited {wait}s, ran {}, {} CPUs", job.id, job.ran, job.cpus);
    line +=
        &format!(" on {} nodes, limit {:?}", request.groups[0].min_nodes, request.time_limit.length().map(|it| it.0));
    for demand in &request.demands {
        let amount =
            if demand.resource == "memory" { Bytes(demand.amount).to_string() } else { demand.amount.to_string() };
        line += &format!(", {} {amount}/{}", demand.resource, demand.scope.name());
    }
    line + "\n"
}

#[test]
fn a_recording_of_slurm() {
    let log = log(RECORDED);
    assert_eq!(counts(&log.left_out), [(Why::NeverRan, 2), (Why::StillRunning, 1)]);
    insta::assert_snapshot!(log.jobs.iter().map(described).collect::<String>());
}

#[test]
fn overlapping_listings_count_each_run_once() {
    let headings = "JobID|Submit|Start|End|NCPUS";
    let log = log(&format!("{headings}\n1|10|20|30|2\n2|10|20|Unknown|2\n{headings}\n2|10|20|90|2\n"));
    assert_eq!((log.jobs.len(), log.jobs[1].ran.0, counts(&log.left_out)), (2, 70, vec![(Why::Repeated, 1)]));
}

#[test]
fn a_later_attempt_waits_from_the_end_of_the_one_before() {
    let log = log("JobID|Submit|Start|End|NCPUS\n1|10|50|60|1\n1|10|20|45|1");
    assert_eq!(log.jobs.iter().map(|job| job.submitted.as_secs()).collect::<Vec<_>>(), [10, 45]);
}

#[test]
fn a_job_that_was_cancelled_in_the_queue_never_ran() {
    let rows = "1|5|9|9|CANCELLED by 0|1|\n2|5|None|9|CANCELLED|1|\n3|5|9|9|COMPLETED|1|cpu=1";
    for last in ["AllocTRES", "Other"] {
        let log = log(&format!("JobID|Submit|Start|End|State|NCPUS|{last}\n{rows}"));
        assert_eq!((&*log.jobs[0].id, counts(&log.left_out)), ("3", vec![(Why::NeverRan, 2)]));
    }
}

#[test]
fn older_columns_stand_in_for_tres() {
    let rows = ["4000Mc", "1.50Gn", "16G", "0n", "0?"].iter().zip(1..);
    let rows: String = rows.map(|(memory, id)| format!("{id}|5|9|60|2.50K|2|{memory}|90\n")).collect();
    let log = log(&format!("JobIDRaw|Submit|Start|ElapsedRaw|AllocCPUS|NNodes|ReqMem|TimelimitRaw\n{rows}"));
    insta::assert_snapshot!(log.jobs.iter().map(described).collect::<String>(), @r"
    1: waited 4s, ran 1m, 2560 CPUs on 2 nodes, limit Some(5400), memory 4000M/cpu
    2: waited 4s, ran 1m, 2560 CPUs on 2 nodes, limit Some(5400), memory 1536M/node
    3: waited 4s, ran 1m, 2560 CPUs on 2 nodes, limit Some(5400), memory 16G/job
    4: waited 4s, ran 1m, 2560 CPUs on 2 nodes, limit Some(5400)
    5: waited 4s, ran 1m, 2560 CPUs on 2 nodes, limit Some(5400)
    ");
}

#[test]
fn an_error_names_what_is_wrong_and_the_command_to_run() {
    let missing = error("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|b|c|1|FAILED|1:0");
    assert!(
        missing.starts_with("it lacks sacct's Submit, Start, End; run SLURM_TIME_FORMAT=%s sacct -aXDP"),
        "{missing}"
    );
    assert!(error("JobID           JobName\n------------ ----------").contains("without -P"));
    let ambiguous = error("JobID|Submit|Start|End|NCPUS\n1|01/02/2030|5|6|1");
    assert!(ambiguous.ends_with("line 2 (the line cannot be read: Submit is \"01/02/2030\")"), "{ambiguous}");
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    #[test]
    fn order_case_and_names_change_nothing(
        order in Just(Vec::from_iter(0..9usize)).prop_shuffle(),
        name in "[a-z |]{0,9}|[a-z]{1,3}\n[a-z]{1,3}",
        delimiter in "[|;\t]",
        ends_with_delimiter: bool,
    ) {
        let table = |name: &str| [
            "JobID,User,Submit,Start,End,Timelimit,AllocTRES,JobName,Partition".split(',').map(String::from).collect(),
            ["7_1", "ada", "2030-01-01T10:00:00", "2030-01-01T10:00:05", "2030-01-02T10:00:00", "1-00:00:00", "cpu=4,mem=2G", name, "a,b"].map(String::from).to_vec(),
            ["7_1.batch", "", "2030-01-01T10:00:05", "2030-01-01T10:00:05", "2030-01-02T10:00:00", "", "cpu=4", "batch", ""].map(String::from).to_vec(),
        ];
        let clean = log(&table("x").map(|row: Vec<String>| row.join("|")).join("\n"));
        let mut lines = table(&name).map(|row| order.iter().map(|&at| &*row[at]).collect::<Vec<_>>().join(&delimiter));
        lines[0] = lines[0].to_uppercase();
        let end = format!("{}\r\n", if ends_with_delimiter { &delimiter } else { "" });
        let saved = log(&format!("\u{feff}# last year\n\n{}{end}\n", lines.join(&end)));
        let as_clean = |job: &LoggedJob| LoggedJob { name: "x".into(), line: 2, ..job.clone() };
        prop_assert_eq!(saved.jobs.iter().map(as_clean).collect::<Vec<_>>(), clean.jobs);
        prop_assert_eq!(counts(&saved.left_out), []);
    }

    #[test]
    fn damage_to_a_line_costs_no_other_job(at in 0..200usize, length in 0..60usize, junk in "[|=,.:\n0-9é-]{0,5}") {
        let mut lines: Vec<_> = RECORDED.lines().map(String::from).collect();
        let line = lines.iter_mut().find(|line| line.starts_with("wrap|4|")).unwrap();
        line.replace_range(at..(at + length).min(line.len()), &junk);
        let damaged = log(&lines.join("\n"));
        for job in log(RECORDED).jobs.iter().filter(|job| job.id != "4") {
            prop_assert!(damaged.jobs.iter().any(|it| described(it) == described(job)), "{}", job.id);
        }
    }
}

#[test]
fn a_column_that_is_not_read_does_not_mislead() {
    let headings =
        "JobID|Submit|Start|End|NCPUS|SubmitLine|Suspended|SystemComment|SystemCPU|Timelimit|TimelimitRaw|WorkDir";
    let log = log(&format!("{headings}\n1|5|6|9|2|sbatch -J a|b|00:00:00||00:00.023|00:05:00|5|/home"));
    assert_eq!(log.jobs[0].request.time_limit.length().unwrap().0, 300);
}

#[test]
fn several_free_texts_may_hold_the_delimiter() {
    let log = log("Constraints|JobID|JobName|Submit|Start|End|NCPUS|User|WorkDir\namd|intel|1|a|b|c|5|6|9|2|ada|/x|y");
    assert_eq!(
        (&*log.jobs[0].user, described(&log.jobs[0])),
        ("ada", "1: waited 1s, ran 3s, 2 CPUs on 0 nodes, limit None\n".into())
    );
}
