//! What users and administrators do, through the real client.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use rota_model::*;
use rota_proto::convert::{read, write};
use rota_proto::{
    ChangeJobsRequest, ChangeLoansRequest, ChangeMembersRequest, ClusterStatusRequest, CreateTokenRequest, Done,
};
use rota_proto::{ListJobsRequest, ListNodesRequest, NewJob, SubmitRequest, change_members_request, log};
use rota_rpc::log::peers_client::PeersClient;
use rota_rpc::rota_client::RotaClient;
use rota_rpc::{CallError, Client, IdempotencyKey};
use rota_state::command::{Action, Command, Plan, Start};
use rota_transport::{Credentials, caller};
use tokio::time::sleep;

use crate::checker::Checker;
use crate::host::Host;
use crate::seeded::{now_ms, one_in, pick, within};

const LOOK_AGAIN: Duration = Duration::from_millis(100);
const FOR_EVER: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Users {
    client: Client,
    checker: Rc<Checker>,
}

impl Users {
    pub async fn sign_in(login: &Credentials, checker: Rc<Checker>) -> Result<Self> {
        let mut stub = RotaClient::new(login.controller_channel(&login.controllers()[0])?);
        loop {
            let mut request =
                tonic::Request::new(CreateTokenRequest { lifetime_seconds: 300 * 86_400, ..Default::default() });
            let root = User { uid: Uid::ROOT, gid: 0, groups: Vec::new(), name: "root".into() };
            caller::vouch(request.metadata_mut(), &root);
            match stub.create_token(request).await {
                Ok(reply) => {
                    let client = Client::with_token(&reply.get_ref().token.parse().unwrap())?;
                    return Ok(Self { client: client.with_timeout(FOR_EVER), checker });
                }
                Err(_) => sleep(LOOK_AGAIN).await,
            }
        }
    }

    pub async fn work(self, user: u64, until_ms: u64) -> Result<()> {
        let mut previous = None;
        for number in 0.. {
            sleep(Duration::from_millis(within(0..700))).await;
            if now_ms() > until_ms {
                break;
            }
            let (spec, key) = (random_job(format!("u{user}j{number}"), previous), IdempotencyKey::generate());
            // Some give up, and some of those, and of the others, send it again.
            let patience = if one_in(5) { Duration::from_millis(within(1..300)) } else { FOR_EVER };
            let mut id = self.submit(&spec, key, patience).await?;
            if one_in(4) {
                id = self.submit(&spec, key, FOR_EVER).await?;
            }
            let Some(id) = id else { continue };
            ensure!(
                !self.list(vec![JobRef::whole(id)], Some(Moment::EPOCH)).await?.is_empty(),
                "a read does not find job {id}"
            );
            if let Some(earlier) = previous.filter(|_| one_in(6)) {
                let change = pick(&[|| JobChange::Cancel, || JobChange::Requeue(RequeueJob::default())]);
                self.change(earlier, change()).await?;
            }
            if let Some(earlier) = previous.filter(|_| one_in(6)) {
                self.change(earlier, JobChange::Suspend).await?;
                sleep(Duration::from_millis(within(0..600))).await;
                self.change(earlier, JobChange::Resume).await?;
            }
            previous = Some(id);
        }
        Ok(())
    }

    pub async fn run_one_job(self) -> Result<()> {
        let spec = JobSpec { name: "last".into(), comment: "0".into(), ..JobSpec::default() };
        self.submit(&spec, IdempotencyKey::generate(), FOR_EVER).await?;
        while !self.list(Vec::new(), None).await?.is_empty() {
            sleep(LOOK_AGAIN).await;
        }
        Ok(())
    }

    async fn submit(&self, spec: &JobSpec, key: IdempotencyKey, patience: Duration) -> Result<Option<JobId>> {
        let client = self.client.clone().with_timeout(patience);
        let reply = client.call(|mut stub| async move {
            let (jobs, files) =
                (vec![NewJob { spec: write(spec.clone()), script: 0, environment: 1 }], vec!["true".into(), "".into()]);
            stub.submit(SubmitRequest { idempotency: Some(key.idempotency()), jobs, files, ..Default::default() }).await
        });
        let id = match reply.await {
            Err(CallError::GaveUp { .. }) => return Ok(None),
            reply => JobId(reply?.get_ref().first_id),
        };
        self.checker.witness_acknowledgement(&spec.name, id, if spec.array.is_some() { 3 } else { 1 });
        Ok(Some(id))
    }

    async fn change(&self, id: JobId, change: JobChange) -> Result<()> {
        let key = IdempotencyKey::generate();
        let request = || ChangeJobsRequest {
            idempotency: Some(key.idempotency()),
            jobs: vec![JobRef::whole(id).into()],
            change: write(change.clone()),
        };
        Ok(self.client.call(|mut stub| async move { stub.change_jobs(request()).await }).await.map(drop)?)
    }

    async fn list(&self, jobs: Vec<JobRef>, ended_since: Option<Moment>) -> Result<Vec<Job>> {
        let request = &ListJobsRequest {
            filter: write(JobFilter { jobs, ..Default::default() }),
            ended_since_ms: ended_since.map(Moment::as_millis),
            ..Default::default()
        };
        let list = |mut stub: rota_rpc::Stub| async move {
            stub.list_jobs(request.clone()).await?.into_inner().map_ok(|list| list.jobs).try_concat().await
        };
        Ok(read(self.client.call(list).await?)?)
    }

