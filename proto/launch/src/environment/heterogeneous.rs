//! The variables through which a heterogeneous job's script, or its `salloc` or `srun`, learns of each part.

use std::os::unix::ffi::OsStrExt;

use bstr::ByteSlice;
use rota_model::Job;

use super::{Environment, JobContext, slurm};

const SIZE: &str = "SLURM_HET_SIZE";
/// Between a variable's name and the part's offset.
const INFIX: &str = "_HET_GROUP_";

const OF_EACH_PART: &[&str] = &[
    "SLURM_JOB_NAME",
    "SLURM_JOB_ACCOUNT",
    "SLURM_JOB_QOS",
    "SLURM_JOB_PARTITION",
    "SLURM_JOB_RESERVATION",
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_NUM_NODES",
    "SLURM_JOB_CPUS_PER_NODE",
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_TASKS_PER_NODE",
    "SLURM_CPUS_PER_TASK",
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_NODE",
];

impl Environment {
    /// Also drops those of a job from which this one was submitted, which is all that it does without `parts`.
    pub fn describe_parts(&mut self, parts: &[Job]) {
        self.0.retain(|name, _| {
            name != SIZE && !(name.as_bytes().starts_with(b"SLURM_") && name.as_bytes().contains_str(INFIX))
        });
        for (offset, job) in parts.iter().enumerate() {
            let mut own = Self::default();
            own.apply(slurm::VARIABLES, Some(&JobContext { job, cluster: "", node: None, task: None }));
            for (name, value) in OF_EACH_PART.iter().filter_map(|name| Some((name, own.get(name)?))) {
                self.set(&format!("{name}{INFIX}{offset}"), value);
            }
            self.set(&format!("SLURM_JOB_ID{INFIX}{offset}"), job.id.to_string());
            self.set(SIZE, parts.len().to_string());
        }
    }
}
