//! The one owner of the state. It applies committed entries, and makes and installs snapshots.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use prost::Message;
use rota_model::Moment;
use rota_proto::log::LogEntry;
use rota_state::command::Reply;
use rota_state::{Archived, Effect, State};
use tokio::sync::Notify;

use super::digests::Digests;
use super::wire::{Commands, LogId, Snapshot, SnapshotMeta, StoredMembership, Types, Wire};
use crate::blocking;
use crate::mail::Mailer;
use crate::replica::{Replica, Topic, View};
use crate::store::disk::Disk;
use crate::store::level::LevelFile;
use crate::store::{History, Snapshots, read_snapshot};

/// sled's memory follows the log, so a snapshot is also due after this much of it.
const BYTES_PER_SNAPSHOT: usize = 256 << 20;
/// A controller that catches up shows its progress at least this often.
const ENTRIES_PER_VIEW: usize = 256;

pub struct Machine {
    state: State,
    meta: SnapshotMeta,
    pub replica: Arc<Replica>,
    pub snapshots: Arc<Snapshots>,
    pub snapshot_due: Arc<Notify>,
    pub digests: Arc<Digests>,
    level: LevelFile,
    mailer: Mailer,
    entries_since_snapshot: u64,
    bytes_since_snapshot: usize,
}

/// What the entries since the last view have caused.
#[derive(Default)]
struct Effects {
    archived: Vec<(u64, Moment, Box<Archived>)>,
    changed: Vec<Topic>,
}

impl Machine {
    pub fn open(disk: &dyn Disk, dir: &Path, mailer: Mailer) -> io::Result<Self> {
        let (level, snapshots) = (LevelFile::open(dir)?, Arc::new(Snapshots::in_dir(dir)));
        let (header, state) = snapshots.load()?.unwrap_or_default();
        let history = History::open(disk, dir, state.header().history_length)?;
        let view = View { state: state.clone().into(), applied: header.last.map(|id| id.index) };
        Ok(Self {
            state,
            meta: Wire::from_wire(header),
            replica: Replica::new(history, view).into(),
            snapshots,
            snapshot_due: Arc::default(),
            digests: Arc::default(),
            level,
            mailer,
            entries_since_snapshot: 0,
            bytes_since_snapshot: 0,
        })
    }

    fn view(&self) -> View {
        View { state: self.state.clone().into(), applied: self.meta.last_log_id.map(|id| id.index) }
    }

    /// Only the controller that proposed an entry sends its mail, so no replay sends it again.
    fn run(&mut self, entry: &LogEntry, was_proposed_here: bool, effects: &mut Effects) -> Vec<Reply> {
        let level_before = self.state.header().level;
        let (replies, caused) = self.state.apply(entry.into());
        // A snapshot drops the entries of the earlier level from the log, so the next release need not read them.
        if level_before > 0 && self.state.header().level > level_before {
            self.snapshot_due.notify_one();
        }
        for effect in caused {
            match effect {
                Effect::Archive { position, time, entry } => effects.archived.push((position, time, entry)),
                Effect::JobChanged(id) => effects.changed.push(Topic::Job(id)),
                Effect::NodeChanged(name) => effects.changed.push(Topic::Node(name)),
                Effect::Mail(notice) if was_proposed_here => self.mailer.post(&self.state, &notice),
                Effect::Mail(..) => {}
                Effect::Audit(number) => drop(self.digests.to_audit.send_replace(Some((number, self.state.clone())))),
            }
        }
        self.entries_since_snapshot += 1;
        self.bytes_since_snapshot += entry.encoded_len();
        replies
    }

    async fn publish(&mut self, Effects { archived, changed }: Effects) -> io::Result<()> {
        if !archived.is_empty() {
            let replica = self.replica.clone();
            let entries = archived.into_iter().map(|(position, time, entry)| (position, entry.to_stored(time)));
            blocking::run(move || replica.history.add(entries)).await??;
        }
        self.replica.publish(self.view(), &changed);
        if self.entries_since_snapshot >= self.state.settings().snapshot_entries
            || self.bytes_since_snapshot >= BYTES_PER_SNAPSHOT
        {
            self.snapshot_due.notify_one();
        }
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = File;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.meta.last_log_id, self.meta.last_membership.clone()))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut chunks = entries.try_ready_chunks(ENTRIES_PER_VIEW);
        while let Some(chunk) = chunks.try_next().await.map_err(|error| error.1)? {
            let (mut effects, mut answers) = (Effects::default(), Vec::new());
            for (entry, responder) in chunk {
                self.meta.last_log_id = Some(entry.log_id);
                let replies = match entry.payload {
                    EntryPayload::Blank => Vec::new(),
                    EntryPayload::Normal(Commands(commands)) => self.run(&commands, responder.is_some(), &mut effects),
                    EntryPayload::Membership(membership) => {
                        self.meta.last_membership = StoredMembership::new(Some(entry.log_id), membership);
                        Vec::new()
                    }
                };
                // Before the view shows the level, since finalizing an upgrade takes the view as proof that it is stored.
                self.level.raise(self.state.header().level)?;
                self.digests.note(entry.log_id.index, self.state.header().digest);
                answers.extend(responder.map(|responder| (responder, replies)));
            }
            // Whoever gets an answer must find its effect in the view.
            self.publish(effects).await?;
            answers.into_iter().for_each(|(responder, replies)| responder.send(replies));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        (self.entries_since_snapshot, self.bytes_since_snapshot) = (0, 0);
        let (replica, snapshots) = (self.replica.clone(), self.snapshots.clone());
        SnapshotBuilder { state: self.state.clone(), meta: self.meta.clone(), replica, snapshots }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, file: File) -> io::Result<()> {
        let (replica, snapshots, header) = (self.replica.clone(), self.snapshots.clone(), meta.clone().to_wire());
        let install = move || {
            let (_, state) = read_snapshot(&file)?;
            replica.history.sync()?;
            snapshots.adopt(&header, &file).map(|()| state)
        };
        (self.state, self.meta) = (blocking::run(install).await??, meta.clone());
        (self.entries_since_snapshot, self.bytes_since_snapshot) = (0, 0);
        self.level.raise(self.state.header().level)?;
        self.replica.publish_anew(self.view());
        tracing::info!(index = self.view().applied, "installed the leader's snapshot");
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        latest(&self.snapshots)
    }
}

#[derive(Clone)]
pub struct SnapshotBuilder {
    state: State,
    meta: SnapshotMeta,
    replica: Arc<Replica>,
    snapshots: Arc<Snapshots>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = File;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let Self { state, meta, replica, snapshots } = self.clone();
        let build = move || {
            let _span = tracing::info_span!("snapshot", index = meta.last_log_id.map(|id| id.index)).entered();
            // The entries that made the history are about to be purged.
            replica.history.sync()?;
            blocking::at_low_priority(|| snapshots.save(&meta.to_wire(), &state))?;
            latest(&snapshots)?.ok_or_else(|| io::Error::other("the snapshot has vanished"))
        };
        blocking::run(build).await?
    }
}

fn latest(snapshots: &Snapshots) -> io::Result<Option<Snapshot>> {
    Ok(snapshots.latest()?.map(|(header, file)| Snapshot { meta: Wire::from_wire(header), snapshot: file }))
}
