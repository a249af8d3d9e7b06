//! The running tasks of a step on one node, with their streams and their servers of PMI and PMIx.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use nix::fcntl::OFlag;
use nix::poll::PollFd;
use nix::unistd::{Pid, pipe2};
use rota_model::live::TaskSample;
use rota_model::{Mpi, Outcome};
use rota_proto::from_step::Message;
use rota_proto::{Done, Parcel, PmiPairs, TaskExit, TaskOutput, WindowSize};
use rota_system::process::{self, Reaped, terminal, tree};

use super::launch::{Plan, Streams};
use super::lines::Lines;
use super::pmi::{Effect, Pmi};
use super::pmix::Pmix;
use crate::attempt::Attempt;
use crate::confine::memory::MemoryWatch;
use crate::task_hooks::TaskEpilog;
use crate::wire::Wire;

pub struct Tasks {
    pub streams: Streams,
    /// By their number on this node.
    tasks: Vec<Task>,
    pmi: Pmi,
    pmix: Option<Pmix>,
    /// The tasks that have failed, until `srun` is told that the others would wait for them for ever.
    failures: Vec<(usize, TaskExit)>,
    /// The processes that run the epilogs of tasks which have exited.
    epilogs: Vec<Pid>,
    /// What `srun` has yet to be told.
    news: Vec<Message>,
}

struct Task {
    rank: u32,
    pid: Pid,
    pmi: Option<Wire>,
    exit: Option<TaskExit>,
    epilog: Option<TaskEpilog>,
}

impl Tasks {
    pub fn new(plan: &Plan) -> Self {
        let layout: Vec<_> = plan.step.shares.iter().map(|share| &share.ranks[..]).collect();
        let pmi = Pmi::new(plan.name(), &layout, plan.node_number);
        Self {
            streams: Streams::default(),
            tasks: Vec::new(),
            pmi,
            pmix: None,
            failures: Vec::new(),
            epilogs: Vec::new(),
            news: Vec::new(),
        }
    }

    /// After an error, the tasks that did start are still to be stopped.
    pub fn start(&mut self, plan: &Plan) -> Result<()> {
        plan.truncate_files()?;
        let mpi = plan.mpi()?;
        let pmix = matches!(mpi, Mpi::Auto | Mpi::Pmix).then(|| Pmix::start(plan, mpi == Mpi::Pmix, &mut self.streams));
        let invitation;
        (self.pmix, invitation) = pmix.transpose()?.unzip();
        for (local, &rank) in plan.share().ranks.iter().enumerate() {
            let (ours, theirs) = matches!(mpi, Mpi::Auto | Mpi::Pmi).then(UnixStream::pair).transpose()?.unzip();
            let pmi = ours.map(Wire::new).transpose()?;
            let epilog = TaskEpilog::prepare(plan.attempt, &plan.launch.task_epilog)?;
            let pid = plan.start(local, theirs, invitation.as_ref(), epilog.as_ref(), &mut self.streams)?;
            self.tasks.push(Task { rank, pid, pmi, exit: None, epilog });
        }
        Ok(())
    }

    /// A task lasts until its epilog is over.
    pub fn any_is_running(&self) -> bool {
        self.tasks.iter().any(|task| task.exit.is_none()) || !self.epilogs.is_empty()
    }

    /// Those that have not exited, each with its own process and the peak of its memory.
    pub fn outline(&self, memory: &MemoryWatch) -> Vec<TaskSample> {
        let running = self.tasks.iter().zip(0..).filter(|(task, _)| task.exit.is_none());
        let outline = |(&Task { rank, pid, .. }, local_number)| {
            let (pids, peak_memory) = (vec![pid.as_raw()], memory.peak_of(pid));
            TaskSample { rank, local_number, pids, peak_memory, ..TaskSample::default() }
        };
        running.map(outline).collect()
    }

    pub fn is_drained(&self) -> bool {
        self.streams.outputs.is_empty()
    }

