//! Answers those who ask the supervisor about its job, or want into it.

use nix::unistd::Pid;
use rota_proto::Entered;

use super::control_socket::ControlSocket;
use super::supervisor::Supervisor;
use super::{file_copy, guests, sample};

impl Supervisor<'_> {
    pub(super) fn answer_callers(&mut self, control: &mut ControlSocket) {
        for sender in control.answer_tunnels(|request| self.steps.admit(&self.attempt, request)) {
            file_copy::start(&self.attempt, sender);
        }
        control.answer_samples(|with_tasks| {
            let (guests, script) = (self.guests.known(), self.script.as_ref().map(|script| script.pid));
            let share = sample::of_share(&self.attempt, guests);
            if with_tasks { sample::with_tasks(share, script, &self.memory, &self.steps, guests) } else { share }
        });
        control.answer_entries(|pid| match self.enter(pid) {
            Ok(()) => Entered { problem: String::new(), environment: guests::variables(&self.attempt).encode() },
            Err(error) => {
                Entered { problem: format!("job {}: {error:#}", self.attempt.job().id), ..Entered::default() }
            }
        });
    }

    fn enter(&mut self, pid: i32) -> anyhow::Result<()> {
        anyhow::ensure!(self.goes_on(), "it is suspended or ending");
        if pid > 0 { self.guests.admit(&self.attempt, Pid::from_raw(pid)) } else { Ok(()) }
    }
}
