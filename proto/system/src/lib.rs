//! What rota's programs ask of Linux, and how they find each other.

pub mod groups;
pub mod load;
pub mod machine;
pub mod process;
pub mod processors;
mod program;
mod short_path;

pub use program::Program;
pub use short_path::ShortPath;
