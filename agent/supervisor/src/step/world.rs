//! A step whose tasks are only some of a program's, since `srun` has started others in further steps.

use anyhow::{Context, Result, ensure};
use rota_model::{Step, StepShare};
use rota_proto::HetWorld;

/// The step as its tasks are to see it: with every node of the program, and the program's ranks. The node's own share
/// is then at `world.own`, and has the CPUs, GPUs and memory that the cluster gave it.
pub fn widened(step: &Step, own: &StepShare, world: &HetWorld) -> Result<Step> {
    let nodes = world.nodes.iter();
    let mut shares: Vec<_> =
        nodes.map(|it| StepShare { node: it.name.clone(), ranks: it.ranks.clone(), ..StepShare::default() }).collect();
    let here = shares.get_mut(world.own as usize).context("srun has left this node out")?;
    ensure!(here.node == own.node && here.ranks.len() == own.ranks.len(), "srun names other tasks than the step has");
    *here = StepShare { ranks: std::mem::take(&mut here.ranks), ..own.clone() };
    Ok(Step { shares, ..step.clone() })
}
