//! Answers what a script needs to know of the cluster.

use std::cell::OnceCell;

use anyhow::Result;
use rota_model::{Config, JobId};
use rota_submit::script::Lookup;

use crate::cluster::Cluster;

/// The cluster's configuration, fetched when a script first turns out to need it.
#[derive(Default)]
pub struct LazyConfig(OnceCell<(Cluster, Config)>);

impl LazyConfig {
    pub fn get(&self) -> Result<&(Cluster, Config)> {
        if let Some(fetched) = self.0.get() {
            return Ok(fetched);
        }
        let cluster = Cluster::connect()?;
        let config = cluster.config()?;
        Ok(self.0.get_or_init(|| (cluster, config)))
    }
}

impl Lookup for LazyConfig {
    fn config(&self) -> Result<&Config> {
        Ok(&self.get()?.1)
    }

    fn own_jobs_named(&self, pattern: &str) -> Result<Vec<JobId>> {
        self.get()?.0.own_jobs_named(pattern)
    }
}
