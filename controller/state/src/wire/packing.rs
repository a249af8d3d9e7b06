//! Puts admitted jobs into the form that the log carries, in which `apply` has least to do.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use rota_proto::JobSpec;
use rota_proto::log::{AdmittedJob, Class, Submit};

#[derive(Default)]
pub struct Packer {
    classes: BTreeMap<Class, u32>,
    jobs: Vec<AdmittedJob>,
    bytes: usize,
}

impl Packer {
    /// `hashes` are those of the script and the environment.
    pub fn add(&mut self, mut spec: JobSpec, hashes: [Bytes; 2]) {
        let class =
            Class { account: std::mem::take(&mut spec.account), request: spec.request.take(), ..Class::default() };
        let next = self.classes.len() as u32;
        let class = *self.classes.entry(class).or_insert_with_key(|class| (self.bytes += class.encoded_len(), next).1);
        let launch = JobSpec { launch: spec.launch.take(), ..JobSpec::default() }.encode_to_vec().into();
        let [script, environment] = hashes;
        let job = AdmittedJob { spec: Some(spec), class, launch, script, environment };
        self.bytes += job.encoded_len();
        self.jobs.push(job);
    }

    pub fn count(&self) -> usize {
        self.jobs.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A whole submission of the jobs so far, which the caller completes.
    pub fn take(&mut self) -> Submit {
        let Self { classes, jobs, .. } = std::mem::take(self);
        let by_position: BTreeMap<_, _> = classes.into_iter().map(|(class, position)| (position, class)).collect();
        Submit { classes: by_position.into_values().collect(), total: jobs.len() as u32, jobs, ..Submit::default() }
    }
}
