//! The commands of Torque, PBS Pro and Grid Engine.

mod control;
mod grid_engine;
mod pbs;
#[cfg(test)]
mod reference;
mod submit;
mod xml;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
pub use control::{qalter, qdel, qhold, qrerun, qrls, qsig};
pub use grid_engine::{qacct::qacct, qconf::qconf, qhost, qlogin, qmod::qmod, qrsh};
pub use pbs::{pbsdsh::pbsdsh, pbsnodes, qselect::qselect, tracejob::tracejob};
use rota_dialects::flags::{Answer, CommandSyntax, Flag, Style};
use rota_dialects::qsub::{DIALECTS, default_dialect};
use rota_model::{Config, Dialect};
pub use submit::qsub;

use crate::caller;
use crate::cluster::Cluster;

/// The cluster, as a user of one dialect meets it.
struct Server {
    cluster: Cluster,
    config: Config,
    dialect: Dialect,
}

impl Server {
    /// Takes the default dialect, unless `parse` succeeds only in another. Help needs no cluster.
    fn connect(parse: impl Fn(Dialect) -> Result<()>) -> Result<Self> {
        let environment = caller::environment();
        let site = Cluster::connect().and_then(|cluster| Ok((cluster.config()?, cluster)));
        let usual = default_dialect(&environment, site.as_ref().ok().map(|(config, _)| config))?;
        let dialect = match parse(usual) {
            Ok(()) => usual,
            Err(error) if error.is::<Answer>() => return Err(error),
            Err(error) => DIALECTS.into_iter().find(|&other| parse(other).is_ok()).ok_or(error)?,
        };
        site.map(|(config, cluster)| Self { cluster, config, dialect })
    }
}

const fn syntax<T>(
    name: &'static str,
    style: Style,
    operands: &'static str,
    about: &'static str,
    tables: &'static [&'static [Flag<T>]],
) -> CommandSyntax<T> {
    CommandSyntax { name, operands, about, style, runs_a_program: false, variable_prefix: "", tables }
}

/// Whether `syntax` reads `arguments`.
fn probe<T: Default>(syntax: &CommandSyntax<T>, arguments: &[OsString]) -> Result<()> {
    syntax.parse(&mut T::default(), &caller::words(arguments.into())).map(drop)
}

pub fn qstat(arguments: Vec<OsString>) -> Result<ExitCode> {
    let server = Server::connect(|dialect| match dialect {
        Dialect::GridEngine => probe(&grid_engine::QSTAT, &arguments),
        // Read as letters, Grid Engine's `-xml` would be three options.
        _ if arguments.iter().any(|word| word == "-xml") => anyhow::bail!("-xml is Grid Engine's"),
        dialect => probe(&pbs::qstat_syntax(dialect), &arguments),
    })?;
    match server.dialect {
        Dialect::GridEngine => grid_engine::qstat(&server, arguments),
        _ => pbs::qstat(&server, arguments),
    }
}
