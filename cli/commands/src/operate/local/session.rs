//! The life of a local cluster: founded or resumed, started, given to a command, and stopped.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::libc;
use nix::unistd::{Pid, Uid, User};
use rota_host::{links, pid_file};

use rota_model::{Bytes, Config, Liveness, Moment, Node, Seconds, hostlist};
use rota_proto::{ApplyConfigRequest, Controller, GetConfigRequest, ListNodesRequest, convert};
use rota_rpc::Client;
use rota_system::process::{self, Reaped, tree};
use rota_transport::{Authority, Credentials, Grant, Host};
use tokio::net::TcpSocket;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::daemons::{Daemon, Daemons, LOGIN, LOOK_AGAIN, Role, Starting};
use crate::operate::founding::{self, AUTHORITY_FOLDER};
use crate::operate::programs;

const LINK_FOLDER: &str = "bin";
const READY_PATIENCE: Duration = Duration::from_secs(120);
/// From SIGTERM to SIGKILL for the daemons, and from then on for whatever is left.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
/// A resumed cluster may have been off for longer than its certificates last.
const RENEW_WITHIN: Seconds = Seconds(600);
const DEFAULT_CONFIG: &str = r#"
name = "local"
nodes = [{ names = "n[1-4]", cpus = 4, memory = "8G" }]
partitions = [{ name = "main", nodes = "ALL", default = true }]
"#;

pub struct Session {
    daemons: Daemons,
    binary: PathBuf,
    /// Bound and never listened on. They keep each port for its daemon, also while that is down.
    ports: Vec<TcpSocket>,
}

/// The signals that end a session.
pub struct Interrupts([(i32, Signal); 4]);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let catch = |number| signal(SignalKind::from_raw(number)).map(|signal| (number, signal));
        Ok(Self([catch(libc::SIGTERM)?, catch(libc::SIGHUP)?, catch(libc::SIGINT)?, catch(libc::SIGQUIT)?]))
    }

    pub async fn next(&mut self) -> i32 {
        let each = self.0.iter_mut().map(|(number, signal)| Box::pin(async { signal.recv().await.map(|()| *number) }));
        futures::future::select_all(each).await.0.unwrap_or(libc::SIGTERM)
    }
}

impl Session {
    pub fn new(dir: PathBuf) -> Result<Self> {
        // Whatever a daemon or a job leaves behind then stays below this process.
        nix::sys::prctl::set_child_subreaper(true)?;
        Ok(Self { daemons: Daemons { dir, daemons: Vec::new() }, binary: std::env::current_exe()?, ports: Vec::new() })
    }

