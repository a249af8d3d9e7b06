//! The page's timeline: a page of nodes, each with its jobs, outages and reservations before and after now.

use std::ops::Range;

use rota_model::text::printable;
use rota_model::{BitSet, Moment, Node, Reservation, Seconds, hostlist};
use serde::Serialize;

use super::Query;
use super::jobs::words;
use crate::error::Result;
use crate::service::{Lane, Stay, Stint, Viewer};

const NODES_PER_PAGE: usize = 32;
const SHORTEST: Seconds = Seconds(60);
const LONGEST: Seconds = Seconds::days(7);

#[derive(Serialize)]
pub struct Page {
    now: u64,
    period: [u64; 2],
    /// The part of that for which no job is missing.
    whole: [u64; 2],
    /// Other users' jobs are private.
    only_own: bool,
    nodes: Vec<NodeLane>,
    count: usize,
    page: usize,
}

#[derive(Serialize)]
struct NodeLane {
    name: String,
    state: &'static str,
    /// Its CPUs are numbered below this.
    cpus: u32,
    jobs: Vec<Bar>,
    outages: Vec<Band>,
    reservations: Vec<Band>,
}

#[derive(Serialize)]
struct Bar {
    label: String,
    name: String,
    user: String,
    own: bool,
    state: String,
    tasks: u32,
    time: [u64; 2],
    /// The first and the count of each run of consecutive numbers.
    cpus: Vec<[u32; 2]>,
}

#[derive(Serialize)]
struct Band {
    text: String,
    time: [u64; 2],
}

/// It reaches `seconds` to either side of now.
pub fn page(viewer: &Viewer, query: &Query) -> Result<Page> {
    let (now, reach) = (Moment::now(), Seconds(query.number("seconds")).clamp(SHORTEST, LONGEST));
    let (period, list) = (now - reach..now + reach, viewer.nodes());
    let search = query.text("search").trim().to_lowercase();
    let mut listed = hostlist::expand(&search).unwrap_or_default();
    listed.sort();
    let is_found = |node: &Node| {
        let name = node.name.to_lowercase();
        name.contains(&search)
            || listed.binary_search(&name).is_ok()
            || node.partitions.iter().any(|partition| partition.eq_ignore_ascii_case(&search))
    };
    let found: Vec<_> = list.nodes.into_iter().filter(is_found).collect();
    let count = found.len();
    let nodes: Vec<_> = found.into_iter().skip(query.number("skip") as usize).take(NODES_PER_PAGE).collect();

    let timeline = viewer.timeline(&nodes, period.clone())?;
    let lane = |(node, Lane { stays, outages }): (&Node, Lane)| NodeLane {
        name: node.name.clone(),
        state: node.state(),
        cpus: node.topology_or_flat().cpus(),
        jobs: stays.into_iter().map(|stay| bar(viewer, stay)).collect(),
        outages: outages.into_iter().map(|(time, text)| band(&text, time, &period)).collect(),
        reservations: reservations(&list.reservations, node, &period),
    };
    Ok(Page {
        now: now.as_millis(),
        period: millis(&period),
        whole: millis(&timeline.whole),
        only_own: viewer.sees_only_own_jobs(),
        nodes: nodes.iter().zip(timeline.lanes).map(lane).collect(),
        count,
        page: NODES_PER_PAGE,
    })
}

fn reservations(all: &[Reservation], node: &Node, period: &Range<Moment>) -> Vec<Band> {
    let mut bands = Vec::new();
    for reservation in all.iter().filter(|it| it.has_node(&node.name)) {
        let times = reservation.occurrences_from(period.start).take_while(|time| time.start < period.end);
        bands.extend(times.map(|time| band(&format!("reserved: {}", reservation.name), time, period)));
    }
    bands
}

fn band(text: &str, time: Range<Moment>, period: &Range<Moment>) -> Band {
    Band { text: printable(text).into(), time: millis(&(time.start.max(period.start)..time.end.min(period.end))) }
}

fn bar(viewer: &Viewer, Stay { stint, cpus, tasks }: Stay) -> Bar {
    let Stint { submission, index, name, user, uid, state, time } = stint;
    Bar {
        label: match index {
            Some(index) if tasks == 1 => format!("{submission}_{index}"),
            _ => submission.to_string(),
        },
        name: printable(&name).into(),
        user,
        own: uid == viewer.uid(),
        state: words(state.name()),
        tasks,
        time: millis(&time),
        cpus: runs_of(&cpus),
    }
}

fn runs_of(cpus: &BitSet) -> Vec<[u32; 2]> {
    let numbers: Vec<_> = cpus.iter().collect();
    numbers.chunk_by(|a, b| a + 1 == *b).map(|run| [run[0], run.len() as u32]).collect()
}

fn millis(time: &Range<Moment>) -> [u64; 2] {
    [time.start.as_millis(), time.end.as_millis()]
}
