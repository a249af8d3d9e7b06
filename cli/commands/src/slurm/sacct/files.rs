//! `sacct --batch-script` and `--env-vars`.

use std::io::Write;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use rota_dialects::array::label;
use rota_model::JobRef;

use crate::cluster::Cluster;
use crate::console;

#[derive(Clone, Copy)]
pub enum File {
    Script,
    Environment,
}

impl File {
    pub fn print(self, cluster: &Cluster, jobs: &[JobRef]) -> Result<()> {
        ensure!(!jobs.is_empty(), "name the jobs with -j");
        let mut out = console::stdout();
        for job in jobs {
            let files = cluster.files(job)?;
            let (title, text) = match self {
                Self::Script => ("Batch Script", files.script.to_vec()),
                Self::Environment => ("Environment used", files.environment.replace("\0", "\n")),
            };
            writeln!(out, "{title} for {}\n{}", label(job), "-".repeat(80))?;
            out.write_all(&text)?;
            writeln!(out)?;
        }
        Ok(out.flush()?)
    }
}
