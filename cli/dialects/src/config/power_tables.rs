//! `[power]` in `rota.toml`.

use rota_model::{PowerConfig, PowerGroup};

use super::keys::{PowerNodesTable, PowerTable};
use super::rota_toml::{conversions, stated};
use super::values::{Hosts, Time};

conversions!(PowerTable <=> PowerConfig:
    |table| Self {
        stop_program: table.stop_program.and_then(stated),
        start_program: table.start_program.and_then(stated),
        fail_program: table.fail_program.and_then(stated),
        reboot_program: table.reboot_program.and_then(stated),
        idle_time: table.idle_time.map(|it| it.0),
        stop_timeout: table.stop_timeout.map(|it| it.0),
        start_timeout: table.start_timeout.map(|it| it.0),
        stop_rate: table.stop_rate,
        start_rate: table.start_rate,
        groups: table.nodes.into_iter().flatten().map(Into::into).collect(),
    },
    |power| Self {
        stop_program: power.stop_program,
        start_program: power.start_program,
        fail_program: power.fail_program,
        reboot_program: power.reboot_program,
        idle_time: power.idle_time.map(Time),
        stop_timeout: power.stop_timeout.map(Time),
        start_timeout: power.start_timeout.map(Time),
        stop_rate: power.stop_rate,
        start_rate: power.start_rate,
        nodes: stated(power.groups).map(|groups| groups.into_iter().map(Into::into).collect()),
    },
);

conversions!(PowerNodesTable <=> PowerGroup:
    |table| Self {
        names: table.names.0,
        is_cloud: table.cloud.unwrap_or(false),
        is_always_on: table.always_on.unwrap_or(false),
        keep_on: table.keep_on.unwrap_or(0),
        idle_time: table.idle_time.map(|it| it.0),
        stop_timeout: table.stop_timeout.map(|it| it.0),
        start_timeout: table.start_timeout.map(|it| it.0),
    },
    |group| Self {
        names: Hosts(group.names),
        cloud: stated(group.is_cloud),
        always_on: stated(group.is_always_on),
        keep_on: stated(group.keep_on),
        idle_time: group.idle_time.map(Time),
        stop_timeout: group.stop_timeout.map(Time),
        start_timeout: group.start_timeout.map(Time),
    },
);
