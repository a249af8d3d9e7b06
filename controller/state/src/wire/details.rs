//! The fields of a queued job that neither `apply` nor the scheduler reads. Encoded, they take far less memory.

use std::sync::Arc;

use prost::Message;
use rota_model::{JobSpec, JobUpdate};
use rota_proto::convert::{read, store};

/// An encoded `JobSpec` without what the job's record has.
#[derive(Clone, Debug, PartialEq)]
pub struct Details(pub(super) Arc<[u8]>);

impl Details {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn read(&self) -> JobSpec {
        read(self.decode()).expect("every field of a spec has a value in the model")
    }

    /// A controller has encoded it. Should it be damaged all the same, the job shows without it and can be cancelled.
    pub(super) fn decode(&self) -> rota_proto::JobSpec {
        rota_proto::JobSpec::decode(&*self.0).unwrap_or_default()
    }

    pub fn updated(&self, update: &JobUpdate) -> Self {
        let mut spec = self.decode();
        spec.comment = update.comment.clone().unwrap_or(spec.comment);
        spec.qos = update.qos.clone().unwrap_or(spec.qos);
        spec.begin_ms = update.begin.map_or(spec.begin_ms, store);
        spec.mail = update.mail.clone().map(store).or(spec.mail);
        let launch = spec.launch.get_or_insert_default();
        for (path, new) in [(&mut launch.stdout, &update.stdout), (&mut launch.stderr, &update.stderr)] {
            if let Some(new) = new {
                path.clone_from(new);
            }
        }
        Self(spec.encode_to_vec().into())
    }
}
