//! The process that runs one attempt of a job on one node, and needs no agent or controller to do so.
//!
//! It is the subreaper of all that the job starts, so it has children for as long as any of that lives.

mod callers;
mod control_socket;
mod file_copy;
mod guests;
mod login;
mod memory;
mod pause;
mod sample;
mod script;
mod steps;
mod supervisor;

use std::io::ErrorKind;
use std::os::unix::net::UnixListener;

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signalfd::SignalFd;
use rota_model::{AttemptId, Ended, Moment, Report};
use rota_system::process::{self, user};

use self::control_socket::ControlSocket;
use self::supervisor::Supervisor;
use crate::attempt::Attempt;
use crate::cleanup;
use crate::node::NodeSetup;
use crate::outcome::{failure, node_fault};
use crate::spool::RecordFile;

pub fn run(setup: &NodeSetup, id: AttemptId, listener: UnixListener) -> Result<()> {
    nix::unistd::setsid()?;
    prctl::set_name(c"rota-supervisor")?;
    prctl::set_child_subreaper(true)?;
    let signals = process::signals_as_events()?;
    let Some((mut control, mut first)) = ControlSocket::open(listener)? else { return Ok(()) };
    let (node, account) = (first.node.clone(), first.account.take().context("the first instruction has no account")?);
    let (folder, record) = (setup.spool.attempt(id), setup.plan(id, &account.user));
    let record_file = match folder.create_record(&record) {
        Ok(file) => file,
        // A later agent has taken the attempt over.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => return Ok(()),
        Err(error) => {
            control.report(Report::Ended(
                id,
                node_fault(&node, format!("cannot write in {}: {error}", folder.path().display())),
            ));
            return Ok(());
        }
    };
    let ended = if let Err(error) = user::check_servable(record.uid) {
        failure(&node, &error)
    } else {
        match Attempt::prepare(setup, first, account, &record) {
            Ok(attempt) => run_between_hooks(attempt, &mut control, &signals, &record_file)?,
            Err(error) => node_fault(&node, format!("{error:#}")),
        }
    };
    cleanup::remove_files(&record);
    let recorded = record_file.finish(&ended);
    control.report(Report::Ended(id, ended));
    recorded.context("cannot record the attempt's end")
}

fn run_between_hooks(
    attempt: Attempt,
    control: &mut ControlSocket,
    signals: &SignalFd,
    record: &RecordFile,
) -> Result<Ended> {
    if let Err(fault) = attempt.run_hook("prolog") {
        return Ok(node_fault(&attempt.share.node, fault));
    }
    let mut supervisor = Supervisor::new(attempt);
    let ended = match supervisor.start(control) {
        Ok(()) => {
            let launched = Some(Moment::now());
            Ended { launched, ..supervisor.run_to_end(control, signals, record)? }
        }
        Err(error) => node_fault(&supervisor.attempt.share.node, format!("{error:#}")),
    };
    match supervisor.attempt.run_hook("epilog") {
        Err(fault) if ended.fault.is_none() => Ok(Ended { fault: Some(fault), ..ended }),
        _ => Ok(ended),
    }
}
