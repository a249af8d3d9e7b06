//! `rota controller` and `rota agent`: what turns each of the two into a process.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf, absolute};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nix::sys::signal::{SIGTERM, kill};
use nix::sys::socket::{Backlog, listen};
use nix::sys::stat::{Mode, umask};
use rota_agent::{Hooks, Settings, StepPort};
use rota_proto::units::now_ms;
use rota_transport::{Credentials, Grant, socket};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::founding::DATA_FOLDER;
use super::telemetry::{self, Telemetry};
use super::{links, local, pid_file, systemd};

pub const CONTROLLER_DIR: &str = "/var/lib/rota-controller";
pub const AGENT_DIR: &str = "/var/lib/rota-agent";
const AGENT_PORT: u16 = 7411;

#[derive(Args)]
struct Shared {
    /// Listen here, in place of the port of its address on every interface
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    telemetry: telemetry::Options,
    /// The folder of the `rota local` that it belongs to, and ends with
    #[arg(long, hide = true)]
    local: Option<PathBuf>,
}

#[derive(Args)]
pub struct Controller {
    /// The folder that `rota cluster init` or `rota host join` made for it
    #[arg(long, default_value = CONTROLLER_DIR)]
    dir: PathBuf,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Args)]
pub struct Agent {
    /// The folder that `rota host join` or `rota cluster issue` made for it
    #[arg(long, default_value = AGENT_DIR)]
    dir: PathBuf,
    /// Where this host's commands find it
    #[arg(long, env = "ROTA_AGENT_SOCKET", default_value = socket::SYSTEM_PATH)]
    socket: PathBuf,
    /// Where other hosts reach this node [default: its name, and port 7411]
    #[arg(long, env = "ROTA_AGENT_ADDRESS", value_name = "HOST:PORT")]
    address: Option<String>,
    /// Holds each job's TMPDIR
    #[arg(long, env = "ROTA_AGENT_TMP_DIR", default_value = "/tmp")]
    tmp_dir: PathBuf,
    /// The cgroup (v2) in which each job gets its own. Without it, jobs' memory is only watched
    #[arg(long, env = "ROTA_AGENT_CGROUP")]
    cgroup: Option<OsString>,
    /// The folder of the site's programs `prolog`, `epilog`, `health` and `lend-NAME`, each of which may be absent
    /// [default: /etc/rota/hooks]
    #[arg(long, env = "ROTA_AGENT_HOOKS", value_name = "FOLDER")]
    hooks: Option<PathBuf>,
    /// How long each of those may take
    #[arg(long, env = "ROTA_AGENT_HOOK_TIMEOUT", value_name = "TIME", default_value = "5m", value_parser = duration)]
    hook_timeout: Duration,
    /// The time between two health checks
    #[arg(long, env = "ROTA_AGENT_HEALTH_INTERVAL", value_name = "TIME", default_value = "5m", value_parser = duration)]
    health_interval: Duration,
    #[command(flatten)]
    shared: Shared,
}

impl Controller {
    pub fn run(self) -> Result<()> {
        crate::allocator::tune_for_a_long_life();
        let credentials = load(&self.dir, "`rota cluster init`")?;
        let _claim = self.shared.claim(&self.dir)?;
        let name = credentials.host().name.clone();
        let own = credentials
            .controllers()
            .into_iter()
            .find(|it| it.name == name && credentials.host().has(Grant::Controller));
        let own =
            own.with_context(|| format!("{} is the folder of {name}, which is no controller", self.dir.display()))?;
        let listener = self.shared.bind(&own.address)?;
        umask(Mode::S_IRWXG | Mode::S_IRWXO);
        // Every agent holds a connection.
        rota_agent::process::limits::allow_many_files()?;
        self.shared.serve(Runtime::new()?, "rota-controller", &name, async {
            let stop = self.shared.stop_signal()?;
            systemd::announce_ready();
            rota_controller::run(&self.dir.join(DATA_FOLDER), credentials, listener, stop).await
        })
    }
}

