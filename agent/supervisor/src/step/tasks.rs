//! The running tasks of a step on one node, with their streams and their PMI sockets.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;

use anyhow::Result;
use nix::poll::PollFd;
use nix::unistd::Pid;
use rota_model::Outcome;
use rota_proto::from_step::Message;
use rota_proto::{Done, PmiPairs, TaskExit, WindowSize};
use rota_system::process::{self, Reaped, terminal, tree};

use super::launch::{Plan, Streams};
use super::pmi::{Effect, Pmi};
use crate::wire::Wire;

pub struct Tasks {
    pub streams: Streams,
    /// By their number on this node.
    tasks: Vec<Task>,
    pmi: Pmi,
    /// What `srun` has yet to be told.
    news: Vec<Message>,
}

struct Task {
    rank: u32,
    pid: Pid,
    pmi: Option<Wire>,
    exit: Option<TaskExit>,
}

impl Tasks {
    pub fn new(plan: &Plan) -> Self {
        let layout: Vec<_> = plan.step.shares.iter().map(|share| &share.ranks[..]).collect();
        let pmi = Pmi::new(format!("{}.{}", plan.attempt.job().id, plan.step.id), &layout, plan.node_number);
        Self { streams: Streams::default(), tasks: Vec::new(), pmi, news: Vec::new() }
    }

    /// After an error, the tasks that did start are still to be stopped.
    pub fn start(&mut self, plan: &Plan) -> Result<()> {
        plan.truncate_files()?;
        for (local, &rank) in plan.share().ranks.iter().enumerate() {
            let (ours, theirs) = plan.launch.pmi.then(UnixStream::pair).transpose()?.unzip();
            let pmi = ours.map(Wire::new).transpose()?;
            self.tasks.push(Task { rank, pid: plan.start(local, theirs, &mut self.streams)?, pmi, exit: None });
        }
        Ok(())
    }

    pub fn any_is_running(&self) -> bool {
        self.tasks.iter().any(|task| task.exit.is_none())
    }

    pub fn is_drained(&self) -> bool {
        self.streams.outputs.is_empty()
    }

    pub fn interests(&self, reads_output: bool) -> impl Iterator<Item = PollFd<'_>> {
        let pmi = self.tasks.iter().filter_map(|task| task.pmi.as_ref()?.interest());
        pmi.chain(self.streams.inputs.interests()).chain(self.streams.outputs.interests().filter(move |_| reads_output))
    }

    /// Collects the processes that have ended, and says whether any is left.
    pub fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match process::reap() {
                Reaped::Child(pid, status) => (pid, status),
                Reaped::AllRunning => return true,
                Reaped::NoChildren => return false,
            };
            let Some(local) = self.tasks.iter().position(|task| task.pid == pid && task.exit.is_none()) else {
                continue;
            };
            let (exit_code, signal) = (status.code().unwrap_or(0), status.signal().unwrap_or(0));
            let exit = TaskExit { rank: self.tasks[local].rank, exit_code, signal };
            self.tasks[local].exit = Some(exit);
            self.serve_pmi(local);
            self.news.push(Message::Exit(exit));
            // The other ranks would wait for this one forever.
            if self.pmi.is_needed(local) && !status.success() {
                self.news.push(Message::Abort(exit));
            }
        }
    }

    /// Moves input, output and PMI traffic along. Returns the messages for `srun`.
    pub fn transfer(&mut self, room: usize, is_over: bool) -> Vec<Message> {
        (0..self.tasks.len()).for_each(|local| self.serve_pmi(local));
        let mut messages = self.streams.outputs.collect(room, is_over);
        if is_over {
            // What a task wrote last and the end of its stream are two reads.
            messages.extend(self.streams.outputs.collect(room, is_over));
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

    pub fn terminate(&self) {
        // An interactive shell ignores SIGTERM.
        if self.streams.terminal.is_some() {
            tree::signal_descendants(&[], libc::SIGHUP);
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
