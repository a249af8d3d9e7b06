//! A job, an array or one of its tasks as PBS sees it: its id, its state's letter and its attributes.

use rota_dialects::dependency;
use rota_dialects::time::hours_clock;
use rota_proto::indices::Indices;
use rota_proto::request::{GPU, MEMORY};
use rota_proto::{Arrangement, Dialect, Hold, Job, JobKind, JobRef, JobState, Reason, Share, TaskGroup};
use serde_json::{Value, json};

use super::{kibibytes, size};
use crate::cluster::family;
use crate::facts::{JobFacts, Stream, cpu_ms};
use crate::qsub::Server;
use crate::{clock, native, users};

#[derive(Clone)]
pub struct ListedJob {
    /// For an array as a whole, the first of its records that is least far along.
    pub job: Job,
    pub state: char,
    /// Set for an array as a whole: how many of its tasks wait, run, are ending and have ended.
    counts: Option<[u64; 4]>,
}

impl ListedJob {
    /// An array is one entry, unless `unfold` is set or `named` picks tasks of it. Then it has one for each of its
    /// records, which `each_task` unfolds while they are printed.
    pub fn all(mut jobs: Vec<Job>, dialect: Dialect, unfold: bool, named: &[JobRef]) -> Vec<Self> {
        jobs.sort_by_cached_key(|job| (family(job), job.indices().first()));
        let single = |job: Job| Self { state: letter(&job, dialect), job, counts: None };
        let mut entries = Vec::new();
        for records in jobs.chunk_by(|a, b| family(a) == family(b)) {
            let id = family(&records[0]);
            let is_picked =
                |job: &JobRef| (job.id == id && !job.indices.is_empty()) || (job.id != id && job.id == records[0].id);
            let is_whole = records[0].array.is_some() && !named.iter().any(is_picked);
            if is_whole && (!unfold || dialect == Dialect::PbsPro) {
                entries.push(Self::array(records, dialect));
            }
            if unfold || !is_whole {
                entries.extend(records.iter().cloned().map(single));
            }
        }
        entries
    }

