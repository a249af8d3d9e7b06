//! The cluster's calls, for commands that make a few in turn and exit.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rota_dialects::array::label;
use rota_model::{
    Event, Explanation, Job, JobChange, JobFiles, JobFilter, JobId, JobRef, JobRefusal, JobState, JobUpdate,
    LoanChange, Moment, Node, NodeChange, NodeList, Outcome, Refusal, RefusalKind, ReservationChange, hostlist,
};
use rota_proto::convert::{read, write};
use rota_proto::{
    CancelMatchingRequest, ChangeJobsRequest, ChangeLoansRequest, ChangeNodesRequest, ChangeReservationRequest,
    ClusterStatus, ClusterStatusRequest, Done, ExplainAtRequest, JobList, ListEventsRequest, ListJobsAtRequest,
    ListJobsRequest, ListNodesAtRequest, ListNodesRequest, Statistics,
};
use rota_rpc::{CallError, Client, IdempotencyKey};
use tokio::runtime::Runtime;

pub use crate::facts::reference;
use crate::{console, progress, users};

pub struct Cluster {
    runtime: Runtime,
    client: Client,
    stale: bool,
}

/// Which jobs that have ended a listing takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    None,
    Recently,
    Since(Moment),
}

/// What a listing has beyond each job's present record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    pub steps: bool,
    pub earlier_attempts: bool,
    /// Waits for a forecast that has even the latest jobs.
    pub whole_forecast: bool,
}

/// Makes one call, again until it is answered. The request is built anew for each try.
macro_rules! call {
    ($cluster:ident.$method:ident($request:expr)) => {{
        let attempt = |mut stub: rota_rpc::Stub| {
            let request = $request;
            async move { stub.$method(request).await }
        };
        $cluster.block_on($cluster.client.call(attempt)).map(tonic::Response::into_inner)
    }};
}

// After the macro, which they use.
mod configuration;
mod directory;
mod reruns;
mod samples;

pub use self::configuration::{RevisedConfig, Terms};
pub use self::directory::{Excerpt, everything, spellings};

