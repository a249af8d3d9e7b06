//! The file that says which cluster a host belongs to, and where its controllers are.

use std::path::Path;

use rota_proto::Controller;
use serde::{Deserialize, Serialize};

use crate::files::{self, PUBLIC, SetupError};

const FILE: &str = "cluster.toml";

#[derive(Clone)]
pub(crate) struct ClusterFile {
    pub cluster_id: String,
    pub controllers: Vec<Controller>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    cluster_id: String,
    controllers: Vec<WrittenController>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenController {
    name: String,
    address: String,
}

impl ClusterFile {
    pub fn load(dir: &Path) -> Result<Self, SetupError> {
        let invalid = |cause: String| SetupError::Invalid(format!("{}: {cause}", dir.join(FILE).display()));
        let written: Written = toml::from_str(&files::read(dir, FILE)?).map_err(|error| invalid(error.to_string()))?;
        if written.controllers.is_empty() {
            return Err(invalid("it lists no controller".into()));
        }
        let controllers = written.controllers.into_iter().map(|it| Controller { name: it.name, address: it.address });
        Ok(Self { cluster_id: written.cluster_id, controllers: controllers.collect() })
    }

    pub fn save(&self, dir: &Path) -> Result<(), SetupError> {
        let Self { cluster_id, controllers } = self.clone();
        let controllers = controllers.into_iter().map(|it| WrittenController { name: it.name, address: it.address });
        let text = toml::to_string(&Written { cluster_id, controllers: controllers.collect() })
            .map_err(|error| SetupError::Invalid(error.to_string()))?;
        files::replace(dir, FILE, PUBLIC, &text)
    }
}