    /// A refusal, as for want of a quorum afterwards, only means "not now".
    pub async fn change_members(&self, action: change_members_request::Action) {
        let request = &ChangeMembersRequest { action: Some(action) };
        while let Err(error) =
            self.client.call_waiting(|mut stub| async move { stub.change_members(request.clone()).await }).await
        {
            tracing::info!(%error, "the change of members is refused");
            sleep(LOOK_AGAIN).await;
        }
    }

    pub async fn lend(&self, node: Host, for_ms: u64) -> Result<()> {
        self.change_loan(node.name(), LoanChange::Lend("other".into())).await?;
        sleep(Duration::from_millis(for_ms)).await;
        self.change_loan(node.name(), LoanChange::Reclaim(None)).await
    }

    async fn change_loan(&self, node: &str, change: LoanChange) -> Result<()> {
        let request = &ChangeLoansRequest { nodes: vec![node.into()], action: write(change), force: false };
        Ok(self.client.call(|mut stub| async move { stub.change_loans(request.clone()).await }).await.map(drop)?)
    }

    /// A call that was delayed may lend a node after it was reclaimed. Returns whether any has a loan.
    async fn reclaim_all(&self) -> Result<bool> {
        let list = self.client.call(|mut stub| async move { stub.list_nodes(ListNodesRequest::default()).await });
        let nodes: Vec<Node> = read(list.await?.into_inner().nodes)?;
        for node in nodes.iter().filter(|node| node.state() == "lent") {
            self.change_loan(&node.name, LoanChange::Reclaim(None)).await?;
        }
        Ok(nodes.iter().any(|node| node.loan.is_some()))
    }

    pub async fn leader(&self) -> Option<String> {
        self.client
            .stub()
            .get_cluster_status(ClusterStatusRequest {})
            .await
            .ok()
            .map(|status| status.into_inner().leader)
    }

    /// Plays a faulty scheduler: it puts a waiting job on a node's first CPU, whoever has that.
    pub async fn misplace_a_job(&self, controller: &Credentials) -> Result<()> {
        let queue = self.list(Vec::new(), None).await?;
        let running = queue.iter().flat_map(Job::shares).next();
        let (Some(job), Some(share)) = (queue.iter().find(|job| job.state == JobState::Pending), running) else {
            return Ok(());
        };
        let (shares, licences) = (vec![share.clone()], Default::default());
        let start = Start {
            job: job.id,
            attempt: job.restarts,
            index: job.indices().first(),
            allocation: Allocation { licences, ..Allocation::new("main", Moment::EPOCH, shares) },
            cut_to: None,
            request_hash: rota_state::request_hash(&job.spec.request),
            time_limit: None,
            overdue_from: None,
        };
        let plan = Command::from(Action::Plan(Plan { starts: vec![start], ..Plan::default() })).encode();
        for member in controller.controllers() {
            let mut stub = PeersClient::new(controller.controller_channel(&member)?);
            let Ok(described) = stub.describe(routed(0, Done {})).await else { continue };
            let entry = log::LogEntry { time_ms: 0, commands: vec![plan.clone()] };
            drop(stub.forward(routed(described.get_ref().id, entry)).await);
        }
        Ok(())
    }

    pub async fn await_the_end(self) -> Result<()> {
        loop {
            while self.reclaim_all().await?
                || !self.list(Vec::new(), None).await?.is_empty()
                || self.checker.is_anything_running()
            {
                sleep(LOOK_AGAIN).await;
            }
            let audits =
                self.client.call(|mut stub| async move { stub.verify(Done {}).await }).await?.into_inner().audits;
            let history = self.list(Vec::new(), Some(Moment::EPOCH)).await?;
            // A submission that was given up may still arrive, and a controller may be catching up.
            if history.iter().all(|job| job.state.has_ended()) && audits.iter().all(|it| !it.state_digest.is_empty()) {
                return self.checker.judge_end(&history, &audits);
            }
        }
    }
}

fn routed<T>(id: u64, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("rota-route", format!("{id}>{id}").parse().unwrap());
    request
}

fn random_job(name: String, previous: Option<JobId>) -> JobSpec {
    let partition = pick(&["main", "main", "main", "main", "low", "scavenge", "spot", "pause", "pause"]);
    // Jobs that give way must be in the way: they are long and wide. One that is suspended keeps its memory.
    let gives_way = !["main", "low"].contains(&partition);
    let (cpus_per_task, is_long) = if gives_way { (pick(&[2, 3]), !one_in(3)) } else { (pick(&[1, 1, 2]), one_in(12)) };
    let group = TaskGroup { min_nodes: pick(&[1, 1, 1, 2]), cpus_per_task, ..TaskGroup::default() };
    let mut demands = vec![Demand::new("memory", if partition == "pause" { 1 } else { within(1..6) }, Scope::Node)];
    demands.extend(one_in(5).then(|| Demand::new("gpu", 1, Scope::Node)));
    demands.extend(one_in(3).then(|| Demand::new("matlab", 1, Scope::Job)));
    let partitions = vec![partition.into()];
    let after =
        |job| Dependencies { conditions: vec![Condition { job, ..Condition::default() }], ..Default::default() };
    JobSpec {
        name,
        request: Request { groups: vec![group], demands, partitions, ..Request::default() },
        comment: if is_long { within(1000..4000) } else { within(0..300) }.to_string(),
        requeue: if one_in(4) { Requeue::OnNodeFailure } else { Requeue::OnRequest },
        array: one_in(6)
            .then(|| ArraySpec { ranges: vec![IndexRange { first: 1, last: 3, step: 1 }], throttle: pick(&[0, 2]) }),
        dependencies: previous.filter(|_| one_in(6)).map(after),
        ..JobSpec::default()
    }
}
