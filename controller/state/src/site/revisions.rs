//! Earlier revisions of the configuration, kept so that a change can be seen and undone.

use bytes::Bytes;
use rota_model::{Config, ConfigRevision, Moment};

use crate::previous_release::Since3;
use crate::refused::{Refused, Result};
use crate::{State, WrittenConfig};

const MOST_REVISIONS: usize = 100;
/// Four of the largest configuration that a controller takes.
const MOST_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct KeptConfig {
    pub about: ConfigRevision,
    /// Encoded, it takes a fraction of the memory.
    pub config: Bytes,
}

impl State {
    /// Oldest first. The last is the present one.
    pub fn config_history(&self) -> Vec<ConfigRevision> {
        let mut history: Vec<_> = self.kept_configs.iter().map(|kept| kept.about.clone()).collect();
        if history.last().is_none_or(|last| last.revision != self.header.config_revision) {
            history.push(ConfigRevision { revision: self.header.config_revision, applied: None, by: String::new() });
        }
        history
    }

    pub fn config_at(&self, revision: u64) -> Result<Config> {
        let last = self.header.config_revision;
        if revision == last {
            return Ok(self.config.whole());
        }
        let first = self.kept_configs.front().map_or(last, |kept| kept.about.revision);
        let kept = self.kept_configs.iter().find(|kept| kept.about.revision == revision);
        Ok(WrittenConfig::parse(&kept.ok_or(Refused::NoSuchRevision { revision, first, last })?.config)?)
    }

    /// Keeps the present revision, unless it is kept already.
    pub(super) fn keep_config(&mut self, by: &str, applied: Option<Moment>) {
        let revision = self.header.config_revision;
        let is_kept = self.kept_configs.back().is_some_and(|last| last.about.revision == revision);
        if is_kept || !self.does(Since3::ConfigRevisionsAreKept) {
            return;
        }
        let about = ConfigRevision { revision, applied, by: by.into() };
        self.kept_configs.push_back(KeptConfig { about, config: self.config.encode_whole() }.into());

        let mut bytes: usize = self.kept_configs.iter().map(|kept| kept.config.len()).sum();
        while self.kept_configs.len() > MOST_REVISIONS || (bytes > MOST_BYTES && self.kept_configs.len() > 1) {
            bytes -= self.kept_configs.pop_front().map_or(0, |oldest| oldest.config.len());
        }
    }
}
