//! openraft's own suite, against the real log and state machine.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::applier::Applier;
use super::machine::Machine;
use super::wire::Types;
use crate::mail::Mailer;
use crate::store::{Log, Sled, founding};

struct OnDisk {
    in_segments: bool,
}

impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        founding::create(dir.path(), &Default::default()).unwrap();
        let (log, machine) = (
            Log::open(&(std::sync::Arc::new(Sled) as _), dir.path()).unwrap(),
            Machine::new(Applier::open(&Sled, dir.path(), Mailer::new().0).unwrap()),
        );
        if self.in_segments {
            log.move_to_segments().await.unwrap();
        }
        Ok((dir, log, machine))
    }
}

#[tokio::test]
async fn the_storage_suite_passes() {
    for in_segments in [false, true] {
        Suite::test_all(OnDisk { in_segments }).await.unwrap();
    }
}
