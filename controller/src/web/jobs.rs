//! The page's data about jobs: a page of those that match a search, and all about one.

use std::io;

use rota_proto::indices::Indices;
use rota_proto::request::{GPU, MEMORY};
use rota_proto::text::printable;
use rota_proto::units::now_ms;
use rota_proto::{Job, JobRef, JobState, Reason, Step, hostlist};
use rota_scheduler::Survey;
use rota_state::JobId;
use serde_json::{Value, json};
use tonic::Status;

use super::Look;
use crate::api;

const ROWS: usize = 25;
/// Counting stops here, so that a search for something common is as quick as one page.
const MOST_COUNTED: usize = 10_000;
/// A search of ended jobs looks at this many of the history's latest entries.
const HISTORY_SEARCHED: u64 = 5000;
const HISTORY_STRIDE: u64 = 100;
const MAX_WORDS: usize = 8;
const STEPS_SHOWN: usize = 20;

/// A job matches if each word is its id, a part of its name, or its user, account, partition or node.
struct Search(Vec<(String, Option<u64>)>);

impl Search {
    fn new(text: &str) -> Self {
        let word = |word: &str| (word.to_lowercase(), word.split('_').next().and_then(|id| id.parse().ok()));
        Self(text.split_whitespace().take(MAX_WORDS).map(word).collect())
    }

    fn matches<'a>(&self, ids: [u64; 2], name: &str, facts: impl Iterator<Item = &'a String> + Clone) -> bool {
        let is_in_name = |word: &str| match name.is_ascii() {
            true => name.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes())),
            false => name.to_lowercase().contains(word),
        };
        self.0.iter().all(|(word, id)| {
            id.is_some_and(|id| ids.contains(&id))
                || facts.clone().any(|fact| fact.eq_ignore_ascii_case(word))
                || is_in_name(word)
        })
    }
}

pub fn search(look: &Look) -> io::Result<Value> {
    let (search, skip) = (Search::new(look.text("search")), (look.number("skip") as usize).min(MOST_COUNTED));
    let (jobs, count, is_more) = match look.text("state") {
        "ended" => ended(look, &search, skip)?,
        state => unfinished(look, &search, state, skip),
    };
    Ok(
        json!({ "jobs": jobs.iter().map(row).collect::<Value>(), "count": count, "more": is_more, "page": ROWS, "now": now_ms() }),
    )
}

/// Those that run come first. Gives a page, how many match, and whether there may be more.
fn unfinished(look: &Look, search: &Search, wanted: &str, skip: usize) -> (Vec<Job>, usize, bool) {
    let state = look.state;
    let attempts = state.ledger().attempts().filter(|attempt| !attempt.progress.abandoned);
    let running = attempts.filter_map(|it| Some((state.job(JobId(it.id.job))?, Some(&*it.allocation))));
    let pending = state.jobs().filter(|job| !job.is_running()).map(|job| (job, None));
    let all = running.take_while(|_| wanted != "pending").chain(pending.take_while(|_| wanted != "running"));
    let matching = all.filter(|(job, allocation)| {
        let partitions = allocation.map_or(&job.request().partitions[..], |it| std::slice::from_ref(&it.partition));
        let nodes = allocation.iter().flat_map(|it| &it.shares).map(|share| &share.node);
        let facts = [&job.class.user().name, &job.class.account].into_iter().chain(partitions).chain(nodes);
        search.matches([job.id.0, job.family().0], &job.name, facts)
    });
    let matching: Vec<_> = matching.take(MOST_COUNTED).collect();
    let survey = Survey::new(state, now_ms());
    let page = matching.iter().skip(skip).take(ROWS).map(|(job, _)| survey.show(job)).collect();
    (page, matching.len(), matching.len() == MOST_COUNTED)
}

