//! Which of a node's free CPUs a job gets.

use std::cmp::Reverse;

use rota_model::{BitSet, Topology};

use super::Terms;
use crate::stages::choose_nodes::largest;

struct Socket {
    free: Vec<u32>,
    /// No job has any of it.
    is_empty: bool,
    /// The job has a GPU here.
    is_near: bool,
    /// How many of `free` the job gets.
    taken: u64,
}

impl Socket {
    fn left(&self) -> u64 {
        self.free.len() as u64 - self.taken
    }
}

/// `offered` are all that the node has for jobs, and `near` the sockets of the job's GPUs.
pub fn choose_cpus(
    topology: Topology,
    offered: &BitSet,
    free: &BitSet,
    count: u64,
    near: &BitSet,
    terms: &Terms,
) -> Option<BitSet> {
    let mut sockets = Vec::new();
    let all: Vec<_> = offered.iter().collect();
    for cpus in all.chunk_by(|a, b| topology.socket_of(*a) == topology.socket_of(*b)) {
        let free: Vec<_> = cpus.iter().copied().filter(|&cpu| free.contains(cpu)).collect();
        let is_near = near.contains(topology.socket_of(cpus[0]));
        if is_near || near.is_empty() || !terms.layout.needs_cores_near_gpus {
            sockets.push(Socket { is_empty: free.len() == cpus.len(), free, is_near, taken: 0 });
        }
    }
    sockets.sort_by_key(|socket| (!socket.is_near, Reverse(socket.free.len())));
    if terms.whole_sockets {
        take_whole(&mut sockets, count)?;
    } else {
        let mut missing = count.checked_sub(seat_tasks(&mut sockets, topology, terms)?)?;
        let threads = topology.threads_per_core.into();
        missing = deal(&mut sockets, missing, threads, |it| it.is_near);
        missing = deal(&mut sockets, missing, threads, |_| terms.layout.spreads_over_sockets);
        pack(&mut sockets, missing)?;
    }
    Some(sockets.iter().flat_map(|socket| &socket.free[..socket.taken as usize]).copied().collect())
}

fn take_whole(sockets: &mut [Socket], mut missing: u64) -> Option<()> {
    let mut empty = sockets.iter_mut().filter(|socket| socket.is_empty);
    while missing > 0 {
        let socket = empty.next()?;
        socket.taken = socket.left();
        missing = missing.saturating_sub(socket.taken);
    }
    Some(())
}

/// For a job that limits the tasks of a socket. Gives the CPUs that it has taken.
fn seat_tasks(sockets: &mut [Socket], topology: Topology, terms: &Terms) -> Option<u64> {
    let Terms { layout, task_cpus, .. } = *terms;
    let mut tasks = if layout.tasks_per_socket == 0 || layout.overcommit { 0 } else { terms.tasks };
    let cpus_for =
        |tasks| layout.cores_for(tasks, task_cpus, topology).saturating_mul(topology.threads_per_core.into());
    for socket in &mut *sockets {
        let here = largest(tasks.min(layout.tasks_per_socket.into()), |tasks| cpus_for(tasks) <= socket.left());
        (socket.taken, tasks) = (cpus_for(here), tasks - here);
    }
    (tasks == 0).then(|| sockets.iter().map(|socket| socket.taken).sum())
}

/// Takes a core of each of some sockets in turn. Gives how many CPUs are still missing.
fn deal(sockets: &mut [Socket], mut missing: u64, threads: u64, takes_part: impl Fn(&Socket) -> bool) -> u64 {
    while missing > 0 && sockets.iter().any(|socket| takes_part(socket) && socket.left() > 0) {
        for socket in sockets.iter_mut().filter(|socket| takes_part(socket)) {
            let more = threads.min(socket.left()).min(missing);
            (socket.taken, missing) = (socket.taken + more, missing - more);
        }
    }
    missing
}

/// Takes the fewest sockets, and the tightest for the last part, which leaves the large holes for large jobs.
fn pack(sockets: &mut [Socket], mut missing: u64) -> Option<()> {
    while missing > 0 {
        let open = sockets.iter_mut().filter(|socket| socket.left() > 0);
        let socket = open.min_by_key(|socket| (missing.saturating_sub(socket.left()), socket.left()))?;
        let more = socket.left().min(missing);
        (socket.taken, missing) = (socket.taken + more, missing - more);
    }
    Some(())
}
