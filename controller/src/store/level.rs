//! The feature level that a folder's data has reached. It is a file of its own, so that a version which cannot work
//! at that level finds out before it opens anything else.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rota_proto::Build;

use super::{damaged, naming, replace_file};

pub struct LevelFile {
    dir: PathBuf,
    /// 0 until the cluster is founded, or this controller has joined it.
    level: u32,
}

impl LevelFile {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let path = dir.join("level");
        let level = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => 0,
            text => text.map_err(naming(&path))?.trim().parse().map_err(|error| damaged(&path, error))?,
        };
        require(dir.display(), level).map(|()| Self { dir: dir.into(), level })
    }

    /// Also fails if this version cannot go on at that level.
    pub fn raise(&mut self, level: u32) -> io::Result<()> {
        if level <= self.level {
            return Ok(());
        }
        replace_file(&self.dir, "level", &format!("{level}\n"))?;
        self.level = level;
        require("the cluster", level)
    }
}

pub fn require(what: impl std::fmt::Display, level: u32) -> io::Result<()> {
    match Build::of_this_binary().require_level(what, level) {
        Err(message) if level > 0 => Err(io::Error::new(ErrorKind::Unsupported, message)),
        _ => Ok(()),
    }
}
