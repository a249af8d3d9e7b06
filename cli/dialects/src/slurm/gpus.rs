//! The numbers of nodes and tasks that follow where GPUs are asked for in more than one way.

use anyhow::{Result, bail, ensure};
use rota_model::request::GPU;
use rota_model::units::counted;
use rota_model::{Demand, Scope};

use super::Options;

impl Options {
    pub(super) fn derive_counts_from_gpus(&mut self) -> Result<()> {
        let [total, per_node, per_task] = [Scope::Job, Scope::Node, Scope::Task].map(|scope| self.gpus_per(scope));
        let tasks_per_gpu = self.group().tasks_per_gpu;
        ensure!(tasks_per_gpu == 0 || per_task == 0, "--ntasks-per-gpu cannot be given together with --gpus-per-task");
        if total > 0 && per_node > 0 {
            self.imply_nodes(total, per_node)?;
        }
        if per_task > 0 {
            self.imply_tasks(total, per_node, per_task)?;
        } else if tasks_per_gpu > 0 {
            self.share_gpus(total, per_node, tasks_per_gpu)?;
        }
        if total > 0 && (per_node > 0 || per_task > 0) {
            self.drop_total(if per_node > 0 { Scope::Node } else { Scope::Task });
        }
        self.give_each_node_a_gpu()
    }

    /// Of all types together, by the option that asks for most.
    fn gpus_per(&self, scope: Scope) -> u32 {
        let demands = || self.request.demands.iter().filter(|it| it.is_gpu() && it.scope == scope);
        let mut by_option = std::collections::BTreeMap::<&str, u64>::new();
        for demand in demands() {
            let sum = by_option.entry(&demand.spelling).or_default();
            *sum = sum.saturating_add(demand.amount);
        }
        by_option.into_values().max().unwrap_or(0).try_into().unwrap_or(u32::MAX)
    }

    fn imply_nodes(&mut self, total: u32, per_node: u32) -> Result<()> {
        let (nodes, group) = (whole_number_of("node", total, per_node)?, self.group());
        let sum = format!("{} at {per_node} per node need {}", counted(total, "GPU"), counted(nodes, "node"));
        let is_allowed = (group.min_nodes..=group.max_nodes.max(group.min_nodes)).contains(&nodes);
        ensure!(group.min_nodes == 0 || is_allowed, "{sum}, which --nodes does not allow");
        ensure!(group.tasks == 0 || group.tasks >= nodes, "{sum}, which --ntasks={} cannot fill", group.tasks);
        (group.min_nodes, group.max_nodes) = (nodes, 0);
        Ok(())
    }

    fn imply_tasks(&mut self, total: u32, per_node: u32, per_task: u32) -> Result<()> {
        let is_new_job = self.run.job_id.is_none();
        if total > 0 {
            let (tasks, group) = (whole_number_of("task", total, per_task)?, self.group());
            let sum = format!("{} at {per_task} per task make {}", counted(total, "GPU"), counted(tasks, "task"));
            ensure!([0, tasks].contains(&group.tasks), "{sum}, not --ntasks={}", group.tasks);
            ensure!(tasks >= group.min_nodes, "{sum}, which cannot fill --nodes={}", group.min_nodes);
            group.tasks = tasks;
        }
        if per_node > 0 {
            self.imply_tasks_per_node(whole_number_of("task", per_node, per_task)?, per_node)?;
        } else if is_new_job && (self.group().tasks, self.group().tasks_per_node) == (0, 0) {
            self.imply_tasks_per_node(1, per_task)?;
        }
        Ok(())
    }

    /// For `--ntasks-per-gpu`: the tasks follow from the GPUs, or else the GPUs from the tasks.
    fn share_gpus(&mut self, total: u32, per_node: u32, tasks_per_gpu: u32) -> Result<()> {
        let (is_new_job, group) = (self.run.job_id.is_none(), self.group());
        let (amount, scope) = if total > 0 || per_node > 0 {
            return self.fill_gpus(total, per_node, tasks_per_gpu);
        } else if group.tasks > 0 {
            (group.tasks.div_ceil(tasks_per_gpu), Scope::Job)
        } else if group.tasks_per_node > 0 {
            (group.tasks_per_node.div_ceil(tasks_per_gpu), Scope::Node)
        } else if !is_new_job {
            return Ok(());
        } else if group.min_nodes > 0 {
            self.imply_tasks_per_node(tasks_per_gpu, 1)?;
            (1, Scope::Node)
        } else {
            bail!("--ntasks-per-gpu needs --ntasks, --nodes or --gpus");
        };
        let demand = Demand::new(GPU, amount.into(), scope);
        self.request.demands.push(Demand { spelling: "--ntasks-per-gpu".into(), ..demand });
        Ok(())
    }

