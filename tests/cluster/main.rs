//! Tests of whole clusters: real controller and agent processes, driven as users drive them.

mod administering;
mod commands;
mod control_plane;
mod harness;
mod queueing;
mod running;
mod watching;