/// The latest come first. It reads no further than it must to tell that there is another page.
fn ended(look: &Look, search: &Search, skip: usize) -> io::Result<(Vec<Job>, usize, bool)> {
    let length = look.state.header().history_length;
    let (mut end, mut matching) = (length, Vec::new());
    while end > length.saturating_sub(HISTORY_SEARCHED) && matching.len() <= skip + ROWS {
        let start = end.saturating_sub(HISTORY_STRIDE);
        let stride: Vec<_> = look.history.jobs(start..end).collect::<io::Result<_>>()?;
        matching.extend(stride.into_iter().rev().map(|(_, job)| job).filter(|job| {
            let nodes = job.allocation().shares.iter().map(|share| &share.node);
            let facts = [&job.user().name, &job.spec().account].into_iter().chain(job.partitions()).chain(nodes);
            search.matches([job.id, job.array.as_ref().map_or(job.id, |it| it.array_id)], &job.spec().name, facts)
        }));
        end = start;
    }
    let count = matching.len();
    Ok((matching.into_iter().skip(skip).take(ROWS).collect(), count, end > 0))
}

fn row(job: &Job) -> Value {
    let (spec, request, allocation) = (job.spec(), job.spec().request(), job.allocation.as_ref());
    let memory = allocation.map(|it| it.shares.iter().map(|share| share.memory_bytes).sum());
    json!({
        "label": job.label(),
        "name": printable(&spec.name),
        "user": job.user().name,
        "account": printable(&spec.account),
        "partition": job.partitions().join(","),
        "state": words(job.state().name()),
        "reason": (job.reason() != Reason::None).then(|| words(job.reason().as_str_name().trim_start_matches("REASON_"))),
        "nodes": hostlist::fold(job.nodes()),
        "cpus": allocation.map_or(request.least().cpus, |it| it.cpus()),
        "gpus": allocation.map(|it| it.gpus()).or(request.least_total(GPU)),
        "memory": memory.or(request.least_total(MEMORY)),
        "limit": request.time_limit().map(|seconds| seconds * 1000),
        "submitted": job.submitted_ms,
        "started": allocation.map(|it| it.started_ms),
        "ended": job.state().has_ended().then_some(job.ended_ms),
    })
}

pub fn one(look: &Look) -> Result<Value, Status> {
    let label = look.text("job");
    let reference = reference(label).ok_or_else(|| Status::not_found(format!("there is no job {label:?}")))?;
    let why = api::explain(look.state, look.history, &look.caller, &reference)?;
    let (job, lines) = (why.job(), |lines: &[String]| lines.iter().map(|it| printable(it)).collect::<Value>());
    let steps: Vec<_> = job.steps.iter().chain(look.state.steps_of(JobId(job.id))).collect();
    let stated = |time_ms: u64| (time_ms > 0).then_some(time_ms);
    let step = |step: &&Step| {
        let name = format!("step {}: {}", step.id, printable(&step.name));
        json!({ "name": name, "state": words(step.state().name()), "started": step.started_ms, "ended": stated(step.ended_ms) })
    };
    Ok(json!({
        "job": row(job),
        "now": now_ms(),
        "cause": printable(&why.cause),
        "details": lines(&why.details),
        "remedies": lines(&why.remedies),
        "expected_start": stated(job.expected_start_ms).filter(|_| job.state() == JobState::Pending),
        "restarts": job.restarts,
        "comment": printable(&job.spec().comment),
        "trace": format!("{:032x}", job.trace().trace),
        "steps": steps[steps.len().saturating_sub(STEPS_SHOWN)..].iter().map(step).collect::<Value>(),
    }))
}

/// Of several tasks, as in `7_[4-9]`, the first stands for all.
fn reference(label: &str) -> Option<JobRef> {
    let (id, tasks) = label.split_once('_').unwrap_or((label, ""));
    let first = tasks.trim_start_matches('[').split(|c: char| !c.is_ascii_digit()).next()?;
    let indices = if tasks.is_empty() { Indices::default() } else { Indices::single(first.parse().ok()?) };
    Some(JobRef { id: id.parse().ok()?, indices: indices.ranges().into() })
}

fn words(name: &str) -> String {
    name.replace('_', " ").to_lowercase()
}
