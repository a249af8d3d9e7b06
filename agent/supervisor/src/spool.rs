//! The agent's `attempts` folder: what has started on this boot, and how it ended.
//!
//! Nothing here is synced, since nothing in it counts after a reboot.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use prost::Message;
use rota_model::{AttemptId, Ended, JobId};
use rota_proto::AttemptRecord;
use rota_system::ShortPath;

use crate::cleanup;
use crate::wire::{frame, split_frame};

const BOOT_FILE: &str = "boot";
const TERM_FILE: &str = "term";
/// Begins the name of the folder of a supervisor that waits for its next attempt.
const IDLE: &str = "idle-";
const SOCKET: &str = "supervisor.sock";
const SCRIPT: &str = "script";
const SPARE_TMP_DIR: &str = "spare-tmp";

/// A leader's right to give orders. A restored cluster counts its terms anew, in a later epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term {
    pub epoch: u64,
    pub number: u64,
}

#[derive(Clone)]
pub struct Spool(PathBuf);

impl Spool {
    pub fn within(agent_dir: &Path) -> Self {
        Self(agent_dir.join("attempts"))
    }

    /// The id of this boot. What an earlier boot left is cleared away.
    ///
    /// It is the kernel's id and a random number that lives here. So losing this folder, and with it
    /// the proof of what has started, counts as a reboot.
    pub fn begin(&self) -> Result<String> {
        let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").context("cannot read the boot id")?;
        let known = fs::read_to_string(self.0.join(BOOT_FILE)).unwrap_or_default();
        if known.starts_with(kernel.trim()) {
            return Ok(known);
        }
        self.clear()?;
        let boot_id = format!("{}-{:08x}", kernel.trim(), rand::random::<u32>());
        // On a full disk, this is tried again for the first job.
        let _ = self.save_boot(&boot_id);
        Ok(boot_id)
    }

    pub fn has_boot(&self) -> bool {
        self.0.join(BOOT_FILE).exists()
    }

    pub fn save_boot(&self, boot_id: &str) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        make_passable(&self.0)?;
        replace(&self.0.join(BOOT_FILE), boot_id.as_bytes())
    }

    /// Kills every attempt, and removes all records.
    pub fn clear(&self) -> Result<()> {
        if !self.0.exists() {
            return Ok(());
        }
        let records = self.started()?.into_iter().filter_map(|id| self.attempt(id).read_record());
        cleanup::clear(&records.filter(|(_, ended)| ended.is_none()).map(|(record, _)| record).collect::<Vec<_>>());
        Ok(fs::remove_dir_all(&self.0)?)
    }

    /// The attempts that have started. Folders of those that never did are removed, so they still can.
    pub fn started(&self) -> io::Result<Vec<AttemptId>> {
        let mut ids = self.ids()?;
        ids.retain(|&id| !self.attempt(id).withdraw());
        Ok(ids)
    }

    /// Removes the folders of the supervisors that an earlier agent had kept waiting. They have ended with it.
    pub fn remove_idle(&self) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(IDLE.as_bytes())) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }

    /// Also those that are only about to start.
    pub fn ids(&self) -> io::Result<Vec<AttemptId>> {
        let parse = |name: &str| {
            let (job, attempt) = name.split_once('.')?;
            Some(AttemptId { job: JobId(job.parse().ok()?), attempt: attempt.parse().ok()? })
        };
        if !self.0.exists() {
            return Ok(Vec::new());
        }
        let entries = fs::read_dir(&self.0)?.collect::<io::Result<Vec<_>>>()?;
        Ok(entries.iter().filter_map(|entry| parse(entry.file_name().to_str()?)).collect())
    }

    /// The highest term that an order has carried.
    pub fn term(&self) -> Term {
        let text = fs::read_to_string(self.0.join(TERM_FILE)).unwrap_or_default();
        let read =
            || text.split_once(' ').and_then(|(epoch, number)| Some((epoch.parse().ok()?, number.parse().ok()?)));
        read().map(|(epoch, number)| Term { epoch, number }).unwrap_or_default()
    }

    /// One write of a fixed length, in place, so that it needs no room on the disk after the first time.
    pub fn save_term(&self, Term { epoch, number }: Term) -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).create(true).truncate(false).open(self.0.join(TERM_FILE))?;
        file.write_all(format!("{epoch:020} {number:020}").as_bytes())
    }

    pub fn attempt(&self, id: AttemptId) -> AttemptFolder {
        AttemptFolder(self.0.join(format!("{}.{}", id.job, id.attempt)))
    }

    /// A name for the folder of that attempt's supervisor, while it waits for the next.
    pub fn idle_after(&self, id: AttemptId) -> AttemptFolder {
        AttemptFolder(self.0.join(format!("{IDLE}{}-{}", id.job, id.attempt)))
    }
}

