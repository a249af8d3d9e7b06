//! Seeing what a cluster does: events, usage, traces, metrics and the web page.

mod events;
mod http;
mod page;
mod past;
mod rest;
mod traces;
mod usage;

pub use self::http::metrics;

const TWO_NODES: &str = "ClusterName=lab\nNodeName=n[1-2] CPUs=4 RealMemory=8192 Gres=gpu:2";
