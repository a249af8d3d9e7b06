//! Removes the processes, the cgroup and the files that an attempt has left on its node.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use nix::unistd::Uid;
use rota_proto::AttemptRecord;
use rota_system::process::{self, tree, user};

use crate::confine::cgroup;

const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// Kills these attempts. Returns once their last process is gone, however long that takes.
pub fn clear(records: &[AttemptRecord]) {
    let marks: Vec<_> = records.iter().map(|record| record.mark).collect();
    // A process that forks and exits can slip between the lines of one listing.
    let mut empty_listings = 0;
    while empty_listings < 2 && !marks.is_empty() {
        let strays = tree::marked(&marks);
        empty_listings = if strays.is_empty() { empty_listings + 1 } else { 0 };
        for pid in strays {
            process::send_signal(pid, libc::SIGKILL);
        }
        sleep(LOOK_AGAIN);
    }
    for record in records {
        remove_cgroup(record);
        remove_tmp_dir(record);
    }
}

pub(crate) fn remove_cgroup(record: &AttemptRecord) {
    let cgroup = user::path(&record.cgroup);
    while !record.cgroup.is_empty() && !cgroup::remove(cgroup) {
        cgroup::kill(cgroup);
        sleep(LOOK_AGAIN);
    }
}

pub(crate) fn remove_tmp_dir(record: &AttemptRecord) {
    let tmp_dir = user::path(&record.tmp_dir);
    let is_removed = || !fs::remove_dir(tmp_dir).is_err_and(|error| error.kind() != ErrorKind::NotFound);
    // The tree is the user's: it may be of any depth, and hold links, mounts and read-only folders.
    let as_user = |program: &str, options: &[&str]| {
        let mut command = Command::new(program);
        if Uid::effective().is_root() {
            command.uid(record.uid).gid(record.gid);
        }
        let _ = command
            .args(options)
            .arg(tmp_dir)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status();
    };
    let remove_tree = || {
        as_user("rm", &["-rf", "--one-file-system"]);
        is_removed()
    };
    if !is_removed() && !remove_tree() {
        as_user("chmod", &["-R", "u+rwX"]);
        remove_tree();
    }
}