    pub fn each_task(&self) -> Box<dyn Iterator<Item = Self> + '_> {
        if self.counts.is_some() {
            return Box::new(std::iter::once(self.clone()));
        }
        Box::new(self.job.each_task().map(|job| Self { job, state: self.state, counts: None }))
    }

    fn array(records: &[Job], dialect: Dialect) -> Self {
        let stage = |job: &Job| (job.state as usize).min(JobState::Completed as usize);
        let mut counts = [0; 4];
        records.iter().for_each(|job| counts[stage(job)] += job.indices().len());
        let job = records.iter().min_by_key(|job| stage(job)).unwrap_or(&records[0]).clone();
        let submitted = job.spec().array.as_ref().and_then(|it| Indices::new(&it.indices).ok()).unwrap_or_default();
        counts[3] = counts[3].max(submitted.len().saturating_sub(counts[..3].iter().sum()));
        let state = match (counts, dialect) {
            ([0, 0, 0, _], Dialect::PbsPro) => 'F',
            ([_, 0, 0, 0], _) => letter(&job, dialect),
            (_, Dialect::PbsPro) => 'B',
            ([_, running, _, _], _) if running > 0 => 'R',
            _ => letter(&job, dialect),
        };
        Self { job, state, counts: Some(counts) }
    }

    pub fn is_of(&self, id: u64) -> bool {
        [self.job.id, family(&self.job)].contains(&id)
    }

    pub fn id(&self, server: &Server) -> String {
        let task = match self.job.array.as_ref().map(|part| part.index) {
            None => String::new(),
            Some(Some(index)) if self.counts.is_none() => format!("[{index}]"),
            Some(_) => "[]".into(),
        };
        format!("{}{task}.{}", family(&self.job), server.config.name)
    }

    pub fn has_started(&self) -> bool {
        self.job.allocation.is_some() && self.counts.is_none()
    }

    pub fn cpu_time(&self) -> String {
        hours_clock(cpu_ms(self.job.usage()) / 1000)
    }

    /// `n1/0-3+n2/0-3` in Torque, and `n1/0*4+n2/0*4` in PBS Pro.
    pub fn hosts(&self, dialect: Dialect) -> String {
        let host = |share: &Share| match dialect {
            Dialect::PbsPro => format!("{}/0*{}", share.node, share.cpus.len()),
            _ => format!("{}/{}", share.node, crate::facts::ranges(&share.cpus)),
        };
        self.job.allocation().shares.iter().map(host).collect::<Vec<_>>().join("+")
    }

    pub fn comment(&self) -> Option<String> {
        match (self.job.state(), native::reason(&self.job)) {
            (JobState::Pending, reason) if !reason.is_empty() => Some(format!("Not Running: {reason}")),
            _ => [&self.job.outcome().message, &self.job.spec().comment].into_iter().find(|it| !it.is_empty()).cloned(),
        }
    }

    pub fn attributes(&self, server: &Server) -> Value {
        let (job, is_pro) = (&self.job, server.dialect == Dialect::PbsPro);
        let (spec, launch, usage) = (job.spec(), job.spec().launch(), job.usage());
        let ran = self.has_started().then_some(());
        let path = |stream| format!("{}:{}", launch.submit_host, job.path(stream).display());
        let status = (job.state().has_ended() && ran.is_some()).then(|| match job.outcome() {
            outcome if outcome.signal != 0 => 256 + outcome.signal,
            outcome => outcome.exit_status().into(),
        });
        let conditions: Vec<_> = spec.dependencies().conditions.iter().map(dependency::write).collect();
        let indices =
            spec.array.as_ref().filter(|_| self.counts.is_some()).and_then(|it| Indices::new(&it.indices).ok());
        let index = job.array.as_ref().and_then(|part| part.index).filter(|_| self.counts.is_none());
        let counts = self.counts.map(|[q, r, e, x]| format!("Queued:{q} Running:{r} Exiting:{e} Expired:{x}"));
        let by_dialect = |pro, torque| if is_pro { pro } else { torque };
        json!({
            "Job_Name": spec.name,
            "Job_Owner": format!("{}@{}", job.user().name, launch.submit_host),
            "resources_used": ran.map(|()| json!({
                "cput": self.cpu_time(),
                "mem": kibibytes(usage.peak_memory_bytes),
                "ncpus": job.size().cpus,
                "walltime": hours_clock(job.elapsed_seconds()),
            })),
            "job_state": self.state,
            "queue": job.partitions().first(),
            "server": server.config.name,
            "Account_Name": Some(&spec.account).filter(|it| !it.is_empty()),
            "ctime": clock::ctime(job.submitted_ms),
            "depend": Some(conditions.join(",")).filter(|it| !it.is_empty()),
            "Error_Path": path(Stream::Err),
            "exec_host": ran.map(|()| self.hosts(server.dialect)),
            "exec_vnode": ran.filter(|()| is_pro).map(|()| vnodes(job)),
            "Execution_Time": clock::ctime(spec.begin_ms),
            "Hold_Types": match job.hold() { Hold::None => "n", Hold::User => "u", Hold::Administrator => "s" },
            "interactive": (spec.kind() != JobKind::Batch).then_some("True"),
            "Join_Path": if launch.stderr.is_empty() { "oe" } else { "n" },
            "mtime": clock::ctime(job.submitted_ms.max(job.started_ms()).max(job.ended_ms)),
            "Output_Path": path(Stream::Out),
            "Priority": spec.nice.saturating_neg(),
            "qtime": clock::ctime(job.submitted_ms),
            "Rerunable": if spec.requeue().covers_node_failure() { "True" } else { "False" },
            "Resource_List": resource_list(job, is_pro),
            by_dialect("stime", "start_time"): ran.and(clock::ctime(job.started_ms())),
            by_dialect("obittime", "comp_time"): ran.and(clock::ctime(job.ended_ms)),
            by_dialect("jobdir", "init_work_dir"): job.work_dir().to_string_lossy(),
            "Variable_List": json!(format!("PBS_O_WORKDIR={}", String::from_utf8_lossy(&launch.submit_dir))),
            "euser": job.user().name,
            "egroup": users::group_name(job.user().gid),
            "comment": self.comment(),
            "etime": clock::ctime(job.eligible_ms()),
            by_dialect("run_count", "start_count"): ran.map(|()| job.restarts + 1),
            by_dialect("Exit_status", "exit_status"): status,
            "array": indices.as_ref().map(|_| "True"),
            "array_state_count": counts.filter(|_| is_pro),
            by_dialect("array_indices_submitted", "job_array_request"): indices.map(|it| it.to_string()),
            by_dialect("array_index", "job_array_id"): index,
        })
    }
}

