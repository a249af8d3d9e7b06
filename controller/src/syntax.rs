//! Lets the scheduler's refusals and remedies quote options in the dialect that a job was written in.

use rota_dialects::memory_option;
use rota_scheduler::Syntax;

pub const SYNTAX: Syntax = Syntax {
    memory_option: memory_option::write,
    looks_like_a_total: memory_option::looks_like_a_total,
    as_written: memory_option::as_written,
};