    /// Returns once every node is up.
    pub async fn start(
        &mut self,
        controllers: Option<usize>,
        config: Option<Config>,
        keeps_directory: bool,
    ) -> Result<()> {
        let dir = self.daemons.dir.clone();
        let resumes = dir.join(AUTHORITY_FOLDER).exists();
        let config = config.map(adapt).transpose()?;
        let authority = if resumes { self.resume(controllers)? } else { self.found(controllers, config.clone())? };
        links::install(&self.binary, &dir.join(LINK_FOLDER), true)?;
        fs::set_permissions(dir.join(LINK_FOLDER), Permissions::from_mode(0o755))?;

        let mut started = Vec::new();
        for Controller { name, address } in authority.controllers() {
            started.push(self.add(Daemon {
                name: name.clone(),
                role: Role::Controller,
                address: Some(address.parse()?),
            })?);
        }
        self.issue(&authority, Host::new(LOGIN, [Grant::Login, Grant::Root, Grant::Admin]))?;
        started.push(self.add(Daemon { name: LOGIN.into(), role: Role::Agent, address: None })?);
        for daemon in &mut started {
            daemon.listening().await?;
        }

        let client = Client::with_socket(self.daemons.login_socket());
        if let Some(mut config) = config
            && resumes
        {
            self.check_names(&config)?;
            if keeps_directory {
                let present = client.call(|mut stub| async move { stub.get_config(GetConfigRequest::default()).await });
                config.directory = convert::read::<Config, _>(present.await?.into_inner().config)?.directory;
            }
            let request =
                &ApplyConfigRequest { config: Some(config.into()), level: rota_proto::NEW_LEVEL, ..Default::default() };
            client.call(|mut stub| async move { stub.apply_config(request.clone()).await }).await?;
        }
        let list = || client.call(|mut stub| async move { stub.list_nodes(ListNodesRequest::default()).await });
        let before: Vec<Node> = convert::read(list().await?.into_inner().nodes)?;
        programs::power_off(before.iter().map(|node| dir.join(&node.name)))?;
        for node in &before {
            self.issue(&authority, Host::new(&node.name, [Grant::Node, Grant::Root]))?;
            let address = Some(self.reserve(0)?);
            started.push(self.add(Daemon { name: node.name.clone(), role: Role::Agent, address })?);
        }
        self.daemons.save()?;

        let began = Instant::now();
        loop {
            let nodes: Vec<Node> = convert::read(list().await?.into_inner().nodes)?;
            let boot_id = |node: &Node| node.facts.as_ref().map(|facts| facts.boot_id.clone());
            let awaited = nodes
                .iter()
                .zip(&before)
                .filter(|(now, before)| now.liveness != Liveness::Up || boot_id(now) == boot_id(before));
            let awaited = hostlist::fold(awaited.map(|(node, _)| &node.name));
            if awaited.is_empty() {
                return Ok(());
            }
            started.iter_mut().try_for_each(Starting::check_alive)?;
            ensure!(began.elapsed() < READY_PATIENCE, "{awaited} did not come up");
            tokio::time::sleep(4 * LOOK_AGAIN).await;
        }
    }

    fn found(&mut self, count: Option<usize>, config: Option<Config>) -> Result<Authority> {
        let config = config.map_or_else(|| adapt(rota_dialects::config::from_toml(DEFAULT_CONFIG.as_bytes())?), Ok)?;
        let mut controller =
            |number| anyhow::Ok(Controller { name: format!("c{number}"), address: self.reserve(0)?.to_string() });
        let controllers = (1..=count.unwrap_or(3)).map(&mut controller).collect::<Result<Vec<_>>>()?;
        check_names(&config, controllers.iter().map(|controller| &*controller.name))?;
        founding::found(&self.daemons.dir, controllers, config)
    }

    fn resume(&mut self, count: Option<usize>) -> Result<Authority> {
        let authority = Authority::load(&self.daemons.dir.join(AUTHORITY_FOLDER))?;
        let had = authority.controllers().len();
        ensure!(
            count.is_none_or(|count| count == had),
            "the cluster in {} has --controllers {had}",
            self.daemons.dir.display()
        );
        for Controller { name, address } in authority.controllers() {
            // Those of a `rota local` that was killed may still be on their way out.
            if let Some(pid) = pid_file::holder(&self.daemons.dir.join(name)) {
                bail!("{name} is still running, as process {pid}");
            }
            self.reserve(address.parse::<SocketAddr>()?.port())
                .with_context(|| format!("{name} needs its address {address}"))?;
        }
        Ok(authority)
    }

    fn check_names(&self, config: &Config) -> Result<()> {
        check_names(config, self.daemons.daemons.iter().map(|daemon| &*daemon.name))
    }

