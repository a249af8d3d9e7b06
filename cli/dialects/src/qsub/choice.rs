//! Which of its three dialects a call of `qsub` is in.

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use rota_model::Config;
use rota_model::Dialect::{self, GridEngine, PbsPro, Torque};

use super::{DIALECTS, Options};
use crate::script::{self, Script};
use crate::spelling::choose;
use crate::{Caller, Environment, config};

const PBS: &[Dialect] = &[Torque, PbsPro];

/// The beginnings of words that only some dialects write, with spaces between.
const MARKS: &[(&str, &[Dialect])] = &[
    ("select= place= block= max_run_subjobs=", &[PbsPro]),
    ("procs= naccesspolicy= afterokarray afteranyarray afternotokarray afterstartarray", &[Torque]),
    ("nodes= walltime= ncpus= pmem= pvmem= mppwidth= depend=", PBS),
    ("h_rt= s_rt= h_vmem= s_vmem= h_rss= h_data= mem_free= mf= virtual_free= vf= slots= hostname=", &[GridEngine]),
];

/// `ROTA_QSUB_DIALECT`, else the cluster's setting, else Torque.
pub fn default_dialect(environment: &Environment, config: Option<&Config>) -> Result<Dialect> {
    Ok(preferences(environment, config)?[0])
}

fn preferences(environment: &Environment, config: Option<&Config>) -> Result<Vec<Dialect>> {
    let stated = environment.get("ROTA_QSUB_DIALECT").filter(|word| !word.is_empty());
    let stated = stated.map(|word| choose(&word.to_str_lossy(), &config::DIALECTS[1..])).transpose();
    let of_site = config.and_then(|it| it.qsub.dialect).filter(|it| DIALECTS.contains(it));
    Ok(stated.context("the variable ROTA_QSUB_DIALECT")?.into_iter().chain(of_site).chain(DIALECTS).collect())
}

/// The dialects whose directives `script` has.
pub fn script_dialects(script: &Script) -> Vec<Dialect> {
    let mut dialects = Vec::new();
    if script.mentions(script::PBS) {
        dialects.extend(PBS);
        let directives = script.directives(script::PBS, &mut Vec::new()).unwrap_or_default();
        for words in directives.iter().map(|directive| &directive.words) {
            narrow_by_marks(&mut dialects, words);
            narrow_by_options(&mut dialects, &Caller::example(), words);
        }
    }
    dialects.extend(script.mentions(script::GRID_ENGINE).then_some(GridEngine));
    dialects
}

/// The dialect that the script or the options prove, else the default. Before the script is read,
/// the answer serves to find it.
pub fn dialect_of(
    caller: &Caller,
    arguments: &[BString],
    script: Option<&Script>,
    config: Option<&Config>,
) -> Result<Dialect> {
    let mut dialects = preferences(&caller.environment, config)?;
    let proven = script.map(script_dialects).unwrap_or_default();
    let family = |dialect: Dialect| dialect == GridEngine;
    narrow(&mut dialects, |dialect| proven.iter().any(|&it| family(it) == family(dialect)));
    narrow_by_options(&mut dialects, caller, arguments);
    narrow_by_marks(&mut dialects, arguments);
    narrow(&mut dialects, |dialect| proven.contains(&dialect));
    Ok(dialects[0])
}

/// Evidence that would rule out all that are left counts for nothing.
fn narrow(dialects: &mut Vec<Dialect>, is_possible: impl Fn(Dialect) -> bool) {
    if dialects.iter().any(|&dialect| is_possible(dialect)) {
        dialects.retain(|&dialect| is_possible(dialect));
    }
}

fn narrow_by_options(dialects: &mut Vec<Dialect>, caller: &Caller, words: &[BString]) {
    let readers: Vec<_> = DIALECTS.into_iter().filter(|&it| Options::parse(it, caller, words).is_ok()).collect();
    narrow(dialects, |dialect| readers.contains(&dialect));
    // Where none reads them all, the error is best explained by the one that knows the long options.
    let is_long = |word: &BString| word.len() > 2 && super::syntax(GridEngine).knows(&word.to_str_lossy());
    if words.iter().any(is_long) {
        narrow(dialects, |dialect| dialect == GridEngine);
    }
}

fn narrow_by_marks(dialects: &mut Vec<Dialect>, words: &[BString]) {
    let values = words.windows(2).filter(|pair| pair[0] == "-l" || pair[0] == "-W").map(|pair| &pair[1][..]);
    let attached = words.iter().filter_map(|word| word.strip_prefix(b"-l").or(word.strip_prefix(b"-W")));
    for item in values.chain(attached).flat_map(|list| list.split_str(",")) {
        let item = item.to_ascii_lowercase();
        let has = |mark: &str| item.starts_with(mark.as_bytes()) || (!mark.ends_with('=') && item.contains_str(mark));
        for (_, possible) in MARKS.iter().filter(|(marks, _)| marks.split(' ').any(has)) {
            narrow(dialects, |dialect| possible.contains(&dialect));
        }
    }
}
