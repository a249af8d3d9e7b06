//! What a request means: its counts, and the one function that says what a node must give.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::{Amounts, Demand, GPU, MEMORY, Request, Scope, TaskGroup};
use crate::{Bytes, Topology};

/// Some of a job's tasks, and how many the whole job has.
#[derive(Clone, Copy, Debug)]
pub struct Portion {
    pub tasks: u64,
    pub cpus: u64,
    pub nodes: u64,
    pub of_tasks: u64,
}

/// In what pieces a node gives its CPUs. Without a topology, it gives them one by one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grain {
    pub topology: Option<Topology>,
    /// In place of whole cores.
    pub whole_sockets: bool,
}

impl Demand {
    /// What `portion` needs of this demand. A job's total is shared out by tasks, rounding up.
    pub fn amount_for(&self, portion: Portion) -> u64 {
        match self.scope {
            Scope::Job => scale_up(self.amount, portion.tasks, portion.of_tasks),
            Scope::Node => self.amount.saturating_mul(portion.nodes),
            Scope::Task => self.amount.saturating_mul(portion.tasks),
            Scope::Cpu => self.amount.saturating_mul(portion.cpus),
        }
    }
}

fn scale_up(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part)).div_ceil(whole.max(1).into()).try_into().unwrap_or(u64::MAX)
}

impl TaskGroup {
    pub fn task_cpus(&self) -> u64 {
        self.cpus_per_task.max(1).into()
    }

    /// The fewest tasks with which it runs.
    pub fn least_tasks(&self) -> u64 {
        match self.tasks {
            0 => u64::from(self.min_nodes.max(1)) * u64::from(self.tasks_per_node.max(1)),
            stated => stated.into(),
        }
    }

    fn least_cpus(&self) -> u64 {
        self.least_tasks().saturating_mul(self.task_cpus())
    }

    /// How many nodes it may run on. Empty if its counts contradict each other.
    pub fn node_counts(&self) -> RangeInclusive<u64> {
        let stated_most = match (self.min_nodes, self.max_nodes) {
            (0, 0) if self.tasks == 0 => 1,
            (0, 0) => u32::MAX,
            (exactly, 0) => exactly,
            (_, most) => most,
        };
        if self.tasks == 0 {
            return self.min_nodes.max(1).into()..=stated_most.into();
        }
        let for_tasks = if self.tasks_per_node == 0 { 1 } else { self.tasks.div_ceil(self.tasks_per_node) };
        self.min_nodes.max(for_tasks).into()..=stated_most.min(self.tasks.max(self.max_tasks)).into()
    }
}

impl Request {
    /// Its groups, of which there is always one.
    pub fn task_groups(&self) -> &[TaskGroup] {
        static ONE_TASK: LazyLock<[TaskGroup; 1]> = LazyLock::new(Default::default);
        if self.groups.is_empty() { &*ONE_TASK } else { &self.groups }
    }

    pub fn all_demands(&self) -> impl Iterator<Item = &Demand> {
        self.demands.iter().chain(self.groups.iter().flat_map(|group| &group.demands))
    }

    /// The whole job at its smallest.
    pub fn least(&self) -> Portion {
        let sum = |of: fn(&TaskGroup) -> u64| self.task_groups().iter().map(of).fold(0, u64::saturating_add);
        let tasks = sum(TaskGroup::least_tasks);
        let nodes = sum(|group| *group.node_counts().start());
        let one_task_on_each = |group: &TaskGroup| group.node_counts().start().saturating_mul(group.task_cpus());
        let cpus = if self.layout.overcommit { sum(one_task_on_each) } else { sum(TaskGroup::least_cpus) };
        let whole = Portion { tasks, cpus, nodes, of_tasks: tasks };
        Portion { cpus: self.cpus_for(whole), ..whole }
    }

    /// The CPUs of its tasks, or more if the request names a least number for each node or GPU.
    fn cpus_for(&self, portion: Portion) -> u64 {
        let for_nodes = portion.nodes.saturating_mul(self.min_cpus_per_node.into());
        let for_gpus = match self.cpus_per_gpu {
            0 => 0,
            each => demanded(&self.demands, portion, &Amounts::default()).counter(GPU).saturating_mul(each.into()),
        };
        portion.cpus.max(for_nodes).max(for_gpus)
    }

    /// Unless the user has stated the CPUs of a task, shares out those that are stated for each node or GPU.
    /// It rounds down, and [`Self::need`] adds the rest.
    pub fn imply_cpus_per_task(&mut self) {
        self.share_out_cpus(|cpus, tasks| cpus / tasks);
    }

    /// For a cluster that cannot store what is stated for each node or GPU, where nothing would add the rest.
    pub fn imply_enough_cpus_per_task(&mut self) {
        self.share_out_cpus(u64::div_ceil);
    }

