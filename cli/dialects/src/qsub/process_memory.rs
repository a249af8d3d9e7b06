//! `pmem` and `pvmem`: memory that is stated for each process.
//!
//! Torque reserves it. PBS Pro reserves `mem`, and only limits each process by these, so scripts often give
//! them a whole node's size. A job that states no `mem` has them reserved in either.

use anyhow::{Context, Result};
use rota_model::request::MEMORY;
use rota_model::{Demand, Dialect, ProcessLimit, Scope};

use super::resources::{Kind, Meaning, Need};
use super::{Options, Site};

impl Options {
    /// Call it once every other resource is applied.
    pub(super) fn derive_process_memory(&mut self, meanings: &[Meaning], site: Site) -> Result<()> {
        let is_restated = |demand: &Demand| meanings.iter().any(|it| it.resource.name == demand.spelling);
        let is_per_process = |it: &Demand| ["pmem", "pvmem"].iter().any(|name| it.spelling.eq_ignore_ascii_case(name));
        for group in &mut self.request.groups {
            group.demands.retain(|it| !(is_per_process(it) && is_restated(it)));
        }
        let has_select = meanings.iter().any(|it| it.name.eq_ignore_ascii_case("select"));
        let is_pbs_pro = has_select || self.dialect == Dialect::PbsPro;
        let states_memory = self.request.all_demands().any(|it| it.resource == MEMORY);
        for meaning in meanings {
            let Some(Kind::ProcessMemory(limit)) = meaning.kind else { continue };
            let need = self.need(meaning, None, site).with_context(|| meaning.resource.title())?;
            let Need::Demand(demand) = need else { continue };
            if meaning.scope.is_some() || meaning.resource.value.contains('/') {
                self.request.demands.push(demand);
            } else if is_pbs_pro && states_memory {
                self.launch.limits.retain(|it| it.name != limit);
                self.launch.limits.push(ProcessLimit { name: limit.into(), soft: demand.amount, propagate: true });
            } else {
                // Address space says little of what a chunk's threads need, so it counts only for stated ranks.
                self.reserve_for_each_process(demand, !(is_pbs_pro && limit == "AS"));
            }
        }
        Ok(())
    }

    /// A task has as many processes as its `mpiprocs`, or else one, on each CPU if `fills_cpus`.
    fn reserve_for_each_process(&mut self, each: Demand, fills_cpus: bool) {
        let groups = self.request.task_groups();
        let scope = if fills_cpus && groups.iter().any(|it| it.task_cpus() > 1) { Scope::Cpu } else { Scope::Task };
        if groups.iter().all(|group| group.ranks_per_task == 0) {
            return self.request.demands.push(Demand { scope, ..each });
        }
        for group in self.groups() {
            group.demands.push(match group.ranks_per_task {
                0 => Demand { scope, ..each.clone() },
                ranks => Demand { amount: each.amount.saturating_mul(ranks.into()), ..each.clone() },
            });
        }
    }
}
