//! The file of a job's script. It stays in the folder for the supervisor's next attempt, which often has the same.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rota_model::Uid;

use crate::attempt::Attempt;
use crate::stamp::Stamp;

/// For whom it was written, and how it was then.
#[derive(Default)]
pub struct ScriptFile(Option<((Uid, u32), Stamp)>);

impl ScriptFile {
    /// Leaves the attempt's script in its folder, or none if it has none.
    pub fn provide(&mut self, attempt: &Attempt) -> Result<()> {
        let (path, user) = (attempt.folder.script(), &attempt.job().user);
        let (owner, script) = ((user.uid, user.gid), attempt.assignment.files.as_ref().map(|files| &files.script));
        if let Some((earlier_owner, stamp)) = &self.0 {
            if *earlier_owner == owner && script.is_some_and(|script| holds(&path, stamp, script).unwrap_or(false)) {
                return Ok(());
            }
            self.0 = None;
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.with_context(|| format!("cannot remove {}", path.display()))?,
            }
        }
        if let Some(script) = script {
            self.0 = Some((owner, Stamp::of(&attempt.give_file(&path, script, 0o700)?)?));
        }
        Ok(())
    }
}

/// The file is the user's, so the last job may have changed it.
fn holds(path: &Path, stamp: &Stamp, script: &[u8]) -> io::Result<bool> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if Stamp::of(&file)? != *stamp {
        return Ok(false);
    }
    let mut content = Vec::with_capacity(script.len() + 1);
    file.take(script.len() as u64 + 1).read_to_end(&mut content)?;
    Ok(content == script)
}
