//! Text in, messages out: job scripts and options in four dialects, and configuration files.
//!
//! Nothing here touches a file, a clock or a cluster, and nothing here knows how jobs are scheduled.
//! Every error is a message for the person who wrote the text; print it with `{:#}`.

pub mod config;
pub mod quantity;
pub mod spelling;
pub mod time;
