//! Slurm's names for limits, each with the extent and the resources that it stands for.

use anyhow::Result;
use rota_model::policy::{Extent, Limits, Resource};
use rota_model::{Config, Seconds};

use super::{Operator, Setting, tres};
use crate::time;

pub struct LimitKey {
    /// With spaces between. A dump has the first.
    pub names: &'static str,
    /// These two are for `sacctmgr show`.
    pub heading: &'static str,
    pub width: i32,
    pub extent: Extent,
    pub measure: Measure,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Measure {
    Jobs,
    /// Any resources, as in `cpu=8,mem=4G`.
    Tres,
    /// One of those, under the name that it had before there were such lists.
    Only(Resource),
    /// A job's time limit.
    Time,
    /// The run time of all jobs together.
    JobMinutes,
}

macro_rules! limit_keys {
    ($($names:literal, $heading:literal, $width:literal => $extent:ident, $measure:ident $(($resource:ident))?;)+) => {
        &[$(LimitKey {
            names: $names,
            heading: $heading,
            width: $width,
            extent: Extent::$extent,
            measure: Measure::$measure $((Resource::$resource))?,
        }),+]
    };
}

pub static LIMIT_KEYS: &[LimitKey] = limit_keys! {
    "GrpTRESMins", "GrpTRESMins", 13 => Budget, Tres;
    "GrpTRESRunMins", "GrpTRESRunMins", 13 => RunningMinutes, Tres;
    "GrpTRES", "GrpTRES", 13 => Running, Tres;
    "GrpJobs", "GrpJobs", 7 => Running, Jobs;
    "GrpSubmitJobs GrpSubmit", "GrpSubmit", 9 => Queued, Jobs;
    "GrpWall", "GrpWall", 11 => Budget, JobMinutes;
    "MaxTRESMinsPerJob MaxTRESMins MaxTRESMinsPJ", "MaxTRESMins", 13 => MinutesPerJob, Tres;
    "MaxTRESPerJob MaxTRES MaxTRESPJ", "MaxTRES", 13 => PerJob, Tres;
    "MaxTRESPerNode MaxTRESPN", "MaxTRESPerNode", 14 => PerNode, Tres;
    "MaxJobs", "MaxJobs", 7 => RunningPerUser, Jobs;
    "MaxSubmitJobs MaxSubmit", "MaxSubmit", 9 => QueuedPerUser, Jobs;
    "MaxWallDurationPerJob MaxWall", "MaxWall", 11 => PerJob, Time;
    "MaxTRESPerUser MaxTRESPU", "MaxTRESPU", 13 => RunningPerUser, Tres;
    "MaxTRESPerAccount MaxTRESPA", "MaxTRESPA", 13 => RunningPerAccount, Tres;
    "MaxJobsPerAccount MaxJobsPA", "MaxJobsPA", 9 => RunningPerAccount, Jobs;
    "MaxSubmitJobsPerAccount MaxSubmitJobsPA MaxSubmitPA", "MaxSubmitPA", 11 => QueuedPerAccount, Jobs;
    "MinTRESPerJob MinTRES", "MinTRES", 13 => LeastPerJob, Tres;
    "MaxJobsPerUser MaxJobsPU", "MaxJobsPU", 9 => RunningPerUser, Jobs;
    "MaxSubmitJobsPerUser MaxSubmitJobsPU MaxSubmitPU", "MaxSubmitPU", 11 => QueuedPerUser, Jobs;
    "GrpCPUs", "GrpCPUs", 8 => Running, Only(Cpus);
    "GrpMemory GrpMem", "GrpMem", 7 => Running, Only(Memory);
    "GrpNodes", "GrpNodes", 8 => Running, Only(Nodes);
    "GrpCPUMins", "GrpCPUMins", 11 => Budget, Only(Cpus);
    "GrpCPURunMins", "GrpCPURunMins", 13 => RunningMinutes, Only(Cpus);
    "MaxCPUsPerJob MaxCPUs", "MaxCPUs", 8 => PerJob, Only(Cpus);
    "MaxNodesPerJob MaxNodes", "MaxNodes", 8 => PerJob, Only(Nodes);
    "MaxCPUMinsPerJob MaxCPUMins", "MaxCPUMins", 11 => MinutesPerJob, Only(Cpus);
    "MaxCPUsPerUser MaxCPUsPU", "MaxCPUsPU", 9 => RunningPerUser, Only(Cpus);
    "MaxNodesPerUser MaxNodesPU", "MaxNodesPU", 10 => RunningPerUser, Only(Nodes);
    "MinCPUsPerJob MinCPUs", "MinCPUs", 8 => LeastPerJob, Only(Cpus);
};

/// Those that a dump has. The rest are other names for the same limits.
pub fn distinct_keys() -> impl Iterator<Item = &'static LimitKey> {
    let is_first = |key: &LimitKey| {
        let first = LIMIT_KEYS.iter().find(|it| it.extent == key.extent && it.measure == key.measure);
        first.is_some_and(|first| first.names == key.names)
    };
    LIMIT_KEYS.iter().filter(move |key| !matches!(key.measure, Measure::Only(_)) && is_first(key))
}

impl LimitKey {
    /// A list changes only the resources that it names.
    pub fn set(&self, limits: &mut Limits, setting: &Setting) -> Result<()> {
        let text = &setting.value;
        let amounts = match &self.measure {
            _ if setting.clears() => self.amounts(limits).map(|(resource, _)| (resource, None)).collect(),
            Measure::Tres => tres::parse(text)?,
            Measure::Jobs => vec![(Resource::Jobs, Some(crate::quantity::number(text)?))],
            Measure::Only(resource) => vec![(resource.clone(), Some(tres::amount(resource, text)?))],
            Measure::Time => vec![(Resource::Time, Some(time::slurm(text)?.0))],
            Measure::JobMinutes => vec![(Resource::Jobs, Some(time::slurm(text)?.0.div_ceil(60)))],
        };
        for (resource, amount) in amounts {
            let present = limits.get(self.extent, resource.clone()).unwrap_or(0);
            let amount = amount.map(|amount| match setting.operator {
                Operator::Set => amount,
                Operator::Add => present.saturating_add(amount),
                Operator::Remove => present.saturating_sub(amount),
            });
            // rota.toml has signed numbers.
            limits.set(self.extent, resource, amount.map(|amount| amount.min(i64::MAX as u64 >> 20)));
        }
        Ok(())
    }

    /// Empty where there is no limit.
    pub fn show(&self, limits: &Limits, config: &Config) -> String {
        match (&self.measure, self.amounts(limits).next()) {
            (_, None) => String::new(),
            (Measure::Tres, _) => tres::write(self.amounts(limits), config),
            (Measure::Time, Some((_, seconds))) => time::slurm_clock(Seconds(seconds)),
            (Measure::JobMinutes, Some((_, minutes))) => time::slurm_clock(Seconds(minutes.saturating_mul(60))),
            (_, Some((_, amount))) => amount.to_string(),
        }
    }

    pub fn amounts(&self, limits: &Limits) -> impl Iterator<Item = (Resource, u64)> {
        let is_meant = |resource: &Resource| match &self.measure {
            Measure::Jobs | Measure::JobMinutes => *resource == Resource::Jobs,
            Measure::Time => *resource == Resource::Time,
            Measure::Tres => !matches!(resource, Resource::Jobs | Resource::Time),
            Measure::Only(only) => resource == only,
        };
        limits.of(self.extent).filter(move |(it, _)| is_meant(it)).map(|(it, amount)| (it.clone(), amount))
    }
}