impl Agent {
    pub fn run(self) -> Result<()> {
        let dir = absolute(&self.dir)?;
        ensure!(dir.is_dir(), "there is no {}; `rota host join` makes an agent's folder", dir.display());
        let _claim = self.shared.claim(&dir)?;
        // A local cluster has nothing to do with the machine's own.
        let usual_hooks = self.shared.local.as_ref().map_or("/etc/rota/hooks".into(), |_| dir.join("hooks"));
        let hooks = self.hooks.as_ref().unwrap_or(&usual_hooks);
        let commands = dir.join("commands");
        links::install(&commands, true)?;
        std::fs::set_permissions(&commands, Permissions::from_mode(0o755))?;
        let agent = rota_agent::Agent::prepare(Settings {
            dir: dir.clone(),
            socket: absolute(&self.socket)?,
            tmp_dir: absolute(&self.tmp_dir)?,
            cgroup: self.cgroup.as_ref().filter(|path| !path.is_empty()).map(absolute).transpose()?,
            hooks: Hooks {
                folder: absolute(hooks)?,
                timeout: self.hook_timeout,
                health_interval: self.health_interval,
            },
            commands,
            local_dir: self.shared.local.clone(),
        })?;
        let credentials = load(&dir, "`rota host join`")?;
        let host = credentials.host().clone();
        ensure!(
            credentials.certificate().expires_ms > now_ms(),
            "the certificate of {0} has expired; check this host's clock, or join again after `rota host invite {0}`",
            host.name
        );
        let address = self.address.clone().unwrap_or_else(|| format!("{}:{AGENT_PORT}", host.name));
        let listener = host.has(Grant::Node).then(|| self.shared.bind(&address)).transpose()?;
        let port = listener.map(|listener| StepPort { listener, address });

        let runtime = Builder::new_current_thread().enable_all().build()?;
        let result = self.shared.serve(runtime, "rota-agent", &host.name, async {
            let stop = self.shared.stop_signal()?;
            tokio::select! {
                result = agent.run(credentials, port, systemd::announce_ready) => result,
                () = stop => Ok(()),
            }
        });
        if self.shared.local.as_deref().is_some_and(local::has_ended) {
            rota_agent::power_off(&dir)?;
        }
        result
    }
}

fn duration(text: &str) -> Result<Duration> {
    let seconds = rota_dialects::time::with_units(text)?;
    ensure!((1..=u32::MAX.into()).contains(&seconds), "write a time such as 30s or 5m");
    Ok(Duration::from_secs(seconds))
}

fn load(dir: &Path, maker: &str) -> Result<Credentials> {
    Credentials::load(dir).with_context(|| format!("{} is not a folder that {maker} made", dir.display()))
}

impl Shared {
    fn claim(&self, dir: &Path) -> Result<File> {
        if self.local.is_some() {
            // Away from the terminal, whose Ctrl-C is meant for the user's command.
            let _ = nix::unistd::setsid();
        }
        pid_file::claim(dir)
    }

    /// A name may resolve to anything on its own host, so only a literal address narrows the interfaces.
    fn bind(&self, address: &str) -> Result<TcpListener> {
        let port = address.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
        let port = port.with_context(|| format!("{address:?} is not an address; write HOST:PORT"))?;
        let candidates = match self.listen.or(address.parse().ok()) {
            Some(only) => vec![only],
            None => vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()],
        };
        let listener =
            TcpListener::bind(&candidates[..]).with_context(|| format!("cannot listen on {}", candidates[0]))?;
        listen(&listener, Backlog::MAXALLOWABLE)?;
        Ok(listener)
    }

    fn serve(
        &self,
        runtime: Runtime,
        service: &'static str,
        host: &str,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let result = runtime.block_on(async {
            let telemetry = Telemetry::start(&self.telemetry, service, host)?;
            info!(host, version = rota_proto::VERSION, "{service} is starting");
            let result = work.await;
            telemetry.finish().await;
            result
        });
        runtime.shutdown_background();
        result
    }

    fn stop_signal(&self) -> Result<impl Future<Output = ()> + use<>> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        if let Some(dir) = self.local.clone() {
            std::thread::spawn(move || {
                local::await_end(&dir);
                let _ = kill(nix::unistd::getpid(), SIGTERM);
            });
        }
        Ok(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            info!("stopping");
        })
    }
}
