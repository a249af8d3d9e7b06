//! `rota cluster init` and `rota cluster issue`: the folders from which a cluster's daemons run.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use prost::Message;
use rota_host::CONTROLLER_PORT;
use rota_host::store::Operation;
use rota_model::Config;
use rota_model::config::check_name;
use rota_proto::Controller;
use rota_transport::{Authority, Grant, Host};

use super::host_names::HostNames;
use super::programs::Store;
use crate::config_file::{Dumps, import, read_toml};
use crate::console;

pub const AUTHORITY_FOLDER: &str = "ca";

#[derive(Args)]
pub struct ConfigSource {
    /// The cluster's configuration, as rota.toml
    #[arg(long, value_name = "FILE", conflicts_with_all = ["slurm_conf", "paths"])]
    config: Option<PathBuf>,
    /// Import the configuration from a slurm.conf
    #[arg(long, value_name = "FILE")]
    slurm_conf: Option<PathBuf>,
    #[command(flatten)]
    dumps: Dumps,
}

impl ConfigSource {
    pub fn read(&self) -> Result<Option<Config>> {
        let imported = |path| Ok(import(path, &self.dumps)?.config);
        self.config.as_deref().map(read_toml).or_else(|| self.slurm_conf.as_deref().map(imported)).transpose()
    }

    /// A `slurm.conf` by itself says nothing of accounts, users and QOS.
    pub fn keeps_directory(&self) -> bool {
        self.slurm_conf.is_some() && self.dumps.paths.is_empty()
    }
}

#[derive(Args)]
pub struct Init {
    /// The folder to make. It gets the authority in `ca`, and one folder for each controller
    dir: PathBuf,
    /// A controller's name, and its address if that is not NAME:7410. Give 1, 3 or 5
    #[arg(long = "controller", required = true, value_name = "NAME[=HOST:PORT]", value_parser = controller)]
    controllers: Vec<Controller>,
    #[command(flatten)]
    source: ConfigSource,
}

pub fn controller(text: &str) -> Result<Controller, String> {
    let (name, address) = match text.split_once('=') {
        Some((name, address)) => (name, address.into()),
        None => (text, format!("{text}:{CONTROLLER_PORT}")),
    };
    check_name("controller", name)?;
    Ok(Controller { name: name.into(), address })
}

impl Init {
    pub fn run(self) -> Result<()> {
        let config = self.source.read()?.context("name the first configuration with --config or --slurm-conf")?;
        let authority = found(&self.dir, self.controllers, config)?;
        for Controller { name, .. } in authority.controllers() {
            console::say(format_args!("{}: move it to {name}, for `rota controller`", self.dir.join(name).display()))?;
        }
        let kept = self.dir.join(AUTHORITY_FOLDER);
        Ok(console::say(format_args!("{}: keep it secret, for `rota cluster issue` and `restore`", kept.display()))?)
    }
}

/// Makes the authority's folder and each controller's within `dir`: all of them, or none.
pub fn found(dir: &Path, controllers: Vec<Controller>, config: Config) -> Result<Authority> {
    ensure!([1, 3, 5].contains(&controllers.len()), "a cluster has 1, 3 or 5 controllers, not {}", controllers.len());
    let names = controllers.iter().map(|controller| &*controller.name).chain([AUTHORITY_FOLDER]);
    let folders: BTreeSet<_> = names.map(|name| dir.join(name)).collect();
    ensure!(
        folders.len() > controllers.len(),
        "each controller needs a name of its own, other than {AUTHORITY_FOLDER}"
    );
    let addresses: BTreeSet<_> = controllers.iter().map(|controller| &controller.address).collect();
    ensure!(addresses.len() == controllers.len(), "each controller needs an address of its own");
    if let Some(taken) = folders.iter().find(|folder| folder.exists()) {
        anyhow::bail!("{} exists; a cluster is founded only once", taken.display());
    }

    let authority = Authority::generate(controllers.clone())?;
    let encoded_config = rota_proto::Config::from(config).encode_to_vec();
    let make_all = || {
        for Controller { name, .. } in &controllers {
            let folder = issue_controller(&authority, dir, name)?;
            let store = Store { dir: &folder, cluster_id: authority.cluster_id(), controllers: &controllers };
            store.perform(Operation::Found { encoded_config: encoded_config.clone() })?;
        }
        anyhow::Ok(authority.save(&make_private(dir, AUTHORITY_FOLDER)?)?)
    };
    make_all().inspect_err(|_| folders.iter().for_each(|folder| drop(fs::remove_dir_all(folder))))?;
    Ok(authority)
}

pub fn issue_controller(authority: &Authority, dir: &Path, name: &str) -> Result<PathBuf> {
    issue(authority, dir, &Host::new(name, [Grant::Controller]))
}

/// Makes the host's folder within `dir`.
pub fn issue(authority: &Authority, dir: &Path, host: &Host) -> Result<PathBuf> {
    let credentials = authority.issue(host)?;
    let folder = make_private(dir, &host.name)?;
    credentials.save(&folder)?;
    Ok(folder)
}

fn make_private(dir: &Path, name: &str) -> Result<PathBuf> {
    let folder = dir.join(name);
    let made = fs::create_dir_all(dir).and_then(|()| DirBuilder::new().mode(0o700).create(&folder));
    made.with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

#[derive(Args)]
pub struct Issue {
    /// The folder that `rota cluster init` made
    dir: PathBuf,
    #[command(flatten)]
    named: HostNames,
    /// node: runs jobs. login: vouches for any ordinary user. root: also for root. admin: administrators
    /// have their powers there
    #[arg(long = "grant", value_delimiter = ',', default_value = "node", value_name = "GRANT,...")]
    grants: Vec<Grant>,
    /// Make the folders here, and not in DIR
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
}

impl Issue {
    pub fn run(self) -> Result<()> {
        ensure!(
            !self.grants.contains(&Grant::Controller),
            "a new controller joins by `rota host invite --grant controller`"
        );
        let authority = Authority::load(&self.dir.join(AUTHORITY_FOLDER))
            .with_context(|| format!("{} is not a folder that `rota cluster init` made", self.dir.display()))?;
        let into = self.into.unwrap_or(self.dir);
        let names = self.named.names()?;
        for name in &names {
            check_name("host", name).map_err(anyhow::Error::msg)?;
            let folder = into.join(name);
            ensure!(!folder.exists(), "{} exists; remove it, or name another place with --into", folder.display());
        }
        for name in names {
            let folder = issue(&authority, &into, &Host::new(&name, self.grants.iter().copied()))?;
            console::say(format_args!("{}: move it to {name}, for `rota agent`", folder.display()))?;
        }
        Ok(())
    }
}
