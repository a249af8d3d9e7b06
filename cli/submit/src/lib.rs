//! What a command needs to read a job, without a runtime.

pub mod caller;
pub mod console;
pub mod script;
