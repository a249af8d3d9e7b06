//! Between messages and the model. Reading can fail, and an absent message is an error unless its field is optional.
//!
//! Each pair of types is one row of a table, which names every field of both. So a field that is added to one side
//! does not compile until the other has it too.

mod binding;
mod causes;
mod config;
mod directory;
mod gpus;
mod jobs;
mod live;
mod nodes;
mod policy;
mod power;
mod tables;
mod values;

use rota_model::{IndicesError, Refusal};

pub use self::causes::{from_words_or_facts, into_words_or_facts};

/// A message that does not make a value of the model.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the message lacks its {0}")]
    Missing(&'static str),
    #[error("the request names no change")]
    NoChange,
    #[error("the message has {0}")]
    Has(&'static str),
    #[error(transparent)]
    Indices(#[from] IndicesError),
}

impl From<Malformed> for Refusal {
    fn from(malformed: Malformed) -> Self {
        Self::invalid(malformed.to_string())
    }
}

impl From<Malformed> for std::io::Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, malformed)
    }
}

/// Who will read a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Commands, agents and other programs, which get causes as words.
    Sent,
    /// Controllers, which store causes as facts, so that their wording can change.
    Stored,
}

/// A type of the model that a field of type `W` holds.
pub trait Convert<W>: Sized {
    fn read(wire: W) -> Result<Self, Malformed>;
    fn write(self, form: Form) -> W;
}

pub fn read<M: Convert<W>, W>(wire: W) -> Result<M, Malformed> {
    M::read(wire)
}

/// For the API, and for what passes between daemons.
pub fn write<M: Convert<W>, W>(model: M) -> W {
    model.write(Form::Sent)
}

/// For the log, snapshots and the history.
pub fn store<M: Convert<W>, W>(model: M) -> W {
    model.write(Form::Stored)
}