    pub fn interests(&self, reads_output: bool) -> impl Iterator<Item = PollFd<'_>> {
        let pmi = self.tasks.iter().filter_map(|task| task.pmi.as_ref()?.interest());
        let outputs = self.streams.outputs.interests().chain(self.pmix.iter().filter_map(Pmix::interest));
        pmi.chain(self.streams.inputs.interests()).chain(outputs.filter(move |_| reads_output))
    }

    /// Collects the processes that have ended, and says whether any is left.
    pub fn reap(&mut self, attempt: &Attempt) -> bool {
        loop {
            let (pid, status) = match process::reap() {
                Reaped::Child(pid, status) => (pid, status),
                Reaped::AllRunning => return true,
                Reaped::NoChildren => return false,
            };
            self.pmix.iter_mut().for_each(|pmix| _ = pmix.pid.take_if(|own| *own == pid));
            self.epilogs.retain(|epilog| *epilog != pid);
            let Some(local) = self.tasks.iter().position(|task| task.pid == pid && task.exit.is_none()) else {
                continue;
            };
            let (exit_code, signal) = (status.code().unwrap_or(0), status.signal().unwrap_or(0));
            let exit = TaskExit { rank: self.tasks[local].rank, exit_code, signal };
            self.tasks[local].exit = Some(exit);
            self.news.push(Message::Exit(exit));
            if !status.success() {
                self.failures.push((local, exit));
            }
            let epilog = self.start_epilog(attempt, local);
            self.epilogs.extend(epilog);
        }
    }

    fn start_epilog(&mut self, attempt: &Attempt, local: usize) -> Option<Pid> {
        let epilog = self.tasks[local].epilog.take()?;
        let (ours, theirs) = pipe2(OFlag::O_CLOEXEC).ok()?;
        self.streams.outputs.add(ours, Lines::new(String::new(), true), Message::Stderr).ok()?;
        epilog.start(attempt, &[theirs.as_raw_fd()], || Ok(theirs))
    }

    /// Moves input, output and PMI traffic along. Returns the messages for `srun`.
    pub fn transfer(&mut self, room: usize, is_over: bool, mut copy: impl FnMut(TaskOutput)) -> Vec<Message> {
        (0..self.tasks.len()).for_each(|local| self.serve_pmi(local));
        // A server's word that a rank has finalized precedes that rank's exit, so it must have been heard.
        if room > 0 {
            self.serve_pmix();
            self.abort_if_incomplete();
        }
        let mut messages = self.streams.outputs.collect(room, is_over, &mut copy);
        if is_over {
            // What a task wrote last and the end of its stream are two reads.
            messages.extend(self.streams.outputs.collect(room, is_over, &mut copy));
        }
        messages.extend(std::iter::repeat_n(Message::InputTaken(Done {}), self.streams.inputs.deliver()));
        messages.append(&mut self.news);
        messages
    }

    pub fn resize(&self, size: WindowSize) {
        if let Some(master) = &self.streams.terminal {
            let _ = terminal::resize(master.as_fd(), size);
        }
    }

    pub fn release(&mut self, pairs: PmiPairs) {
        let effects = self.pmi.release(pairs);
        self.carry_out(effects);
    }

    pub fn deliver(&mut self, parcel: &Parcel) {
        self.pmix.iter_mut().for_each(|pmix| pmix.deliver(parcel));
    }

    /// The PMIx server is spared, so that it can clean up after them.
    pub fn signal(&self, number: i32) {
        tree::signal_descendants(self.pmix.as_ref().and_then(|pmix| pmix.pid).as_slice(), number);
    }

    pub fn terminate(&self) {
        // An interactive shell ignores SIGTERM.
        if self.streams.terminal.is_some() {
            self.signal(libc::SIGHUP);
        }
        tree::terminate_descendants(&[], libc::SIGTERM);
    }

    pub fn worst_exit(&self) -> Option<Outcome> {
        self.exits().max_by_key(Outcome::exit_status)
    }

    pub fn shows_a_kill(&self) -> bool {
        self.exits().any(|exit| exit.shows_a_kill())
    }

    fn exits(&self) -> impl Iterator<Item = Outcome> {
        self.tasks.iter().filter_map(|task| task.exit).map(|exit| Outcome::of_exit(exit.exit_code, exit.signal))
    }

    fn serve_pmix(&mut self) {
        let is_wanted = self.any_is_running();
        let Some(pmix) = &mut self.pmix else { return };
        self.news.extend(pmix.collect());
        if !is_wanted {
            pmix.dismiss();
        }
    }

    fn abort_if_incomplete(&mut self) {
        let is_needed = |&&(local, exit): &&(usize, TaskExit)| {
            self.pmi.is_needed(local) || self.pmix.as_ref().is_some_and(|pmix| pmix.is_needed(exit.rank))
        };
        if let Some(&(_, exit)) = self.failures.iter().find(is_needed) {
            self.news.push(Message::Abort(exit));
            self.failures.clear();
        }
    }

    fn serve_pmi(&mut self, local: usize) {
        let Some(wire) = self.tasks[local].pmi.as_mut().filter(|wire| !wire.is_closed()) else { return };
        wire.exchange();
        let effects = self.pmi.read(local, &mut wire.incoming);
        self.carry_out(effects);
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Reply(local, bytes) => {
                    let Some(task) = self.tasks.get_mut(local) else { continue };
                    if let Some(wire) = &mut task.pmi {
                        wire.write(&bytes);
                    }
                    // A task that asks and never listens is cut off.
                    task.pmi.take_if(|wire| wire.unsent_bytes() > 1 << 20);
                }
                Effect::Fence(pairs) => self.news.push(Message::Fence(pairs)),
                Effect::Abort(local, exit_code) => {
                    self.news.push(Message::Abort(TaskExit { rank: self.tasks[local].rank, exit_code, signal: 0 }));
                }
            }
        }
    }
}
