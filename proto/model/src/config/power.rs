//! How the site switches nodes off and starts them.

use std::collections::BTreeSet;

use crate::{Bytes, Config, PowerPhase, Seconds};

const LONGEST_TIME: Seconds = Seconds::days(3650);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PowerConfig {
    /// The leader runs each as `PROGRAM HOSTLIST`.
    pub stop_program: Option<String>,
    pub start_program: Option<String>,
    pub fail_program: Option<String>,
    /// Without it, each node's agent runs its hook.
    pub reboot_program: Option<String>,
    /// Without it, only the groups that state one are switched off unasked.
    pub idle_time: Option<Seconds>,
    pub stop_timeout: Option<Seconds>,
    pub start_timeout: Option<Seconds>,
    /// In nodes a minute. 0 is no limit.
    pub stop_rate: Option<u32>,
    pub start_rate: Option<u32>,
    pub groups: Vec<PowerGroup>,
}

/// Nodes with rules of their own. For a node in several groups, the longest time counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PowerGroup {
    pub names: Vec<String>,
    /// They exist only while they are on, and so begin as switched off.
    pub is_cloud: bool,
    pub is_always_on: bool,
    /// So many of them that are in service are not switched off.
    pub keep_on: u32,
    pub idle_time: Option<Seconds>,
    pub stop_timeout: Option<Seconds>,
    pub start_timeout: Option<Seconds>,
}

impl PowerConfig {
    pub const STOP_TIMEOUT: Seconds = Seconds(30);
    pub const START_TIMEOUT: Seconds = Seconds(600);
    pub const STOP_RATE: u32 = 60;
    pub const START_RATE: u32 = 300;

    pub fn program_for(&self, phase: PowerPhase) -> Option<&String> {
        match phase {
            PowerPhase::Rebooting => self.reboot_program.as_ref(),
            PowerPhase::Starting => self.start_program.as_ref(),
            PowerPhase::Stopping => self.stop_program.as_ref(),
            PowerPhase::Failing => self.fail_program.as_ref(),
            PowerPhase::Off => None,
        }
    }

    pub fn cloud_nodes(&self) -> impl Iterator<Item = &String> {
        self.groups.iter().filter(|group| group.is_cloud).flat_map(|group| &group.names)
    }
}

impl Config {
    pub(super) fn validate_power(&self, nodes: &BTreeSet<&str>) -> Result<(), String> {
        let power = &self.power;
        let programs = [&power.stop_program, &power.start_program, &power.fail_program, &power.reboot_program];
        if let Some(program) = programs.into_iter().flatten().find(|program| !program.starts_with('/')) {
            return Err(format!("{program:?} is not an absolute path"));
        }
        if power.start_program.is_none() && (power.stop_program.is_some() || power.cloud_nodes().next().is_some()) {
            return Err("nodes that are off need a start_program".into());
        }
        let of_groups = power.groups.iter().map(|it| [it.idle_time, it.stop_timeout, it.start_timeout]);
        for times in of_groups.chain([[power.idle_time, power.stop_timeout, power.start_timeout]]) {
            if times.iter().any(|&time| time > Some(LONGEST_TIME)) || times[2] == Some(Seconds(0)) {
                return Err(format!("a time is at most {LONGEST_TIME}, and a start_timeout is not 0"));
            }
            if times[0].is_some() && power.stop_program.is_none() {
                return Err("an idle_time needs a stop_program".into());
            }
        }
        if let Some(name) = power.groups.iter().flat_map(|it| &it.names).find(|name| !nodes.contains(name.as_str())) {
            return Err(format!("there is no node {name:?}"));
        }
        let cloud: BTreeSet<_> = power.cloud_nodes().collect();
        let of_unknown_size = self.nodes.iter().filter(|group| group.cpus == 0 || group.memory == Bytes(0));
        match of_unknown_size.flat_map(|group| &group.names).find(|name| cloud.contains(name)) {
            Some(name) => Err(format!("the cloud node {name} needs cpus and memory, to be chosen before it exists")),
            None => Ok(()),
        }
    }
}
