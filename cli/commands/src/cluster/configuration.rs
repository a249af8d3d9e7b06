//! The calls about the configuration.

use anyhow::{Result, ensure};
use rota_model::{Config, ConfigRevision};
use rota_proto::convert::read;
use rota_proto::{ApplyConfigRequest, GetConfigRequest, NEW_LEVEL};

use super::Cluster;

pub struct RevisedConfig {
    pub config: Config,
    pub revision: u64,
}

/// How a configuration is applied.
#[derive(Clone, Copy)]
pub struct Terms {
    /// It is refused if another change has come since.
    pub revision: u64,
    /// The configuration has the cluster's accounts, users and QOS, and a change to those meanwhile is kept.
    pub keeps_directory: bool,
    pub dry_run: bool,
}

impl Cluster {
    /// Without the accounts, users and QOS, which may be many.
    pub fn config(&self) -> Result<Config> {
        Ok(self.read_config(GetConfigRequest { without_directory: true, ..Default::default() })?.config)
    }

    pub fn whole_config(&self) -> Result<RevisedConfig> {
        self.read_config(GetConfigRequest::default())
    }

    pub fn config_at(&self, revision: u64) -> Result<RevisedConfig> {
        let reply = self.read_config(GetConfigRequest { revision: Some(revision), ..Default::default() })?;
        ensure!(reply.revision == revision, "a controller of the last release answered, and keeps no revisions");
        Ok(reply)
    }

    fn read_config(&self, request: GetConfigRequest) -> Result<RevisedConfig> {
        let reply = call!(self.get_config(GetConfigRequest { stale: self.stale, ..request }))?;
        Ok(RevisedConfig { config: read(reply.config)?, revision: reply.revision })
    }

    pub fn config_history(&self) -> Result<Vec<ConfigRevision>> {
        let request =
            GetConfigRequest { stale: self.stale, with_history: true, without_directory: true, revision: None };
        Ok(read(call!(self.get_config(request))?.history)?)
    }

    /// Changes anything but the accounts, users and QOS.
    pub fn edit_config(&self, edit: impl FnOnce(&mut Config) -> Result<()>) -> Result<()> {
        // One level for both calls, or an upgrade between them could take an empty directory for the new one.
        let level = self.status()?.level;
        let RevisedConfig { mut config, revision } =
            self.read_config(GetConfigRequest { without_directory: level >= NEW_LEVEL, ..Default::default() })?;
        edit(&mut config)?;
        self.apply_at(level, config, Terms { revision, keeps_directory: true, dry_run: false })
    }

    pub fn apply_config(&self, config: Config, terms: Terms) -> Result<()> {
        self.apply_at(self.status()?.level, config, terms)
    }

    /// A controller of the last release drops the keys and fields that it does not know, without a word.
    fn apply_at(&self, level: u32, mut config: Config, terms: Terms) -> Result<()> {
        let keeps_directory = terms.keeps_directory && level >= NEW_LEVEL;
        if keeps_directory {
            config.directory = Default::default();
        }
        let config = rota_proto::Config::from(config);
        ensure!(
            level >= NEW_LEVEL || config.is_released(),
            "the configuration has keys that need feature level {NEW_LEVEL}, and the cluster is at level {level}; \
             see `rota upgrade status`"
        );
        if terms.dry_run && level < NEW_LEVEL {
            return Ok(());
        }
        let (config, if_revision, dry_run) = (Some(config), Some(terms.revision), terms.dry_run);
        let request = ApplyConfigRequest { config, if_revision, keeps_directory, dry_run, level: NEW_LEVEL };
        Ok(call!(self.apply_config(request.clone())).map(drop)?)
    }
}
