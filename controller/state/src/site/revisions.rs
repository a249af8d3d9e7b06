//! Earlier revisions of the configuration, kept so that a change can be seen and undone.

use prost::Message;
use rota_proto::log::KeptConfig;
use rota_proto::{Config, ConfigRevision};

use crate::State;
use crate::refuse::{self, Result};

const MOST_REVISIONS: usize = 100;
/// Four of the largest configuration that a controller takes.
const MOST_BYTES: usize = 32 << 20;

impl State {
    /// Oldest first. The last is the present one.
    pub fn config_history(&self) -> Vec<ConfigRevision> {
        let mut history: Vec<_> = self.kept_configs.iter().filter_map(|kept| kept.about.clone()).collect();
        if history.is_empty() {
            history.push(ConfigRevision { revision: self.header.config_revision, ..ConfigRevision::default() });
        }
        history
    }

    pub fn config_at(&self, revision: u64) -> Result<Config> {
        let present = self.header.config_revision;
        if revision == present {
            return Ok(Config::clone(&self.config));
        }
        let kept = self.kept_configs.iter().find(|kept| revision_of(kept) == revision);
        kept.and_then(|kept| Config::decode(&kept.config[..]).ok()).ok_or_else(|| {
            let first = self.kept_configs.front().map_or(present, |kept| revision_of(kept));
            refuse::not_found(format!("there is no revision {revision}; the cluster keeps {first} to {present}"))
        })
    }

    /// Keeps the present revision, unless it is kept already.
    pub(crate) fn keep_config(&mut self, by: &str, applied_ms: u64) {
        let revision = self.header.config_revision;
        if self.is_at_old_level() || self.kept_configs.back().is_some_and(|last| revision_of(last) == revision) {
            return;
        }
        let about = Some(ConfigRevision { revision, applied_ms, by: by.into() });
        self.kept_configs.push_back(KeptConfig { about, config: self.config.encode_to_vec() }.into());

        let mut bytes: usize = self.kept_configs.iter().map(|kept| kept.config.len()).sum();
        while self.kept_configs.len() > MOST_REVISIONS || (bytes > MOST_BYTES && self.kept_configs.len() > 1) {
            bytes -= self.kept_configs.pop_front().map_or(0, |oldest| oldest.config.len());
        }
    }
}

fn revision_of(kept: &KeptConfig) -> u64 {
    kept.about.as_ref().map_or(0, |about| about.revision)
}