    fn share_out_cpus(&mut self, divide: fn(u64, u64) -> u64) {
        let [group] = &self.groups[..] else { return };
        let is_stated = group.cpus_per_task > 0 && !group.cpus_per_task_is_implied;
        if is_stated || (self.min_cpus_per_node, self.cpus_per_gpu) == (0, 0) {
            return;
        }
        let (least_nodes, most_nodes) = group.node_counts().into_inner();
        let whole = match u64::from(group.tasks) {
            0 => {
                let tasks = most_nodes * u64::from(group.tasks_per_node.max(1));
                Portion { tasks, cpus: 0, nodes: most_nodes, of_tasks: tasks }
            }
            // As if every node had as many tasks as the fullest.
            stated => {
                let tasks = stated.next_multiple_of(least_nodes);
                Portion { tasks, cpus: 0, nodes: least_nodes, of_tasks: tasks }
            }
        };
        let each = divide(self.cpus_for(whole), whole.tasks.max(1));
        self.groups[0].cpus_per_task = each.try_into().unwrap_or(u32::MAX);
        self.groups[0].cpus_per_task_is_implied = true;
    }

    /// The job's total of one resource at its smallest, if it asks for an amount of it.
    pub fn least_total(&self, resource: &str) -> Option<u64> {
        let of_groups = self.task_groups().iter().filter_map(|group| {
            let (tasks, nodes) = (group.least_tasks(), *group.node_counts().start());
            largest(&group.demands, resource, Portion { tasks, cpus: group.least_cpus(), nodes, of_tasks: tasks })
        });
        largest(&self.demands, resource, self.least()).max(of_groups.reduce(u64::saturating_add))
    }

    /// What a node of `size` must give to run `tasks[g]` tasks of each group `g`, in a job of
    /// `of_tasks` tasks. Admission, placement and explanations all ask here, so they cannot disagree.
    ///
    /// Licences belong to no node: take them out of the request first.
    pub fn need(&self, tasks: &[u32], of_tasks: u64, size: &Amounts, grain: Grain) -> Amounts {
        let mut need = Amounts::default();
        let mut here = Portion { tasks: 0, cpus: 0, nodes: 1, of_tasks };
        let mut names_memory = false;
        for (group, &tasks) in self.task_groups().iter().zip(tasks).filter(|(_, tasks)| **tasks > 0) {
            let tasks = u64::from(tasks);
            let cpus = group.task_cpus() * if self.layout.overcommit { 1 } else { tasks };
            let portion = Portion { tasks, cpus, nodes: 1, of_tasks: group.least_tasks() };
            need.add(&demanded(&group.demands, portion, size));
            names_memory |= group.demands.iter().any(|demand| demand.resource == MEMORY);
            here.tasks += tasks;
            here.cpus = here.cpus.saturating_add(cpus);
        }
        here.cpus = self.cpus_for(here);
        let (held, in_use) = self.held_cpus(here, size, grain);
        need.cpus = held;

        let mut shared = demanded(&self.demands, here, size);
        let all_cpus = Portion { cpus: in_use, ..here };
        if in_use > here.cpus && !self.exclusive {
            shared.memory = demanded(&self.demands, all_cpus, size).memory;
        }
        shared.subtract(&need);
        need.add(&shared);
        let memory = || self.demands.iter().filter(|demand| demand.resource == MEMORY);
        if !names_memory && memory().all(|demand| demand.is_default) {
            // Nobody asked for a default, so it must never be what keeps a job off a node.
            let configured = memory().map(|_| demanded(&self.demands, all_cpus, size).memory).next();
            let cpus_share = u128::from(size.memory.0) * u128::from(need.cpus.min(size.cpus));
            need.memory =
                configured.unwrap_or(Bytes((cpus_share / u128::from(size.cpus.max(1))) as u64)).min(size.memory);
        } else if self.exclusive {
            need.memory = need.memory.max(demanded(&self.demands, all_cpus, size).memory.min(size.memory));
        }
        if self.exclusive {
            for (name, &all) in size.counters.iter().filter(|(name, _)| name.split(':').next() == Some(GPU)) {
                need.add_counter(name, all.saturating_sub(need.counter(name)));
            }
            need.memory = need.memory.max(memory_for_gpus(&self.demands, need.counter(GPU)).min(size.memory));
        }
        need
    }

    /// The CPUs that a node's part of the job keeps from others, and those for which it gets its memory per CPU.
    fn held_cpus(&self, here: Portion, size: &Amounts, Grain { topology, whole_sockets }: Grain) -> (u64, u64) {
        let whole_node = if self.exclusive { size.cpus } else { 0 };
        let Some(node) = topology else { return (here.cpus.max(whole_node), here.cpus.max(whole_node)) };
        let (threads, in_use) =
            (node.threads_per_core.into(), node.threads_in_use(self.layout.threads_per_core).into());
        let of_tasks = match self.task_groups() {
            [only] if !self.layout.overcommit => self.layout.cores_for(here.tasks, only.task_cpus(), node),
            _ => 0,
        };
        let mut held = here.cpus.div_ceil(in_use).max(of_tasks).saturating_mul(threads).max(whole_node);
        if whole_sockets && held <= size.cpus {
            let (each, per_socket) = (u64::from(node.cpus_per_socket()), self.layout.tasks_per_socket);
            let for_tasks = if per_socket > 0 { here.tasks.div_ceil(per_socket.into()) } else { 0 };
            let sockets = held.div_ceil(each).max(for_tasks);
            // The system may keep some of their cores, so this is the least that they have.
            let kept = u64::from(node.cpus()).saturating_sub(size.cpus);
            held = held.max((sockets * each).saturating_sub(kept));
        }
        (held, held / threads * in_use)
    }
}

