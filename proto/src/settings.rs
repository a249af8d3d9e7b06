//! The cluster's numeric settings, with their defaults.

use crate::Settings;

macro_rules! defaults {
    ($($field:ident = $default:expr;)+) => {
        /// Every numeric setting, as it applies.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct InForce {
            $(pub $field: u64,)+
        }

        impl Settings {
            pub fn in_force(&self) -> InForce {
                InForce { $($field: self.$field.unwrap_or($default),)+ }
            }
        }
    };
}

const DAY: u64 = 86_400;

defaults! {
    node_timeout_seconds = 300;
    kill_wait_seconds = 30;
    history_seconds = 400 * DAY;
    fair_share_half_life_seconds = 7 * DAY;
    backfill_reservations = 8;
    max_jobs = 10_000_000;
    max_array_tasks = 10_000_000;
    max_script_bytes = 4 << 20;
    max_processes = 65_536;
    snapshot_entries = 100_000;
    certificate_lifetime_seconds = 365 * DAY;
}
