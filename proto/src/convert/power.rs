//! Nodes that are switched off, started or rebooted.

use rota_model::{AfterReboot, Power, PowerConfig, PowerGoal, PowerGroup, PowerPhase, PowerRequest, Urgency};

use crate::{convert_enums, convert_optional_structs, convert_structs, generated as wire};

convert_structs! {
    Power = wire::Power { phase, since: since_ms, number, has_run, problem }
    PowerRequest = wire::PowerRequest { goal, urgency, reason, after_reboot, by, since: since_ms }
    PowerGroup = wire::PowerGroup {
        names, is_cloud, is_always_on, keep_on, idle_time: idle_time_seconds, stop_timeout: stop_timeout_seconds,
        start_timeout: start_timeout_seconds,
    }
}

convert_optional_structs! {
    PowerConfig = wire::PowerConfig {
        stop_program, start_program, fail_program, reboot_program, idle_time: idle_time_seconds,
        stop_timeout: stop_timeout_seconds, start_timeout: start_timeout_seconds, stop_rate, start_rate, groups,
    }
}

convert_enums! {
    PowerPhase = wire::PowerPhase { Off, Stopping, Starting, Failing, Rebooting }
    PowerGoal = wire::PowerGoal { Start, Stop, Reboot }
    Urgency = wire::Urgency { WhenIdle, Soon, Now }
    AfterReboot = wire::AfterReboot { AsBefore, Resume, Down }
}
