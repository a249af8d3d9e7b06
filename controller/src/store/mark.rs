//! How far the log had come at its last sync. Without it, a damaged tail would pass for an unfinished write.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rota_proto::log::Mark;

use super::{damaged, frames, naming, sync};

/// Less than a sector, so the disk writes all of it or none.
const MARK_BYTES: usize = 128;

pub struct MarkFile {
    file: File,
    path: PathBuf,
    written: Mark,
}

impl MarkFile {
    pub fn create(dir: &Path) -> io::Result<()> {
        let path = dir.join("mark");
        let file = File::create(&path).map_err(naming(&path))?;
        Self { file, path, written: Mark::default() }.write_durably(Mark::default())?;
        sync(dir)
    }

    pub fn open(dir: &Path) -> io::Result<Self> {
        let path = dir.join("mark");
        let mut file = OpenOptions::new().read(true).write(true).open(&path).map_err(naming(&path))?;
        let written = frames::read(&mut file).map_err(|error| damaged(&path, error))?;
        Ok(Self { file, path, written })
    }

    pub fn get(&self) -> Mark {
        self.written
    }

    /// For a mark that only moves ahead: if a power cut undoes this, the older one is still true.
    pub fn advance(&mut self, mark: Mark) -> io::Result<()> {
        if mark == self.written { Ok(()) } else { self.write(mark) }
    }

    pub fn write_durably(&mut self, mark: Mark) -> io::Result<()> {
        self.write(mark)?;
        self.sync()
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(naming(&self.path))
    }

    fn write(&mut self, mark: Mark) -> io::Result<()> {
        let mut bytes = [0; MARK_BYTES];
        frames::write(&mut &mut bytes[..], &mark)?;
        self.written = mark;
        self.file.write_all_at(&bytes, 0).map_err(naming(&self.path))
    }
}
