//! The options for containers, as Slurm's plugin pyxis has them.

use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;
use rota_model::config::check_name;
use rota_model::{Container, Mount};

use super::Options;
use crate::flags;
use crate::flags::Flag;

pub const CONTAINER: &[Flag<Options>] = flags! { |o, v|
    "--container-image=IMAGE" in "PYXIS_CONTAINER_IMAGE", "runs in a container: a path, a URI, or [REGISTRY#]IMAGE[:TAG]" => { o.set_image(v.bytes)? };
    "--container-mounts=SOURCE[:TARGET[:ro]],..." in "PYXIS_CONTAINER_MOUNTS", "files and folders of the node to have in it" => { o.set_mounts(v.bytes)? };
    "--container-workdir=PATH" in "PYXIS_CONTAINER_WORKDIR", "the working directory within it" => { o.container().work_dir = absolute(v.bytes)? };
    "--container-env=NAMES", "variables that outrank the image's own" => { o.set_container_variables(v.list())? };
    "--container-name=NAME", "later steps of the job may give this in place of the image" => { o.set_container_name(v)? };
    "--container-mount-home", "has your home directory" => { o.container().mounts_home = Some(true) };
    "--no-container-mount-home", "lacks it" => { o.container().mounts_home = Some(false) };
    "--container-writable", "may write anywhere, and loses that when it ends" => { o.container().is_writable = Some(true) };
    "--container-readonly", "may write only to its mounts" => { o.container().is_writable = Some(false) };
    "--container-remap-root", "you appear as root in it" => { o.container().appears_as_root = Some(true) };
    "--no-container-remap-root", "you appear as yourself" => { o.container().appears_as_root = Some(false) };
    "--container-entrypoint", "the image's entry point gets the command" => { o.container().runs_entrypoint = Some(true) };
    "--no-container-entrypoint", "the command runs by itself" => { o.container().runs_entrypoint = Some(false) };
    "--container-entrypoint-log", "what an entry point prints is in the job's output" => (Moot);
    "--container-save=PATH", "changes to a container are not kept; build an image with the runtime" => (Refused);
};

/// The runtime's URIs that have no `//`.
const LOCAL_SOURCES: [&str; 4] = ["docker-archive:", "docker-daemon:", "oci-archive:", "oci:"];

/// Mount flags that say what a bind mount does anyway.
const USUAL_FLAGS: [&str; 8] =
    ["rw", "bind", "rbind", "private", "rprivate", "x-create=auto", "x-create=dir", "x-create=file"];

impl Options {
    fn container(&mut self) -> &mut Container {
        self.launch.container.get_or_insert_default()
    }

    fn set_image(&mut self, image: &[u8]) -> Result<()> {
        ensure!(!image.is_empty(), "it names no image");
        let is_path = image.starts_with(b"/")
            || image.starts_with(b".")
            || [".sif", ".simg", ".img", ".sqsh", ".squashfs"].iter().any(|end| image.ends_with_str(end));
        self.container().image = match image.split_once_str("://") {
            None if LOCAL_SOURCES.iter().any(|source| image.starts_with_str(source)) => image.into(),
            None if is_path => self.caller.absolute(image),
            None => self.in_registry(image),
            Some((b"docker", name)) => self.in_registry(name),
            Some((b"dockerd", name)) => [b"docker-daemon:", name].concat(),
            Some(_) => image.into(),
        };
        Ok(())
    }

    /// From `[USER@][REGISTRY#]IMAGE`. An `@` after the registry begins a digest.
    fn in_registry(&mut self, name: &[u8]) -> Vec<u8> {
        let Some((registry, image)) = name.split_once_str("#") else { return [b"docker://", name].concat() };
        let host = registry.rsplit_once_str("@").map_or(registry, |(_, host)| host);
        if host != registry {
            self.warnings.push("the user in --container-image is ignored: the runtime has its own logins".into());
        }
        [b"docker://", host, b"/", image].concat()
    }

    fn set_mounts(&mut self, list: &[u8]) -> Result<()> {
        let mut mounts = Vec::new();
        for item in list.split_str(",").filter(|item| !item.is_empty()) {
            let mut fields = item.splitn_str(3, ":");
            let source = fields.next().unwrap_or_default();
            if !source.starts_with(b"/") && !source.starts_with(b".") {
                bail!("{:?} is not a path that begins with / or .", source.as_bstr());
            }
            let source = self.caller.absolute(source);
            let target = fields.next().map_or(Ok(source.clone()), absolute)?;
            let flags: Vec<_> =
                fields.flat_map(|flags| flags.split(|byte| b"+:".contains(byte))).map(<[u8]>::to_str_lossy).collect();
            for flag in flags.iter().filter(|flag| *flag != "ro" && !USUAL_FLAGS.contains(&&***flag)) {
                self.warnings.push(format!("the flag {flag:?} of --container-mounts is ignored"));
            }
            mounts.push(Mount { source, target, is_read_only: flags.iter().any(|flag| flag == "ro") });
        }
        // Scripts pass a variable here that may be empty.
        if !mounts.is_empty() {
            self.container().mounts.retain(|earlier| mounts.iter().all(|mount| mount.target != earlier.target));
            self.container().mounts.extend(mounts);
        }
        Ok(())
    }

    fn set_container_variables(&mut self, names: Vec<String>) -> Result<()> {
        ensure!(!names.iter().any(|name| name.contains('=')), "it takes only names; give values with --export");
        self.container().variables.extend(names);
        Ok(())
    }

    fn set_container_name(&mut self, name: &str) -> Result<()> {
        check_name("the container", name).map_err(anyhow::Error::msg)?;
        self.warnings.push("--container-name only stands for the image: each step starts from it anew".into());
        self.container().name = name.into();
        Ok(())
    }
}

fn absolute(path: &[u8]) -> Result<Vec<u8>> {
    ensure!(path.starts_with(b"/"), "{:?} is not an absolute path", path.as_bstr());
    Ok(path.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Caller;
    use crate::slurm::Tool;

    fn parse(option: &str) -> Result<Option<Container>> {
        Ok(Options::parse(Tool::Srun, &Caller::example(), &[option.into(), "true".into()])?.job_spec().launch.container)
    }

    #[test]
    fn an_image_is_a_path_or_a_uri() {
        let here = Caller::example().directory;
        for (written, meant) in [
            ("debian:13", "docker://debian:13".into()),
            ("example.org#lab/torch:2", "docker://example.org/lab/torch:2".into()),
            ("docker://ada@example.org#torch@sha256:1f", "docker://example.org/torch@sha256:1f".into()),
            ("oras://example.org/torch.sif", "oras://example.org/torch.sif".into()),
            ("docker-archive:/torch.tar", "docker-archive:/torch.tar".into()),
            ("torch.simg", format!("{here}/torch.simg")),
            ("./root", format!("{here}/root")),
            ("images/torch.sqsh", format!("{here}/images/torch.sqsh")),
        ] {
            assert_eq!(parse(&format!("--container-image={written}")).unwrap().unwrap().image.as_bstr(), &meant);
        }
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn a_mount_is_refused_or_has_absolute_paths(list in "([/.:,+a]|ro){0,12}") {
            let mounts = parse(&format!("--container-mounts={list}")).ok().flatten().unwrap_or_default().mounts;
            prop_assert!(mounts.iter().all(|it| it.source.starts_with(b"/") && it.target.starts_with(b"/")));
        }
    }
}
