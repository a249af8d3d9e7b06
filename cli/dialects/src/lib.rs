//! Text in, the model out: job scripts and options in four dialects, and configuration files.
//!
//! Nothing here touches a file, a clock or a cluster except through [`Caller`], and nothing here
//! knows how jobs are scheduled. Every error is a message for the person who wrote the text; print
//! it with `{:#}`.

pub mod accounting;
pub mod array;
pub mod bulk;
mod caller;
pub mod config;
pub mod dependency;
pub mod flags;
pub mod memory_option;
pub mod moment;
pub mod qsub;
pub mod quantity;
pub mod script;
pub mod signal;
pub mod slurm;
pub mod spelling;
pub mod states;
pub mod summary;
pub mod time;
pub mod update;

pub use caller::{Caller, Environment};
use rota_model::JobSpec;

/// What every dialect translates to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Submission {
    pub spec: JobSpec,
    pub script: Vec<u8>,
    pub environment: Environment,
    pub warnings: Vec<String>,
}
