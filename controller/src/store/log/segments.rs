//! The log as one run of checksummed changes, cut into files. Each file is named by the position at which it begins.
//!
//! Nothing that was synced is ever changed. Past the mark, the run ends at the first change that cannot be read, since
//! a power cut can keep any part of the last write.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rota_proto::log::log_change::Change;
use rota_proto::log::{Entry, LogChange, LogId, Mark};

use super::storage::{Outline, Reader, Storage};
use super::{after, index_of};
use crate::store::disk::Disk;
use crate::store::mark::MarkFile;
use crate::store::{damaged, frames, naming, remove_folder_if_there, sync};

const FOLDER: &str = "log";
/// A file grows by zeros up to a multiple of this. A sync costs half as much when the file has not grown.
const GROWTH_BYTES: u64 = 256 << 10;

pub struct Segments {
    disk: Arc<dyn Disk>,
    contents: Arc<Contents>,
    outline: Outline,
    /// The one that is written to.
    last: Segment,
    /// Of its file, with the zeros.
    length: u64,
    /// The position after the last change.
    end: u64,
}

#[derive(Clone)]
struct Segment {
    start: u64,
    file: Arc<File>,
}

struct Contents {
    dir: PathBuf,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// By their starts.
    segments: BTreeMap<u64, Segment>,
    /// The positions that each entry's change takes.
    entries: BTreeMap<u64, Range<u64>>,
}

impl Index {
    fn note(&mut self, change: &Change, positions: Range<u64>, outline: &mut Outline) {
        match *change {
            Change::Append(ref entry) => drop(self.entries.insert(index_of(entry), positions)),
            Change::Vote(vote) => outline.vote = Some(vote),
            Change::Truncate(end) => drop(self.entries.split_off(&end)),
            Change::Purge(last) => {
                outline.purged = Some(last);
                self.entries = self.entries.split_off(&(last.index + 1));
            }
        }
    }
}

impl Contents {
    fn new(data: &Path) -> Arc<Self> {
        Arc::new(Self { dir: data.join(FOLDER), index: Mutex::default() })
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path(&self, start: u64) -> PathBuf {
        self.dir.join(format!("{start:020}"))
    }

    /// Of the files in the folder, in order.
    fn starts(&self) -> io::Result<Vec<u64>> {
        let files = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            files => files.and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(naming(&self.dir))?,
        };
        let mut starts: Vec<u64> = files.iter().filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
        starts.sort_unstable();
        Ok(starts)
    }

    fn open_segment(&self, start: u64) -> io::Result<Segment> {
        let path = self.path(start);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let segment = Segment { start, file: file.map_err(naming(&path))?.into() };
        self.index().segments.insert(start, segment.clone());
        Ok(segment)
    }

    /// Indexes the changes that can be read, and gives the position after them.
    fn replay(&self, segment: &Segment, outline: &mut Outline) -> io::Result<u64> {
        let (mut file, mut end) = (BufReader::with_capacity(1 << 20, &*segment.file), segment.start);
        loop {
            match frames::read_sized(&mut file) {
                Ok((LogChange { change: Some(change) }, bytes)) => {
                    self.index().note(&change, end..end + bytes, outline);
                    end += bytes;
                }
                // The disk has failed to answer, which says nothing of what it holds.
                Err(error) if error.raw_os_error().is_some() => return Err(naming(&self.path(segment.start))(error)),
                _ => return Ok(end),
            }
        }
    }

    fn read(&self, pick: impl FnOnce(&Index) -> Option<(&u64, &Range<u64>)>) -> io::Result<Option<Entry>> {
        let index = self.index();
        let Some((_, &Range { start, end })) = pick(&index) else { return Ok(None) };
        let (_, segment) = index.segments.range(..=start).next_back().expect("a segment stays while it has an entry");
        let (segment, mut frame) = (segment.clone(), vec![0; (end - start) as usize]);
        drop(index);
        let read = segment.file.read_exact_at(&mut frame, start - segment.start);
        match read.and_then(|()| frames::read(&mut &frame[..])) {
            Ok(LogChange { change: Some(Change::Append(entry)) }) => Ok(Some(entry)),
            Ok(_) => Err(damaged(&self.path(segment.start), "an entry is no longer in its place")),
            Err(error) => Err(damaged(&self.path(segment.start), error)),
        }
    }
}

impl Reader for Contents {
    fn first(&self, indexes: Range<u64>) -> io::Result<Option<Entry>> {
        self.read(|index| index.entries.range(indexes).next())
    }

    fn last(&self, indexes: Range<u64>) -> io::Result<Option<Entry>> {
        self.read(|index| index.entries.range(indexes).next_back())
    }
}