    /// Port 0 takes a free one.
    fn reserve(&mut self, port: u16) -> Result<SocketAddr> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        Ok(self.ports.push_mut(socket).local_addr()?)
    }

    fn issue(&self, authority: &Authority, host: Host) -> Result<()> {
        let folder = self.daemons.dir.join(&host.name);
        if !folder.exists() {
            founding::issue(authority, &self.daemons.dir, &host)?;
        } else if Moment::from_millis(Credentials::load(&folder)?.certificate().expires_ms)
            < Moment::now() + RENEW_WITHIN
        {
            authority.issue(&host)?.save(&folder)?;
        }
        Ok(())
    }

    fn add(&mut self, daemon: Daemon) -> Result<Starting> {
        let starting = self.daemons.spawn(&daemon, &self.binary);
        self.daemons.daemons.push(daemon);
        starting
    }

    /// Runs the user's command to its end, and returns its exit status as a shell gives it.
    pub async fn host(&self, words: &[OsString], interrupts: &mut Interrupts) -> Result<u8> {
        let own_path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        let path = [self.daemons.dir.join(LINK_FOLDER)].into_iter().chain(std::env::split_paths(&own_path));
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env("PATH", std::env::join_paths(path)?).env("ROTA_LOCAL_DIR", &self.daemons.dir);
        for of_another_cluster in ["ROTA_SOCKET", "ROTA_TOKEN", "SLURM_JOB_ID", "SLURM_JOBID"] {
            command.env_remove(of_another_cluster);
        }
        let mut children = signal(SignalKind::child())?;
        let child = command.spawn().with_context(|| format!("cannot run {}", words[0].display()))?;
        let child = Pid::from_raw(child.id() as i32);
        loop {
            while let Reaped::Child(pid, status) = process::reap() {
                if pid == child {
                    return Ok(status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8);
                }
            }
            tokio::select! {
                _ = children.recv() => {}
                number = interrupts.next() => {
                    // What the keyboard sends has reached the command too.
                    if !([libc::SIGINT, libc::SIGQUIT].contains(&number) && is_in_foreground()) {
                        process::send_signal(child, number);
                    }
                }
            }
        }
    }

    /// Ends every daemon, job and other process of the session.
    pub fn stop(self) -> Result<()> {
        let folders =
            |role| self.daemons.daemons.iter().filter(move |it| it.role == role).map(|it| self.daemons.folder(it));
        let running = |role| folders(role).filter_map(|folder| pid_file::holder(&folder)).collect::<Vec<_>>();
        // Controllers go first, so that they record nothing of the cluster falling apart.
        for role in [Role::Controller, Role::Agent] {
            for pid in running(role) {
                for number in [libc::SIGTERM, libc::SIGCONT] {
                    process::send_signal(pid, number);
                }
            }
            wait_until(|| running(role).is_empty());
            for pid in running(role) {
                process::send_signal(pid, libc::SIGKILL);
            }
        }
        wait_until(|| {
            tree::signal_descendants(&[], libc::SIGKILL);
            std::iter::repeat_with(process::reap)
                .find(|it| !matches!(it, Reaped::Child(..)))
                .is_some_and(|it| matches!(it, Reaped::NoChildren))
        });
        programs::power_off(folders(Role::Agent))
    }
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() && began.elapsed() < STOP_PATIENCE {
        std::thread::sleep(LOOK_AGAIN);
    }
}

fn is_in_foreground() -> bool {
    fs::File::open("/dev/tty").is_ok_and(|terminal| nix::unistd::tcgetpgrp(terminal) == Ok(nix::unistd::getpgrp()))
}

/// Makes the caller an administrator, and gives this machine's size to the nodes that declare none.
fn adapt(mut config: Config) -> Result<Config> {
    let uid = Uid::effective();
    let name = User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    if !uid.is_root() && !config.administrators.contains(&name) {
        config.administrators.push(name);
    }
    let (cpus, memory_bytes) = rota_system::machine::size()?;
    for group in &mut config.nodes {
        group.cpus = if group.cpus == 0 { cpus } else { group.cpus };
        group.memory = if group.memory == Bytes(0) { Bytes(memory_bytes) } else { group.memory };
    }
    Ok(config)
}

/// Nodes share one folder with the other daemons.
fn check_names<'a>(config: &Config, taken: impl Iterator<Item = &'a str>) -> Result<()> {
    let taken: Vec<_> = taken.chain([LOGIN, LINK_FOLDER, AUTHORITY_FOLDER, "leader"]).collect();
    match config.node_names().find(|name| taken.contains(&name.as_str())) {
        Some(name) => bail!("a local cluster has its own use for the name {name}; rename that node"),
        None => Ok(()),
    }
}
