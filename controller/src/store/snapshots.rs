//! The snapshot file: a header, the state's records, and an empty record that shows it is whole.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rota_proto::log::{Record, SnapshotHeader, record};
use rota_state::{Restorer, State};

use super::{damaged, frames, level, naming, sync};

const BYTES_PER_WRITE: usize = 32 << 10;
/// One sync of a whole snapshot would hold up the log's, which share the disk.
const BYTES_PER_SYNC: usize = 256 << 10;

pub struct Snapshots {
    dir: PathBuf,
    path: PathBuf,
    /// Held while one is written: a snapshot from the leader can arrive while an older one is built.
    writing: Mutex<()>,
}

impl Snapshots {
    pub fn in_dir(dir: &Path) -> Self {
        Self { dir: dir.into(), path: dir.join("snapshot"), writing: Mutex::default() }
    }

    /// The file stays readable when a newer snapshot takes its name.
    pub fn latest(&self) -> io::Result<Option<(SnapshotHeader, File)>> {
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(naming(&self.path))?,
        };
        let header = frames::read(&mut file).map_err(|error| damaged(&self.path, error))?;
        file.rewind()?;
        Ok(Some((header, file)))
    }

    pub fn load(&self) -> io::Result<Option<(SnapshotHeader, State)>> {
        self.latest()?.map(|(_, file)| read_snapshot(&file).map_err(|error| damaged(&self.path, error))).transpose()
    }

    pub fn save(&self, header: &SnapshotHeader, state: &State) -> io::Result<()> {
        self.replace(header, |file| write_snapshot(file, header, state))
    }

    pub fn adopt(&self, header: &SnapshotHeader, mut received: &File) -> io::Result<()> {
        received.rewind()?;
        self.replace(header, |file| io::copy(&mut received, file).map(drop))
    }

    /// A file without a name, so a transfer that breaks off leaves nothing behind.
    pub fn scratch(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.dir).map_err(naming(&self.dir))
    }

    fn replace(
        &self,
        header: &SnapshotHeader,
        fill: impl FnOnce(&mut BufWriter<Trickle>) -> io::Result<()>,
    ) -> io::Result<()> {
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let index = |header: &SnapshotHeader| header.last.map(|id| id.index);
        if self.latest()?.is_some_and(|(latest, _)| index(&latest) > index(header)) {
            return Ok(());
        }
        let new = self.dir.join("snapshot.new");
        let write = || {
            let mut file =
                BufWriter::with_capacity(BYTES_PER_WRITE, Trickle { file: File::create(&new)?, unsynced: 0 });
            fill(&mut file)?;
            file.flush()?;
            file.get_ref().file.sync_all()?;
            fs::rename(&new, &self.path)
        };
        write().map_err(naming(&new))?;
        sync(&self.dir)
    }
}

/// Syncs each write. One sync of a whole snapshot would hold up the log's, which share the disk.
struct Trickle {
    file: File,
    unsynced: usize,
}

impl Write for Trickle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.unsynced += written;
        if self.unsynced >= BYTES_PER_SYNC {
            self.file.sync_data()?;
            self.unsynced = 0;
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn write_snapshot(file: &mut impl Write, header: &SnapshotHeader, state: &State) -> io::Result<()> {
    frames::write(file, header)?;
    let records = state.records().map(|record| Record { record: Some(record) });
    records.chain([Record::default()]).try_for_each(|record| frames::write(file, &record))
}

pub fn read_snapshot(mut file: &File) -> io::Result<(SnapshotHeader, State)> {
    file.rewind()?;
    let (mut file, mut restorer) = (BufReader::with_capacity(1 << 20, file), Restorer::default());
    let header = frames::read(&mut file)?;
    while let Record { record: Some(record) } = frames::read(&mut file)? {
        // A later level may have records that this version would skip.
        if let record::Record::Header(header) = &record {
            level::require("the snapshot", header.level)?;
        }
        restorer.add(record)?;
    }
    Ok((header, restorer.finish()?))
}
