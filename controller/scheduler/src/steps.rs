//! Lays a step out within its job's allocation.

use std::cmp::Reverse;

use rota_model::request::{GPU, Grain, MAX_OVERCOMMITTED_TASKS, MEMORY, Portion, demanded};
use rota_model::units::counted;
use rota_model::{Amounts, Bytes, Demand, Distribution, Layout, Refusal, Request, Scope, Share};
use rota_model::{Step, StepRequest, StepShare};
use rota_state::{Attempt, NodeRecord, State};

use crate::stages::choose_nodes::{largest, spread};
use crate::stages::fit::{Slots, Terms, fit_node, gpu_total, trim_to_total};
use crate::words::Syntax;

/// `None` means that other steps are in the way.
pub fn lay_out_step(
    state: &State,
    syntax: &Syntax,
    attempt: &Attempt,
    request: &StepRequest,
) -> Result<Option<Step>, Refusal> {
    let shares = &attempt.allocation.shares;
    if let Some(name) = request.required_nodes.iter().find(|name| shares.iter().all(|share| share.node != **name)) {
        return Err(Refusal::invalid(format!("node {name} is not part of job {}", attempt.id.job)));
    }
    let job_request = &attempt.class.request;
    let mut demands = request.demands.clone();
    // A step that asks for all of the memory may use the job's, and keeps none of it from other steps.
    demands.retain(|demand| !(demand.resource == MEMORY && demand.whole_node));
    if !demands.iter().any(Demand::is_gpu) {
        demands.extend(job_request.demands.iter().filter(|it| it.is_gpu() && it.scope == Scope::Task).cloned());
    }
    let job_tasks = shares.iter().map(|share| u64::from(share.task_count())).sum();
    let own_or = |own: u32, of_job: u32| if own > 0 { own } else { of_job };
    let cores = Layout {
        threads_per_core: own_or(request.threads_per_core, job_request.layout.threads_per_core),
        tasks_per_core: request.tasks_per_core,
        overcommit: request.overcommit || job_request.layout.overcommit,
        ..Default::default()
    };
    let as_in_the_job = Layout {
        tasks_per_core: own_or(request.tasks_per_core, job_request.layout.tasks_per_core),
        tasks_per_socket: job_request.layout.tasks_per_socket,
        ..cores.clone()
    };
    let demands = &demands;
    let layout =
        |cpus_per_task, cores| StepLayout { state, attempt, request, demands, cores, cpus_per_task, job_tasks };
    // The job's CPUs per task, and its tasks per core and socket, are only defaults. They yield to a step with more tasks.
    let choices = match request.cpus_per_task {
        0 if request.cpus_per_gpu > 0 => vec![1],
        0 => vec![job_request.task_groups().iter().map(|group| group.task_cpus()).min().unwrap_or(1), 1],
        stated => vec![stated.into()],
    };
    let inherited = (as_in_the_job != cores).then(|| layout(choices[0], &as_in_the_job));
    let mut layouts = inherited.into_iter().chain(choices.iter().map(|&cpus| layout(cpus, &cores)));
    let Some(layout) = layouts.find(|it| it.within(shares).is_some()) else {
        return Err(Refusal::invalid(layout(choices[choices.len() - 1], &cores).too_large(syntax)));
    };
    let left = |share| if request.overlap { Share::clone(share) } else { attempt.left_for_steps(share) };
    Ok(layout.within(&shares.iter().map(left).collect::<Vec<_>>()))
}

struct StepLayout<'a> {
    state: &'a State,
    attempt: &'a Attempt,
    request: &'a StepRequest,
    demands: &'a [Demand],
    /// How its tasks lie on cores, by its own options or else the job's.
    cores: &'a Layout,
    cpus_per_task: u64,
    job_tasks: u64,
}

