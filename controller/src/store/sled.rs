//! Tables in sled, with a sync that reaches the disk.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;

use super::disk::{Disk, Pair, Table};
use super::{damaged, naming, sync};

/// With this, and values of at most 128 KiB, sled puts nothing into blob files, which it never syncs.
const SEGMENT_BYTES: usize = 16 << 20;
const CACHE_BYTES: u64 = 64 << 20;

pub struct Sled;

struct Tree {
    sled: sled::Db,
    file: File,
    path: PathBuf,
}

impl Disk for Sled {
    fn open(&self, dir: &Path) -> io::Result<Box<dyn Table>> {
        let (path, is_new) = (dir.join("db"), !dir.exists());
        let config = sled::Config::new().path(dir).segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES);
        let sled = match catch_unwind(AssertUnwindSafe(|| config.flush_every_ms(Some(500)).open())) {
            Ok(Ok(sled)) => sled,
            Ok(Err(sled::Error::Io(error))) => return Err(naming(dir)(error)),
            Ok(Err(error)) => return Err(damaged(&path, error)),
            Err(_) => return Err(damaged(&path, "it cannot be opened")),
        };
        let tree = Tree { sled, file: File::open(&path).map_err(naming(&path))?, path };
        if is_new {
            tree.sync()?;
            [&dir.join("conf"), dir, &dir.join("..")].into_iter().try_for_each(sync)?;
        }
        Ok(Box::new(tree))
    }

    fn start_writer(&self, writer: BoxFuture<'static, ()>) -> io::Result<()> {
        std::thread::Builder::new().name("log-writer".into()).spawn(|| futures::executor::block_on(writer)).map(drop)
    }
}

impl Table for Tree {
    fn write(&self, changes: Vec<(Vec<u8>, Option<Vec<u8>>)>) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        self.sled.apply_batch(batch).map_err(|error| self.failure(error))
    }

    /// sled's flush only hands the pages to the kernel.
    fn sync(&self) -> io::Result<()> {
        self.sled.flush().map_err(|error| self.failure(error))?;
        self.file.sync_data().map_err(naming(&self.path))
    }

    fn range(&self, keys: Range<Vec<u8>>) -> Box<dyn DoubleEndedIterator<Item = io::Result<Pair>> + '_> {
        let copy = |(key, value): (sled::IVec, sled::IVec)| (key.to_vec(), value.to_vec());
        Box::new(self.sled.range(keys).map(move |pair| pair.map(copy).map_err(|error| self.failure(error))))
    }
}

impl Tree {
    fn failure(&self, error: sled::Error) -> io::Error {
        match error {
            sled::Error::Corruption { .. } => damaged(&self.path, error),
            error => naming(&self.path)(error.into()),
        }
    }
}
