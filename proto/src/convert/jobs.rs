//! Jobs: what is asked for, what is given, and the changes to them.

use rota_model::*;

use super::causes::drop_facts;
use super::{Convert, Form, Malformed, read};
use crate::generated::job_change::Action;
use crate::generated::{Done, log};
use crate::{convert_enums, convert_message, convert_optional_structs, convert_structs, generated as wire};

convert_structs! {
    User = wire::User { uid, gid, groups, name }
    UserAccount = wire::Account { user, home, shell }
    Caller = log::Caller { user, is_administrator, origin, rights }
    JobSpec = wire::JobSpec {
        name, request or default, launch or default, kind, account, comment, nice, begin: begin_ms, hold, requeue,
        dependencies, array, warning, mail, qos, wckey, extra, timetable,
    }
    Timetable = wire::Timetable { times, zone, line }
    Request = wire::Request {
        groups, demands, partitions, required_nodes, excluded_nodes, time_limit: time_limit_seconds, reservation,
        exclusive, arrangement, time_follows_partition, min_cpus_per_node, cpus_per_gpu, min_time: min_time_seconds,
        terms, deadline: deadline_ms, layout,
    }
    TaskGroup = wire::TaskGroup {
        tasks, max_tasks, cpus_per_task, min_nodes, max_nodes, tasks_per_node, features, demands, hosts, spread,
        ranks_per_task, threads_per_rank, tasks_per_gpu, cpus_per_task_is_implied, tasks_per_node_is_implied,
    }
    Demand = wire::Demand {
        resource, amount, scope, whole_node, spelling, is_default, amount_per_gpu, amount_is_implied,
    }
    Launch = wire::Launch {
        dialect, command, arguments, work_dir, submit_dir, submit_host, stdin, stdout, stderr, stdout_in_directory,
        stderr_in_directory, append, umask, limits, shell, login_environment, parallel_environment, keeps_tmp_dir,
        notifies, container, submit_line,
    }
    Container = wire::Container {
        image, name, mounts, work_dir, variables, mounts_home, is_writable, appears_as_root, runs_entrypoint,
    }
    Mount = wire::Mount { source, target, is_read_only }
    HetPart = wire::HetPart { leader, offset, count }
    ProcessLimit = wire::ProcessLimit { name, soft, propagate }
    AppliedLimit = wire::AppliedLimit { name, soft, origin }
    Dependencies = wire::Dependencies { conditions, any, keep_if_unsatisfiable }
    Condition = wire::Condition { kind, job, index, in_submission, delay: delay_seconds, state, after_any_outcome }
    ArraySpec = wire::ArraySpec { ranges: indices, throttle }
    ArrayOutline = wire::ArrayOutline { first, last, count }
    IndexRange = wire::IndexRange { first, last, step }
    WarningSignal = wire::WarningSignal { signal, before: seconds_before, target }
    Mail = wire::Mail { to, on_begin, on_end, on_fail, on_requeue, per_task }

    Job = wire::Job {
        id, user, spec, state, hold, hold_cause, reason, submitted: submitted_ms, restarts, allocation, outcome,
        ended: ended_ms, was_requeued, array, outline, steps, usage, limits, expected_start: expected_start_ms, priority,
        place_in_line, turns, limit, factors, suspension, suspended: suspended_ms, preempted, dropped_conditions,
    }
    Failures = log::Failures { first, count }
    Suspension = wire::Suspension { number, since: since_ms, by }
    Preempted = wire::Preempted { job, user, at: at_ms }
    Turn = wire::Turn { index, place, start: start_ms }
    Usage = wire::Usage {
        peak_memory: peak_memory_bytes, user_cpu: user_cpu_ms, system_cpu: system_cpu_ms,
        peak_task_memory: peak_task_memory_bytes, gpu_busy: gpu_busy_ms, gpu_measured: gpu_measured_ms,
        peak_gpu_memory: peak_gpu_memory_bytes,
    }
    Allocation = wire::Allocation { partition, started: started_ms, shares, licences, typed_gpus, billing }
    Share = wire::Share {
        node, boot_id, tasks, cpus, gpus, memory: memory_bytes, counters, topology, jobs_per_cpu, is_for_one_user,
    }
    Step = wire::Step {
        id, name, state, shares, cpus_per_task, overlap, origin, started: started_ms, ended: ended_ms, outcome, usage,
        threads_per_core,
    }
    StepShare = wire::StepShare { node, address, ranks, cpus, gpus, memory: memory_bytes, ended }
    StepRequest = wire::StepRequest {
        name, tasks, min_nodes, max_nodes, tasks_per_node, cpus_per_task, required_nodes, excluded_nodes, demands,
        distribution, overlap, exact, overcommit, cpus_per_gpu, threads_per_core, tasks_per_core,
    }
    JobFiles = wire::JobFiles { script, environment }
    JobProgress = wire::JobProgress { position, state, outcome, job, addresses, array_size }
    Explanation = wire::Explanation { job, cause, details, remedies }

    JobRef = wire::JobRef { id, indices }
    JobUpdate = wire::JobUpdate {
        name, comment, account, nice, begin: begin_ms, requeue, throttle, dependencies, mail, request,
        time_limit: time_limit_seconds, stdout, stderr, qos, priority, top, min_time: min_time_seconds,
    }
    RequeueJob = wire::RequeueJob { hold }
    Signal = wire::Signal { number, target, step }
}

