//! The process that runs one attempt of a job on one node, and needs no agent or controller to do so.
//!
//! It is the subreaper of all that the job starts, so it has children for as long as any of that lives. When
//! nothing does any more, the agent may give it another attempt of the same user.

mod callers;
mod control_socket;
mod file_copy;
mod guests;
mod login;
mod memory;
mod pause;
mod sample;
mod script;
mod script_file;
mod steps;
mod supervisor;

use std::io::ErrorKind;
use std::os::unix::net::UnixListener;

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signalfd::SignalFd;
use rota_model::{Bytes, Ended, Moment, Report, UserAccount};
use rota_proto::AttemptRecord;
use rota_system::process::{self, Reaped, user};

use self::control_socket::ControlSocket;
use self::script_file::ScriptFile;
use self::supervisor::Supervisor;
use crate::attempt::Attempt;
use crate::node::NodeSetup;
use crate::outcome::{failure, node_fault};
use crate::spool::RecordFile;
use crate::tmp_dir::TmpDir;
use crate::{Instruction, cleanup};

/// A supervisor that has grown beyond this takes no further attempt. The kernel counts its peak as its scripts' too.
const MAX_REUSED_PEAK: Bytes = Bytes(16 << 20);

/// Runs one attempt after another, for as long as the agent that started it has more.
pub fn run(setup: &NodeSetup, listener: UnixListener) -> Result<()> {
    nix::unistd::setsid()?;
    prctl::set_name(c"rota-supervisor")?;
    prctl::set_child_subreaper(true)?;
    let signals = process::signals_as_events()?;
    let mut this = Process { setup, control: ControlSocket::open(listener)?, signals, script: ScriptFile::default() };
    while let Some(first) = this.control.await_attempt(&this.signals)? {
        if !this.run_attempt(first)? {
            break;
        }
    }
    Ok(())
}

/// All that lasts from one attempt to the next.
struct Process<'a> {
    setup: &'a NodeSetup,
    control: ControlSocket,
    signals: SignalFd,
    script: ScriptFile,
}

impl Process<'_> {
    /// Says whether this process is fit for another.
    fn run_attempt(&mut self, mut first: Instruction) -> Result<bool> {
        let id = first.assignment.as_ref().context("the first instruction has no assignment")?.id;
        let account = first.account.take().context("the first instruction has no account")?;
        let (node, folder) = (first.node.clone(), self.setup.spool.attempt(id));
        let record = self.setup.plan(id, &account.user);
        let record_file = match folder.create_record(&record) {
            Ok(file) => file,
            // A later agent has taken the attempt over.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => return Ok(false),
            Err(error) => {
                let fault = format!("cannot write in {}: {error}", folder.path().display());
                self.control.report(Report::Ended(id, node_fault(&node, fault)));
                return Ok(false);
            }
        };
        let tmp_path = user::path(&record.tmp_dir);
        let mut tmp_dir = TmpDir::create(tmp_path, &folder);
        let ended = match (user::check_servable(record.uid), &mut tmp_dir) {
            (Err(error), _) => failure(&node, &error),
            (_, Err(error)) => node_fault(&node, format!("cannot create {}: {error}", tmp_path.display())),
            (_, Ok(tmp_dir)) => self.set_up_and_run(first, account, &record, &record_file, tmp_dir)?,
        };
        cleanup::remove_cgroup(&record);
        // An epilog may have left a daemon, which the next attempt would take for one of its own processes.
        let is_fit = ended.fault.is_none()
            && matches!(process::reap(), Reaped::NoChildren)
            && self.control.has_first_agent()
            && process::own_peak_memory()? <= MAX_REUSED_PEAK;
        if !(is_fit && tmp_dir.as_ref().is_ok_and(|it| it.keep_as_spare(&folder).unwrap_or(false))) {
            cleanup::remove_tmp_dir(&record);
        }
        let recorded = record_file.finish(&ended);
        self.control.report(Report::Ended(id, ended));
        recorded.context("cannot record the attempt's end")?;
        Ok(is_fit)
    }

    fn set_up_and_run(
        &mut self,
        first: Instruction,
        account: UserAccount,
        record: &AttemptRecord,
        record_file: &RecordFile,
        tmp_dir: &mut TmpDir,
    ) -> Result<Ended> {
        let node = first.node.clone();
        process::forget_reaped();
        let prepared = Attempt::prepare(self.setup, first, account, record, tmp_dir);
        let prepared = prepared.and_then(|attempt| self.script.provide(&attempt).map(|()| attempt));
        let attempt = match prepared {
            Ok(attempt) => attempt,
            Err(error) => return Ok(node_fault(&node, format!("{error:#}"))),
        };
        if let Err(fault) = attempt.run_hook("prolog") {
            return Ok(node_fault(&node, fault));
        }
        let mut supervisor = Supervisor::new(attempt);
        let ended = match supervisor.start(&mut self.control) {
            Ok(()) => {
                let launched = Some(Moment::now());
                Ended { launched, ..supervisor.run_to_end(&mut self.control, &self.signals, record_file)? }
            }
            Err(error) => node_fault(&node, format!("{error:#}")),
        };
        match supervisor.attempt.run_hook("epilog") {
            Err(fault) if ended.fault.is_none() => Ok(Ended { fault: Some(fault), ..ended }),
            _ => Ok(ended),
        }
    }
}
