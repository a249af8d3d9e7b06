//! What the store needs of a disk. A simulation brings its own, which is slow and loses what was not synced.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;

pub trait Disk: Send + Sync {
    /// Opens the table in `dir`, or creates it durably.
    fn open(&self, dir: &Path) -> io::Result<Box<dyn Table>>;

    /// Runs the log's writer where it may block.
    fn start_writer(&self, writer: BoxFuture<'static, ()>) -> io::Result<()>;

    /// When the log begins a new file.
    fn segment_bytes(&self) -> u64 {
        16 << 20
    }

    fn write_segment(&self, file: &Arc<File>, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    fn sync_segment(&self, file: &File) -> io::Result<()> {
        file.sync_data()
    }

    /// The time that a sync of the log takes, beyond the call itself.
    fn before_sync(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

pub type Pair = (Vec<u8>, Vec<u8>);

/// An ordered map of bytes.
pub trait Table: Send + Sync {
    /// All of the changes, or none. No value removes the key.
    fn write(&self, changes: Vec<(Vec<u8>, Option<Vec<u8>>)>) -> io::Result<()>;

    /// Makes everything written so far durable.
    fn sync(&self) -> io::Result<()>;

    fn range(&self, keys: Range<Vec<u8>>) -> Box<dyn DoubleEndedIterator<Item = io::Result<Pair>> + '_>;
}
