//! The keys for power saving and reboots.

use anyhow::{Context, Result, ensure};
use rota_model::{Bytes, NodeGroup, Partition, PowerConfig, PowerGroup, Seconds, hostlist};

use super::syntax::{Keys, Pair};
use super::{Importer, Omission};
use crate::quantity::number;
use crate::spelling::items;
use crate::time;

/// Slurm's default, which is shorter than rota's.
const RESUME_TIMEOUT: Seconds = Seconds(60);

impl Importer {
    pub(super) fn note_cloud_nodes(&mut self, group: &NodeGroup, state: Option<Pair>) {
        let Some(state) = state.filter(|it| it.value.eq_ignore_ascii_case("cloud")) else { return };
        if group.cpus == 0 || group.memory == Bytes(0) {
            self.omissions.push(Omission::grave(&state, "a cloud node is started only if it has CPUs and RealMemory"));
        } else {
            self.cloud_nodes.extend(group.names.iter().cloned());
        }
    }

    /// Keys that have no effect without a program stay among the keys.
    pub(super) fn read_power(&mut self) -> Result<()> {
        let mut power = PowerConfig { reboot_program: self.take_reboot_program(), ..PowerConfig::default() };
        power.start_program = take_program(&mut self.cluster, "resumeprogram");
        if power.start_program.is_some() {
            let keys = &mut self.cluster;
            power.stop_program = take_program(keys, "suspendprogram");
            power.fail_program = take_program(keys, "resumefailprogram");
            (power.stop_rate, power.start_rate) = (keys.take("suspendrate", number)?, keys.take("resumerate", number)?);
            let times = take_times(keys, power.stop_program.is_some())?;
            (power.idle_time, power.stop_timeout) = (times.idle_time, times.stop_timeout);
            power.start_timeout = times.start_timeout.or(Some(RESUME_TIMEOUT));
            power.groups = self.take_power_groups(power.stop_program.is_some())?;
        } else if power.reboot_program.is_some() || self.hooks.programs.contains_key("reboot") {
            power.start_timeout = take_resume_timeout(&mut self.cluster)?;
        }
        self.config.power = power;
        Ok(())
    }

    /// Unless it is for the controller, it becomes the nodes' hook.
    fn take_reboot_program(&mut self) -> Option<String> {
        let parameters = self.cluster.get("slurmctldparameters").unwrap_or_default();
        if items(parameters).any(|it| it.eq_ignore_ascii_case("reboot_from_controller")) {
            return take_program(&mut self.cluster, "rebootprogram");
        }
        let program = self.cluster.remove("rebootprogram").filter(|pair| !pair.value.is_empty())?;
        self.hooks.programs.insert("reboot", vec![program.value]);
        None
    }

    fn take_power_groups(&mut self, can_stop: bool) -> Result<Vec<PowerGroup>> {
        let cloud = std::mem::take(&mut self.cloud_nodes);
        let mut groups = vec![PowerGroup { names: cloud, is_cloud: true, ..PowerGroup::default() }];
        let all: Vec<_> = self.config.node_names().cloned().collect();
        let members = |partition: &Partition| if partition.all_nodes { all.clone() } else { partition.nodes.clone() };
        for (partition, keys) in self.config.partitions.iter().zip(&mut self.partitions) {
            let times = take_times(keys, can_stop).with_context(|| format!("partition {}", partition.name))?;
            if times != PowerGroup::default() {
                groups.push(PowerGroup { names: members(partition), ..times });
            }
        }
        let of_partitions = |list: &str| {
            let named =
                items(list).map(|name| self.config.partition(name).with_context(|| format!("there is no {name}")));
            named.map(|partition| Ok(PowerGroup { names: members(partition?), ..always_on() })).collect()
        };
        groups.extend::<Vec<_>>(self.cluster.take("suspendexcparts", of_partitions)?.unwrap_or_default());
        for mut group in self.cluster.take("suspendexcnodes", excluded_nodes)?.unwrap_or_default() {
            group.names = group.names.iter().flat_map(|name| self.members_of(name)).collect();
            groups.push(group);
        }
        groups.retain(|group| !group.names.is_empty());
        Ok(groups)
    }
}

