//! Prometheus metrics. All but one are read off the state when they are asked for, so they cost jobs nothing.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use rota_proto::units::now_ms;
use rota_proto::{ClusterStatus, JobState, Node, Role};
use rota_state::{State, WAIT_BUCKETS_MS};
use tokio::sync::Mutex;

use super::Shared;
use crate::{api, readers};

/// Anyone may ask, so however often they do, the work is done this seldom.
const FRESH_FOR: Duration = Duration::from_secs(1);
const LATENCY_BUCKETS_MS: [u64; 11] = [1, 2, 5, 10, 25, 50, 100, 250, 1000, 2500, 10_000];

pub static SUBMISSIONS: Latencies = Latencies { counts: [const { AtomicU64::new(0) }; _], sum_us: AtomicU64::new(0) };

pub struct Latencies {
    counts: [AtomicU64; LATENCY_BUCKETS_MS.len() + 1],
    sum_us: AtomicU64,
}

impl Latencies {
    pub fn observe(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.counts[LATENCY_BUCKETS_MS.partition_point(|bound| bound * 1000 < micros)].fetch_add(1, Relaxed);
        self.sum_us.fetch_add(micros, Relaxed);
    }
}

pub type Latest = Mutex<Option<(Instant, String)>>;

pub async fn serve(site: Shared) -> Result<impl IntoResponse, StatusCode> {
    let mut latest = site.metrics.lock().await;
    if latest.as_ref().is_none_or(|(made, _)| made.elapsed() > FRESH_FOR) {
        let (status, consensus) = (api::status(&site.consensus, &site.cluster_id).await, &site.consensus);
        let (state, leader) = (consensus.replica.state(), consensus.leader().map(|it| it.is_this_controller));
        let text = readers::run(move || {
            let mut page = Page::default();
            page.controllers(&status, leader);
            // A controller that has yet to hear of the cluster would report it empty.
            if state.is_founded() {
                page.jobs(&state);
                page.nodes(&state);
            }
            Ok(page.0)
        });
        *latest = Some((Instant::now(), text.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?));
    }
    let text = latest.as_ref().map(|(_, text)| text.clone()).unwrap_or_default();
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// Prometheus's text format.
#[derive(Default)]
struct Page(String);

impl Page {
    /// `leader` says whether the leader is this controller, if there is one.
    fn controllers(&mut self, status: &ClusterStatus, leader: Option<bool>) {
        let members = || status.members.iter();
        let (answers, version) = (|it: &rota_proto::Member| it.role() != Role::Unreachable, rota_proto::VERSION);
        self.family("build_info", "The version of this controller.", "version", [(version, 1)]);
        self.one("feature_level", "The feature level at which the cluster works.", status.level);
        self.one("has_leader", "Whether it knows a leader with a quorum.", u8::from(leader.is_some()));
        self.one("is_leader", "Whether it leads.", u8::from(leader == Some(true)));
        self.one("raft_term", "Rises with each election.", status.term);
        let reached = members().map(|it| (&it.name, u8::from(answers(it))));
        self.family("member_up", "Whether this controller reaches that one.", "member", reached);
        let lags = members().filter(|it| answers(it)).map(|it| (&it.name, it.lag));
        self.family("member_lag_entries", "Log entries behind the controller that is furthest.", "member", lags);
        let (counts, sum) =
            (SUBMISSIONS.counts.each_ref().map(|it| it.load(Relaxed)), SUBMISSIONS.sum_us.load(Relaxed));
        let help = "The time in which this controller accepted a submission.";
        self.histogram("submission_seconds", help, &LATENCY_BUCKETS_MS, &counts, sum as f64 / 1e6);
        if let Some(bytes) = resident_bytes() {
            self.one("resident_memory_bytes", "The memory of this controller.", bytes);
        }
    }

    fn jobs(&mut self, state: &State) {
        let (totals, (pending, running)) = (&state.journal().totals, state.census());
        self.one("replica_mismatches_total", "Times that controllers' states were found to differ.", totals.mismatches);
        self.family("jobs", "Unfinished jobs and array tasks.", "state", [("pending", pending), ("running", running)]);
        self.one("jobs_submitted_total", "Jobs and array tasks that were accepted.", totals.submitted);
        self.one("jobs_started_total", "Attempts that were started.", totals.started);
        let ends = (0..).map_while(|number| JobState::try_from(number).ok()).filter(|state| state.has_ended());
        let ends = ends.map(|it| (it.name().to_lowercase(), totals.ended.get(it as usize).copied().unwrap_or(0)));
        self.family("jobs_ended_total", "Jobs and array tasks that have ended.", "state", ends);
        let (help, waited) = ("The time from a job's submission to its first start.", totals.waited_ms as f64 / 1e3);
        self.histogram("job_wait_seconds", help, &WAIT_BUCKETS_MS, &totals.waits, waited);

        let mut ready: BTreeMap<_, _> = state.config().partitions.iter().map(|it| (&it.name, 0)).collect();
        for (class, queue) in state.queues() {
            class.request().partitions.iter().for_each(|name| *ready.entry(name).or_default() += queue.len());
        }
        self.family("partition_ready_jobs", "Jobs and arrays that wait only for their turn.", "partition", ready);
    }

    fn nodes(&mut self, state: &State) {
        let list = state.show_nodes(now_ms());
        let count = |word: &str| (word.replace(' ', "_"), list.nodes.iter().filter(|it| it.state() == word).count());
        self.family("nodes", "Nodes by their state.", "state", Node::STATES.map(count));
        type Amount = fn(&Node) -> u64;
        let amounts: [(_, _, Amount); _] = [
            ("cpus", "CPUs", |node| node.cpus.into()),
            ("cpus_allocated", "CPUs that jobs hold", |node| node.used_cpus.into()),
            ("memory_bytes", "Memory", |node| node.memory_bytes),
            ("memory_allocated_bytes", "Memory that jobs hold", |node| node.used_memory_bytes),
            ("gpus", "GPUs", |node| node.gpus.len() as u64),
            ("gpus_allocated", "GPUs that jobs hold", |node| node.used_gpus.len() as u64),
        ];
        for (name, what, amount) in amounts {
            let of = |partition: &String| {
                let members = state.ledger().partition(partition).iter();
                members.map(|id| amount(&list.nodes[id.0])).fold(0, u64::saturating_add)
            };
            let all = list.nodes.iter().map(amount).fold(0, u64::saturating_add);
            self.one(name, &format!("{what}, on all nodes."), all);
            let partitions = list.partitions.iter().map(|partition| (&partition.name, of(&partition.name)));
            self.family(&format!("partition_{name}"), &format!("{what}, on its nodes."), "partition", partitions);
        }
        let licences = || list.licences.iter();
        self.family("licences", "Licences that the cluster has.", "licence", licences().map(|it| (&it.name, it.total)));
        let used = licences().map(|it| (&it.name, it.used));
        self.family("licences_allocated", "Licences that jobs hold.", "licence", used);
    }

    fn line(&mut self, line: std::fmt::Arguments) {
        let _ = writeln!(self.0, "{line}");
    }

    fn head(&mut self, name: &str, help: &str) {
        let kinds = [("_total", "counter"), ("_seconds", "histogram")];
        let kind = kinds.iter().find(|(suffix, _)| name.ends_with(suffix)).map_or("gauge", |(_, kind)| kind);
        self.line(format_args!("# HELP rota_{name} {help}\n# TYPE rota_{name} {kind}"));
    }

    fn one(&mut self, name: &str, help: &str, value: impl Display) {
        self.head(name, help);
        self.line(format_args!("rota_{name} {value}"));
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>,
    ) {
        self.head(name, help);
        for (key, value) in values {
            let key = key.as_ref().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            self.line(format_args!("rota_{name}{{{label}=\"{key}\"}} {value}"));
        }
    }

    fn histogram(&mut self, name: &str, help: &str, bounds_ms: &[u64], counts: &[u64], sum: f64) {
        self.head(name, help);
        for (position, bound_ms) in bounds_ms.iter().enumerate() {
            let (bound, count) = (*bound_ms as f64 / 1e3, counts.iter().take(position + 1).sum::<u64>());
            self.line(format_args!("rota_{name}_bucket{{le=\"{bound}\"}} {count}"));
        }
        let count = counts.iter().sum::<u64>();
        self.line(format_args!("rota_{name}_bucket{{le=\"+Inf\"}} {count}"));
        self.line(format_args!("rota_{name}_sum {sum}\nrota_{name}_count {count}"));
    }
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
