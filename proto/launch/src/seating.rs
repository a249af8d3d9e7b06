//! Which of a step's CPUs and GPUs on a node each of its tasks gets.

use std::collections::{BTreeMap, VecDeque};

use rota_model::binding::{Binding, CpuRule, GpuRule, List, SocketOrder};
use rota_model::config::MAX_CPUS_PER_NODE;
use rota_model::{BitSet, Topology};

/// CPUs are numbered as in a share.
pub struct Seating<'a> {
    binding: &'a Binding,
    topology: Topology,
    /// Those on which the step runs.
    cpus: &'a BitSet,
    /// For each task.
    seats: Vec<BitSet>,
    /// The rule that `Auto` stands for. `None` where the tasks do not fill the step exactly.
    fitting: Option<CpuRule>,
}

impl<'a> Seating<'a> {
    pub fn new(binding: &'a Binding, topology: Option<Topology>, cpus: &'a BitSet, tasks: usize, each: u32) -> Self {
        let topology =
            topology.unwrap_or(Topology { sockets: 1, cores_per_socket: MAX_CPUS_PER_NODE, threads_per_core: 1 });
        let (all, each): (Vec<_>, _) = (cpus.iter().collect(), cpus.len().min(each.max(1) as usize));
        let cores: Vec<_> = all.chunk_by(|a, b| topology.core_of(*a) == topology.core_of(*b)).collect();
        let cores_needed = tasks * each.div_ceil(cores.iter().map(|core| core.len()).min().unwrap_or(1));
        // Two tasks share a core only if they have to.
        let pieces = if cores_needed <= cores.len() { cores.clone() } else { all.chunks(1).collect() };
        let mut dealer = Dealer::new(binding, topology, &pieces);
        let seats = (0..tasks).map(|_| dealer.seat(each)).collect();
        let fitting = match tasks {
            0 | 1 => None,
            _ if tasks * each == cpus.len() => Some(CpuRule::Threads),
            _ => (cores_needed == cores.len()).then_some(CpuRule::Cores),
        };
        Self { binding, topology, cpus, seats, fitting }
    }

    /// For a rule other than `None` and `CpuLists`, which are not about the step's CPUs.
    pub fn cpus_of(&self, task: usize, numa_node_of: impl Fn(u32) -> u32) -> BitSet {
        let seat = &self.seats[task];
        let sharing = |part_of: &dyn Fn(u32) -> u32| {
            let parts: Vec<_> = seat.iter().map(part_of).collect();
            self.cpus.iter().filter(|&cpu| parts.contains(&part_of(cpu))).collect()
        };
        match if self.binding.cpus == CpuRule::Auto { self.fitting } else { Some(self.binding.cpus) } {
            Some(CpuRule::Threads) => seat.clone(),
            Some(CpuRule::Cores) => sharing(&|cpu| self.topology.core_of(cpu)),
            Some(CpuRule::Sockets) => sharing(&|cpu| self.topology.socket_of(cpu)),
            Some(CpuRule::NumaNodes) => sharing(&numa_node_of),
            Some(CpuRule::NumaLists) => self
                .cpus
                .iter()
                .filter(|&cpu| item_for(&self.binding.cpu_lists, task).contains(&numa_node_of(cpu)))
                .collect(),
            _ => self.cpus.clone(),
        }
    }

