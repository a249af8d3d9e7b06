//! The JSON of Slurm 24.11, which calls its format v0.0.42. `--json` and the REST API print the same records.
//!
//! A record has every key of Slurm's. One for what rota does not have is empty, as in a Slurm that does not use it.

mod accounting;
mod directory;
mod jobs;
mod nodes;
mod number;
mod replies;
mod shape;
mod shares;

use std::path::Path;

use rota_model::policy::Resource;
use rota_model::{Config, Node};

pub use self::accounting::{Accounted, Tres};
pub use self::directory::{Cluster, ListedAccount, ListedUser};
pub use self::jobs::TaskState;
pub use self::nodes::Summary;
pub use self::replies::{Cancellation, Listed, Listing, Notice, Ping, Refused, Reply, Style, Submitted};
pub use self::shape::{Nothing, Rendered, Schemas, Shape};
pub use self::shares::Share;
use crate::users;

pub const VERSION: &str = "v0.0.42";

/// What records say beyond their own facts, and who reads them.
pub struct Site {
    config: Config,
    /// In natural order. Only partitions, reservations and the cluster need them.
    nodes: Vec<Node>,
    tres: Vec<(Resource, u32)>,
    user: String,
    group: String,
    is_directory: fn(&Path) -> bool,
}

impl Site {
    /// For a command.
    pub fn here(config: Config) -> Self {
        let group = users::group_name(nix::unistd::getgid().as_raw());
        Self { is_directory: Path::is_dir, ..Self::for_reader(config, users::own_name(), group) }
    }

    /// For a daemon, which must not touch the paths that users name.
    pub fn for_reader(config: Config, user: String, group: String) -> Self {
        let tres = super::tres::numbered(&config).collect();
        Self { config, nodes: Vec::new(), tres, user, group, is_directory: |_| false }
    }

    pub fn with_nodes(self, nodes: Vec<Node>) -> Self {
        Self { nodes, ..self }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }
}