impl Cluster {
    /// Starts no thread, and connects on the first call.
    pub fn connect() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(async { Client::from_env() })?;
        Ok(Self { runtime, client, stale: false })
    }

    /// With `stale`, listings need no quorum.
    pub fn connect_to_read(stale: bool) -> Result<Self> {
        if stale {
            console::warn("--stale reads one controller's copy, which may be out of date");
        }
        Ok(Self { stale, ..Self::connect()? })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    pub fn jobs(&self, filter: JobFilter, ended: Ended) -> Result<Vec<Job>> {
        self.jobs_with(filter, ended, Extras::default())
    }

    pub fn jobs_with_steps(&self, filter: JobFilter, ended: Ended) -> Result<Vec<Job>> {
        self.jobs_with(filter, ended, Extras { steps: true, ..Extras::default() })
    }

    /// Every record of one job or array, however long ago it ended.
    pub fn job(&self, job: &JobRef) -> Result<Vec<Job>> {
        let filter = JobFilter { jobs: vec![job.clone()], ..JobFilter::default() };
        let mut records = self.jobs_with_steps(filter, Ended::Since(Moment::EPOCH))?;
        ensure!(!records.is_empty(), "there is no job {}", label(job));
        records.sort_by_cached_key(|record| record.indices().first());
        Ok(records)
    }

    /// The same without steps, in no order, and none if there is no such job.
    pub fn records(&self, job: &JobRef) -> Result<Vec<Job>> {
        self.jobs(JobFilter { jobs: vec![job.clone()], ..JobFilter::default() }, Ended::Since(Moment::EPOCH))
    }

    /// Also with the attempts after which it went back to the queue.
    pub fn attempts(&self, job: &JobRef) -> Result<Vec<Job>> {
        let filter = JobFilter { jobs: vec![job.clone()], ..JobFilter::default() };
        self.jobs_with(filter, Ended::Since(Moment::EPOCH), Extras { earlier_attempts: true, ..Extras::default() })
    }

    /// Gives the records of one array all its indices. Of a long list, not every task has them, but the first does.
    pub fn fill_in_ranges(&self, records: &mut [Job]) -> Result<()> {
        let ranges_of = |job: &Job| Some(job.spec.array.as_ref()?.ranges.clone()).filter(|ranges| !ranges.is_empty());
        let first_task = |job: &Job| Some(JobRef::task(job.submission_id(), job.outline.as_ref()?.first));
        let Some(first_task) = records.iter().find_map(first_task) else { return Ok(()) };
        let mut ranges = records.iter().find_map(ranges_of);
        if ranges.is_none() {
            ranges = self.records(&first_task)?.iter().find_map(ranges_of);
        }
        for array in records.iter_mut().filter_map(|record| record.spec.array.as_mut()) {
            array.ranges = ranges.clone().unwrap_or_default();
        }
        Ok(())
    }

    /// The ids of the caller's unfinished jobs and arrays whose names match, with `*` and `?`.
    pub fn own_jobs_named(&self, pattern: &str) -> Result<Vec<JobId>> {
        let names = if pattern.contains(['*', '?']) { Vec::new() } else { vec![pattern.into()] };
        let jobs = self.jobs(JobFilter { uids: vec![users::own_uid()], names, ..Default::default() }, Ended::None)?;
        let ids = jobs.iter().filter(|job| hostlist::matches(pattern, &job.spec.name)).map(Job::submission_id);
        Ok(ids.collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub fn jobs_with(&self, filter: JobFilter, ended: Ended, extras: Extras) -> Result<Vec<Job>> {
        let request = &ListJobsRequest {
            filter: write(filter),
            ended_since_ms: if let Ended::Since(since) = ended { Some(since.as_millis()) } else { None },
            recently_ended: ended == Ended::Recently,
            with_steps: extras.steps,
            with_earlier_attempts: extras.earlier_attempts,
            with_whole_forecast: extras.whole_forecast,
            stale: self.stale,
        };
        let lists = self.client.collect(|mut stub| async move { stub.list_jobs(request.clone()).await });
        read_jobs(self.block_on(lists)?)
    }

    pub fn jobs_at(&self, filter: JobFilter, at: Moment) -> Result<Vec<Job>> {
        let request = &ListJobsAtRequest { at_ms: at.as_millis(), filter: write(filter), stale: self.stale };
        let lists = self.client.collect(|mut stub| async move { stub.list_jobs_at(request.clone()).await });
        read_jobs(since_this_release("--at", self.block_on(lists))?)
    }

    pub fn nodes_at(&self, at: Moment) -> Result<NodeList> {
        let request = ListNodesAtRequest { at_ms: at.as_millis(), stale: self.stale };
        Ok(since_this_release("--at", call!(self.list_nodes_at(request)))?.try_into()?)
    }

    pub fn explain_at(&self, job: &JobRef, at: Moment) -> Result<Explanation> {
        let request = ExplainAtRequest { at_ms: at.as_millis(), job: write(job.clone()) };
        Ok(since_this_release("--at", call!(self.explain_at(request.clone())))?.try_into()?)
    }

    /// Returns when all the jobs have ended, with the outcome of each.
    pub fn wait(&self, jobs: &[JobRef]) -> Result<Vec<Outcome>> {
        Ok(self.wait_with_sizes(jobs)?.0)
    }

    /// Also gives how many tasks each had that is a whole array, and 0 for the others.
    pub fn wait_with_sizes(&self, jobs: &[JobRef]) -> Result<(Vec<Outcome>, Vec<u64>)> {
        let (mut outcomes, mut sizes) = (vec![Outcome::new(JobState::Pending); jobs.len()], vec![0; jobs.len()]);
        let mut watch = self.client.watch(jobs.into());
        let (line, mut running) = (progress::bar("ended", jobs.len()), 0);
        while let Some(progress) = self.block_on(watch.next())? {
            if let Some(outcome) = outcomes.get_mut(progress.position as usize) {
                sizes[progress.position as usize] = progress.array_size;
                let runs =
                    |state| u64::from(matches!(state, JobState::Running | JobState::Suspended | JobState::Completing));
                running = running + runs(progress.state) - runs(outcome.state);
                line.inc(u64::from(progress.state.has_ended() && !outcome.state.has_ended()));
                line.set_message(format!("and {running} running "));
                *outcome =
                    Outcome { state: progress.state, ..progress.outcome.unwrap_or(Outcome::new(progress.state)) };
            }
        }
        Ok((outcomes, sizes))
    }

    pub fn explain(&self, job: &JobRef) -> Result<Explanation> {
        Ok(call!(self.explain(rota_proto::JobRef::from(job.clone())))?.try_into()?)
    }

    pub fn files(&self, job: &JobRef) -> Result<JobFiles> {
        Ok(call!(self.get_job_files(rota_proto::JobRef::from(job.clone())))?.try_into()?)
    }

    /// Gives the jobs that were left as they are, by their position.
    pub fn change(&self, jobs: &[JobRef], change: JobChange) -> Result<Vec<(usize, Refusal)>> {
        const JOBS_PER_CALL: usize = 1000;
        let change = Some(rota_proto::JobChange::from(change));
        let mut refusals = Vec::new();
        for (number, jobs) in jobs.chunks(JOBS_PER_CALL).enumerate() {
            let key = IdempotencyKey::generate();
            let idempotency = || Some(key.idempotency());
            let request =
                || ChangeJobsRequest { idempotency: idempotency(), jobs: write(jobs.to_vec()), change: change.clone() };
            let reply = call!(self.change_jobs(request()))?;
            reply.warnings.iter().for_each(console::warn);
            let refused: Vec<JobRefusal> = read(reply.refusals)?;
            refusals.extend(refused.into_iter().map(|it| (number * JOBS_PER_CALL + it.position as usize, it.refusal)));
        }
        Ok(refusals)
    }

    /// Changes each pending or running part of `job` to what `edit` makes of its own options.
    pub fn amend(&self, job: &JobRef, mut edit: impl FnMut(&Job) -> Result<JobUpdate>) -> Result<()> {
        let mut records = self.job(job)?;
        records.retain(|record| !record.state.has_ended());
        ensure!(!records.is_empty(), "job {} has already ended", label(job));
        self.fill_in_ranges(&mut records)?;
        let mut refusals = Vec::new();
        for record in &records {
            let refused = self.change(&[reference(record)], JobChange::Update(edit(record)?.into()))?;
            refusals.extend(refused.into_iter().map(|(_, refusal)| (record, refusal)));
        }
        ensure!(refusals.len() < records.len(), "{}", refusals[0].1.message);
        // As with any change to an array, it passes over the tasks for which it comes too late.
        let is_too_late = |(record, refusal): &&(&Job, Refusal)| {
            record.allocation.is_some() || matches!(refusal.kind, RefusalKind::WrongState | RefusalKind::NotFound)
        };
        if let Some((record, refusal)) = refusals.iter().find(|it| !is_too_late(it)) {
            bail!("other tasks have changed, but not {}: {}", record.label(), refusal.message);
        }
        Ok(())
    }

    pub fn cancel_matching(&self, filter: JobFilter) -> Result<()> {
        let key = IdempotencyKey::generate();
        let request = || CancelMatchingRequest { idempotency: Some(key.idempotency()), filter: write(filter.clone()) };
        Ok(call!(self.cancel_matching(request())).map(drop)?)
    }

    pub fn nodes(&self) -> Result<NodeList> {
        Ok(call!(self.list_nodes(ListNodesRequest { stale: self.stale, with_loads: false }))?.try_into()?)
    }

    pub fn change_nodes(&self, nodes: Vec<String>, change: NodeChange) -> Result<()> {
        let request = ChangeNodesRequest { nodes, action: write(change) };
        Ok(call!(self.change_nodes(request.clone())).map(drop)?)
    }

    pub fn change_loans(&self, nodes: Vec<String>, change: LoanChange, force: bool) -> Result<()> {
        let request = ChangeLoansRequest { nodes, action: write(change), force };
        Ok(call!(self.change_loans(request.clone())).map(drop)?)
    }

    pub fn change_reservation(&self, change: ReservationChange) -> Result<()> {
        let request = ChangeReservationRequest::from(change);
        Ok(call!(self.change_reservation(request.clone())).map(drop)?)
    }

    pub fn status(&self) -> Result<ClusterStatus> {
        Ok(call!(self.get_cluster_status(ClusterStatusRequest {}))?)
    }

    pub fn statistics(&self) -> Result<Statistics> {
        since_this_release("this command", call!(self.get_statistics(Done {})))
    }

    /// Those about one job or array, oldest first.
    pub fn events_of(&self, id: JobId, since: Moment, until: Option<Moment>) -> Result<Vec<Event>> {
        let (jobs, since_ms, until_ms) = (vec![id.0], since.as_millis(), write(until));
        let request = &ListEventsRequest { jobs, since_ms, until_ms, ..ListEventsRequest::default() };
        let lists = self.client.collect(|mut stub| async move { stub.list_events(request.clone()).await });
        Ok(read(self.block_on(lists)?.into_iter().flat_map(|list| list.events).collect::<Vec<_>>())?)
    }

    /// Fails unless `names`, as `--clusters` gives them, take in this cluster. Returns its name.
    pub fn require_named(&self, names: &[String]) -> Result<Option<String>> {
        if names.is_empty() {
            return Ok(None);
        }
        let own = self.config()?.name;
        let is_meant = names.iter().any(|name| *name == own || name == "all" || name == "-1");
        ensure!(is_meant, "there is no cluster {}; this one is {own}", names.join(", "));
        Ok(Some(own))
    }
}

fn read_jobs(lists: Vec<JobList>) -> Result<Vec<Job>> {
    let mut jobs = Vec::with_capacity(lists.iter().map(|list| list.jobs.len()).sum());
    for list in lists {
        jobs.extend(read::<Vec<Job>, _>(list.jobs)?);
    }
    Ok(jobs)
}

fn since_this_release<T>(what: &str, answer: Result<T, CallError>) -> Result<T> {
    ensure!(
        !answer.as_ref().is_err_and(|error| error.code() == tonic::Code::Unimplemented),
        "{what} needs release 0.3, and a controller of an earlier one answered; see `rota upgrade status`"
    );
    Ok(answer?)
}

/// Reports each refusal. Returns whether there was none.
pub fn report(refusals: &[(usize, Refusal)]) -> bool {
    for (_, refusal) in refusals.iter() {
        console::error(&refusal.message);
    }
    refusals.is_empty()
}

/// The nodes that the host lists name, in that order. No list means all.
pub fn choose_nodes(nodes: Vec<Node>, lists: &[String]) -> Result<Vec<Node>> {
    if lists.is_empty() {
        return Ok(nodes);
    }
    let find = |name: String| match nodes.binary_search_by(|node| hostlist::natural_order(&node.name, &name)) {
        Ok(position) => Ok(nodes[position].clone()),
        Err(_) => bail!("there is no node {name:?}"),
    };
    hostlist::expand(&lists.join(","))?.into_iter().map(find).collect()
}

pub fn worst_status(outcomes: &[Outcome]) -> ExitCode {
    outcomes.iter().map(Outcome::exit_status).max().unwrap_or(0).into()
}