    /// As in Slurm, each GPU gets its tasks even if `--ntasks` names fewer.
    fn fill_gpus(&mut self, total: u32, per_node: u32, tasks_per_gpu: u32) -> Result<()> {
        if per_node > 0 {
            self.imply_tasks_per_node(per_node.saturating_mul(tasks_per_gpu), per_node)?;
        }
        let group = self.group();
        let tasks = match per_node {
            0 => total.saturating_mul(tasks_per_gpu),
            _ if group.tasks == 0 => return Ok(()),
            _ => u32::try_from(*group.node_counts().start())?.saturating_mul(group.tasks_per_node),
        };
        let stated = std::mem::replace(&mut group.tasks, tasks);
        ensure!(stated <= tasks, "the GPUs have room for {}, not --ntasks={stated}", counted(tasks, "task"));
        if (1..tasks).contains(&stated) {
            self.warnings.push(format!("--ntasks={stated} is raised to {tasks}, so that each GPU has its tasks"));
        }
        Ok(())
    }

    /// `most` is how many tasks the `gpus` of a node serve.
    fn imply_tasks_per_node(&mut self, most: u32, gpus: u32) -> Result<()> {
        let group = self.group();
        if group.tasks_per_node == 0 || group.tasks_per_node_is_implied {
            (group.tasks_per_node, group.tasks_per_node_is_implied) = (most, true);
        }
        let (stated, gpus, tasks) = (group.tasks_per_node, counted(gpus, "GPU"), counted(most, "task"));
        ensure!(stated <= most, "a node with {gpus} has room for {tasks}, not --ntasks-per-node={stated}");
        Ok(())
    }

    /// The counts now make up the total. Left in, it would be shared out by tasks, and give some nodes more.
    fn drop_total(&mut self, kept_scope: Scope) {
        let demands = &mut self.request.demands;
        let only = |scope| {
            let mut positions = (0..demands.len()).filter(|&i| demands[i].is_gpu() && demands[i].scope == scope);
            match (positions.next(), positions.next()) {
                (Some(only), None) => Some(only),
                _ => None,
            }
        };
        let (Some(total), Some(kept)) = (only(Scope::Job), only(kept_scope)) else { return };
        if demands[kept].resource == GPU {
            demands[kept].resource = demands[total].resource.clone();
        }
        if [GPU, &demands[kept].resource].contains(&&*demands[total].resource) {
            demands.remove(total);
        }
    }

    /// Under Slurm's own options for a total, no node goes without.
    fn give_each_node_a_gpu(&mut self) -> Result<()> {
        let is_slurm_total =
            |it: &Demand| it.scope == Scope::Job && ["--gpus", "--ntasks-per-gpu"].contains(&&*it.spelling);
        if !self.request.demands.iter().any(is_slurm_total) {
            return Ok(());
        }
        let (total, group) = (self.gpus_per(Scope::Job), self.group());
        let nodes = u32::try_from(*group.node_counts().start()).unwrap_or(u32::MAX);
        ensure!(nodes <= total, "{} cannot be shared among {nodes} nodes; each needs one", counted(total, "GPU"));
        if *group.node_counts().end() > total.into() {
            group.max_nodes = total;
        }
        // Shared out by tasks, the fuller nodes would need more GPUs than an even share.
        let is_uneven = group.min_nodes > 0 && group.max_nodes <= nodes && !group.tasks.is_multiple_of(nodes);
        if is_uneven && group.tasks_per_gpu == 0 {
            for demand in self.request.demands.iter_mut().filter(|it| is_slurm_total(it)) {
                if demand.amount.is_multiple_of(nodes.into()) {
                    demand.amount /= u64::from(nodes);
                    demand.scope = Scope::Node;
                }
            }
        }
        Ok(())
    }
}

fn whole_number_of(noun: &str, gpus: u32, each: u32) -> Result<u32> {
    ensure!(gpus.is_multiple_of(each), "{} cannot be split into {each} per {noun}", counted(gpus, "GPU"));
    Ok(gpus / each)
}
