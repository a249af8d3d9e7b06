//! What the filter is asked, and what it may answer. Sites rely on these names, so fields are only ever added.

use rota_model::request::{GPU, MEMORY};
use rota_model::text::printable;
use rota_model::{AccountName, Caller, Demand, JobId, JobKind, JobSpec, Refusal, Scope, Seconds, TimeLimit, User};
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
pub struct Question {
    action: &'static str,
    /// The job's owner.
    user: String,
    uid: u32,
    gids: Vec<u32>,
    /// Who asks.
    by: String,
    by_operator: bool,
    job: Job,
    /// These two are for an update.
    job_id: Option<u64>,
    before: Option<Job>,
}

#[derive(Serialize)]
struct Job {
    name: String,
    is_batch: bool,
    account: Option<String>,
    qos: Option<String>,
    partitions: Vec<String>,
    reservation: Option<String>,
    /// 0 is no limit.
    time_limit_seconds: Option<u64>,
    nice: i32,
    comment: String,
    wckey: String,
    extra: String,
    /// The least that it asks for in all.
    nodes: u64,
    tasks: u64,
    cpus: u64,
    gpus: u64,
    memory_bytes: Option<u64>,
    resources: Vec<Resource>,
    features: Vec<String>,
    required_nodes: Vec<String>,
    exclusive: bool,
    array_tasks: Option<u64>,
    command: String,
    work_dir: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Resource {
    name: String,
    /// `None` is all that each node has.
    amount: Option<u64>,
    #[serde(with = "ScopeName")]
    per: Scope,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Scope", rename_all = "lowercase")]
enum ScopeName {
    Job,
    Node,
    Task,
    Cpu,
}

/// A misspelt key must not let a job pass.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub(super) id: u64,
    refuse: Option<String>,
    message: Option<String>,
    set: Option<Box<Changes>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Changes {
    account: Option<String>,
    qos: Option<String>,
    partitions: Option<Vec<String>>,
    reservation: Option<String>,
    time_limit_seconds: Option<u64>,
    nice: Option<i32>,
    comment: Option<String>,
    hold: Option<bool>,
    exclusive: Option<bool>,
    /// These two are for each of its task groups.
    cpus_per_task: Option<u32>,
    features: Option<String>,
    /// Each replaces what the job asks of that resource.
    #[serde(default)]
    resources: Vec<Resource>,
}

impl Question {
    pub fn of_submission(caller: &Caller, spec: &JobSpec) -> Self {
        Self::new("submit", caller, &caller.user, spec)
    }

    pub fn of_update(caller: &Caller, id: JobId, owner: &User, before: &JobSpec, after: &JobSpec) -> Self {
        Self { job_id: Some(id.0), before: Some(Job::of(before)), ..Self::new("update", caller, owner, after) }
    }

    fn new(action: &'static str, caller: &Caller, owner: &User, spec: &JobSpec) -> Self {
        let others = owner.groups.iter().copied().filter(|&gid| gid != owner.gid);
        Self {
            action,
            user: owner.name.clone(),
            uid: owner.uid.0,
            gids: [owner.gid].into_iter().chain(others).collect(),
            by: caller.user.name.clone(),
            by_operator: caller.is_operator(),
            job: Job::of(spec),
            job_id: None,
            before: None,
        }
    }
}

impl Job {
    fn of(spec: &JobSpec) -> Self {
        let (request, least) = (&spec.request, spec.request.least());
        let stated = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let resource = |it: &Demand| Resource {
            name: it.resource.clone(),
            amount: (!it.whole_node).then_some(it.amount),
            per: it.scope,
        };
        Self {
            name: spec.name.clone(),
            is_batch: spec.kind == JobKind::Batch,
            account: stated(spec.account_name()),
            qos: stated(&spec.qos),
            partitions: request.partitions.iter().map(ToString::to_string).collect(),
            reservation: stated(&request.reservation),
            time_limit_seconds: (request.time_limit != TimeLimit::Unstated)
                .then(|| request.time_limit.length().unwrap_or_default().0),
            nice: spec.nice,
            comment: spec.comment.clone(),
            wckey: spec.wckey.clone(),
            extra: spec.extra.clone(),
            nodes: least.nodes,
            tasks: least.tasks,
            cpus: least.cpus,
            gpus: request.least_total(GPU).unwrap_or(0),
            memory_bytes: request.least_total(MEMORY),
            resources: request.all_demands().map(resource).collect(),
            features: request.groups.iter().filter_map(|group| stated(&group.features)).collect(),
            required_nodes: request.required_nodes.clone(),
            exclusive: request.exclusive,
            array_tasks: spec.array.as_ref().and_then(|array| Some(array.indices().ok()?.len())),
            command: String::from_utf8_lossy(&spec.launch.command).into(),
            work_dir: String::from_utf8_lossy(&spec.launch.work_dir).into(),
        }
    }
}

impl Answer {
    /// Gives the message for the user.
    pub fn apply_to(&self, spec: &mut JobSpec) -> Result<Option<String>, Refusal> {
        match self.refuse.as_deref() {
            Some("") => return Err(Refusal::forbidden("the site's submit filter refuses the job")),
            Some(why) => return Err(Refusal::forbidden(printable(why))),
            None => self.set.iter().for_each(|changes| changes.apply_to(spec)),
        }
        Ok(self.message.as_deref().filter(|message| !message.is_empty()).map(|message| printable(message).into()))
    }
}

impl Changes {
    fn apply_to(&self, spec: &mut JobSpec) {
        fn set<T>(field: &mut T, value: Option<T>) {
            value.into_iter().for_each(|value| *field = value);
        }
        set(&mut spec.account, self.account.as_deref().map(AccountName::new));
        set(&mut spec.qos, self.qos.clone());
        set(&mut spec.nice, self.nice);
        set(&mut spec.comment, self.comment.clone());
        set(&mut spec.hold, self.hold);

        let request = &mut spec.request;
        set(
            &mut request.partitions,
            self.partitions.as_ref().map(|all| all.iter().map(|name| name.as_str().into()).collect()),
        );
        set(&mut request.reservation, self.reservation.clone());
        set(&mut request.exclusive, self.exclusive);
        request.state_time_limit(self.time_limit_seconds.map_or(TimeLimit::Unstated, |it| TimeLimit::new(Seconds(it))));
        request.groups = request.task_groups().to_vec();
        let is_kept = |demand: &Demand| self.resources.iter().all(|resource| resource.name != demand.resource);
        for group in &mut request.groups {
            set(&mut group.cpus_per_task, self.cpus_per_task);
            group.cpus_per_task_is_implied &= self.cpus_per_task.is_none();
            set(&mut group.features, self.features.clone());
            group.demands.retain(is_kept);
        }
        request.demands.retain(is_kept);
        for Resource { name, amount, per } in self.resources.iter().filter(|resource| resource.amount != Some(0)) {
            request
                .demands
                .push(Demand { whole_node: amount.is_none(), ..Demand::new(name, amount.unwrap_or(0), *per) });
        }
    }
}
