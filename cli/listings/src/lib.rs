//! The model in, what a listing says of it out. The commands and the REST API share it, and so agree.

pub mod clock;
pub mod facts;
pub mod slurm;
pub mod users;
