//! A controller's disk. A sync takes time, and a power cut loses any tail of what a table has not synced, and any
//! sectors of what the log has not.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use rota_controller::disk::{Disk, Pair, Table};

use crate::seeded::{now_ms, within};

const SECTOR_BYTES: u64 = 512;

type Changes = Vec<(Vec<u8>, Option<Vec<u8>>)>;

#[derive(Default)]
pub struct SimulatedDisk {
    tables: Mutex<BTreeMap<PathBuf, SimulatedTable>>,
    /// What was written to segments since their last sync. They held zeros there, or nothing.
    unsynced: Mutex<Vec<(Arc<File>, Range<u64>)>>,
    slow_until_ms: AtomicU64,
    /// How long each sync takes from now on, unless it is 0.
    worn_ms: AtomicU64,
}

#[derive(Clone, Default)]
struct SimulatedTable(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    pairs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// For each write since the last sync, the changes that would undo it.
    unsynced: Vec<Changes>,
}

impl Contents {
    fn apply(&mut self, changes: Changes) -> Changes {
        let apply = |(key, value): (Vec<u8>, _)| match value {
            Some(value) => (key.clone(), self.pairs.insert(key, value)),
            None => (key.clone(), self.pairs.remove(&key)),
        };
        let mut undo: Changes = changes.into_iter().map(apply).collect();
        undo.reverse();
        undo
    }
}

impl SimulatedDisk {
    pub fn cut_power(&self) {
        for (file, written) in self.unsynced.lock().unwrap().drain(..) {
            let sectors = written.start / SECTOR_BYTES..written.end.div_ceil(SECTOR_BYTES);
            for sector in sectors.filter(|_| within(0..2) == 0) {
                let (start, end) = (written.start.max(sector * SECTOR_BYTES), (sector + 1) * SECTOR_BYTES);
                file.write_all_at(&vec![0; (end.min(written.end) - start) as usize], start).unwrap();
            }
        }
        for table in self.tables.lock().unwrap().values() {
            let mut contents = table.0.lock().unwrap();
            let kept = within(0..contents.unsynced.len() as u64 + 1) as usize;
            let lost = std::mem::take(&mut contents.unsynced).split_off(kept);
            lost.into_iter().rev().for_each(|undo| drop(contents.apply(undo)));
        }
    }

    pub fn wear_out(&self, sync_ms: u64) {
        self.worn_ms.store(sync_ms, Relaxed);
    }

    pub fn slow_down(&self, for_ms: u64) {
        self.slow_until_ms.store(now_ms() + for_ms, Relaxed);
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, dir: &Path) -> io::Result<Box<dyn Table>> {
        Ok(Box::new(self.tables.lock().unwrap().entry(dir.into()).or_default().clone()))
    }

    fn start_writer(&self, writer: BoxFuture<'static, ()>) -> io::Result<()> {
        tokio::spawn(writer);
        Ok(())
    }

    /// So small that a run begins and removes many.
    fn segment_bytes(&self) -> u64 {
        16 << 10
    }

    fn write_segment(&self, file: &Arc<File>, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.unsynced.lock().unwrap().push((file.clone(), offset..offset + bytes.len() as u64));
        file.write_all_at(bytes, offset)
    }

    fn sync_segment(&self, file: &File) -> io::Result<()> {
        let inode = |file: &File| file.metadata().unwrap().ino();
        self.unsynced.lock().unwrap().retain(|(written, _)| inode(written) != inode(file));
        Ok(())
    }

    fn before_sync(&self) -> BoxFuture<'_, ()> {
        let ms = if self.slow_until_ms.load(Relaxed) > now_ms() { within(20..900) } else { within(0..8) };
        Box::pin(tokio::time::sleep(Duration::from_millis(ms + self.worn_ms.load(Relaxed))))
    }
}

impl Table for SimulatedTable {
    fn write(&self, changes: Changes) -> io::Result<()> {
        let mut contents = self.0.lock().unwrap();
        let undo = contents.apply(changes);
        contents.unsynced.push(undo);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.0.lock().unwrap().unsynced.clear();
        Ok(())
    }

    fn range(&self, keys: Range<Vec<u8>>) -> Box<dyn DoubleEndedIterator<Item = io::Result<Pair>> + '_> {
        let pairs: Vec<_> =
            self.0.lock().unwrap().pairs.range(keys).map(|(key, value)| Ok((key.clone(), value.clone()))).collect();
        Box::new(pairs.into_iter())
    }
}
