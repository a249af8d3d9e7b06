//! The state's edge: the log, replies, snapshots and the history, as messages.
//!
//! Every feature level's data is read here into the same types, so there is one `apply`.

mod commands;
mod conditions;
mod config;
mod deferred;
mod details;
mod history;
mod packing;
mod records;
mod replies;
mod snapshot;

use prost::Message;
use rota_model::Request;
use rota_proto::convert::{Convert, store};

pub use self::conditions::store_waits;
pub use self::config::WrittenConfig;
pub use self::details::Details;
pub use self::packing::{AdmittedJob, Packer, UnpackedJob};
pub use self::records::{phase, progress};
pub use self::replies::{read_reply, write_reply};
pub use self::snapshot::Restorer;
use crate::digest::Digest;

/// Of the encoded request, so that every version arrives at the same.
pub fn request_hash(request: &Request) -> u64 {
    Digest::default().of::<rota_proto::Request>(request.clone()).0
}

impl Digest {
    pub(crate) fn of<W: Message>(self, model: impl Convert<W>) -> Self {
        self.of_message(&store(model))
    }

    pub(crate) fn of_message(self, message: &impl Message) -> Self {
        self.of_bytes(&message.encode_to_vec())
    }
}
