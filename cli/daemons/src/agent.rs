//! The program `rota-agent`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, absolute};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use rota_agent::{Agent, GpuSources, StepPort};
use rota_host::{AGENT_PORT, links, local_lock, options};
use rota_model::Moment;
use rota_supervisor::Settings;
use rota_system::Program;
use rota_transport::Grant;
use tokio::runtime::Builder;

use crate::{process, systemd};

/// Run the agent of a compute or login node
#[derive(Parser)]
#[command(name = "rota-agent", version)]
struct Arguments {
    #[command(flatten)]
    options: options::Agent,
}

pub fn main() -> ExitCode {
    process::exit_code(run(Arguments::parse().options))
}

/// A node of a local cluster believes what is declared, unless it has a `gres.conf`.
fn gpu_sources(options: &options::Agent, dir: &Path) -> Option<GpuSources> {
    let is_local = options.daemon.local.is_some();
    let usual = if is_local { dir.join("gres.conf") } else { "/etc/rota/gres.conf".into() };
    let (root, gres_conf) =
        (options.gpu_root.clone().unwrap_or("/".into()), options.gres_conf.clone().unwrap_or(usual));
    (!is_local || gres_conf.exists()).then_some(GpuSources { root, gres_conf })
}

fn run(options: options::Agent) -> Result<()> {
    let dir = absolute(&options.dir)?;
    ensure!(dir.is_dir(), "there is no {}; `rota host join` makes an agent's folder", dir.display());
    let _claim = process::claim(&options.daemon, &dir)?;
    // A local cluster has nothing to do with the machine's own.
    let usual_hooks = options.daemon.local.as_ref().map_or("/etc/rota/hooks".into(), |_| dir.join("hooks"));
    let hooks = options.hooks.as_ref().unwrap_or(&usual_hooks);
    let commands = dir.join("commands");
    links::install(&Program::Commands.find()?, &commands, true)?;
    std::fs::set_permissions(&commands, Permissions::from_mode(0o755))?;
    let settings = Settings {
        dir: dir.clone(),
        socket: absolute(&options.socket)?,
        tmp_dir: absolute(&options.tmp_dir)?,
        cgroup: options.cgroup.as_ref().filter(|path| !path.is_empty()).map(absolute).transpose()?,
        hooks: absolute(hooks)?,
        hook_timeout_seconds: options.hook_timeout.as_secs(),
        commands,
        local_dir: options.daemon.local.clone(),
    };
    let agent = Agent::prepare(settings, options.health_interval, gpu_sources(&options, &dir))?;
    let credentials = process::load(&dir, "`rota host join`")?;
    let host = credentials.host().clone();
    ensure!(
        credentials.certificate().expires_ms > Moment::now().as_millis(),
        "the certificate of {0} has expired; check this host's clock, or join again after `rota host invite {0}`",
        host.name
    );
    let address = options.address.clone().unwrap_or_else(|| format!("{}:{AGENT_PORT}", host.name));
    let listener = host.has(Grant::Node).then(|| process::bind(&options.daemon, &address)).transpose()?;
    let port = listener.map(|listener| StepPort { listener, address });

    let runtime = Builder::new_current_thread().enable_all().build()?;
    let result = process::serve(&options.daemon, runtime, "rota-agent", &host.name, async {
        let stop = process::stop_signal(&options.daemon)?;
        tokio::select! {
            result = agent.run(credentials, port, systemd::announce_ready) => result,
            () = stop => Ok(()),
        }
    });
    if options.daemon.local.as_deref().is_some_and(local_lock::has_ended) {
        rota_supervisor::power_off(&dir)?;
    }
    result
}
