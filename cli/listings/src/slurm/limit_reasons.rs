//! Slurm's name for the limit that a job waits for. Its names follow no one rule.

use rota_model::policy::{Extent, Holder, LimitReached, Resource};

pub fn name(LimitReached { holder, extent, resource }: &LimitReached, is_licence: impl Fn(&str) -> bool) -> String {
    use Extent::*;
    let is_qos = matches!(holder, Holder::Qos | Holder::Partition);
    let whose = if is_qos { "QOS" } else { "Assoc" };
    let noun = match resource {
        Resource::Jobs | Resource::Time => "Jobs",
        Resource::Cpus if matches!(extent, Budget | RunningMinutes) => "CPU",
        Resource::Cpus => "Cpu",
        Resource::Memory if is_qos && *extent != Running => "Memory",
        Resource::Memory => "Mem",
        Resource::Nodes => "Node",
        Resource::Billing => "Billing",
        Resource::Named(name) if is_licence(name) => "License",
        Resource::Named(_) => "GRES",
    };
    let limit_for = |nouns: &[&str]| if nouns.contains(&noun) { "Limit" } else { "" };
    match (extent, resource) {
        // Slurm has no limit over all accounts of a user.
        (Running, _) if *holder == Holder::User => "AssocJobLimit".into(),
        (_, Resource::Time) => format!("{whose}MaxWallDurationPerJobLimit"),
        (Budget, Resource::Jobs) => format!("{whose}GrpWallLimit"),
        (RunningPerUser, Resource::Jobs) if !is_qos => "AssocMaxJobsLimit".into(),
        (QueuedPerUser, _) if !is_qos => "AssocMaxSubmitJobLimit".into(),
        (QueuedPerUser, _) => "QOSMaxSubmitJobPerUserLimit".into(),
        (QueuedPerAccount, _) => "MaxSubmitJobsPerAccount".into(),
        (Queued, _) => format!("{whose}GrpSubmitJobsLimit"),
        (Running, _) => format!("{whose}Grp{noun}{}", limit_for(&["Jobs", "Cpu", "Mem", "Node"])),
        (Budget, _) => format!("{whose}Grp{noun}Minutes{}", limit_for(&["CPU"])),
        (RunningMinutes, _) => format!("{whose}Grp{noun}RunMinutes{}", limit_for(&["CPU"])),
        (RunningPerUser, _) => format!("{whose}Max{noun}PerUser{}", limit_for(&["Jobs", "Cpu", "Node"])),
        (RunningPerAccount, _) => format!("Max{noun}PerAccount"),
        (PerJob, _) => format!("{whose}Max{noun}PerJob{}", limit_for(&["Cpu", "Node"])),
        (PerNode, _) => format!("{whose}Max{noun}PerNode"),
        (MinutesPerJob, _) => format!("{whose}Max{noun}MinutesPerJob{}", limit_for(&["Cpu"])),
        (LeastPerJob, Resource::Cpus) => format!("{whose}MinCpuNotSatisfied"),
        (LeastPerJob, _) => format!("{whose}Min{noun}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_have_slurms_names() {
        for (holder, extent, resource, wanted) in [
            (Holder::Account, Extent::Running, "gpu", "AssocGrpGRES"),
            (Holder::Account, Extent::Running, "mem", "AssocGrpMemLimit"),
            (Holder::Account, Extent::Budget, "billing", "AssocGrpBillingMinutes"),
            (Holder::Account, Extent::RunningMinutes, "cpu", "AssocGrpCPURunMinutesLimit"),
            (Holder::Qos, Extent::RunningPerUser, "mem", "QOSMaxMemoryPerUser"),
            (Holder::Qos, Extent::RunningPerAccount, "jobs", "MaxJobsPerAccount"),
            (Holder::Partition, Extent::PerJob, "node", "QOSMaxNodePerJobLimit"),
            (Holder::Qos, Extent::Running, "solver", "QOSGrpLicense"),
        ] {
            let limit = LimitReached { holder, extent, resource: Resource::named(resource) };
            assert_eq!(name(&limit, |name| name == "solver"), wanted);
        }
    }
}
