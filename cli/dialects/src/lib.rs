//! Slurm, Torque, PBS Pro and Grid Engine text in, a request out.
