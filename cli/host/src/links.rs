//! The names of other schedulers' commands, as links to `rota` and `rota-submit`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rota_system::Program;

pub const NAMES: [&str; 36] = [
    "sbatch", "srun", "salloc", "squeue", "scancel", "sinfo", "scontrol", "sacct", "sacctmgr", "sshare", "sprio",
    "sreport", "sstat", "seff", "scrontab", "sdiag", "sbcast", "sattach", "qsub", "qstat", "qdel", "qhold", "qrls",
    "qalter", "qmod", "qhost", "qacct", "qconf", "qrsh", "qlogin", "pbsnodes", "qselect", "qsig", "qrerun", "tracejob",
    "pbsdsh",
];

/// These start faster as `rota-submit`.
const SUBMITTING: [&str; 2] = ["sbatch", "qsub"];

/// Links each command to `binary`, or to the `rota-submit` beside it. A folder of rota's own also gets `rota`. In any
/// other, only links to those two programs are replaced.
pub fn install(binary: &Path, dir: &Path, is_own_folder: bool) -> Result<()> {
    let submit = binary.with_file_name(Program::Submit.name());
    let link = |name| (dir.join(name), if SUBMITTING.contains(&name) && submit.exists() { &submit } else { binary });
    let links: Vec<_> = NAMES.into_iter().chain(is_own_folder.then_some("rota")).map(link).collect();
    let is_program = |target: &Path| [Program::Commands, Program::Submit].iter().any(|it| target.ends_with(it.name()));
    for (path, _) in links.iter().filter(|(path, _)| path.symlink_metadata().is_ok()) {
        let is_ours = fs::read_link(path).is_ok_and(|target| target == binary || is_program(&target) || is_own_folder);
        ensure!(is_ours, "{} is another program; choose a folder that comes before it on PATH", path.display());
    }
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    // A link that is right stays, since a job may be using it.
    for (path, target) in links.iter().filter(|(path, target)| !fs::read_link(path).is_ok_and(|it| it == *target)) {
        let _ = fs::remove_file(path);
        symlink(target, path).with_context(|| format!("cannot make {}", path.display()))?;
    }
    Ok(())
}