impl StepLayout<'_> {
    /// `left` is what the step may have of each of the job's shares.
    fn within(&self, left: &[Share]) -> Option<Step> {
        let counts = self.counts(left)?;
        let of_tasks = counts.iter().map(|(_, tasks)| tasks).sum();
        let total = gpu_total(self.demands);
        let part = |&(_, tasks): &(usize, u64)| {
            total.map_or(0, |total| total.amount_for(Portion { tasks, cpus: 0, nodes: 1, of_tasks }))
        };
        let mut parts: Vec<_> = counts.iter().map(part).collect();
        trim_to_total(&mut parts, total.map_or(0, |total| total.amount));
        let shares = counts.iter().zip(self.ranks(&counts)).zip(parts).map(|((&(i, tasks), ranks), part)| {
            let mut demands = self.demands.to_vec();
            if let Some(total) = total {
                demands.retain(|demand| !demand.is_gpu());
                demands.push(Demand::new(&total.resource, part, Scope::Node));
            }
            Some(StepShare { ranks, ..self.share(i, &left[i], demands, tasks, of_tasks)? })
        });
        let shares: Vec<_> = shares.collect::<Option<_>>()?;
        let in_use = |(share, &(i, _)): (&StepShare, &(usize, u64))| {
            self.job_share(i).in_use(&share.cpus, self.cores.threads_per_core).len() / share.ranks.len().max(1)
        };
        let with_gpus = shares.iter().zip(&counts).map(in_use).min().map(|cpus| cpus as u64);
        let cpus_per_task = if self.request.cpus_per_gpu > 0 { with_gpus?.max(1) } else { self.cpus_per_task };
        let step = Step::planned(self.request.name.clone(), shares, cpus_per_task as u32, self.request.overlap);
        Some(Step { threads_per_core: self.cores.threads_per_core, ..step })
    }

    fn job_share(&self, i: usize) -> &Share {
        &self.attempt.allocation.shares[i]
    }

    fn node(&self, i: usize) -> Option<&NodeRecord> {
        self.state.ledger().node_named(&self.job_share(i).node)
    }

    /// How many tasks go on which of the job's shares.
    fn counts(&self, left: &[Share]) -> Option<Vec<(usize, u64)>> {
        let request = self.request;
        let times_named = |i: usize| request.required_nodes.iter().filter(|name| **name == left[i].node).count() as u64;
        if request.distribution == Distribution::Arbitrary {
            return Some((0..left.len()).map(|i| (i, times_named(i))).filter(|(_, tasks)| *tasks > 0).collect());
        }
        let named = (0..left.len()).filter(|&i| times_named(i) > 0).count() as u64;
        // Naming nodes keeps a step to them, unless it asks for more nodes than it names.
        let only_named = named > 0 && u64::from(request.min_nodes) <= named;
        let is_allowed =
            |&i: &usize| !request.excluded_nodes.contains(&left[i].node) && (!only_named || times_named(i) > 0);
        let allowed: Vec<_> = (0..left.len()).filter(is_allowed).collect();
        let stated_most = [request.max_nodes, request.min_nodes].into_iter().find(|&nodes| nodes > 0);
        let mut most = stated_most.map_or(allowed.len() as u64, u64::from);
        let own_count =
            |i| if request.tasks_per_node > 0 { request.tasks_per_node } else { self.job_share(i).task_count() };
        let tasks = match request.tasks {
            0 => allowed.iter().take(most as usize).map(|&i| u64::from(own_count(i))).sum(),
            stated => u64::from(stated),
        };
        if request.tasks > 0 {
            most = most.min(tasks);
        }
        let least = u64::from(request.min_nodes).max(named).min(most).max(1);

        let mut rooms: Vec<_> =
            allowed.iter().map(|&i| (i, self.room(i, &left[i], tasks))).filter(|it| it.1 > 0).collect();
        if request.tasks == 0 {
            rooms.retain(|&(i, room)| room >= own_count(i).into());
            rooms.sort_by_key(|&(i, _)| times_named(i) == 0);
            let counts = rooms.iter().take(most as usize).map(|&(i, _)| (i, own_count(i).into()));
            let mut counts: Vec<_> = counts.collect();
            counts.sort();
            let wanted = if stated_most.is_some() { least } else { most };
            return (counts.len() as u64 >= wanted.max(1)).then_some(counts);
        }
        // In the job's order while that has room, since users expect rank 0 on the first node.
        rooms.sort_by_key(|&(i, _)| times_named(i) == 0);
        let holds_all = |rooms: &[(usize, u64)]| rooms.iter().take(most as usize).map(|it| it.1).sum::<u64>() >= tasks;
        if !holds_all(&rooms) {
            rooms.sort_by_key(|&(i, room)| (times_named(i) == 0, Reverse(room)));
        }
        rooms.truncate(most as usize);
        let has_the_named = rooms.iter().filter(|&&(i, _)| times_named(i) > 0).count() as u64 == named.min(most);
        if !holds_all(&rooms) || (rooms.len() as u64) < least || !has_the_named {
            return None;
        }
        let as_in_the_job: Vec<_> =
            rooms.iter().map(|&(i, room)| (i, room.min(self.job_share(i).task_count().into()))).collect();
        Some(spread(if holds_all(&as_in_the_job) { as_in_the_job } else { rooms }, tasks))
    }

    fn room(&self, i: usize, left: &Share, of_tasks: u64) -> u64 {
        let most = if self.request.tasks_per_node > 0 { self.request.tasks_per_node.into() } else { of_tasks };
        largest(most, |tasks| self.share(i, left, self.demands.to_vec(), tasks, of_tasks).is_some())
    }

    /// For a step that names no GPUs: the job's on that node, without those that only come with a whole node.
    fn default_gpus(&self, i: usize) -> u64 {
        let (request, share) = (&self.attempt.class.request, self.job_share(i));
        let held = share.gpus.len() as u64;
        if !request.exclusive {
            return held;
        }
        let asked = Request { groups: request.groups.clone(), demands: request.demands.clone(), ..Request::default() };
        asked.need(&share.tasks, self.job_tasks, &Amounts::default(), Grain::default()).counter(GPU).min(held)
    }

    /// What so many tasks take of one node, if it is there.
    fn share(&self, i: usize, left: &Share, mut demands: Vec<Demand>, tasks: u64, of_tasks: u64) -> Option<StepShare> {
        let (node, whole) = (self.node(i)?, self.job_share(i));
        let mut portion = Portion { tasks, cpus: tasks.saturating_mul(self.cpus_per_task), nodes: 1, of_tasks };
        if self.cores.overcommit && tasks <= MAX_OVERCOMMITTED_TASKS {
            let in_use = whole.in_use(&whole.cpus, self.cores.threads_per_core).len() as u64;
            portion.cpus = portion.cpus.min(self.cpus_per_task.max(in_use));
        }
        if !demands.iter().any(Demand::is_gpu) {
            demands.push(Demand::new(GPU, self.default_gpus(i), Scope::Node));
        }
        let size = node.amounts_of(whole);
        if self.request.cpus_per_gpu > 0 {
            let gpus = demanded(&demands, portion, &size).counter(GPU);
            portion.cpus = portion.cpus.max(gpus.saturating_mul(self.request.cpus_per_gpu.into()));
        }
        let mut need = demanded(&demands, portion, &size);
        // Steps may share a core, unless one leaves some of its threads idle.
        let (mut free, mut cpus) = (Slots { cpus: left.cpus.clone(), gpus: left.gpus.clone() }, portion.cpus);
        if let Some(topology) = whole.topology
            && (topology.threads_in_use(self.cores.threads_per_core) < topology.threads_per_core
                || (self.cores.tasks_per_core, self.cores.tasks_per_socket) != (0, 0))
        {
            let of_tasks =
                if self.cores.overcommit { 0 } else { self.cores.cores_for(tasks, self.cpus_per_task, topology) };
            let cores = cpus.div_ceil(topology.threads_in_use(self.cores.threads_per_core).into()).max(of_tasks);
            (free.cpus, cpus) =
                (topology.whole_cores(&free.cpus), cores.saturating_mul(topology.threads_per_core.into()));
        }
        need.cpus = if self.request.exact { cpus } else { cpus.max(size.cpus) };
        // A job without a limit on memory has none to share out.
        if size.memory == Bytes(0) {
            need.memory = Bytes(0);
        }
        let for_tasks = Amounts {
            counters: need.counters.clone().into_iter().filter(|it| it.0.starts_with(GPU)).collect(),
            ..need
        };
        if !node.amounts_of(left).covers(&for_tasks) {
            return None;
        }
        let terms = Terms { layout: self.cores, tasks, task_cpus: self.cpus_per_task, whole_sockets: false };
        let Slots { cpus, gpus } = fit_node(&node.shape, &free, &for_tasks, &terms)?;
        Some(StepShare {
            node: left.node.clone(),
            address: node.status.facts.as_ref().map(|facts| facts.address.clone()).unwrap_or_default(),
            cpus,
            gpus,
            memory: for_tasks.memory,
            ..StepShare::default()
        })
    }

    fn ranks(&self, counts: &[(usize, u64)]) -> Vec<Vec<u32>> {
        let mut seats: Vec<(u64, usize)> = Vec::new();
        for (position, &(i, tasks)) in counts.iter().enumerate() {
            let named = (0..).zip(&self.request.required_nodes).filter(|(_, name)| **name == self.job_share(i).node);
            match self.request.distribution {
                Distribution::Block => seats.extend((0..tasks).map(|_| (0, position))),
                Distribution::Cyclic => seats.extend((0..tasks).map(|round| (round, position))),
                Distribution::Arbitrary => seats.extend(named.map(|(rank, _)| (rank, position))),
            }
        }
        seats.sort();
        let mut ranks = vec![Vec::new(); counts.len()];
        (0..).zip(seats).for_each(|(rank, (_, position))| ranks[position].push(rank));
        ranks
    }

    fn too_large(&self, syntax: &Syntax) -> String {
        let (request, allocation) = (self.request, &self.attempt.allocation);
        let tasks = match request.tasks {
            0 if request.tasks_per_node > 0 || request.min_nodes > 0 || !request.required_nodes.is_empty() => {
                "tasks".into()
            }
            0 => format!("the job's {}", counted(allocation.shares.iter().map(Share::task_count).sum::<u32>(), "task")),
            stated => counted(stated, "task"),
        };
        let mut wanted = vec![format!("{tasks} of {}", counted(self.cpus_per_task, "CPU"))];
        wanted.extend((request.min_nodes > 0).then(|| counted(request.min_nodes, "node")));
        wanted.extend(
            (request.tasks_per_node > 0).then(|| format!("{} per node", counted(request.tasks_per_node, "task"))),
        );
        wanted.extend((request.cpus_per_gpu > 0).then(|| format!("{} per GPU", counted(request.cpus_per_gpu, "CPU"))));
        let Layout { threads_per_core, tasks_per_core, .. } = *self.cores;
        wanted.extend(
            (1..u32::MAX)
                .contains(&threads_per_core)
                .then(|| format!("{} per core", counted(threads_per_core, "thread"))),
        );
        wanted.extend((tasks_per_core > 0).then(|| format!("{} per core", counted(tasks_per_core, "task"))));
        wanted.extend(self.demands.iter().filter(|it| it.amount > 0 || it.whole_node).map(|it| syntax.demand(it)));
        let memory = allocation.memory();
        format!(
            "step asks for {}; job {} has {}, {memory} and {} on {}",
            wanted.join(", "),
            self.attempt.id.job,
            counted(allocation.cpus(), "CPU"),
            counted(allocation.gpus(), "GPU"),
            counted(allocation.shares.len(), "node"),
        )
    }
}
