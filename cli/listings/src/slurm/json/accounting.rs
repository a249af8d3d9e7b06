//! The jobs and steps of `sacct`.

use std::rc::Rc;
use std::time::Duration;

use rota_model::policy::{Resource, Resources};
use rota_model::{Bytes, Hold, Job, Outcome};

use super::directory::ShortAssociation;
use super::jobs::{array_id, image, memory, path, text, throttle, waiting_tasks};
use super::number::{Exit, UNSET, ZERO, epoch, minutes, or_infinite, or_unset, set, time};
use super::replies::listed;
use super::shape::{NO_WORDS, shape};
use crate::facts::{JobFacts, Stream};
use crate::slurm::steps::JobStep;
use crate::slurm::{history, terms, tres};
use crate::users;

/// An amount of a resource.
pub struct Tres(pub Resource, pub u64);

listed!(Tres: "openapi_tres_resp", "TRES");
shape! { "tres" for Tres: |it, site|
    "type" => tres::type_and_name(&it.0, &site.config).0;
    "name" => tres::type_and_name(&it.0, &site.config).1;
    "id" => site.tres.iter().find(|known| known.0 == it.0).map_or(0, |known| known.1);
    "count" => it.1;
}

pub(super) fn amounts(resources: &Resources) -> Vec<Tres> {
    let counted = resources.iter().filter(|(resource, _)| *resource != Resource::Jobs);
    counted.map(|(resource, amount)| Tres(resource.clone(), amount / resource.parts())).collect()
}

shape! { "cpu_time" for Duration: |it, site|
    "seconds" => it.as_secs();
    "microseconds" => it.subsec_micros();
}

pub struct Accounted {
    job: Rc<Job>,
    steps: Vec<AccountedStep>,
}

impl Accounted {
    pub fn new(job: Rc<Job>, shows: impl Fn(&JobStep) -> bool) -> Self {
        Self { steps: JobStep::all_of(&job).filter(shows).map(AccountedStep).collect(), job }
    }
}

listed!(Accounted: "openapi_slurmdbd_jobs_resp", "jobs");
shape! { "job" for Accounted: |it, site|
    "job_id" => it.job.id.0;
    "name" => &it.job.spec.name;
    "state.current" => vec![history::state(&it.job)];
    "state.reason" => history::reason(&it.job);
    "exit_code" => Exit(history::exit_status(it.job.outcome.as_ref(), false));
    "derived_exit_code" => Exit(terms::exit_status(terms::worst_step(&it.job)));
    "kill_request_user" => canceller(&it.job, it.job.outcome.as_ref());
    "hold" => it.job.hold != Hold::None;
    "restart_cnt" => it.job.restarts;
    "user" => &it.job.user.name;
    "group" => users::group_name(it.job.user.gid);
    "cluster" => &site.config.name;
    "account" => it.job.spec.account_name();
    "association" => ShortAssociation { account: it.job.spec.account_name(), user: &it.job.user.name, partition: "" };
    "qos" => &it.job.spec.qos;
    "partition" => it.job.partitions().join(",");
    "reservation.name" => &it.job.spec.request.reservation;
    "wckey.wckey" => &it.job.spec.wckey;
    "priority" => set(terms::priority(&it.job));
    "comment.job" => &it.job.spec.comment;
    "comment.system" => it.job.message();
    "extra" => &it.job.spec.extra;
    "array.job_id" => array_id(&it.job);
    "array.task_id" => or_unset(it.job.index());
    "array.task" => waiting_tasks(&it.job);
    "array.limits.max.running.tasks" => throttle(&it.job);
    "het.job_id" => it.job.het_part().map_or(0, |part| part.leader.0);
    "het.job_offset" => or_unset(it.job.het_part().map(|part| part.offset));

    "time.submission" => epoch(it.job.submitted);
    "time.eligible" => epoch(it.job.eligible());
    "time.start" => epoch(it.job.started().or(it.job.ended));
    "time.end" => epoch(it.job.ended);
    "time.elapsed" => it.job.elapsed().0;
    "time.planned" => set(it.job.waited().0);
    "time.suspended" => it.job.time_spent_suspended().0;
    "time.limit" => or_infinite(minutes(it.job.time_limit()));
    "time.total" => it.job.used().cpu();
    "time.user" => it.job.used().user_cpu;
    "time.system" => it.job.used().system_cpu;

    "required.CPUs" => it.job.asked().cpus;
    "required.memory_per_cpu" => memory(&it.job, true);
    "required.memory_per_node" => memory(&it.job, false);
    "constraints" => &terms::group(&it.job).features;
    "licenses" => terms::licences(&it.job);
    "tres.requested" => amounts(&it.job.asked_resources());
    "tres.allocated" => it.job.allocation.as_ref().map(|it| amounts(&it.resources())).unwrap_or_default();
    "allocation_nodes" => it.job.shares().len();
    "nodes" => terms::or(&it.job.node_list(), "None assigned").to_owned();
    "steps" => &it.steps;

    "container" => image(&it.job);
    "working_directory" => it.job.work_dir().display().to_string();
    "stdin" => terms::or(&pattern(&it.job, &it.job.spec.launch.stdin), "/dev/null").to_owned();
    "stdout" => pattern(&it.job, &it.job.spec.launch.stdout);
    "stderr" => pattern(&it.job, &it.job.spec.launch.stderr);
    "stdin_expanded" => path(&it.job, Stream::In, site);
    "stdout_expanded" => path(&it.job, Stream::Out, site);
    "stderr_expanded" => path(&it.job, Stream::Err, site);
    "submit_line" => text(&it.job.spec.launch.submit_line);

    "block comment.administrator failed_node mcs.label qosreq script used_gres" => "";
    "flags wckey.flags" => NO_WORDS;
    "reservation.id" => 0;
}