convert_optional_structs! {
    Rights = log::Rights { is_operator, coordinates, groups }
    JobTerms = wire::JobTerms { qos, groups, priority, topped: topped_ms, het_part }
    Layout = wire::Layout {
        min_sockets, min_cores_per_socket, min_tmp_disk: min_tmp_disk_bytes, threads_per_core, tasks_per_core,
        tasks_per_socket, spreads_over_sockets, gpus_per_socket, needs_cores_near_gpus, overcommit, company,
        preferred_features, max_switches, switch_wait: switch_wait_seconds,
    }
}

convert_enums! {
    JobKind = wire::JobKind { Batch, Interactive, Standing }
    Requeue = wire::Requeue { OnRequest, Never, OnNodeFailure, AfterNodeFailure }
    Arrangement = wire::Arrangement { Free, Scatter, Pack }
    Company = wire::Company { OnItsNodes, OfItsOwner, OnItsCpus }
    Scope = wire::Scope { Job, Node, Task, Cpu }
    Dialect = wire::Dialect { Slurm, Torque, PbsPro, GridEngine }
    LimitOrigin = wire::LimitOrigin { Node, NodeHard, Submission, Propagated }
    ConditionKind = wire::ConditionKind { AfterAny, After, AfterOk, AfterNotOk, AfterCorresponding, Singleton }
    ConditionState = wire::ConditionState { Open, Met, Failed }
    SignalTarget = wire::SignalTarget { Steps, Script, All }
    Distribution = wire::Distribution { Block, Cyclic, Arbitrary }
    JobState = wire::JobState {
        Pending, Running, Completing, Completed, Failed, Cancelled, Timeout, OutOfMemory, NodeFail, Suspended, Preempted,
        Deadline,
    }
    Hold = wire::Hold { None, User, Administrator }
    HoldCause = wire::HoldCause { Request, Restore, ExitCode }
    Reason = wire::Reason {
        None, Resources, Priority, Dependency, DependencyNeverSatisfied, HeldByUser, HeldByAdministrator, BeginTime,
        ArrayThrottle, Licences, PartitionDown, NodesUnavailable, Reservation, UserLimit, AccountLimit, EarlierAttempt,
        Impossible, HeldAfterRestore, QosLimit, PartitionLimit, InvalidAccount, InvalidQos, UserNotAllowed,
        AccountNotAllowed, QosNotAllowed,
    }
}

impl Convert<wire::ArrayPart> for ArrayPart {
    fn read(wire::ArrayPart { array_id, index, indices }: wire::ArrayPart) -> Result<Self, Malformed> {
        let tasks = match index {
            Some(index) => ArrayTasks::One(index),
            None => ArrayTasks::Group(read(indices)?),
        };
        Ok(Self { array_id: JobId(array_id), tasks })
    }

    fn write(self, form: Form) -> wire::ArrayPart {
        let (index, indices) = match self.tasks {
            ArrayTasks::One(index) => (Some(index), Vec::new()),
            ArrayTasks::Group(indices) => (None, indices.write(form)),
        };
        wire::ArrayPart { array_id: self.array_id.0, index, indices }
    }
}
convert_message!(ArrayPart = wire::ArrayPart);

impl Convert<log::Family> for ArraySummary {
    fn read(wire: log::Family) -> Result<Self, Malformed> {
        let log::Family {
            id,
            name,
            uid,
            outcome,
            started_ms,
            indices,
            failed_tasks,
            failed_ranges,
            failures,
            throttle,
            has_ended_before,
        } = wire;
        Ok(Self {
            id: JobId(id),
            name,
            owner: Uid(uid),
            outcome: read(outcome)?,
            started: read(started_ms)?,
            indices: read(indices)?,
            failed_tasks: failed_tasks.into_iter().collect(),
            failed_groups: failed_ranges
                .into_iter()
                .map(|group| Indices::read(group.indices))
                .collect::<Result<_, _>>()?,
            failures: read(failures)?,
            throttle,
            has_ended_before,
        })
    }