    /// `sockets` has the nearest for each of the node's GPUs, if those are known.
    pub fn gpus_of(&self, task: usize, gpus: &BitSet, sockets: &[u32]) -> Result<Vec<u32>, String> {
        let (all, count): (Vec<_>, _) = (gpus.iter().collect(), self.binding.gpu_count.max(1) as usize);
        let sockets_of =
            |task: usize| self.seats[task].iter().map(|cpu| self.topology.socket_of(cpu)).collect::<BitSet>();
        let closest = |task: usize| {
            let own = sockets_of(task);
            let is_near = |gpu: &u32| sockets.get(*gpu as usize).is_some_and(|&socket| own.contains(socket));
            let near: Vec<_> = all.iter().copied().filter(is_near).collect();
            if near.is_empty() { all.clone() } else { near }
        };
        Ok(match self.binding.gpus {
            _ if all.is_empty() => all,
            GpuRule::Unstated | GpuRule::None => all,
            GpuRule::Closest => closest(task),
            GpuRule::PerTask | GpuRule::Single => {
                let (each, sharers) =
                    if self.binding.gpus == GpuRule::Single { (1, count) } else { (count.min(all.len()), 1) };
                // Each task takes the nearest that are not full. They go round again once all are.
                let (mut users, mut own) = (BTreeMap::<u32, usize>::new(), Vec::new());
                for earlier in 0..=task {
                    let near = closest(earlier);
                    own = all.clone();
                    own.sort_by_key(|gpu| (users.get(gpu).map_or(0, |users| users / sharers), !near.contains(gpu)));
                    own.truncate(each);
                    own.iter().for_each(|&gpu| *users.entry(gpu).or_default() += 1);
                }
                own.sort_unstable();
                own
            }
            GpuRule::Lists => {
                let at = |&position: &u32| {
                    let problem = || {
                        format!(
                            "there is no GPU {position} to bind to: the step has {} here, counted from 0",
                            all.len()
                        )
                    };
                    all.get(position as usize).copied().ok_or_else(problem)
                };
                item_for(&self.binding.gpu_lists, task).iter().map(at).collect::<Result<_, _>>()?
            }
        })
    }
}

/// The tasks take the items in turn.
pub fn item_for(lists: &[List], task: usize) -> &[u32] {
    lists.iter().cycle().nth(task).map_or(&[], |list| &list.numbers)
}

/// Hands out cores or threads. They go round again once all are taken.
struct Dealer<'a> {
    order: SocketOrder,
    most_tasks: usize,
    sockets: Vec<Socket<'a>>,
    next: usize,
}

#[derive(Default)]
struct Socket<'a> {
    all: Vec<&'a [u32]>,
    left: VecDeque<&'a [u32]>,
    tasks: usize,
}

impl<'a> Dealer<'a> {
    fn new(binding: &Binding, topology: Topology, pieces: &[&'a [u32]]) -> Self {
        let by_socket = pieces.chunk_by(|a, b| topology.socket_of(a[0]) == topology.socket_of(b[0]));
        let sockets = by_socket.map(|pieces| Socket { all: pieces.to_vec(), ..Socket::default() }).collect();
        let most_tasks = if binding.tasks_per_socket == 0 { usize::MAX } else { binding.tasks_per_socket as usize };
        Self { order: binding.socket_order, most_tasks, sockets, next: 0 }
    }

    fn seat(&mut self, cpus: usize) -> BitSet {
        let (mut seat, mut home) = (BitSet::default(), None);
        while seat.len() < cpus {
            if self.sockets.iter().all(|socket| socket.left.is_empty()) {
                self.sockets.iter_mut().for_each(|socket| (socket.left, socket.tasks) = (socket.all.clone().into(), 0));
            }
            let stays = |&home: &usize| self.order != SocketOrder::Interleaved && !self.sockets[home].left.is_empty();
            let socket = home.filter(stays).unwrap_or_else(|| self.choose(cpus - seat.len()));
            self.sockets[socket].tasks += usize::from(home.is_none());
            home = Some(socket);
            let piece = self.sockets[socket].left.pop_front().unwrap_or_default();
            seat.extend(piece.iter().copied().take(cpus - seat.len()));
        }
        seat
    }

    /// One that has something left.
    fn choose(&mut self, missing: usize) -> usize {
        let count = self.sockets.len();
        let in_turn = (0..count).map(|i| (self.next + i) % count).filter(|&i| !self.sockets[i].left.is_empty());
        let drawback = |&i: &usize| {
            let Socket { left, tasks, .. } = &self.sockets[i];
            let would_straddle =
                self.order == SocketOrder::Cyclic && left.iter().map(|it| it.len()).sum::<usize>() < missing;
            (*tasks >= self.most_tasks, would_straddle)
        };
        let chosen = in_turn.min_by_key(drawback).unwrap_or(0);
        self.next = if self.order == SocketOrder::Block { 0 } else { chosen + 1 };
        chosen
    }
}

#[cfg(test)]
mod tests {
    use rota_model::Indices;

