//! Ties a task to its CPUs and to the memory of NUMA nodes, and picks its GPUs.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::{Context, Error, Result, ensure};
use rota_launch::seating::{Seating, item_for};
use rota_model::Indices;
use rota_model::binding::{Binding, CpuRule, GpuRule, MemoryRule};
use rota_proto::StepLaunch;
use rota_proto::convert::read;
use rota_proto::cpu_binding::Rule;
use rota_system::process::numa;

use super::launch::Plan;
use crate::confine::{self, kernel_numbers};

impl Plan<'_> {
    /// For the process of this node's task number `local`. Gives its GPUs.
    pub(super) fn bind(&self, local: usize) -> Result<Vec<u32>> {
        let (binding, share, processors) = (binding_of(self.launch)?, &self.attempt.share, &self.attempt.setup.cpus);
        let in_use = share.in_use(&self.share().cpus, self.step.threads_per_core);
        let seating =
            Seating::new(&binding, share.topology, &in_use, self.share().ranks.len(), self.step.cpus_per_task);
        let gpus =
            seating.gpus_of(local, &self.share().gpus, &self.attempt.assignment.gpu_sockets).map_err(Error::msg)?;
        let numbered = processors.numbered_by(share.topology);
        let numa_node_of = |cpu: u32| numbered.get(cpu as usize).map_or(0, |threads| threads[0].numa_node);
        let cpus = match binding.cpus {
            _ if numbered.is_empty() => Vec::new(),
            CpuRule::None => self.attempt.confinement.cpus().to_vec(),
            CpuRule::CpuLists => item_for(&binding.cpu_lists, local).to_vec(),
            _ => {
                let own = seating.cpus_of(local, numa_node_of);
                ensure!(
                    !own.is_empty(),
                    "the step has no CPU on the NUMA nodes {:?}",
                    item_for(&binding.cpu_lists, local)
                );
                kernel_numbers(&numbered, &own)
            }
        };
        confine::pin(&cpus)?;
        let memory = match binding.memory {
            MemoryRule::Local => processors.numa_nodes(&cpus),
            MemoryRule::Lists if !processors.is_empty() => item_for(&binding.memory_lists, local).to_vec(),
            MemoryRule::Lists | MemoryRule::None => Vec::new(),
        };
        if !memory.is_empty() {
            let bound = numa::bind_memory(&memory, binding.memory_is_preferred);
            bound.with_context(|| format!("cannot bind to the memory of the NUMA nodes {memory:?}"))?;
        }
        if binding.is_verbose {
            let list = |numbers: &[u32], none: &str| match numbers.iter().copied().collect::<BTreeSet<_>>() {
                set if set.is_empty() => none.to_owned(),
                set => set.into_iter().collect::<Indices>().to_string(),
            };
            let (rank, node) = (self.share().ranks[local], &share.node);
            let (cpus, memory, gpus) = (list(&cpus, "any"), list(&memory, "any"), list(&gpus, "none"));
            let _ =
                writeln!(io::stderr(), "rota: task {rank} on {node}: CPUs {cpus}, NUMA nodes {memory}, GPUs {gpus}");
        }
        Ok(gpus)
    }
}

/// The `srun` of the last release sends only a rule for CPUs. Unless GPUs are bound, they go as they were asked for.
fn binding_of(launch: &StepLaunch) -> Result<Binding> {
    let sent = launch.binding.clone().unwrap_or_default();
    let mut binding = match (sent.tasks, sent.rule) {
        (Some(binding), _) => read(binding)?,
        (None, None) => Binding::default(),
        (None, Some(Rule::Job(_))) => Binding { cpus: CpuRule::None, ..Binding::default() },
        (None, Some(Rule::PerTask(_))) => Binding { cpus: CpuRule::Threads, ..Binding::default() },
        (None, Some(Rule::Lists(it))) => {
            Binding { cpus: CpuRule::CpuLists, cpu_lists: read(it.lists)?, ..Binding::default() }
        }
    };
    if binding.gpus == GpuRule::Unstated {
        (binding.gpus, binding.gpu_count) = match (launch.gpus_per_task, launch.tasks_per_gpu) {
            (0, 0) => (GpuRule::None, 0),
            (0, tasks) => (GpuRule::Single, tasks),
            (count, _) => (GpuRule::PerTask, count),
        };
    }
    Ok(binding)
}
