//! Dependencies as Slurm writes them: `afterok:7:8,singleton`, or with `?` for any one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rota_model::{Condition, ConditionKind, ConditionState, Dependencies, JobId, Seconds};

use crate::quantity::number;
use crate::spelling::{choose, word_for};

const KINDS: &[(&str, ConditionKind)] = &[
    ("after", ConditionKind::After),
    ("afterany", ConditionKind::AfterAny),
    ("afterok", ConditionKind::AfterOk),
    ("afternotok", ConditionKind::AfterNotOk),
    ("aftercorr", ConditionKind::AfterCorresponding),
    ("singleton", ConditionKind::Singleton),
];

/// The positions of the jobs that are submitted together, by name.
pub type Siblings = BTreeMap<String, u64>;

pub fn parse(text: &str, siblings: &Siblings) -> Result<Dependencies> {
    let any = text.contains('?');
    ensure!(!(any && text.contains(',')), "join conditions with , for all of them or with ? for any one, not both");
    let mut conditions = Vec::new();
    for clause in text.split([',', '?']).map(str::trim).filter(|clause| !["", "0"].contains(clause)) {
        let (kind, jobs) = match clause.split_once(':') {
            Some((kind, jobs)) => (choose(kind, KINDS)?, jobs),
            None if clause.starts_with(|c: char| c.is_ascii_digit()) => {
                (conditions.last().map_or(ConditionKind::AfterAny, |last: &Condition| last.kind), clause)
            }
            None => (choose(clause, KINDS)?, ""),
        };
        if kind == ConditionKind::Singleton {
            conditions.push(Condition { kind, ..Condition::default() });
            continue;
        }
        for job in jobs.split(':') {
            conditions.push(condition(kind, job, siblings)?);
        }
    }
    Ok(Dependencies { conditions, any, keep_if_unsatisfiable: None })
}

/// `job` is a sibling's name, or `ID[_INDEX][+MINUTES]`.
pub fn condition(kind: ConditionKind, job: &str, siblings: &Siblings) -> Result<Condition> {
    let condition = Condition { kind, ..Condition::default() };
    if let Some(&position) = siblings.get(job) {
        return Ok(Condition { job: JobId(position), in_submission: true, ..condition });
    }
    let (task, minutes) = job.split_once('+').unwrap_or((job, "0"));
    let (id, index) = task.split_once('_').unwrap_or((task, "*"));
    let also = if siblings.is_empty() { "" } else { ", or the name of a job in the file" };
    Ok(Condition {
        job: id.parse().ok().map(JobId).with_context(|| format!("{job:?} is not a job id{also}"))?,
        index: if index == "*" { None } else { Some(number(index)?) },
        delay: Seconds(u64::from(number::<u32>(minutes)?) * 60),
        ..condition
    })
}

/// The conditions that are not met yet, each with its state.
pub fn describe(dependencies: &Dependencies) -> String {
    let unmet = dependencies.conditions.iter().filter(|it| it.state != ConditionState::Met);
    let described = unmet.map(|condition| {
        let state = if condition.state == ConditionState::Failed { "failed" } else { "unfulfilled" };
        format!("{}({state})", write(condition))
    });
    described.collect::<Vec<_>>().join(if dependencies.any { "?" } else { "," })
}

pub fn write(condition: &Condition) -> String {
    let kind = word_for(condition.kind, KINDS);
    let index = condition.index.map(|index| format!("_{index}")).unwrap_or_default();
    match (condition.kind, condition.delay.0 / 60) {
        (ConditionKind::Singleton, _) => kind.into(),
        (_, 0) => format!("{kind}:{}{index}", condition.job),
        (_, minutes) => format!("{kind}:{}{index}+{minutes}", condition.job),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_are_read_and_written() {
        let read = |text| parse(text, &Siblings::new()).map(|it| describe(&it).replace("(unfulfilled)", ""));
        assert_eq!(read("afterok:1:2_3,singleton,after:4+10").unwrap(), "afterok:1,afterok:2_3,singleton,after:4+10");
        assert_eq!(read("7?afternotok:8_*").unwrap(), "afterany:7?afternotok:8");
        assert_eq!(read("afterok:1,2").unwrap(), "afterok:1,afterok:2");
        assert!(["sometime:1", "afterok:x", "afterok:", "afterok", "1,2?3"].iter().all(|text| read(text).is_err()));
    }
}
