//! What an import leaves out, and what follows from that.

use std::fmt;

use super::syntax::{Pair, Place};
use crate::spelling::items;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Omission {
    pub place: Place,
    /// As it was written: `Key=value`, or only the key of one that does not matter, since its value may be a secret.
    pub text: String,
    /// `None` if it does not change who may run what.
    pub consequence: Option<String>,
}

impl Omission {
    pub(super) fn harmless(pair: &Pair) -> Self {
        Self { place: pair.place.clone(), text: pair.key.clone(), consequence: None }
    }

    pub(super) fn grave(pair: &Pair, consequence: &str) -> Self {
        Self { place: pair.place.clone(), text: pair.to_string(), consequence: Some(consequence.into()) }
    }

    /// For a key of the cluster that nothing has read, and that closes no partition.
    pub(super) fn of_cluster(pair: &Pair) -> Self {
        let names_it = |keys: &str| keys.split(' ').any(|key| key.eq_ignore_ascii_case(&pair.key));
        match CONSEQUENCES.iter().find(|(keys, usual, _)| names_it(keys) && has_other_than(&pair.value, usual)) {
            Some((.., consequence)) => Self::grave(pair, consequence),
            None => Self::harmless(pair),
        }
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.text)?;
        self.consequence.iter().try_for_each(|consequence| write!(f, ": {consequence}"))
    }
}

/// Keys, the values with which they change nothing, and what is different with any other.
const CONSEQUENCES: &[(&str, &str, &str)] = &[
    ("CliFilterPlugins", "none", "the commands run no filter; policy.submit_filter can take its place"),
    ("PlugStackConfig", "", "SPANK plugins are not loaded; for pyxis, set container_runtime"),
    ("PrologSlurmctld EpilogSlurmctld", "", "no program runs on the controllers for a job"),
    ("SrunProlog SrunEpilog", "", "no program runs before or after srun"),
    ("ResvProlog ResvEpilog", "", "no program runs for a reservation"),
    ("UsePAM", "0 no", "PAM is not asked before a job starts"),
    ("JobContainerType NamespaceType", "none", "jobs share the node's /tmp"),
    ("MaxStepCount MaxTasksPerNode VSizeFactor", "0", "jobs do not have this limit"),
    ("OverTimeLimit ResvOverRun", "0", "a job ends at its time limit, and does not outlast its reservation"),
    ("SchedulerType", "backfill", "a later job starts early where it delays no reserved one"),
    ("PriorityType", "multifactor", "jobs go in rota's default order, which has fair-share"),
    (
        "PriorityFlags",
        "fair_tree max_tres calculate_running",
        "only MAX_TRES is read; fair-share is Fair Tree, and every factor is from 0 to 1",
    ),
    ("PrioritySiteFactorPlugin", "none", "no plugin adds to a job's priority"),
    ("FairShareDampeningFactor", "1", "fair-share is Fair Tree, which has no damping"),
    ("PreemptParameters", "", "the jobs that lose least work give way"),
    ("PreemptMode", "off requeue cancel suspend", "jobs never take turns, nor preempt their own QOS or tier"),
    (
        "SuspendProgram ResumeProgram",
        "",
        "nodes are switched only with a ResumeProgram, and by programs with absolute paths",
    ),
];

/// `usual` has words with spaces between. A plugin's kind, as in `sched/`, does not count.
pub(super) fn has_other_than(list: &str, usual: &str) -> bool {
    let mut words = items(list).map(|word| word.rsplit('/').next().unwrap_or(word));
    words.any(|word| !usual.split(' ').any(|it| it.eq_ignore_ascii_case(word)))
}