/// Holds an attempt's record, sockets, script and node files. It goes on to the next attempt with its supervisor.
#[derive(Clone)]
pub struct AttemptFolder(PathBuf);

impl AttemptFolder {
    pub fn create(&self) -> io::Result<()> {
        create_passable(&self.0)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join(SOCKET)
    }

    pub fn script(&self) -> PathBuf {
        self.0.join(SCRIPT)
    }

    pub fn spare_tmp_dir(&self) -> PathBuf {
        self.0.join(SPARE_TMP_DIR)
    }

    /// The supervisor's socket goes along. It fails if `other` exists.
    pub fn rename_to(&self, other: &Self) -> io::Result<()> {
        Ok(renameat2(AT_FDCWD, &self.0, AT_FDCWD, &other.0, RenameFlags::RENAME_NOREPLACE)?)
    }

    /// Removes the files that were its last attempt's alone, the record among them.
    pub fn tidy(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            if [SOCKET, SCRIPT, SPARE_TMP_DIR].iter().all(|kept| name != *kept) {
                fs::remove_file(self.0.join(name))?;
            }
        }
        Ok(())
    }

    /// This may wait for the disk.
    pub fn remove(&self) -> io::Result<()> {
        // An open folder is freed when it is closed, and not while the spool is locked for its removal.
        let _open = File::open(&self.0)?;
        fs::remove_dir_all(&self.0)
    }

    pub fn step_socket(&self, step: u32) -> PathBuf {
        self.0.join(format!("step{step}.sock"))
    }

    pub fn attach_socket(&self, step: u32) -> PathBuf {
        self.0.join(format!("attach{step}.sock"))
    }

    /// Succeeds once for an attempt. Nothing of the attempt may start before that.
    pub fn create_record(&self, record: &AttemptRecord) -> io::Result<RecordFile> {
        let mut file = OpenOptions::new().append(true).create_new(true).mode(0o600).open(self.0.join("record"))?;
        file.write_all(&frame(record))?;
        Ok(RecordFile(file))
    }

    pub fn read_record(&self) -> Option<(AttemptRecord, Option<Ended>)> {
        let bytes = fs::read(self.0.join("record")).ok()?;
        let (start, rest) = split_frame(&bytes)?;
        let ended = split_frame(rest).and_then(|(end, _)| rota_proto::Ended::decode(end).ok()?.try_into().ok());
        Some((AttemptRecord::decode(start).ok()?, ended))
    }

    /// Removes the folder unless it has a record. A supervisor that is just starting either wins the
    /// race and runs, or finds no folder for its record.
    pub fn withdraw(&self) -> bool {
        if self.0.join("record").exists() {
            return false;
        }
        let _ = fs::remove_file(self.socket());
        let _ = fs::remove_file(self.script());
        let _ = fs::remove_dir(self.spare_tmp_dir());
        fs::remove_dir(&self.0).is_ok()
    }
}

pub struct RecordFile(File);

impl RecordFile {
    pub fn finish(mut self, ended: &Ended) -> io::Result<()> {
        self.0.write_all(&frame(&rota_proto::Ended::from(ended.clone())))
    }

    pub fn was_removed(&self) -> bool {
        self.0.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }
}

/// The agent's umask keeps all others from connecting.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    UnixListener::bind(ShortPath::new(path)?.path())
}

/// Readers see the old content or the new, even if the agent is killed.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, content)?;
    fs::rename(draft, path)
}

fn create_passable(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    make_passable(path)
}

/// Lets users reach their own files through a folder, but not list it.
pub fn make_passable(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o711))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attempt_starts_once_per_boot() {
        let dir = tempfile::tempdir().unwrap();
        let spool = Spool::within(dir.path());
        let boot = spool.begin().unwrap();
        let [started, unstarted] = [7, 8].map(|job| AttemptId { job: JobId(job), attempt: 0 });
        spool.attempt(unstarted).create().unwrap();
        spool.attempt(started).create().unwrap();
        spool
            .attempt(started)
            .create_record(&AttemptRecord::default())
            .unwrap()
            .finish(&Ended::new(rota_model::Outcome::of_exit(0, 0)))
            .unwrap();

        assert_eq!(spool.begin().unwrap(), boot);
        assert_eq!(spool.started().unwrap(), [started]);
        assert!(spool.attempt(started).create_record(&AttemptRecord::default()).is_err());
        spool.attempt(unstarted).create().unwrap();

        fs::write(spool.0.join(BOOT_FILE), "an earlier boot").unwrap();
        assert_ne!(spool.begin().unwrap(), boot);
        assert_eq!(spool.started().unwrap(), []);
    }
}