fn always_on() -> PowerGroup {
    PowerGroup { is_always_on: true, ..PowerGroup::default() }
}

fn take_program(keys: &mut Keys, name: &str) -> Option<String> {
    let is_a_path = keys.get(name)?.starts_with('/');
    is_a_path.then(|| keys.remove(name)).flatten().map(|pair| pair.value)
}

fn take_times(keys: &mut Keys, can_stop: bool) -> Result<PowerGroup> {
    let seconds = |text: &str| number(text).map(Seconds);
    let is_never = |text: &str| text == "-1" || text.eq_ignore_ascii_case("none") || time::is_unlimited(text);
    let idle_time = |text: &str| if is_never(text) { Ok(None) } else { seconds(text).map(Some) };
    let idle_time = if can_stop { keys.take("suspendtime", idle_time)? } else { None };
    Ok(PowerGroup {
        is_always_on: idle_time == Some(None),
        idle_time: idle_time.flatten(),
        stop_timeout: keys.take("suspendtimeout", seconds)?,
        start_timeout: take_resume_timeout(keys)?,
        ..PowerGroup::default()
    })
}

/// It also bounds a reboot.
fn take_resume_timeout(keys: &mut Keys) -> Result<Option<Seconds>> {
    Ok(keys.take("resumetimeout", number)?.filter(|&seconds| seconds > 0).map(Seconds))
}

/// `a,b[1-9]:2,c`: of the nodes before a count, so many stay on. All do of those after the last count.
fn excluded_nodes(mut text: &str) -> Result<Vec<PowerGroup>> {
    let mut groups = Vec::new();
    while let Some((names, rest)) = text.split_once(':') {
        let count;
        (count, text) = rest.split_once(',').unwrap_or((rest, ""));
        ensure!(!names.is_empty(), "a count follows its nodes, as in n[1-9]:2");
        groups.push(PowerGroup { names: hostlist::expand(names)?, keep_on: number(count)?, ..PowerGroup::default() });
    }
    if !text.is_empty() {
        groups.push(PowerGroup { names: hostlist::expand(text)?, ..always_on() });
    }
    Ok(groups)
}

#[cfg(test)]
mod tests {
    use crate::config::{from_slurm_conf, from_toml, to_toml};

    #[test]
    fn power_saving_is_imported() {
        let file = "SuspendProgram=/s/down\nResumeProgram=/s/up\nResumeFailProgram=/s/fail\nSuspendTime=600\n\
                    SuspendTimeout=90\nResumeRate=0\nSuspendExcNodes=n1,n[2-3]:2,big\nSuspendExcParts=debug\n\
                    RebootProgram=\"/sbin/shutdown -r now\"\nNodeSet=big Nodes=n[8-9]\nNodeName=n[1-9]\n\
                    NodeName=c[1-2] CPUs=2 RealMemory=900 State=CLOUD\nNodeName=c3 State=CLOUD\n\
                    PartitionName=debug Nodes=n4\nPartitionName=burst Nodes=c[1-2] SuspendTime=60 ResumeTimeout=900\n\
                    PartitionName=fixed Nodes=n5 SuspendTime=INFINITE";
        let imported = from_slurm_conf(file.as_bytes(), &[], &mut |_| unreachable!()).unwrap();
        let toml = to_toml(&imported.config);
        assert_eq!(from_toml(toml.as_bytes()).unwrap(), imported.config);
        insta::assert_snapshot!(toml[toml.find("[power]").unwrap()..]);
        assert_eq!(Vec::from_iter(imported.omissions.iter().map(|it| &*it.text)), ["State=CLOUD"]);
        let (hook, script) = imported.hooks.scripts().next().unwrap();
        assert_eq!((hook, script.lines().last()), ("reboot", Some("'/sbin/shutdown' '-r' 'now'")));

        let only_reboots = from_slurm_conf(b"RebootProgram=/r\nResumeTimeout=1800", &[], &mut |_| unreachable!());
        assert_eq!(only_reboots.unwrap().config.power.start_timeout, Some(rota_model::Seconds(1800)));
    }
}