impl Segments {
    /// A log without entries, in place of whatever an earlier try has left.
    pub fn create(disk: Arc<dyn Disk>, data: &Path, outline: Outline) -> io::Result<Self> {
        let contents = Contents::new(data);
        remove_folder_if_there(&contents.dir)?;
        fs::create_dir(&contents.dir).map_err(naming(&contents.dir))?;
        let last = contents.open_segment(0)?;
        sync(&contents.dir)?;
        sync(data)?;
        Ok(Self { disk, contents, outline, last, length: 0, end: 0 })
    }

    /// Reads every change, and refuses a log that is behind its mark.
    pub fn open(disk: Arc<dyn Disk>, data: &Path, synced_end: u64) -> io::Result<Self> {
        let (contents, mut outline) = (Contents::new(data), Outline::default());
        let cut_short = |segment: &Segment, end: u64, reached: u64| {
            let (end, reached) = (end - segment.start, reached - segment.start);
            damaged(&contents.path(segment.start), format!("it can be read up to byte {end}, and had {reached}"))
        };
        let mut latest: Option<(Segment, u64)> = None;
        for start in contents.starts()? {
            if let Some((before, end)) = latest.filter(|(_, end)| *end != start) {
                return Err(cut_short(&before, end, start));
            }
            let segment = contents.open_segment(start)?;
            let end = contents.replay(&segment, &mut outline)?;
            latest = Some((segment, end));
        }
        let (last, end) = latest.ok_or_else(|| damaged(&contents.dir, "it has no segment"))?;
        if end < synced_end {
            return Err(cut_short(&last, end, synced_end));
        }
        let gap = (after(outline.purged)..).zip(contents.index().entries.keys().copied()).find(|(due, is)| due != is);
        if let Some((missing, _)) = gap {
            return Err(damaged(&contents.dir, format!("entry {missing} is missing")));
        }
        // The rest of a torn write must not come back to life behind a later one. What is kept may not be synced yet.
        let length = end - last.start;
        last.file.set_len(length).and_then(|()| disk.sync_segment(&last.file)).map_err(naming(&contents.dir))?;
        sync(&contents.dir)?;
        Ok(Self { disk, contents, outline, last, length, end })
    }

    fn begin_segment(&mut self) -> io::Result<()> {
        // Only the last segment may have a torn end.
        self.sync_last()?;
        (self.last, self.length) = (self.contents.open_segment(self.end)?, 0);
        sync(&self.contents.dir)
    }

    fn sync_last(&self) -> io::Result<()> {
        self.disk.sync_segment(&self.last.file).map_err(|error| self.failure(error))
    }

    fn failure(&self, error: io::Error) -> io::Error {
        naming(&self.contents.path(self.last.start))(error)
    }
}

impl Storage for Segments {
    fn outline(&self) -> Outline {
        self.outline
    }

    fn reader(&self) -> Arc<dyn Reader> {
        self.contents.clone()
    }

    fn write(&mut self, mut changes: Vec<Change>, _: &mut MarkFile) -> io::Result<()> {
        if self.end - self.last.start >= self.disk.segment_bytes() {
            self.begin_segment()?;
        }
        let (offset, mut bytes) = (self.end - self.last.start, Vec::new());
        // The segments before it may be removed, so each begins with what they knew.
        if offset == 0 {
            let Outline { vote, purged } = self.outline;
            changes.splice(..0, vote.map(Change::Vote).into_iter().chain(purged.map(Change::Purge)));
        }
        let mut placed = Vec::with_capacity(changes.len());
        for change in changes {
            let (change, start) = (LogChange { change: Some(change) }, self.end + bytes.len() as u64);
            frames::append(&mut bytes, &change)?;
            placed.extend(change.change.map(|change| (change, start..self.end + bytes.len() as u64)));
        }
        self.end += bytes.len() as u64;
        if self.end - self.last.start > self.length {
            self.length = (self.end - self.last.start).next_multiple_of(GROWTH_BYTES);
            bytes.resize((self.length - offset) as usize, 0);
        }
        self.disk.write_segment(&self.last.file, &bytes, offset).map_err(|error| self.failure(error))?;
        let mut index = self.contents.index();
        placed.into_iter().for_each(|(change, positions)| index.note(&change, positions, &mut self.outline));
        Ok(())
    }

    fn sync(&mut self, committed: Option<LogId>, mark: &mut MarkFile) -> io::Result<()> {
        self.sync_last()?;
        mark.advance(Mark { committed, position: Some(self.end), ..Mark::default() })
    }

    fn reclaim(&mut self) -> io::Result<bool> {
        let mut index = self.contents.index();
        let needed_from = index.entries.values().next().map_or(self.last.start, |positions| positions.start);
        let mut starts = index.segments.keys().copied();
        let (Some(oldest), Some(next)) = (starts.next(), starts.next()) else { return Ok(false) };
        if next > needed_from {
            return Ok(false);
        }
        let removed = index.segments.remove(&oldest);
        drop((index, removed));
        fs::remove_file(self.contents.path(oldest)).map_err(naming(&self.contents.dir))?;
        // One at a time, or a crash could leave a gap.
        sync(&self.contents.dir).map(|()| true)
    }
}
