//! The container in which a script or a step's tasks run.

/// What is not stated follows the job's container, and then the runtime's own default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    /// An absolute path, or a URI such as `docker://debian`.
    pub image: Vec<u8>,
    /// Later steps of the job may give this in place of the image.
    pub name: String,
    pub mounts: Vec<Mount>,
    /// Within the container. Empty is the same as outside.
    pub work_dir: Vec<u8>,
    /// The names of variables that outrank the image's own.
    pub variables: Vec<String>,
    pub mounts_home: Option<bool>,
    /// What it writes to the image is lost when it ends.
    pub is_writable: Option<bool>,
    /// Its user appears as root, and has no more rights for that.
    pub appears_as_root: Option<bool>,
    pub runs_entrypoint: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Both are absolute.
    pub source: Vec<u8>,
    pub target: Vec<u8>,
    pub is_read_only: bool,
}

impl Container {
    pub const NO_RUNTIME: &str = "this cluster runs no containers; an administrator sets settings.container_runtime, such as \"/usr/bin/apptainer\"";
    pub const NO_IMAGE: &str = "the options for a container need --container-image";

    /// For a step of a job that has `of_job`. A step with an image of its own takes nothing from that.
    pub fn within(self, of_job: &Self) -> Self {
        if !self.image.is_empty() || !(self.name.is_empty() || self.name == of_job.name) {
            return self;
        }
        let is_replaced = |mount: &&Mount| self.mounts.iter().any(|own| own.target == mount.target);
        let kept = of_job.mounts.iter().filter(|mount| !is_replaced(mount));
        Self {
            image: of_job.image.clone(),
            name: of_job.name.clone(),
            mounts: kept.chain(&self.mounts).cloned().collect(),
            work_dir: if self.work_dir.is_empty() { of_job.work_dir.clone() } else { self.work_dir },
            variables: [of_job.variables.clone(), self.variables].concat(),
            mounts_home: self.mounts_home.or(of_job.mounts_home),
            is_writable: self.is_writable.or(of_job.is_writable),
            appears_as_root: self.appears_as_root.or(of_job.appears_as_root),
            runs_entrypoint: self.runs_entrypoint.or(of_job.runs_entrypoint),
        }
    }
}