    use super::*;

    const NODE: Topology = Topology { sockets: 2, cores_per_socket: 4, threads_per_core: 2 };

    fn cpus(binding: Binding, step: &BitSet, tasks: usize, each: u32) -> String {
        let seating = Seating::new(&binding, Some(NODE), step, tasks, each);
        let of_task = |task| seating.cpus_of(task, |cpu| cpu / 4).iter().collect::<Indices>().to_string();
        (0..tasks).map(of_task).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn tasks_are_bound_by_themselves_only_if_they_fill_the_step() {
        let on_all = |tasks, each| cpus(Binding::default(), &BitSet::first_n(16), tasks, each);
        assert_eq!(on_all(4, 4), "0-3 8-11 4-7 12-15");
        assert_eq!(on_all(8, 1), "0-1 8-9 2-3 10-11 4-5 12-13 6-7 14-15");
        assert_eq!([on_all(1, 2), on_all(2, 1)], ["0-15", "0-15 0-15"]);
    }

    #[test]
    fn a_rule_widens_the_seats_that_the_order_deals_out() {
        let of = |cpus_rule, socket_order, each| {
            cpus(Binding { cpus: cpus_rule, socket_order, ..Binding::default() }, &BitSet::first_n(16), 3, each)
        };
        assert_eq!(of(CpuRule::Threads, SocketOrder::Cyclic, 1), "0 8 2");
        assert_eq!(of(CpuRule::Cores, SocketOrder::Block, 3), "0-3 4-7 8-11");
        assert_eq!(of(CpuRule::Threads, SocketOrder::Interleaved, 4), "0-1,8-9 2-3,10-11 4-5,12-13");
        assert_eq!(of(CpuRule::Sockets, SocketOrder::Cyclic, 1), "0-7 8-15 0-7");
        assert_eq!(of(CpuRule::NumaNodes, SocketOrder::Block, 4), "0-3 4-7 8-11");
    }

    #[test]
    fn tasks_go_round_again_and_keep_to_their_number_on_a_socket() {
        let threads = Binding { cpus: CpuRule::Threads, socket_order: SocketOrder::Block, ..Binding::default() };
        assert_eq!(cpus(threads.clone(), &BitSet::first_n(2), 3, 1), "0 1 0");
        assert_eq!(cpus(Binding { tasks_per_socket: 2, ..threads }, &BitSet::first_n(16), 4, 1), "0 2 8 10");
    }

    #[test]
    fn a_task_gets_the_gpus_of_its_socket() {
        let of = |gpus, gpu_count, sockets: &[u32]| {
            let (binding, all) = (Binding { gpus, gpu_count, ..Binding::default() }, BitSet::first_n(16));
            let seating = Seating::new(&binding, Some(NODE), &all, 4, 4);
            format!("{:?}", [0, 1, 2, 3].map(|task| seating.gpus_of(task, &BitSet::first_n(4), sockets).unwrap()))
        };
        assert_eq!(of(GpuRule::Closest, 0, &[1, 1, 0, 0]), "[[2, 3], [0, 1], [2, 3], [0, 1]]");
        assert_eq!(of(GpuRule::PerTask, 1, &[0, 0, 1, 1]), "[[0], [2], [1], [3]]");
        assert_eq!(of(GpuRule::PerTask, 2, &[]), "[[0, 1], [2, 3], [0, 1], [2, 3]]");
        assert_eq!(of(GpuRule::Single, 2, &[]), "[[0], [0], [1], [1]]");
    }
}