fn pattern(job: &Job, pattern: &[u8]) -> String {
    if pattern.is_empty() { String::new() } else { job.work_dir().join(text(pattern)).display().to_string() }
}

fn canceller(job: &Job, outcome: Option<&Outcome>) -> String {
    match outcome.and_then(|outcome| outcome.cancelled_by) {
        Some(uid) if uid == job.user.uid => job.user.name.clone(),
        Some(uid) => users::name(uid),
        None => String::new(),
    }
}

struct AccountedStep(JobStep);

shape! { "step" for AccountedStep: |it, site|
    "step.id" => format!("{}.{}", it.0.job.id, it.0.id());
    "step.name" => &it.0.step.name;
    "state" => vec![it.0.step.state.name()];
    "exit_code" => Exit(history::exit_status(it.0.step.outcome.as_ref(), true));
    "kill_request_user" => canceller(&it.0.job, it.0.step.outcome.as_ref());
    "time.start" => time(it.0.step.started);
    "time.end" => time(it.0.step.ended);
    "time.elapsed" => it.0.elapsed().0;
    "time.suspended" => if it.0.is_batch { it.0.job.time_spent_suspended().0 } else { 0 };
    "time.total" => it.0.used().cpu();
    "time.user" => it.0.used().user_cpu;
    "time.system" => it.0.used().system_cpu;
    "nodes.count" => it.0.size().nodes;
    "nodes.range" => it.0.node_list();
    "nodes.list" => it.0.step.shares.iter().map(|share| &share.node).collect::<Vec<_>>();
    "tasks.count" => it.0.size().tasks;
    "tres.allocated" => amounts(&it.0.resources());
    // What Slurm calls requested here is what `sacct` prints as TRESUsageIn.
    "tres.requested.total" => used(it.0.used().cpu(), it.0.used().peak_memory);
    "tres.requested.max" => used(it.0.used().cpu(), it.0.used().largest_task());
    "tres.requested.average" => used(it.0.average_cpu(), it.0.average_task());

    "tres.requested.min tres.consumed.average tres.consumed.max tres.consumed.min tres.consumed.total"
        => Vec::<Tres>::new();
    "CPU.requested_frequency.max CPU.requested_frequency.min" => UNSET;
    "CPU.governor task.distribution" => "Unknown";
    "statistics.CPU.actual_frequency" => 0;
    "statistics.energy.consumed" => ZERO;
    "pid" => "";
}

/// In milliseconds and bytes.
fn used(cpu: Duration, memory: Bytes) -> Vec<Tres> {
    vec![Tres(Resource::Cpus, cpu.as_millis() as u64), Tres(Resource::Memory, memory.0)]
}
