//! sled, with what it lacks: a sync that reaches the disk, and values of any size with a checksum.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use prost::Message;

use super::{damaged, frames, naming, sync};

/// With these two, sled puts nothing into blob files, which it never syncs.
const SEGMENT_BYTES: usize = 16 << 20;
const PIECE_BYTES: usize = 128 << 10;
const CACHE_BYTES: u64 = 64 << 20;

/// A table's letter and two numbers. Keys sort in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u8, pub u64, pub u64);

impl Key {
    /// A value is stored in pieces, under its key and the piece's number.
    fn piece(self, number: u32) -> Vec<u8> {
        [&[self.0][..], &self.1.to_be_bytes(), &self.2.to_be_bytes(), &number.to_be_bytes()].concat()
    }

    fn of_piece(bytes: &[u8]) -> Option<Self> {
        let (&table, rest) = bytes.split_first()?;
        let (major, rest) = rest.split_first_chunk()?;
        Some(Self(table, u64::from_be_bytes(*major), u64::from_be_bytes(*rest.first_chunk()?)))
    }

    pub fn alone(self) -> Range<Self> {
        self..Self(self.0, self.1, self.2 + 1)
    }
}

/// Changes that take effect together.
#[derive(Default)]
pub struct Batch(sled::Batch);

impl Batch {
    pub fn put(&mut self, key: Key, value: &impl Message) -> io::Result<()> {
        let mut frame = Vec::new();
        frames::write(&mut frame, value)?;
        (0..).zip(frame.chunks(PIECE_BYTES)).for_each(|(number, piece)| self.0.insert(key.piece(number), piece));
        Ok(())
    }
}

pub struct Database {
    sled: sled::Db,
    file: File,
    path: PathBuf,
}

impl Database {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let (path, is_new) = (dir.join("db"), !dir.exists());
        let config = sled::Config::new().path(dir).segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES);
        let sled = match catch_unwind(AssertUnwindSafe(|| config.flush_every_ms(Some(500)).open())) {
            Ok(Ok(sled)) => sled,
            Ok(Err(sled::Error::Io(error))) => return Err(naming(dir)(error)),
            Ok(Err(error)) => return Err(damaged(&path, error)),
            Err(_) => return Err(damaged(&path, "it cannot be opened")),
        };
        let database = Self { sled, file: File::open(&path).map_err(naming(&path))?, path };
        if is_new {
            database.sync()?;
            [&dir.join("conf"), dir, &dir.join("..")].into_iter().try_for_each(sync)?;
        }
        Ok(database)
    }

    pub fn damaged(&self, what: impl std::fmt::Display) -> io::Error {
        damaged(&self.path, what)
    }

    pub fn write(&self, batch: Batch) -> io::Result<()> {
        self.sled.apply_batch(batch.0).map_err(|error| self.failure(error))
    }

    /// sled's flush only hands the pages to the kernel.
    pub fn sync(&self) -> io::Result<()> {
        self.sled.flush().map_err(|error| self.failure(error))?;
        self.file.sync_data().map_err(naming(&self.path))
    }

    pub fn remove(&self, batch: &mut Batch, keys: Range<Key>) -> io::Result<()> {
        self.pieces(keys).keys().try_for_each(|key| key.map(|key| batch.0.remove(key))).map_err(|it| self.failure(it))
    }

    pub fn get<M: Message + Default>(&self, key: Key) -> io::Result<Option<M>> {
        Ok(self.scan(key.alone()).next().transpose()?.map(|(_, value)| value))
    }

    pub fn scan<M: Message + Default>(&self, keys: Range<Key>) -> impl Iterator<Item = io::Result<(Key, M)>> {
        let mut pieces = self.pieces(keys).peekable();
        std::iter::from_fn(move || {
            let value = pieces.next()?.map_err(|error| self.failure(error)).and_then(|(key, first)| {
                let (key, mut frame) = (self.key(&key)?, first.to_vec());
                let continues = |next: &sled::Result<(sled::IVec, _)>| {
                    next.as_ref().is_ok_and(|(next, _)| Key::of_piece(next) == Some(key))
                };
                while let Some(Ok((_, piece))) = pieces.next_if(continues) {
                    frame.extend_from_slice(&piece);
                }
                Ok((key, frames::read(&mut &frame[..]).map_err(|error| self.damaged(error))?))
            });
            Some(value)
        })
    }

    pub fn first_key(&self, keys: Range<Key>) -> io::Result<Option<Key>> {
        self.pieces(keys).keys().next().map(|key| self.key(&key.map_err(|error| self.failure(error))?)).transpose()
    }

    pub fn last_key(&self, keys: Range<Key>) -> io::Result<Option<Key>> {
        self.pieces(keys).keys().next_back().map(|key| self.key(&key.map_err(|error| self.failure(error))?)).transpose()
    }

    fn pieces(&self, keys: Range<Key>) -> sled::Iter {
        let start = keys.start.piece(0);
        self.sled.range(start.clone()..keys.end.piece(0).max(start))
    }

    fn key(&self, bytes: &[u8]) -> io::Result<Key> {
        Key::of_piece(bytes).ok_or_else(|| self.damaged("a key is cut short"))
    }

    fn failure(&self, error: sled::Error) -> io::Error {
        match error {
            sled::Error::Corruption { .. } => self.damaged(error),
            error => naming(&self.path)(error.into()),
        }
    }
}
