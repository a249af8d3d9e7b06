//! Messages of any size in a table, each with a checksum.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use prost::Message;

use super::disk::{Disk, Pair, Table};
use super::{damaged, frames};

const CHUNK_BYTES: usize = 128 << 10;

/// A letter for the kind of value, and two numbers. Keys sort in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u8, pub u64, pub u64);

impl Key {
    /// A value is stored in chunks, under its key and the chunk's number.
    fn chunk(self, number: u32) -> Vec<u8> {
        [&[self.0][..], &self.1.to_be_bytes(), &self.2.to_be_bytes(), &number.to_be_bytes()].concat()
    }

    fn of_chunk(bytes: &[u8]) -> Option<Self> {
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
pub struct Batch(Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl Batch {
    pub fn put(&mut self, key: Key, value: &impl Message) -> io::Result<()> {
        let mut frame = Vec::new();
        frames::append(&mut frame, value)?;
        self.0.extend(
            (0..).zip(frame.chunks(CHUNK_BYTES)).map(|(number, chunk)| (key.chunk(number), Some(chunk.into()))),
        );
        Ok(())
    }
}

pub struct Database {
    table: Box<dyn Table>,
    path: PathBuf,
}

impl Database {
    pub fn open(disk: &dyn Disk, dir: &Path) -> io::Result<Self> {
        Ok(Self { table: disk.open(dir)?, path: dir.join("db") })
    }

    pub fn damaged(&self, what: impl std::fmt::Display) -> io::Error {
        damaged(&self.path, what)
    }

    pub fn write(&self, batch: Batch) -> io::Result<()> {
        self.table.write(batch.0)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.table.sync()
    }

    pub fn remove(&self, batch: &mut Batch, keys: Range<Key>) -> io::Result<()> {
        self.chunks(keys).try_for_each(|chunk| chunk.map(|(key, _)| batch.0.push((key, None))))
    }

    pub fn get<M: Message + Default>(&self, key: Key) -> io::Result<Option<M>> {
        Ok(self.scan(key.alone()).next().transpose()?.map(|(_, value)| value))
    }

    pub fn scan<M: Message + Default>(&self, keys: Range<Key>) -> impl Iterator<Item = io::Result<(Key, M)>> {
        let mut chunks = self.chunks(keys).peekable();
        std::iter::from_fn(move || {
            let value = chunks.next()?.and_then(|(key, mut frame)| {
                let key = self.key(&key)?;
                let continues =
                    |next: &io::Result<Pair>| next.as_ref().is_ok_and(|(it, _)| Key::of_chunk(it) == Some(key));
                while let Some(Ok((_, chunk))) = chunks.next_if(continues) {
                    frame.extend_from_slice(&chunk);
                }
                Ok((key, frames::read(&mut &frame[..]).map_err(|error| self.damaged(error))?))
            });
            Some(value)
        })
    }

    pub fn first_key(&self, keys: Range<Key>) -> io::Result<Option<Key>> {
        self.chunks(keys).next().map(|chunk| self.key(&chunk?.0)).transpose()
    }

    pub fn last_key(&self, keys: Range<Key>) -> io::Result<Option<Key>> {
        self.chunks(keys).next_back().map(|chunk| self.key(&chunk?.0)).transpose()
    }

    fn chunks(&self, keys: Range<Key>) -> impl DoubleEndedIterator<Item = io::Result<Pair>> {
        let start = keys.start.chunk(0);
        self.table.range(start.clone()..keys.end.chunk(0).max(start))
    }

    fn key(&self, bytes: &[u8]) -> io::Result<Key> {
        Key::of_chunk(bytes).ok_or_else(|| self.damaged("a key is cut short"))
    }
}
