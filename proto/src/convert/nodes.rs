//! Nodes and hosts, and what the leader and an agent tell each other.

use rota_model::*;

use super::causes::drop_facts;
use super::{Convert, Form, Malformed, read};
use crate::generated::{Done, change_loans_request, change_nodes_request, report};
use crate::{convert_enums, convert_message, convert_structs, generated as wire};

convert_structs! {
    Node = wire::Node {
        name, liveness, drain, facts, cpus, memory: memory_bytes, gpus, counters, features, partitions, used_cpus,
        used_memory: used_memory_bytes, used_gpus, used_counters, jobs, reservations, in_maintenance, loan, sharing,
        load, power, power_request, is_cloud, topology, tmp_disk: tmp_disk_bytes, weight,
    }
    NodeFacts = wire::NodeFacts {
        boot_id, cpus, memory: memory_bytes, confinement, address, version, min_level, max_level, hard_limits, hardware,
        awaits_health_check, unknown_users, has_reboot_hook, tmp_disk: tmp_disk_bytes, gpus,
    }
    Hardware = wire::Hardware { gpus, system_memory: system_memory_bytes, topology }
    Shortfall = wire::Shortfall {
        cpus, declared_cpus, memory: memory_bytes, declared_memory: declared_memory_bytes, gpus, declared_gpus,
    }
    NodeList = wire::NodeList { nodes, partitions, licences, reservations }
    Licence = wire::Licence { name, total, used }

    Loan = wire::Loan { borrower, phase, by, since: since_ms, number, problem, is_forced }
    Sharing = wire::Sharing { borrower, hold: hold_seconds, problem }
    LoanOrder = wire::LoanOrder { loan, sharing }
    LoanReport = wire::LoanReport { number, is_done, problem }

    HostId = wire::HostId { name, is_controller }
    Removal = wire::Removal { host, before: before_ms }
    Rotation = wire::Rotation { number, phase, old_authority, new_authority, without_silent_nodes, by }

    AttemptId = wire::AttemptId { job, attempt }
    Assignment = wire::Assignment {
        id, job, files, stop, signals, kill_wait: kill_wait_seconds, max_processes, origin, level, node_has_gpus, mpi,
        het_parts, container_runtime, gpu_sockets, gpu_kinds,
    }
    StopOrder = wire::Stop { why, requeue }
    NumberedSignal = wire::NumberedSignal { number, signal }
    Ended = wire::Ended { outcome, usage, limits, steps, fault, unstarted, requeue, launched: launched_ms }
    StepEnded = wire::StepEnded { step, outcome, usage }
}

convert_enums! {
    Liveness = wire::Liveness { Unknown, Up, Silent, Lost }
    Confinement = wire::Confinement { Subreaper, Cgroup }
    LoanPhase = wire::LoanPhase { Emptying, Opening, Lent, Closing }
    RotationPhase = wire::RotationPhase { Trusting, Issuing, Finished }
}

impl Convert<wire::Topology> for Topology {
    fn read(wire::Topology { sockets, cores_per_socket, threads_per_core }: wire::Topology) -> Result<Self, Malformed> {
        let topology = Self { sockets, cores_per_socket, threads_per_core };
        match topology.checked_cpus() {
            Some(..=config::MAX_CPUS_PER_NODE) => Ok(topology),
            _ => Err(Malformed::Has("a node with no CPUs, or with more than a node can have")),
        }
    }

    fn write(self, _: Form) -> wire::Topology {
        let Self { sockets, cores_per_socket, threads_per_core } = self;
        wire::Topology { sockets, cores_per_socket, threads_per_core }
    }
}

impl Convert<wire::Report> for Report {
    fn read(wire::Report { id, event }: wire::Report) -> Result<Self, Malformed> {
        Ok(match event.ok_or(Malformed::Missing("event"))? {
            report::Event::Started(started) => Self::Started(read(id)?, read(started.limits)?),
            report::Event::Ended(mut ended) => {
                let of_steps = ended.steps.iter_mut().flat_map(|step| &mut step.outcome);
                ended.outcome.iter_mut().chain(of_steps).for_each(drop_facts);
                Self::Ended(read(id)?, read(ended)?)
            }
            report::Event::StepEnded(mut ended) => {
                ended.outcome.iter_mut().for_each(drop_facts);
                Self::StepEnded(read(id)?, read(ended)?)
            }
            report::Event::Suspended(number) => Self::Suspended(read(id)?, number),
            report::Event::Fault(fault) => Self::Fault(fault),
        })
    }

    fn write(self, form: Form) -> wire::Report {
        let id = self.attempt().write(form);
        let event = match self {
            Self::Started(_, limits) => report::Event::Started(wire::Started { limits: limits.write(form) }),
            Self::Ended(_, ended) => report::Event::Ended(ended.write(form)),
            Self::StepEnded(_, ended) => report::Event::StepEnded(ended.write(form)),
            Self::Suspended(_, number) => report::Event::Suspended(number),
            Self::Fault(fault) => report::Event::Fault(fault),
        };
        wire::Report { id, event: Some(event) }
    }
}
convert_message!(Report = wire::Report);

impl Convert<change_nodes_request::Action> for NodeChange {
    fn read(action: change_nodes_request::Action) -> Result<Self, Malformed> {
        Ok(match action {
            change_nodes_request::Action::Drain(reason) => Self::Drain(reason),
            change_nodes_request::Action::Resume(_) => Self::Resume,
            change_nodes_request::Action::DeclareDead(_) => Self::DeclareDead,
            change_nodes_request::Action::Down(reason) => Self::Down(reason),
            change_nodes_request::Action::Power(request) => Self::Power(read(request)?),
            change_nodes_request::Action::CancelReboot(_) => Self::CancelReboot,
        })
    }

    fn write(self, form: Form) -> change_nodes_request::Action {
        match self {
            Self::Drain(reason) => change_nodes_request::Action::Drain(reason),
            Self::Resume => change_nodes_request::Action::Resume(Done {}),
            Self::DeclareDead => change_nodes_request::Action::DeclareDead(Done {}),
            Self::Down(reason) => change_nodes_request::Action::Down(reason),
            Self::Power(request) => change_nodes_request::Action::Power(request.write(form)),
            Self::CancelReboot => change_nodes_request::Action::CancelReboot(Done {}),
        }
    }
}
convert_message!(NodeChange = change_nodes_request::Action, Malformed::NoChange);

impl Convert<change_loans_request::Action> for LoanChange {
    fn read(action: change_loans_request::Action) -> Result<Self, Malformed> {
        Ok(match action {
            change_loans_request::Action::Lend(borrower) => Self::Lend(borrower),
            change_loans_request::Action::Reclaim(borrower) => Self::Reclaim(read(borrower)?),
            change_loans_request::Action::Share(sharing) => Self::Share(read(sharing)?),
        })
    }

    fn write(self, form: Form) -> change_loans_request::Action {
        match self {
            Self::Lend(borrower) => change_loans_request::Action::Lend(borrower),
            Self::Reclaim(borrower) => change_loans_request::Action::Reclaim(borrower.write(form)),
            Self::Share(sharing) => change_loans_request::Action::Share(sharing.write(form)),
        }
    }
}
convert_message!(LoanChange = change_loans_request::Action, Malformed::NoChange);
