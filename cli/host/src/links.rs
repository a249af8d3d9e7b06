//! The names of other schedulers' commands, as links to `rota`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub const NAMES: [&str; 25] = [
    "sbatch", "srun", "salloc", "squeue", "scancel", "sinfo", "scontrol", "sacct", "sacctmgr", "sshare", "sprio",
    "sreport", "sstat", "seff", "sbcast", "sattach", "qsub", "qstat", "qdel", "qhold", "qrls", "qalter", "qmod",
    "qhost", "pbsnodes",
];

/// Links each command to `binary`. A folder of rota's own also gets `rota`; in any other, only links to a `rota` are replaced.
pub fn install(binary: &Path, dir: &Path, is_own_folder: bool) -> Result<()> {
    let paths: Vec<_> = NAMES.into_iter().chain(is_own_folder.then_some("rota")).map(|name| dir.join(name)).collect();
    for path in paths.iter().filter(|path| path.symlink_metadata().is_ok()) {
        let is_ours =
            fs::read_link(path).is_ok_and(|target| target == binary || target.ends_with("rota") || is_own_folder);
        ensure!(is_ours, "{} is another program; choose a folder that comes before it on PATH", path.display());
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    // A link that is right stays, since a job may be using it.
    paths.iter().filter(|path| !fs::read_link(path).is_ok_and(|target| target == binary)).try_for_each(|path| {
        let _ = fs::remove_file(path);
        symlink(binary, path).with_context(|| format!("cannot make {}", path.display()))
    })
}
