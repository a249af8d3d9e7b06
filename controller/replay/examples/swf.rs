//! `swf LOG OUT` replays a log on the cluster that its header describes, and writes it with the new waits.

use std::fs::File;
use std::io::{BufWriter, Write};

use rota_replay::{Cluster, Log, replay, write_swf};

/// As in `rota-controller`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    let [_, log, out] = &std::env::args().collect::<Vec<_>>()[..] else { anyhow::bail!("usage: swf LOG OUT") };
    let log = Log::read(File::open(log)?)?;
    let schedule = replay(&log, &Cluster::of_log(&log)?, || {})?;
    let mut out = BufWriter::new(File::create(out)?);
    write_swf(&log, &schedule, &mut out)?;
    Ok(out.flush()?)
}