fn letter(job: &Job, dialect: Dialect) -> char {
    match (job.state(), job.reason()) {
        (JobState::Pending, _) if job.eligible_ms() == 0 => 'H',
        (JobState::Pending, Reason::BeginTime) => 'W',
        (JobState::Pending, _) => 'Q',
        (JobState::Running, _) => 'R',
        (JobState::Completing, _) => 'E',
        _ if dialect != Dialect::PbsPro => 'C',
        _ if job.array.is_some() => 'X',
        _ => 'F',
    }
}

fn vnodes(job: &Job) -> String {
    let each = job.allocation().shares.iter();
    let each = each.map(|it| format!("({}:ncpus={}:mem={})", it.node, it.cpus.len(), kibibytes(it.memory_bytes)));
    each.collect::<Vec<_>>().join("+")
}

fn resource_list(job: &Job, is_pro: bool) -> Value {
    let (request, asked) = (job.spec().request(), job.asked());
    let joined = |part: &dyn Fn(&TaskGroup) -> Option<String>| {
        Some(request.task_groups().iter().filter_map(part).collect::<Vec<_>>().join("+")).filter(|it| !it.is_empty())
    };
    let nodes = |it: &TaskGroup| {
        format!("{}:ppn={}", it.min_nodes.max(1), it.task_cpus() * u64::from(it.tasks_per_node.max(1)))
    };
    let chunk = |group: &TaskGroup| {
        let amounts = group.demands.iter().map(|it| match &*it.resource {
            MEMORY => format!(":mem={}", size(it.amount)),
            _ if it.is_gpu() => format!(":n{GPU}s={}", it.amount),
            name => format!(":{name}={}", it.amount),
        });
        let ranks = (group.ranks_per_task > 0).then(|| format!(":mpiprocs={}", group.ranks_per_task));
        format!("{}:ncpus={}{}", group.least_tasks(), group.task_cpus(), amounts.chain(ranks).collect::<String>())
    };
    let place = match request.arrangement() {
        Arrangement::Free => "free",
        Arrangement::Scatter => "scatter",
        Arrangement::Pack => "pack",
    };
    let per_task = request.demands.iter().find(|it| it.spelling.eq_ignore_ascii_case("pmem")).filter(|_| !is_pro);
    json!({
        "mem": asked.memory.map(size),
        "pmem": per_task.map(|demand| size(demand.amount)),
        "ncpus": asked.cpus,
        "ngpus": Some(asked.gpus).filter(|&gpus| gpus > 0),
        "nodect": asked.nodes,
        "nodes": joined(&|group| (!is_pro && group.tasks == 0).then(|| nodes(group))),
        "procs": joined(&|group| (!is_pro && group.tasks > 0).then(|| group.tasks.to_string())),
        "place": is_pro.then(|| format!("{place}{}", if request.exclusive { ":excl" } else { "" })),
        "select": joined(&|group| is_pro.then(|| chunk(group))),
        "walltime": job.time_limit().map(hours_clock),
    })
}
