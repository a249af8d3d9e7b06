//! Prometheus metrics. All but one are read off the state when they are asked for, so they cost jobs nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use rota_model::{JobState, Moment, Node};
use rota_proto::{ClusterStatus, Member, Role};
use rota_state::{State, WAIT_BUCKETS};
use tokio::sync::Mutex;

use crate::error::{Error, Result};
use crate::readers;
use crate::service::Service;

/// Anyone may ask, so however often they do, the work is done this seldom.
const FRESH_FOR: Duration = Duration::from_secs(1);

type OneLabel = [(&'static str, String); 1];

/// The latest text, and when it was made.
#[derive(Default)]
pub struct Cache(Mutex<Option<(Instant, String)>>);

impl Cache {
    pub async fn text(&self, service: &Arc<Service>) -> Result<String> {
        let mut latest = self.0.lock().await;
        if let Some((made, text)) = &*latest
            && made.elapsed() <= FRESH_FOR
        {
            return Ok(text.clone());
        }
        let (status, service) = (service.public_status().await, service.clone());
        let text = readers::run(move || encode(&service, &status)).await?;
        *latest = Some((Instant::now(), text.clone()));
        Ok(text)
    }
}

fn encode(service: &Service, status: &ClusterStatus) -> Result<String> {
    let mut metrics = Metrics(Registry::with_prefix("rota"));
    metrics.add_controllers(service, status);
    let state = service.local_state();
    // A controller that has yet to hear of the cluster would report it empty.
    if state.is_founded() {
        metrics.add_jobs(&state);
        metrics.add_nodes(&state);
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &metrics.0).map_err(|error| Error::Internal(error.to_string()))?;
    Ok(text)
}

/// The registry adds the full stop to each help, and `_total` to the name of each counter.
struct Metrics(Registry);

impl Metrics {
    fn add_controllers(&mut self, service: &Service, status: &ClusterStatus) {
        let leader = service.leader();
        let answers = |member: &Member| member.role() != Role::Unreachable;
        self.gauges("build_info", "The version of this controller", "version", [(rota_proto::VERSION, 1)]);
        self.gauge("feature_level", "The feature level at which the cluster works", status.level.into());
        self.gauge("has_leader", "Whether it knows a leader with a quorum", leader.is_some().into());
        self.gauge("is_leader", "Whether it leads", leader.is_some_and(|it| it.is_this_controller).into());
        self.gauge("raft_term", "Rises with each election", status.term);
        let reached = status.members.iter().map(|member| (&member.name, answers(member).into()));
        self.gauges("member_up", "Whether this controller reaches that one", "member", reached);
        let lags = status.members.iter().filter(|member| answers(member)).map(|member| (&member.name, member.lag));
        self.gauges("member_lag_entries", "Log entries behind the controller that is furthest", "member", lags);
        let help = "The time in which this controller accepted a submission";
        self.0.register("submission_seconds", help, service.submission_seconds.clone());
        if let Some(bytes) = resident_bytes() {
            self.gauge("resident_memory_bytes", "The memory of this controller", bytes);
        }
    }

    fn add_jobs(&mut self, state: &State) {
        let totals = &state.journal().totals;
        let (pending, running) = state.census();
        self.counter("replica_mismatches", "Times that controllers' states were found to differ", totals.mismatches);
        let suspended = state.ledger().suspended().count() as u64;
        let unfinished = [("pending", pending), ("running", running - suspended), ("suspended", suspended)];
        self.gauges("jobs", "Unfinished jobs and array tasks", "state", unfinished);
        self.counter("jobs_submitted", "Jobs and array tasks that were accepted", totals.submitted);
        self.counter("jobs_started", "Attempts that were started", totals.started);

        let ended = Family::<OneLabel, Counter>::default();
        for end in JobState::ALL.into_iter().filter(|state| state.has_ended()) {
            let count = totals.ended.get(end as usize).copied().unwrap_or(0);
            ended.get_or_create(&[("state", end.name().to_lowercase())]).inc_by(count);
        }
        self.0.register("jobs_ended", "Jobs and array tasks that have ended", ended);
        let waits = Waits { counts: totals.waits.clone(), sum_ms: totals.waited_ms };
        self.0.register("job_wait_seconds", "The time from a job's submission to its first start", waits);

        let mut ready: BTreeMap<_, _> = state.config().partitions.iter().map(|it| (it.name.as_str(), 0)).collect();
        for (class, queue) in state.queues() {
            for partition in &class.request.partitions {
                *ready.entry(partition.as_str()).or_default() += queue.len() as u64;
            }
        }
        self.gauges("partition_ready_jobs", "Jobs and arrays that wait only for their turn", "partition", ready);
    }

    fn add_nodes(&mut self, state: &State) {
        let list = state.show_nodes(Moment::now());
        let count_in = |state: &str| list.nodes.iter().filter(|node| node.state() == state).count() as u64;
        let by_state = Node::STATES.map(|state| (state.replace(' ', "_"), count_in(state)));
        self.gauges("nodes", "Nodes by their state", "state", by_state);
        type Amount = fn(&Node) -> u64;
        let amounts: [(_, _, Amount); _] = [
            ("cpus", "CPUs", |node| node.cpus.into()),
            ("cpus_allocated", "CPUs that jobs hold", |node| node.used_cpus.into()),
            ("memory_bytes", "Memory", |node| node.memory.0),
            ("memory_allocated_bytes", "Memory that jobs hold", |node| node.used_memory.0),
            ("gpus", "GPUs", |node| node.gpus.len() as u64),
            ("gpus_allocated", "GPUs that jobs hold", |node| node.used_gpus.len() as u64),
        ];
        for (name, what, amount) in amounts {
            let sum_in = |partition: &str| {
                let members = state.ledger().partition(partition).iter();
                members.map(|id| amount(&list.nodes[id.0])).fold(0, u64::saturating_add)
            };
            let all = list.nodes.iter().map(amount).fold(0, u64::saturating_add);
            self.gauge(name, &format!("{what}, on all nodes"), all);
            let partitions = list.partitions.iter().map(|partition| (partition.name.as_str(), sum_in(&partition.name)));
            self.gauges(&format!("partition_{name}"), &format!("{what}, on its nodes"), "partition", partitions);
        }
        let totals = list.licences.iter().map(|licence| (&licence.name, licence.total));
        self.gauges("licences", "Licences that the cluster has", "licence", totals);
        let used = list.licences.iter().map(|licence| (&licence.name, licence.used));
        self.gauges("licences_allocated", "Licences that jobs hold", "licence", used);
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    /// One gauge for each value of `label`.
    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (impl Into<String>, u64)>,
    ) {
        let family = Family::<OneLabel, Gauge<u64, AtomicU64>>::default();
        for (key, value) in values {
            family.get_or_create(&[(label, key.into())]).set(value);
        }
        self.0.register(name, help, family);
    }
}

/// The histogram of waits is replicated, so it comes with its buckets already counted.
#[derive(Debug)]
struct Waits {
    counts: Vec<u64>,
    sum_ms: u64,
}

impl EncodeMetric for Waits {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let bounds = WAIT_BUCKETS.iter().map(Duration::as_secs_f64).chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(self.counts.iter().copied().chain(std::iter::repeat(0))).collect();
        encoder.encode_histogram::<NoLabelSet>(self.sum_ms as f64 / 1e3, self.counts.iter().sum(), &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
