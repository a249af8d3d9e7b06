//! `qstat -Q`, `-q` and `-B`: partitions as queues, and the cluster as a server.

use std::io::Write;

use anyhow::Result;
use rota_dialects::time::hours_clock;
use rota_model::{JobFilter, Partition, PartitionName, PartitionState};
use serde::Serialize;

use super::listed_job::ListedJob;
use super::tables::{heading, line};
use super::{Options, Subject, print_records};
use crate::cluster::Ended;
use crate::console;
use crate::qsub::Server;

/// How many jobs are queued, running, held, waiting and exiting.
#[derive(Clone, Copy)]
struct Counts([usize; 5]);

impl Counts {
    fn of(entries: &[ListedJob], queue: Option<&Partition>) -> Self {
        let here = || entries.iter().filter(|entry| queue.is_none_or(|it| entry.job.partitions().contains(&it.name)));
        Self(["Q", "RB", "H", "W", "E"].map(|letters| here().filter(|entry| letters.contains(entry.state)).count()))
    }

    fn total(self) -> usize {
        self.0.iter().sum()
    }

    fn by_name(self) -> String {
        let [queued, running, held, waiting, exiting] = self.0;
        format!("Transit:0 Queued:{queued} Held:{held} Waiting:{waiting} Running:{running} Exiting:{exiting}")
    }
}

#[derive(Serialize)]
struct ServerAttributes<'a> {
    server_state: &'static str,
    scheduling: &'static str,
    total_jobs: usize,
    state_count: String,
    default_queue: Option<&'a str>,
    pbs_version: &'static str,
}

pub fn print(server: &Server, options: &Options, names: &[PartitionName]) -> Result<()> {
    let entries = ListedJob::all(server.cluster.jobs(JobFilter::default(), Ended::None)?, server.dialect, false, &[]);
    let queues = server.config.partitions.iter().filter(|it| names.is_empty() || names.contains(&it.name));
    let queues = queues.map(|queue| (queue, Counts::of(&entries, Some(queue))));
    let (name, all) = (&server.config.name, Counts::of(&entries, None));
    match (options.subject, options.full) {
        (Subject::Server, true) => {
            let attributes = ServerAttributes {
                server_state: "Active",
                scheduling: "True",
                total_jobs: all.total(),
                state_count: all.by_name(),
                default_queue: server.config.default_partition().map(|it| it.name.as_str()),
                pbs_version: rota_proto::VERSION,
            };
            let record = std::iter::once((name.clone(), attributes));
            print_records(server, options.form, ["Server: ", "Server", "Server", "name"], record)
        }
        (Subject::Server, false) => {
            let titles = ["Server", "Max", "Tot", "Que", "Run", "Hld", "Wat", "Ext", "Status"];
            let row =
                [name.clone(), "0".into(), all.total().to_string()].into_iter().chain(all.0.map(|it| it.to_string()));
            table(&[-16, 5, 5, 5, 5, 5, 5, 5, -11], &titles, std::iter::once(row.chain(["Active".into()]).collect()))
        }
        (_, true) => {
            let records = queues.map(|(queue, counts)| (queue.name.to_string(), attributes(queue, counts)));
            print_records(server, options.form, ["Queue: ", "Queue", "Queue", "name"], records)
        }
        (Subject::Limits, false) => {
            console::say(format_args!("\nserver: {name}\n"))?;
            let titles = ["Queue", "Memory", "CPU Time", "Walltime", "Node", "Run", "Que", "Lm", "State"];
            table(&[-16, 6, 8, 8, 4, 5, 5, 4, 5], &titles, queues.map(|(queue, counts)| limits(queue, counts)))
        }
        (_, false) => {
            let titles = ["Queue", "Max", "Tot", "Ena", "Str", "Que", "Run", "Hld", "Wat", "Ext", "Type"];
            table(&[-16, 5, 5, 3, 3, 5, 5, 5, 5, 5, -4], &titles, queues.map(|(queue, counts)| summary(queue, counts)))
        }
    }
}

fn table(widths: &[i32], titles: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let mut out = console::stdout();
    heading(&mut out, widths, titles)?;
    for row in rows {
        line(&mut out, widths, &row.iter().map(String::as_str).collect::<Vec<_>>())?;
    }
    Ok(out.flush()?)
}

/// Whether it accepts jobs, and whether it starts them.
fn switches(queue: &Partition) -> [bool; 2] {
    [PartitionState::Down, PartitionState::Drain].map(|also| [PartitionState::Up, also].contains(&queue.state))
}

#[derive(Serialize)]
struct QueueAttributes {
    queue_type: &'static str,
    total_jobs: usize,
    state_count: String,
    resources_max: Limits,
    resources_default: Limits,
    enabled: &'static str,
    started: &'static str,
}

#[derive(Serialize)]
struct Limits {
    walltime: Option<String>,
    nodect: Option<u32>,
}

fn attributes(queue: &Partition, counts: Counts) -> QueueAttributes {
    let [enabled, started] = switches(queue).map(|is_on| if is_on { "True" } else { "False" });
    QueueAttributes {
        queue_type: "Execution",
        total_jobs: counts.total(),
        state_count: counts.by_name(),
        resources_max: Limits {
            walltime: queue.max_time.map(hours_clock),
            nodect: Some(queue.max_nodes).filter(|&it| it > 0),
        },
        resources_default: Limits { walltime: queue.default_time.map(hours_clock), nodect: None },
        enabled,
        started,
    }
}

fn summary(queue: &Partition, counts: Counts) -> Vec<String> {
    let switches = switches(queue).map(|is_on| if is_on { "yes" } else { "no" }.to_owned());
    let start = [queue.name.to_string(), "0".into(), counts.total().to_string()];
    start.into_iter().chain(switches).chain(counts.0.map(|it| it.to_string())).chain(["Exec".into()]).collect()
}

fn limits(queue: &Partition, counts: Counts) -> Vec<String> {
    let ([enabled, started], running, none) = (switches(queue), counts.0[1], || "--".to_owned());
    vec![
        queue.name.to_string(),
        none(),
        none(),
        queue.max_time.map(hours_clock).unwrap_or_else(none),
        Some(queue.max_nodes).filter(|&it| it > 0).map_or_else(none, |it| it.to_string()),
        running.to_string(),
        (counts.total() - running).to_string(),
        none(),
        format!("{} {}", if enabled { 'E' } else { 'D' }, if started { 'R' } else { 'S' }),
    ]
}
