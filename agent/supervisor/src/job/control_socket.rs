//! The supervisor's socket. Its agent connects there to give instructions, and to ask about tunnels, samples and entries.

use std::io;
use std::iter::from_fn;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};
use nix::sys::signalfd::SignalFd;
use rota_model::live::ShareSample;
use rota_model::{Refusal, Report};
use rota_proto::convert::write;
use rota_proto::to_supervisor::Message;
use rota_proto::{Entered, ToSupervisor, TunnelRequest, TunnelVerdict, errand};
use rota_system::process;

use crate::Instruction;
use crate::wire::Wire;

/// `srun` may hear of its step before this node does. Its tunnel waits this long for the news.
const TUNNEL_PATIENCE: Duration = Duration::from_secs(1);

pub struct ControlSocket {
    listener: UnixListener,
    agent: Wire,
    has_first_agent: bool,
    is_reused: bool,
    callers: Vec<Caller>,
}

struct Caller {
    wire: Wire,
    /// What it waits for an answer to.
    request: Option<Message>,
    since: Instant,
}

impl ControlSocket {
    pub fn open(listener: UnixListener) -> io::Result<Self> {
        let agent = Wire::new(listener.accept()?.0)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, agent, has_first_agent: true, is_reused: false, callers: Vec::new() })
    }

    /// Whether it still talks to the agent whose spawner has forked it. Any other may be of another version.
    pub fn has_first_agent(&self) -> bool {
        self.has_first_agent && !self.agent.is_closed()
    }

    /// Waits for the first instruction of an attempt. `None` if the agent has none, or is gone.
    pub fn await_attempt(&mut self, signals: &SignalFd) -> io::Result<Option<Instruction>> {
        let is_reused = std::mem::replace(&mut self.is_reused, true);
        self.callers.clear();
        loop {
            self.agent.exchange();
            // Those without an account are late ones for the last attempt.
            let first = from_fn(|| self.agent.receive::<ToSupervisor>()).find_map(|it| match it.message {
                Some(Message::Instruction(first)) if first.account.is_some() => Some(first),
                _ => None,
            });
            if is_reused {
                // These may have connected under the folder's last name, and must not be answered for the next job.
                while self.listener.accept().is_ok() {}
                while let Some(signal) = signals.read_signal()? {
                    if signal.ssi_signo as i32 == libc::SIGTERM {
                        return Ok(None);
                    }
                }
            }
            if let Some(first) = first {
                return Ok(Some(first.try_into()?));
            }
            let Some(agent) = self.agent.interest() else { return Ok(None) };
            let [listener, signals] =
                [self.listener.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let interests = if is_reused { &mut [agent, listener, signals][..] } else { &mut [agent] };
            process::wait_for(interests, Instant::now() + Duration::from_secs(60))?;
        }
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let wires = self.callers.iter().map(|caller| &caller.wire).chain([&self.agent]);
        wires.filter_map(Wire::interest).chain([PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)])
    }

    /// The instructions that have come, and whether they are from a new agent.
    pub fn listen(&mut self) -> (Vec<Instruction>, bool) {
        let accepted = from_fn(|| Wire::new(self.listener.accept().ok()?.0).ok());
        self.callers.extend(accepted.map(|wire| Caller { wire, request: None, since: Instant::now() }));
        let mut instructions = instructions_on(&mut self.agent);
        let mut is_new_agent = false;
        for mut caller in std::mem::take(&mut self.callers) {
            caller.wire.exchange();
            match caller.wire.receive::<ToSupervisor>().and_then(|it| it.message) {
                Some(Message::Instruction(first)) => {
                    (self.agent, self.has_first_agent, is_new_agent) = (caller.wire, false, true);
                    instructions.extend(Instruction::try_from(first));
                    instructions.extend(instructions_on(&mut self.agent));
                }
                // An agent that has given up on an entry may have put the process into another job.
                _ if caller.wire.is_closed() => {}
                Some(request) => self.callers.push(Caller { request: Some(request), ..caller }),
                None => self.callers.push(caller),
            }
        }
        (instructions, is_new_agent)
    }

    /// Answers the tunnels on which `admit` has a verdict, or which have waited long enough. Gives the connections on
    /// which a file is about to come.
    pub fn answer_tunnels(&mut self, admit: impl Fn(&TunnelRequest) -> Option<Result<(), Refusal>>) -> Vec<UnixStream> {
        let mut with_files = Vec::new();
        for mut caller in std::mem::take(&mut self.callers) {
            let Some(Message::Tunnel(request)) = &caller.request else {
                self.callers.push(caller);
                continue;
            };
            let has_waited = caller.since.elapsed() >= TUNNEL_PATIENCE;
            let absent = || has_waited.then(|| Err(Refusal::not_found("the step is not here")));
            let Some(verdict) = admit(request).or_else(absent) else {
                self.callers.push(caller);
                continue;
            };
            let errand = request.errand.and_then(|errand| errand.kind);
            let brings_file = verdict.is_ok() && matches!(errand, Some(errand::Kind::WriteFile(_)));
            caller.wire.send(&TunnelVerdict { refusal: write(verdict.err()) });
            if brings_file {
                with_files.extend(caller.wire.into_blocking());
            }
        }
        with_files
    }

    /// `measure` is told whether to add the tasks. An answer may be long, so its connection stays until it is closed.
    pub fn answer_samples(&mut self, measure: impl Fn(bool) -> ShareSample) {
        for caller in &mut self.callers {
            if let Some(Message::Sample(with_tasks)) = caller.request {
                caller.request = None;
                caller.wire.send(&rota_proto::ShareSample::from(measure(with_tasks)));
            }
        }
    }

    pub fn answer_entries(&mut self, mut enter: impl FnMut(i32) -> Entered) {
        for caller in &mut self.callers {
            if let Some(Message::Enter(pid)) = caller.request {
                caller.request = None;
                caller.wire.send(&enter(pid));
            }
        }
    }

    /// An agent that is away gets it when it is back, from the supervisor or from its record.
    pub fn report(&mut self, report: Report) {
        self.agent.send(&rota_proto::Report::from(report));
    }
}

fn instructions_on(agent: &mut Wire) -> Vec<Instruction> {
    agent.exchange();
    let instruction = |message: ToSupervisor| match message.message? {
        Message::Instruction(instruction) => instruction.try_into().ok(),
        _ => None,
    };
    from_fn(|| agent.receive()).filter_map(instruction).collect()
}
