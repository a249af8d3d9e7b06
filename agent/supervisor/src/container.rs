//! Hands a script or a task to the site's container runtime.
//!
//! The process is the job's user by then, and confined. So nothing here has rights that the job's own script lacks.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use rota_launch::environment::{Environment, GPU_VARIABLES};
use rota_model::config::check_name;
use rota_model::gpu::Vendor;
use rota_model::{Container, Mount};
use rota_system::process::user;

use crate::attempt::Attempt;

/// Replaces this process by the runtime. `script` is a file of the node that `command` needs.
pub fn execute(
    attempt: &Attempt,
    container: &Container,
    command: &[OsString],
    script: Option<&Path>,
    mut environment: Environment,
) -> Result<Infallible> {
    let runtime = Path::new(attempt.assignment.container_runtime.as_ref().context(Container::NO_RUNTIME)?);
    let tmp_dir = attempt.node().tmp_dir;
    let of_job = ["TMPDIR", "PMIX_SERVER_TMPDIR"].into_iter().filter_map(|name| environment.get(name)).map(Path::new);
    let of_job = of_job.filter(|path| path.is_absolute() && path.exists() && !path.starts_with(tmp_dir));
    let mut needed: Vec<_> = [tmp_dir].into_iter().chain(of_job).chain(script).collect();
    needed.dedup();
    let mut arguments = options(container, &needed, &gpu_options(attempt))?;
    arguments.push(image(container, tmp_dir)?);
    arguments.extend_from_slice(command);

    // For an `srun` within a container, these describe that container.
    if environment.get("SINGULARITY_CONTAINER").is_some() {
        ["APPTAINER_BIND", "SINGULARITY_BIND"].into_iter().for_each(|name| environment.remove(name));
    }
    let prefix = if runtime.ends_with("singularity") { "SINGULARITYENV_" } else { "APPTAINERENV_" };
    // No image may change which GPUs the job sees.
    for name in container.variables.iter().map(String::as_str).chain(GPU_VARIABLES) {
        if let Some(value) = environment.get(name).cloned() {
            environment.set(&format!("{prefix}{name}"), value);
        }
    }
    if container.appears_as_root == Some(true) {
        // The namespace is enough. The node's own `fakeroot` program does not run in most images.
        environment.set("APPTAINER_IGNORE_FAKEROOT_COMMAND", "1");
    }
    let error = environment.execute(runtime.as_os_str(), &arguments);
    Err(error).with_context(|| format!("cannot run the container runtime {}", runtime.display()))
}

/// They bring in the drivers' libraries and devices. The job's confinement still says which of those open.
fn gpu_options(attempt: &Attempt) -> Vec<&'static str> {
    let granted = &attempt.node().gpus.gpus;
    let has = |vendor| granted.iter().any(|gpu| gpu.vendor == vendor);
    // A node that believes its configuration takes its GPUs for NVIDIA's.
    let is_declared = granted.is_empty() && !attempt.share.gpus.is_empty();
    let options = [(has(Vendor::Nvidia) || is_declared, "--nv"), (has(Vendor::Amd), "--rocm")];
    options.into_iter().filter(|&(is_needed, _)| is_needed).map(|(_, option)| option).collect()
}

/// `needed` are paths that are the same inside.
fn options(container: &Container, needed: &[&Path], gpu_options: &[&str]) -> Result<Vec<OsString>> {
    let verb = if container.runs_entrypoint == Some(true) { "run" } else { "exec" };
    // Without `--no-eval`, a shell would expand the values of variables.
    let mut words: Vec<OsString> = ["--quiet", verb, "--no-eval"].iter().chain(gpu_options).map(Into::into).collect();
    let switches = [
        (container.mounts_home == Some(false), "--no-home"),
        (container.is_writable == Some(true), "--writable-tmpfs"),
        (container.appears_as_root == Some(true), "--fakeroot"),
    ];
    words.extend(switches.into_iter().filter(|&(is_set, _)| is_set).map(|(_, switch)| switch.into()));
    if !container.work_dir.is_empty() {
        words.extend(["--pwd".into(), user::path(&container.work_dir).into()]);
    }
    let same_inside = needed.iter().map(|path| path.as_os_str().as_bytes());
    let same_inside = same_inside.map(|path| Mount { source: path.into(), target: path.into(), is_read_only: false });
    for Mount { source, target, is_read_only } in container.mounts.iter().cloned().chain(same_inside) {
        let paths = [source, target];
        ensure!(paths.concat().find_byteset(b":,").is_none(), "cannot mount {}, for its : or ,", paths[0].as_bstr());
        let mode: &[u8] = if is_read_only { b":ro" } else { b"" };
        words.extend(["--bind".into(), OsString::from_vec([&paths.join(&b':'), mode].concat())]);
    }
    Ok(words)
}

/// A name stands for the image that it last came with on this node, until the job ends.
fn image(Container { image, name, .. }: &Container, tmp_dir: &Path) -> Result<OsString> {
    if name.is_empty() {
        ensure!(!image.is_empty(), Container::NO_IMAGE);
        return Ok(OsStr::from_bytes(image).into());
    }
    check_name("the container", name).map_err(anyhow::Error::msg)?;
    let note = tmp_dir.join(format!(".container.{name}"));
    if image.is_empty() {
        let unknown = || format!("no step of this job has made a container {name} here; give --container-image too");
        return fs::read(&note).map(OsString::from_vec).ok().with_context(unknown);
    }
    // Other tasks write and read it meanwhile.
    let draft = tmp_dir.join(format!(".container-draft.{}", std::process::id()));
    let written = fs::write(&draft, image).and_then(|()| fs::rename(&draft, &note));
    written.with_context(|| format!("cannot write {}", note.display()))?;
    Ok(OsStr::from_bytes(image).into())
}
