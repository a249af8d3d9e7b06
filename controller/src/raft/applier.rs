//! The one owner of the state. It applies committed entries, and publishes what follows from them.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::storage::EntryResponder;
use prost::Message;
use rota_model::Moment;
use rota_proto::log::LogEntry;
use rota_state::command::Reply;
use rota_state::{Archived, Effect, State};
use tokio::sync::watch;

use super::digests::Digests;
use super::snapshot_turns::Snapshotting;
use super::wire::{Commands, SnapshotMeta, StoredMembership, Types, Wire};
use crate::mail::Mailer;
use crate::replica::{Replica, Topic, View};
use crate::store::disk::Disk;
use crate::store::level::LevelFile;
use crate::store::{History, Snapshots, read_snapshot};

/// A restart applies the log since the snapshot, so one is also due after this much of it.
const BYTES_PER_SNAPSHOT: usize = 256 << 20;

pub struct Applier {
    pub state: State,
    pub meta: SnapshotMeta,
    pub replica: Arc<Replica>,
    pub snapshots: Arc<Snapshots>,
    pub snapshotting: watch::Sender<Snapshotting>,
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

impl Applier {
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
            snapshotting: watch::Sender::default(),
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

    pub fn apply(&mut self, entries: Vec<EntryResponder<Types>>) -> io::Result<()> {
        let (mut effects, mut answers) = (Effects::default(), Vec::new());
        for (entry, responder) in entries {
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
        self.publish(effects)?;
        answers.into_iter().for_each(|(responder, replies)| responder.send(replies));
        Ok(())
    }

    /// Only the controller that proposed an entry sends its mail, so no replay sends it again.
    fn run(&mut self, entry: &LogEntry, was_proposed_here: bool, effects: &mut Effects) -> Vec<Reply> {
        let level_before = self.state.header().level;
        let (replies, caused) = self.state.apply(entry.into());
        // A snapshot drops the entries of the earlier level from the log, so the next release need not read them.
        if level_before > 0 && self.state.header().level > level_before {
            self.ask_for_snapshot();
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

    fn publish(&mut self, Effects { archived, changed }: Effects) -> io::Result<()> {
        if !archived.is_empty() {
            let entries = archived.into_iter().map(|(position, time, entry)| (position, entry.to_stored(time)));
            self.replica.history.add(entries)?;
        }
        self.replica.publish(self.view(), &changed);
        if self.entries_since_snapshot >= self.state.settings().snapshot_entries
            || self.bytes_since_snapshot >= BYTES_PER_SNAPSHOT
        {
            self.ask_for_snapshot();
        }
        Ok(())
    }

    fn ask_for_snapshot(&self) {
        self.snapshotting.send_if_modified(|it| !std::mem::replace(&mut it.is_due, true));
    }

    /// The state as it is now goes into a snapshot.
    pub fn note_snapshot(&mut self) {
        (self.entries_since_snapshot, self.bytes_since_snapshot) = (0, 0);
        self.snapshotting.send_modify(|it| it.is_due = false);
    }

    pub fn install(&mut self, meta: SnapshotMeta, file: &File) -> io::Result<()> {
        let (_, state) = read_snapshot(file)?;
        self.replica.history.sync()?;
        self.snapshots.adopt(&meta.clone().to_wire(), file)?;
        (self.state, self.meta) = (state, meta);
        self.note_snapshot();
        self.level.raise(self.state.header().level)?;
        self.replica.publish_anew(self.view());
        tracing::info!(index = self.view().applied, "installed the leader's snapshot");
        Ok(())
    }
}
