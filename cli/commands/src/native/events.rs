//! `rota events`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use rota_model::text::printable;
use rota_model::{Event, EventKind, JobId, JobRef, Moment, Seconds, hostlist};
use rota_proto::{ListEventsRequest, convert};
use serde::Serialize;

use super::Reading;
use super::period::past_moment;
use crate::cluster::Cluster;
use crate::json;
use crate::output::local_time;
use crate::{clock, console};

const HOUR: Seconds = Seconds(3600);

#[derive(Args)]
pub struct Events {
    /// Only those of these jobs or arrays
    #[arg(value_name = "JOB", value_delimiter = ',')]
    jobs: Vec<u64>,
    /// Only what these users did, and what happened to their jobs
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<String>,
    /// Only these kinds, such as job_ended, or all of job, node, config, reservation, token, host or controller
    #[arg(short, long, value_delimiter = ',')]
    kind: Vec<String>,
    /// Only those on these nodes, such as n[1-4]
    #[arg(short = 'w', long, value_name = "HOSTS")]
    node: Option<String>,
    /// How far back to go: a length such as 7d, a time such as 2030-01-20, or all [default: 1h; with jobs, all]
    #[arg(short = 'S', long, value_name = "TIME", value_parser = past_moment)]
    since: Option<Moment>,
    /// Where to stop, written in the same way
    #[arg(short = 'E', long, value_name = "TIME", value_parser = past_moment, conflicts_with = "follow")]
    until: Option<Moment>,
    /// Begin after the event with this number, which --json gives
    #[arg(long, value_name = "NUMBER", conflicts_with = "since")]
    after: Option<u64>,
    /// Print events as they happen, also through a failover. It begins now, unless told otherwise
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Events {
    pub fn run(self) -> Result<()> {
        let cluster = Cluster::connect_to_read(self.reading.stale)?;
        let (mut request, json) = (self.request(&cluster)?, self.reading.output.json);
        let mut out = console::stdout();
        if !json {
            writeln!(out, "{}", line(["TIME", "EVENT", "SUBJECT", "BY", "OWNER", "DETAIL"].map(Into::into)))?;
        }
        loop {
            let asked = &request;
            let open = cluster.client().call(|mut stub| async move {
                let mut lists = stub.list_events(asked.clone()).await?.into_inner();
                Ok((lists.message().await?, lists))
            });
            let (first, mut lists) = cluster.block_on(open)?;
            let mut next = Ok(first);
            while let Ok(Some(list)) = next {
                for event in list.events {
                    // A later release may have more kinds.
                    let is_known = rota_proto::EventKind::try_from(event.kind).is_ok();
                    let event = &Event::try_from(event)?;
                    let kind = if is_known { event.kind.name() } else { "unknown" };
                    let line =
                        if json { serde_json::to_string(&as_json(event, kind))? } else { line(cells(event, kind)) };
                    writeln!(out, "{line}")?;
                }
                out.flush()?;
                request.from = Some(list.next);
                next = cluster.block_on(lists.message());
            }
            match next {
                Err(status) if !rota_transport::is_transient(&status) => return Err(status.into()),
                Ok(_) if !request.follow => return Ok(()),
                _ => {}
            }
        }
    }

    fn request(&self, cluster: &Cluster) -> Result<ListEventsRequest> {
        let records =
            self.jobs.iter().map(|&id| cluster.job(&JobRef::whole(JobId(id)))).collect::<Result<Vec<_>>>()?.concat();
        // The lives of the jobs bound the search.
        let submitted = records.iter().map(|job| job.submitted).min();
        let ends = records.iter().map(|job| Some(job.ended? + Duration::from_millis(1)));
        let ended =
            if self.follow { None } else { ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max()) };
        let since = self.since.or(self.after.map(|_| Moment::EPOCH)).or(submitted);
        let begins_now = self.follow && since.is_none();
        let nodes = self.node.as_deref().map(hostlist::expand).transpose()?;
        ensure!(nodes.as_ref().is_none_or(|nodes| !nodes.is_empty()), "--node is empty");
        Ok(ListEventsRequest {
            kinds: convert::write(self.kind.iter().map(|word| kinds(word)).collect::<Result<Vec<_>>>()?.concat()),
            users: self.user.clone(),
            jobs: records
                .iter()
                .map(|job| job.submission_id().0)
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect(),
            nodes: nodes.unwrap_or_default(),
            since_ms: since.unwrap_or(clock::now() - HOUR).as_millis(),
            until_ms: convert::write(self.until.or(ended)),
            from: self.after.map(|number| number.saturating_add(1)).or(begins_now.then_some(u64::MAX)),
            follow: self.follow,
            stale: self.reading.stale,
        })
    }
}

fn kinds(word: &str) -> Result<Vec<EventKind>> {
    let wanted = word.trim().to_lowercase().replace(['-', ' '], "_");
    let is_meant = |name: &str| name == wanted || name.split('_').next() == Some(wanted.trim_end_matches('s'));
    let kinds: Vec<_> = EventKind::ALL.iter().copied().filter(|kind| is_meant(kind.name())).collect();
    let known = || EventKind::ALL.iter().copied().map(EventKind::name).collect::<Vec<_>>().join(", ");
    ensure!(!kinds.is_empty(), "there is no kind of event {word:?}; there are {}", known());
    Ok(kinds)
}

fn cells(event: &Event, kind: &'static str) -> [String; 6] {
    [local_time(event.time), kind.into(), event.subject(), event.by.clone(), event.owner.clone(), event.remarks()]
}

/// Lines are printed as they come, so the columns have fixed widths.
fn line(cells: [String; 6]) -> String {
    let [time, kind, subject, by, owner, detail] = cells.each_ref().map(|cell| printable(cell));
    let [subject, by, owner] = [subject, by, owner].map(|cell| if cell.is_empty() { "-".into() } else { cell });
    format!("{time:19}  {kind:19}  {subject:12}  {by:10}  {owner:10}  {detail}").trim_end().into()
}

#[derive(Serialize)]
struct EventJson {
    number: u64,
    time: Option<String>,
    kind: &'static str,
    by: Option<String>,
    owner: Option<String>,
    job: Option<u64>,
    last_job: Option<u64>,
    tasks: Option<String>,
    nodes: Option<String>,
    detail: Option<String>,
}

fn as_json(event: &Event, kind: &'static str) -> EventJson {
    let stated = |text: &String| (!text.is_empty()).then(|| text.clone());
    EventJson {
        number: event.number,
        time: json::time(event.time),
        kind,
        by: stated(&event.by),
        owner: stated(&event.owner),
        job: (event.jobs > 0).then_some(event.first_job.0),
        last_job: event.jobs.checked_sub(1).map(|others| event.first_job.plus(others.into()).0),
        tasks: stated(&event.tasks),
        nodes: stated(&event.nodes),
        detail: stated(&event.detail_in_words()),
    }
}
