//! The configuration, and reservations.

use rota_model::*;

use super::directory::Written;
use super::{Convert, Form, Malformed, read};
use crate::generated::change_reservation_request::Action;
use crate::{convert_enums, convert_message, convert_optional_structs, convert_structs, generated as wire};

convert_structs! {
    NodeGroup = wire::NodeGroup {
        names, cpus, memory: memory_bytes, features, gpus, counters, drain, sockets, threads_per_core,
        tmp_disk: tmp_disk_bytes, system_cores, system_cpus, weight,
    }
    Switch = wire::Switch { name, nodes, switches }
    Partition = wire::Partition {
        name, nodes, all_nodes, is_default, state, default_time: default_time_seconds, max_time: max_time_seconds,
        max_nodes, default_memory, exclusive, ignores_memory, policy,
    }
    Settings = wire::Settings {
        node_timeout: node_timeout_seconds, kill_wait: kill_wait_seconds, history: history_seconds,
        fair_share_half_life: fair_share_half_life_seconds, backfill_reservations, max_jobs, max_array_tasks,
        max_script: max_script_bytes, max_processes, snapshot_entries, keep_unsatisfiable_jobs, mail_program,
        certificate_lifetime: certificate_lifetime_seconds, requeue, mpi, container_runtime,
    }
    Qsub = wire::Qsub { dialect, environments, resources }
    ParallelEnvironment = wire::ParallelEnvironment { rule, slots_per_host, scopes }
    SiteResource = wire::SiteResource { means, scope }
    ConfigRevision = wire::ConfigRevision { revision, applied: applied_ms, by }
    Reservation = wire::Reservation {
        name, nodes, start: start_ms, end: end_ms, users, accounts, maintenance, cpus_per_node, repetition,
    }
    Repetition = wire::Repetition { recurrence, utc_offset: utc_offset_seconds }
}

convert_optional_structs! {
    Network = wire::Network { switches, block_size, max_wait: max_wait_seconds }
}

convert_enums! {
    Recurrence = wire::Recurrence { Hourly, Daily, Weekly, Weekday, Weekend }
    PartitionState = wire::PartitionState { Up, Down, Drain, Inactive }
    Mpi = wire::Mpi { Auto, None, Pmi, Pmix }
    SlotRule = wire::SlotRule { FillUp, OneHost, RoundRobin, Fixed }
}

impl Convert<wire::Config> for Config {
    fn read(wire: wire::Config) -> Result<Self, Malformed> {
        Ok(Self {
            name: wire.name,
            nodes: read(wire.nodes)?,
            partitions: read(wire.partitions)?,
            network: read(wire.network)?,
            licences: wire.licences,
            administrators: wire.administrators,
            default_memory: read(wire.default_memory)?,
            directory: read(Written { users: wire.users, accounts: wire.accounts, directory: wire.directory })?,
            policy: read(wire.policy)?,
            settings: read(wire.settings.unwrap_or_default())?,
            qsub: read(wire.qsub.unwrap_or_default())?,
            power: read(wire.power)?,
        })
    }

    fn write(self, form: Form) -> wire::Config {
        let Written { users, accounts, directory } = self.directory.write(form);
        wire::Config {
            name: self.name,
            nodes: self.nodes.write(form),
            partitions: self.partitions.write(form),
            network: self.network.write(form),
            licences: self.licences,
            administrators: self.administrators,
            default_memory: self.default_memory.write(form),
            users,
            accounts,
            directory,
            policy: self.policy.write(form),
            settings: self.settings.write(form),
            qsub: self.qsub.write(form),
            power: self.power.write(form),
        }
    }
}
convert_message!(Config = wire::Config);

impl Convert<wire::ChangeReservationRequest> for ReservationChange {
    fn read(wire: wire::ChangeReservationRequest) -> Result<Self, Malformed> {
        Ok(match wire.action.ok_or(Malformed::NoChange)? {
            Action::Create(reservation) => Self::Create(read(reservation)?),
            Action::Update(reservation) => Self::Update(read(reservation)?),
            Action::Delete(name) => Self::Delete(name),
        })
    }

    fn write(self, form: Form) -> wire::ChangeReservationRequest {
        let action = match self {
            Self::Create(reservation) => Action::Create(reservation.write(form)),
            Self::Update(reservation) => Action::Update(reservation.write(form)),
            Self::Delete(name) => Action::Delete(name),
        };
        wire::ChangeReservationRequest { action: Some(action) }
    }
}
convert_message!(ReservationChange = wire::ChangeReservationRequest, Malformed::NoChange);
