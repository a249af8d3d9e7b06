//! The replicated state machine: commands in, events out.
