//! The state machine, as openraft asks for it. The work is done off Raft's thread.

use std::fs::File;
use std::io;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use rota_state::State;
use tokio::sync::{Mutex, watch};

use super::applier::Applier;
use super::snapshot_turns::Snapshotting;
use super::wire::{LogId, Snapshot, SnapshotMeta, StoredMembership, Types, Wire};
use crate::blocking;
use crate::replica::Replica;
use crate::store::Snapshots;

/// A controller that catches up shows its progress at least this often.
const ENTRIES_PER_VIEW: usize = 256;

pub struct Machine(Arc<Mutex<Applier>>);

impl Machine {
    pub fn new(applier: Applier) -> Self {
        Self(Arc::new(applier.into()))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Applier) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let mut applier = self.0.clone().lock_owned().await;
        blocking::run(move || work(&mut applier)).await?
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = File;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let meta = self.0.lock().await.meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut chunks = entries.try_ready_chunks(ENTRIES_PER_VIEW);
        while let Some(chunk) = chunks.try_next().await.map_err(|error| error.1)? {
            self.run(|applier| applier.apply(chunk)).await?;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        let mut applier = self.0.lock().await;
        applier.snapshotting.send_modify(|it| it.is_writing = true);
        applier.note_snapshot();
        SnapshotBuilder {
            state: applier.state.clone(),
            meta: applier.meta.clone(),
            replica: applier.replica.clone(),
            snapshots: applier.snapshots.clone(),
            snapshotting: applier.snapshotting.clone(),
        }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, file: File) -> io::Result<()> {
        let meta = meta.clone();
        self.run(move |applier| applier.install(meta, &file)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.run(|applier| latest(&applier.snapshots)).await
    }
}

pub struct SnapshotBuilder {
    state: State,
    meta: SnapshotMeta,
    replica: Arc<Replica>,
    snapshots: Arc<Snapshots>,
    snapshotting: watch::Sender<Snapshotting>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = File;

    /// openraft calls it once.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        // Freeing what only this state still holds takes long, and so is part of the work.
        let (state, meta) = (std::mem::take(&mut self.state), self.meta.clone());
        let (replica, snapshots) = (self.replica.clone(), self.snapshots.clone());
        let build = move || {
            let _span = tracing::info_span!("snapshot", index = meta.last_log_id.map(|id| id.index)).entered();
            // The entries that made the history are about to be purged.
            replica.history.sync()?;
            blocking::at_low_priority(|| snapshots.save(&meta.to_wire(), &state))?;
            latest(&snapshots)?.ok_or_else(|| io::Error::other("the snapshot has vanished"))
        };
        let built = blocking::run(build).await;
        self.snapshotting.send_modify(|it| it.is_writing = false);
        built?
    }
}

fn latest(snapshots: &Snapshots) -> io::Result<Option<Snapshot>> {
    Ok(snapshots.latest()?.map(|(header, file)| Snapshot { meta: Wire::from_wire(header), snapshot: file }))
}