    fn write(self, form: Form) -> log::Family {
        let Self {
            id,
            name,
            owner,
            outcome,
            started,
            indices,
            failed_tasks,
            failed_groups,
            failures,
            throttle,
            has_ended_before,
        } = self;
        let group = |indices: Indices| wire::ArraySpec { indices: indices.write(form), throttle: 0 };
        log::Family {
            id: id.0,
            name,
            uid: owner.0,
            outcome: outcome.write(form),
            started_ms: started.write(form),
            indices: indices.write(form),
            failed_tasks: failed_tasks.into_iter().collect(),
            failed_ranges: failed_groups.into_iter().map(group).collect(),
            failures: failures.write(form),
            throttle,
            has_ended_before,
        }
    }
}
convert_message!(ArraySummary = log::Family);

impl Convert<wire::JobChange> for JobChange {
    fn read(wire: wire::JobChange) -> Result<Self, Malformed> {
        Ok(match wire.action.ok_or(Malformed::NoChange)? {
            Action::Cancel(_) => Self::Cancel,
            Action::Hold(_) => Self::Hold,
            Action::Release(_) => Self::Release,
            Action::Suspend(_) => Self::Suspend,
            Action::Resume(_) => Self::Resume,
            Action::Requeue(requeue) => Self::Requeue(read(requeue)?),
            Action::Signal(signal) => Self::Signal(read(signal)?),
            Action::Update(update) => Self::Update(Box::new(read(update)?)),
            Action::CancelStep(step) => Self::CancelStep(step),
            Action::Finish(mut outcome) => {
                drop_facts(&mut outcome);
                Self::Finish(read(outcome)?)
            }
        })
    }

    fn write(self, form: Form) -> wire::JobChange {
        let action = match self {
            Self::Cancel => Action::Cancel(Done {}),
            Self::Hold => Action::Hold(Done {}),
            Self::Release => Action::Release(Done {}),
            Self::Suspend => Action::Suspend(Done {}),
            Self::Resume => Action::Resume(Done {}),
            Self::Requeue(requeue) => Action::Requeue(requeue.write(form)),
            Self::Signal(signal) => Action::Signal(signal.write(form)),
            Self::Update(update) => Action::Update((*update).write(form)),
            Self::CancelStep(step) => Action::CancelStep(step),
            Self::Finish(outcome) => Action::Finish(outcome.write(form)),
        };
        wire::JobChange { action: Some(action) }
    }
}
convert_message!(JobChange = wire::JobChange, Malformed::NoChange);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absent_user_is_an_error_and_not_root() {
        assert_eq!(Caller::try_from(log::Caller::default()), Err(Malformed::Missing("User")));
        let job = wire::Job { spec: Some(wire::JobSpec::default()), ..wire::Job::default() };
        assert_eq!(Job::try_from(job), Err(Malformed::Missing("User")));
    }

    #[test]
    fn a_huge_cpu_number_is_refused_before_it_takes_memory() {
        assert!(Share::try_from(wire::Share { cpus: vec![u32::MAX], ..wire::Share::default() }).is_err());
    }
}

/// What the commands of release 0.2 send for a state that no job is ever in.
const UNKNOWN_STATE: i32 = -1;

/// Elsewhere an unknown state reads as pending, which here would list or cancel the wrong jobs.
impl Convert<wire::JobFilter> for JobFilter {
    fn read(filter: wire::JobFilter) -> Result<Self, Malformed> {
        let wire::JobFilter { jobs, uids, names, partitions, accounts, states, nodes, reservations, qos } = filter;
        let (known, unknown): (Vec<_>, Vec<_>) =
            states.into_iter().partition(|&state| wire::JobState::try_from(state).is_ok());
        Ok(Self {
            jobs: read(jobs)?,
            uids: read(uids)?,
            names,
            partitions: read(partitions)?,
            accounts: read(accounts)?,
            states: read(known)?,
            has_unknown_state: !unknown.is_empty(),
            nodes,
            reservations,
            qos,
        })
    }

    fn write(self, form: Form) -> wire::JobFilter {
        let Self { jobs, uids, names, partitions, accounts, states, has_unknown_state, nodes, reservations, qos } =
            self;
        let mut states: Vec<i32> = states.write(form);
        states.extend(has_unknown_state.then_some(UNKNOWN_STATE));
        let (jobs, uids) = (jobs.write(form), uids.write(form));
        let (partitions, accounts) = (partitions.write(form), accounts.write(form));
        wire::JobFilter { jobs, uids, names, partitions, accounts, states, nodes, reservations, qos }
    }
}
convert_message!(JobFilter = wire::JobFilter);
