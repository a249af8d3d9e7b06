//! The options of the two daemons. `rota` checks them and gives their help, and each daemon's program reads them.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use rota_transport::socket;

use crate::{AGENT_DIR, CONTROLLER_DIR};

#[derive(Args)]
pub struct Daemon {
    /// Listen here, in place of the port of its address on every interface
    #[arg(long, value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub logging: Logging,
    /// The folder of the `rota local` that it belongs to, and ends with
    #[arg(long, hide = true)]
    pub local: Option<PathBuf>,
}

#[derive(Args)]
pub struct Controller {
    /// The folder that `rota cluster init` or `rota host join` made for it
    #[arg(long, default_value = CONTROLLER_DIR)]
    pub dir: PathBuf,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Args)]
pub struct Agent {
    /// The folder that `rota host join` or `rota cluster issue` made for it
    #[arg(long, default_value = AGENT_DIR)]
    pub dir: PathBuf,
    /// Where this host's commands find it
    #[arg(long, env = "ROTA_AGENT_SOCKET", default_value = socket::SYSTEM_PATH)]
    pub socket: PathBuf,
    /// Where other hosts reach this node [default: its name, and port 7411]
    #[arg(long, env = "ROTA_AGENT_ADDRESS", value_name = "HOST:PORT")]
    pub address: Option<String>,
    /// Holds each job's TMPDIR
    #[arg(long, env = "ROTA_AGENT_TMP_DIR", default_value = "/tmp")]
    pub tmp_dir: PathBuf,
    /// The cgroup (v2) in which each job gets its own. Without it, jobs' memory is only watched
    #[arg(long, env = "ROTA_AGENT_CGROUP")]
    pub cgroup: Option<OsString>,
    /// The folder of the site's programs `prolog`, `epilog`, `task-prolog`, `task-epilog`, `health`, `reboot` and
    /// `lend-NAME`, each of which may be absent [default: /etc/rota/hooks]
    #[arg(long, env = "ROTA_AGENT_HOOKS", value_name = "FOLDER")]
    pub hooks: Option<PathBuf>,
    /// How long each of those may take
    #[arg(long, env = "ROTA_AGENT_HOOK_TIMEOUT", value_name = "TIME", default_value = "5m", value_parser = duration)]
    pub hook_timeout: Duration,
    /// Says which GPUs the node offers, if it exists [default: /etc/rota/gres.conf]
    #[arg(long, env = "ROTA_AGENT_GRES_CONF", value_name = "FILE")]
    pub gres_conf: Option<PathBuf>,
    /// The folder whose `dev`, `proc` and `sys` tell of the GPUs, in place of /
    #[arg(long, env = "ROTA_AGENT_GPU_ROOT", hide = true)]
    pub gpu_root: Option<PathBuf>,
    /// The time between two health checks
    #[arg(long, env = "ROTA_AGENT_HEALTH_INTERVAL", value_name = "TIME", default_value = "5m", value_parser = duration)]
    pub health_interval: Duration,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Args)]
pub struct Logging {
    /// What to log: a level, or levels by module as in `info,rota_agent=debug`
    #[arg(long, env = "ROTA_LOG", value_name = "FILTER", default_value = "warn,rota=info,openraft=off")]
    pub log: String,
    /// Log one JSON object per line
    #[arg(long, env = "ROTA_LOG_JSON", value_parser = clap::builder::FalseyValueParser::new())]
    pub log_json: bool,
    /// Export spans to this OTLP/gRPC collector, such as http://localhost:4317
    #[arg(long, env = "OTEL_EXPORTER_OTLP_ENDPOINT", value_name = "URL")]
    pub otlp_endpoint: Option<String>,
}

fn duration(text: &str) -> Result<Duration> {
    let length = rota_dialects::time::with_units(text)?;
    ensure!((1..=u32::MAX.into()).contains(&length.0), "write a time such as 30s or 5m");
    Ok(length.duration())
}
