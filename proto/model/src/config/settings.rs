//! The cluster's settings, with their defaults.

use crate::units::MIB;
use crate::{Bytes, Mpi, Seconds};

macro_rules! settings {
    ($($(#[$doc:meta])* $field:ident: $kind:ty = $default:expr;)+) => {
        /// As the site has stated them.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Settings {
            $($(#[$doc])* pub $field: Option<$kind>,)+
            /// A job whose dependency can never be met stays queued.
            pub keep_unsatisfiable_jobs: bool,
            /// The leader runs it as `PROGRAM -s SUBJECT ADDRESS`.
            pub mail_program: Option<String>,
            /// A batch job that does not say otherwise runs again after its node has failed.
            pub requeue: Option<bool>,
            /// For a step that does not say.
            pub mpi: Mpi,
            /// On each node. It takes the options of `apptainer`.
            pub container_runtime: Option<String>,
        }

        /// Every numeric setting, as it applies.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct InForce {
            $(pub $field: $kind,)+
        }

        impl Settings {
            pub fn in_force(&self) -> InForce {
                InForce { $($field: self.$field.unwrap_or($default),)+ }
            }
        }
    };
}

settings! {
    /// How long a silent node keeps its jobs.
    node_timeout: Seconds = Seconds(300);
    /// From SIGTERM to SIGKILL.
    kill_wait: Seconds = Seconds(30);
    history: Seconds = Seconds::days(400);
    fair_share_half_life: Seconds = Seconds::days(7);
    /// How many of the blocked jobs that want the same nodes get a reservation.
    backfill_reservations: u64 = 2;
    max_jobs: u64 = 10_000_000;
    max_array_tasks: u64 = 10_000_000;
    max_script: Bytes = Bytes(4 * MIB);
    /// For each job and node, where there are cgroups.
    max_processes: u64 = 65_536;
    /// Log entries between two snapshots.
    snapshot_entries: u64 = 100_000;
    certificate_lifetime: Seconds = Seconds::days(365);
}
