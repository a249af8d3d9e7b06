//! Jobs in the form that the log carries, in which `apply` has least to do.

use std::collections::BTreeMap;

use prost::Message;
use rota_model::{Caller, Dependencies, Indices, JobKind, JobSpec, Moment, Requeue};
use rota_proto::convert::{Convert, Form, Malformed, read, store};
use rota_proto::log;

use super::Details;
use crate::command::{Asked, Submit};
use crate::jobs::SHORT_LIST;
use crate::{Hash, Refused};

/// Gathers admitted jobs into a submission.
#[derive(Default)]
pub struct Packer {
    classes: BTreeMap<Asked, u32>,
    jobs: Vec<AdmittedJob>,
    bytes: usize,
}

impl Packer {
    /// `files` are the hashes of the script and the environment, which only a batch job has.
    pub fn add(&mut self, mut spec: JobSpec, files: Option<[Hash; 2]>) {
        let class =
            self.position_of(Asked { account: spec.account.take(), request: std::mem::take(&mut spec.request) });
        let mut spec = rota_proto::JobSpec { request: None, ..store(spec) };
        let launch = rota_proto::JobSpec { launch: spec.launch.take(), ..Default::default() }.encode_to_vec().into();
        let [script, environment] = files.map(|hashes| hashes.map(|hash| hash.to_vec().into())).unwrap_or_default();
        let job = log::AdmittedJob { spec: Some(spec), class, launch, script, environment };
        self.bytes += job.encoded_len();
        self.jobs.push(AdmittedJob(job));
    }

    fn position_of(&mut self, class: Asked) -> u32 {
        if let Some(&position) = self.classes.get(&class) {
            return position;
        }
        let position = self.classes.len() as u32;
        self.bytes += store::<_, log::Class>(class.clone()).encoded_len();
        self.classes.insert(class, position);
        position
    }

    pub fn count(&self) -> usize {
        self.jobs.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A whole submission of the jobs so far, without files and ended parents.
    pub fn take(&mut self, caller: Caller, config_revision: u64) -> Submit {
        let Self { classes, jobs, .. } = std::mem::take(self);
        let by_position: BTreeMap<_, _> = classes.into_iter().map(|(class, position)| (position, class)).collect();
        Submit {
            caller,
            config_revision,
            was_current: false,
            max_jobs: None,
            kept_for_others: 0,
            bounds: Vec::new(),
            total: jobs.len() as u32,
            offset: 0,
            jobs,
            classes: by_position.into_values().collect(),
            files: Vec::new(),
            ended_parents: Vec::new(),
            calls: Vec::new(),
        }
    }
}

impl Convert<log::Class> for Asked {
    fn read(class: log::Class) -> Result<Self, Malformed> {
        Ok(Self { account: read(class.account)?, request: read(class.request)? })
    }

    fn write(self, form: Form) -> log::Class {
        log::Class { account: self.account.write(form), request: self.request.write(form), ..Default::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AdmittedJob(log::AdmittedJob);

impl Convert<log::AdmittedJob> for AdmittedJob {
    fn read(wire: log::AdmittedJob) -> Result<Self, Malformed> {
        Ok(Self(wire))
    }

    fn write(self, _: Form) -> log::AdmittedJob {
        self.0
    }
}

/// What `apply` reads of a job.
pub struct UnpackedJob {
    /// A position among the submission's classes.
    pub class: usize,
    pub name: String,
    pub kind: JobKind,
    pub nice: i32,
    pub hold: bool,
    pub requeue: Requeue,
    pub begin: Option<Moment>,
    pub dependencies: Option<Dependencies>,
    /// With its throttle.
    pub array: Option<(Indices, u32)>,
    pub wants_mail: bool,
    pub recurs: bool,
    pub files: Option<[Hash; 2]>,
    pub details: Details,
}

impl AdmittedJob {
    /// For a job from the history. Its indices are only for show, and a task lacks a long list of them.
    pub(crate) fn unpack_again(mut self) -> Result<UnpackedJob, Refused> {
        let array = self.0.spec.as_mut().and_then(|spec| spec.array.take());
        let shown = rota_proto::JobSpec { array, ..Default::default() }.encode_to_vec();
        let job = self.unpack(false)?;
        Ok(UnpackedJob { details: Details([job.details.as_bytes(), &shown].concat().into()), ..job })
    }

    pub(crate) fn unpack(self, drops_a_long_list: bool) -> Result<UnpackedJob, Refused> {
        let log::AdmittedJob { spec, script, environment, class, launch } = self.0;
        let mut spec = spec.ok_or(Refused::NoRequest)?;
        let kind = read(spec.kind)?;
        let hash = |hash: &[u8]| Hash::try_from(hash).map_err(|_| Refused::NoScript);
        let files = if kind == JobKind::Batch { Some([hash(&script)?, hash(&environment)?]) } else { None };
        let mut array = None;
        if let Some(spec) = &mut spec.array {
            let indices = Indices::read(spec.indices.clone()).ok().filter(|indices| !indices.is_empty());
            let indices = indices.ok_or(Refused::NoIndices)?;
            if drops_a_long_list && spec.indices.len() > SHORT_LIST {
                // A long list may be a short one in another spelling, such as that of a stride.
                spec.indices = if indices.ranges().len() > SHORT_LIST { Vec::new() } else { store(indices.clone()) };
            }
            array = Some((indices, spec.throttle));
        }
        let (name, dependencies) = (std::mem::take(&mut spec.name), read(spec.dependencies.take())?);
        Ok(UnpackedJob {
            class: class as usize,
            name,
            kind,
            nice: spec.nice,
            hold: spec.hold,
            requeue: read(spec.requeue)?,
            begin: read(spec.begin_ms)?,
            dependencies,
            array,
            wants_mail: spec.mail.is_some(),
            recurs: spec.timetable.is_some(),
            files,
            // Two encoded messages, one after the other, read as one.
            details: Details([&spec.encode_to_vec()[..], &launch].concat().into()),
        })
    }
}
