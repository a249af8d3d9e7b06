//! What both daemons do as processes: claim a folder, listen, log, and stop on a signal.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::sys::signal::{SIGTERM, kill};
use nix::sys::socket::{Backlog, listen};
use rota_host::options::Daemon;
use rota_host::{local_lock, pid_file};
use rota_model::text::printable;
use rota_transport::Credentials;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::telemetry::Telemetry;

/// Reports the error that has ended a daemon, as a command would.
pub fn exit_code(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "rota: error: {}", printable(&format!("{error:#}")));
    ExitCode::FAILURE
}

pub fn load(dir: &Path, maker: &str) -> Result<Credentials> {
    Credentials::load(dir).with_context(|| format!("{} is not a folder that {maker} made", dir.display()))
}

pub fn claim(daemon: &Daemon, dir: &Path) -> Result<File> {
    if daemon.local.is_some() {
        // Away from the terminal, whose Ctrl-C is meant for the user's command.
        let _ = nix::unistd::setsid();
    }
    pid_file::claim(dir)
}

/// A name may resolve to anything on its own host, so only a literal address narrows the interfaces.
pub fn bind(daemon: &Daemon, address: &str) -> Result<TcpListener> {
    let port = address.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    let port = port.with_context(|| format!("{address:?} is not an address; write HOST:PORT"))?;
    let candidates = match daemon.listen.or(address.parse().ok()) {
        Some(only) => vec![only],
        None => vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()],
    };
    let listener = TcpListener::bind(&candidates[..]).with_context(|| format!("cannot listen on {}", candidates[0]))?;
    listen(&listener, Backlog::MAXALLOWABLE)?;
    Ok(listener)
}

pub fn serve(
    daemon: &Daemon,
    runtime: Runtime,
    service: &'static str,
    host: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let result = runtime.block_on(async {
        let telemetry = Telemetry::start(&daemon.logging, service, host)?;
        info!(host, version = rota_proto::VERSION, "{service} is starting");
        let result = work.await;
        telemetry.finish().await;
        result
    });
    runtime.shutdown_background();
    result
}

pub fn stop_signal(daemon: &Daemon) -> Result<impl Future<Output = ()> + use<>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    if let Some(dir) = daemon.local.clone() {
        std::thread::spawn(move || {
            local_lock::await_end(&dir);
            let _ = kill(nix::unistd::getpid(), SIGTERM);
        });
    }
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        info!("stopping");
    })
}