fn largest(demands: &[Demand], resource: &str, portion: Portion) -> Option<u64> {
    let of_resource = |demand: &&Demand| demand.resource == resource || (resource == GPU && demand.is_gpu());
    demands.iter().filter(of_resource).filter(|demand| !demand.whole_node).map(|d| d.amount_for(portion)).max()
}

/// What `demands` take of one node, without CPUs.
pub fn demanded(demands: &[Demand], portion: Portion, size: &Amounts) -> Amounts {
    let mut need = Amounts::default();
    if demands.is_empty() {
        return need;
    }
    for demand in demands.iter().filter(|demand| demand.amount_per_gpu == 0) {
        let name = &demand.resource;
        if name == MEMORY {
            let amount = if demand.whole_node { size.memory } else { Bytes(demand.amount_for(portion)) };
            need.memory = need.memory.max(amount);
        } else {
            let amount = if demand.whole_node { size.counter(name).max(1) } else { demand.amount_for(portion) };
            need.add_counter(name, amount.saturating_sub(need.counter(name)));
        }
    }
    let typed = need.counters.iter().filter(|(name, _)| name.starts_with("gpu:")).map(|(_, &count)| count);
    need.add_counter(GPU, typed.fold(0, u64::saturating_add).saturating_sub(need.counter(GPU)));
    need.memory = need.memory.max(memory_for_gpus(demands, need.counter(GPU)));
    need
}

fn memory_for_gpus(demands: &[Demand], gpus: u64) -> Bytes {
    let of_memory = demands.iter().filter(|demand| demand.resource == MEMORY);
    Bytes(of_memory.map(|demand| demand.amount_per_gpu.saturating_mul(gpus)).max().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::GIB;

    fn node() -> Amounts {
        let mut node = Amounts { cpus: 16, memory: Bytes(64 * GIB), ..Amounts::default() };
        (0..2).for_each(|_| node.add_gpu("a100"));
        node
    }

    fn ten_tasks(demands: Vec<Demand>) -> Request {
        let groups = vec![TaskGroup { tasks: 10, cpus_per_task: 2, ..TaskGroup::default() }];
        Request { groups, demands, ..Request::default() }
    }

    #[test]
    fn each_scope_multiplies_by_its_own_count() {
        let on_node = |scope| {
            ten_tasks(vec![Demand::new(MEMORY, 10 * GIB, scope)]).need(&[4], 10, &node(), Grain::default()).memory.0
        };
        assert_eq!([Scope::Job, Scope::Node, Scope::Task, Scope::Cpu].map(|s| on_node(s) / GIB), [4, 10, 40, 80]);
    }

    #[test]
    fn the_larger_of_two_demands_counts() {
        let request = ten_tasks(vec![Demand::new(MEMORY, 30 * GIB, Scope::Job), Demand::new(MEMORY, GIB, Scope::Task)]);
        assert_eq!(request.need(&[5], 10, &node(), Grain::default()).memory.0, 15 * GIB);
        assert_eq!(request.least_total(MEMORY), Some(30 * GIB));
    }

    #[test]
    fn a_job_without_memory_gets_the_default_or_its_cpus_share() {
        assert_eq!(ten_tasks(vec![]).need(&[2], 10, &node(), Grain::default()).memory.0, 16 * GIB);
        let default = ten_tasks(vec![Demand { is_default: true, ..Demand::new(MEMORY, 5 * GIB, Scope::Cpu) }]);
        assert_eq!([2, 8].map(|tasks| default.need(&[tasks], 10, &node(), Grain::default()).memory.0 / GIB), [20, 64]);
    }

    #[test]
    fn an_exclusive_job_takes_every_cpu_and_gpu() {
        assert_eq!(Request { exclusive: true, ..ten_tasks(vec![]) }.need(&[1], 10, &node(), Grain::default()), node());
    }

    #[test]
    fn cpus_and_memory_for_each_gpu_do_not_depend_on_the_tasks_beside_it() {
        let memory = Demand { amount_per_gpu: 3 * GIB, ..Demand::new(MEMORY, 6 * GIB, Scope::Node) };
        let request = Request { cpus_per_gpu: 6, ..ten_tasks(vec![Demand::new(GPU, 2, Scope::Node), memory]) };
        let needs = [1, 7]
            .map(|tasks| request.need(&[tasks], 10, &node(), Grain::default()))
            .map(|it| (it.cpus, it.memory.0 / GIB));
        assert_eq!(needs, [(12, 6), (14, 6)]);
    }

    #[test]
    fn a_typed_gpu_is_also_a_gpu() {
        let need = ten_tasks(vec![Demand::new("gpu:a100", 1, Scope::Task)]).need(&[2], 10, &node(), Grain::default());
        assert_eq!((need.counter("gpu:a100"), need.counter(GPU)), (2, 2));
    }
}
