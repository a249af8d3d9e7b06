//! `rota doctor`: looks for the faults that installations commonly have.

mod cluster;
mod host;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use rota_host::{AGENT_DIR, CONTROLLER_DIR};
use rota_model::text::printable;
use serde::Serialize;

use crate::console;
use crate::output::{Output, print_json};

#[derive(Args)]
pub struct Doctor {
    /// A daemon's folder to check [default: those in /var/lib that this user can read]
    #[arg(long = "dir")]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// The cluster works, and less well than it could.
    Warning,
    Fault,
}

#[derive(Serialize)]
struct Finding {
    verdict: Verdict,
    topic: &'static str,
    text: String,
    remedy: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn ok(&mut self, topic: &'static str, text: String) {
        self.0.push(Finding { verdict: Verdict::Ok, topic, text, remedy: None });
    }

    fn warning(&mut self, topic: &'static str, text: String, remedy: impl Into<String>) {
        self.0.push(Finding { verdict: Verdict::Warning, topic, text, remedy: Some(remedy.into()) });
    }

    fn fault(&mut self, topic: &'static str, text: String, remedy: impl Into<String>) {
        self.0.push(Finding { verdict: Verdict::Fault, topic, text, remedy: Some(remedy.into()) });
    }
}

impl Doctor {
    pub fn run(mut self) -> Result<ExitCode> {
        if self.dirs.is_empty() && std::env::var_os("ROTA_LOCAL_DIR").is_none() {
            let is_in_use = |dir: &&str| Path::new(dir).read_dir().is_ok_and(|mut entries| entries.next().is_some());
            self.dirs.extend([CONTROLLER_DIR, AGENT_DIR].into_iter().filter(is_in_use).map(PathBuf::from));
        }
        let mut findings = Findings::default();
        if self.dirs.is_empty() {
            let text = "no daemon's folder can be read, so the certificate, clock and disk are not checked";
            findings.warning("host", text.into(), "run this as root, or name the folder with --dir");
        }
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            for dir in &self.dirs {
                host::check(dir, &mut findings).await;
            }
            if let Err(error) = cluster::check(&mut findings).await {
                findings.fault("cluster", format!("{error:#}"), "start this host's agent and most of the controllers");
            }
        });

        let word = |finding: &Finding| match finding.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Fault => "fault",
        };
        if self.output.json {
            print_json(&findings.0)?;
        } else {
            for finding in &findings.0 {
                console::say(format_args!("{:7}  {:11}  {}", word(finding), finding.topic, printable(&finding.text)))?;
                if let Some(remedy) = &finding.remedy {
                    console::say(format_args!("{:22}-> {remedy}", ""))?;
                }
            }
        }
        Ok(u8::from(findings.0.iter().any(|finding| finding.verdict == Verdict::Fault)).into())
    }
}
