//! `sprio`: what the priority of each waiting job is made of.

use std::ffi::OsString;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Result, ensure};
use rota_dialects::accounting::tres;
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag};
use rota_dialects::spelling::items;
use rota_model::policy::{Factors, Weights};
use rota_model::{Config, Job, JobFilter, JobState};

use super::format::{Cell, Fields, Format, Layout, fields, sort};
use super::steps::Target;
use super::{parse, syntax, terms};
use crate::cluster::{Cluster, Ended, Extras};
use crate::facts::JobFacts;
use crate::users;

pub(super) const SYNTAX: CommandSyntax<Options> =
    syntax(("sprio", "SPRIO"), "", "Lists the factors of waiting jobs' priorities.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-j, --job, --jobs[=LIST]", "only these jobs" => { o.ids.push(v.string()) };
    "-u, --user, --users=LIST", "only these users' jobs" => { o.filter.uids = users::uids(&v.list())? };
    "-p, --partition=LIST", "only these partitions" => { o.filter.partitions = items(v).map(Into::into).collect() };
    "-l, --long", "more fields" => { o.long = true };
    "-n, --norm", "the factors from 0 to 1, and not times their weights" => { o.normalized = true };
    "-w, --weights", "the weights, in place of the jobs" => { o.weights = true };
    "-o, --format=FORMAT" in "*_FORMAT", "fields by letter, as %[.][WIDTH]LETTER" => { o.format = Some(v.string()) };
    "-S, --sort=KEYS" in "*_SORT", "sorts by these fields; - before one reverses it" => { o.sort = Some(v.string()) };
    "-h, --noheader", "no line of headings" => { o.no_header = true };
    "-M, --cluster, --clusters=NAME" in "SLURM_CLUSTERS", "must name this cluster" => { o.clusters = v.list() };
    "--local", "there is one cluster" => (Moot);
    "--federation", "there is one cluster" => (Moot);
    "--sibling", "there is one cluster" => (Moot);
    "-v, --verbose", "there is nothing more to print" => (Ignored);
};

#[derive(Default)]
pub(super) struct Options {
    ids: Vec<String>,
    filter: JobFilter,
    long: bool,
    normalized: bool,
    weights: bool,
    format: Option<String>,
    sort: Option<String>,
    no_header: bool,
    clusters: Vec<String>,
}

pub(super) struct Row {
    /// `None` for the line of the weights.
    job: Option<Job>,
    config: Rc<Config>,
}

pub(super) const FIELDS: Fields<Row> = fields! { |row|
    "%i", "JOBID" => row.job.as_ref().map_or("Weights".into(), |job| job.id.to_string());
    "%r", "PARTITION" => row.of_job(|job| job.partitions().join(","));
    "%u", "USER" => row.of_job(|job| job.user.name.clone());
    "%o", "ACCOUNT" => row.of_job(|job| job.spec.account_name().to_owned());
    "%n", "QOSNAME" => row.of_job(|job| job.spec.qos.clone());
    "%c", "CLUSTER" => &row.config.name;
    "%Y", "PRIORITY" => row.of_job(terms::priority);
    "%y", "PRIORITY" => row.of_job(|job| format!("{:.8}", f64::from(terms::priority(job)) / f64::from(u32::MAX)));
    "%S", "SITE" => u32::from(row.job.is_none());
    "%N", "NICE" => row.of_job(|job| job.spec.nice);
    "%A", "AGE" => row.weighted(|it| it.age, |it| it.age);
    "%a", "AGE" => row.factor(|it| it.age, |it| it.age);
    "%B", "ASSOC" => row.weighted(|it| it.association, |it| it.association);
    "%b", "ASSOC" => row.factor(|it| it.association, |it| it.association);
    "%F", "FAIRSHARE" => row.weighted(|it| it.fair_share, |it| it.fair_share);
    "%f", "FAIRSHARE" => row.factor(|it| it.fair_share, |it| it.fair_share);
    "%J", "JOBSIZE" => row.weighted(|it| it.job_size, |it| it.job_size);
    "%j", "JOBSIZE" => row.factor(|it| it.job_size, |it| it.job_size);
    "%P", "PARTITION" => row.weighted(|it| it.partition, |it| it.partition);
    "%p", "PARTITION" => row.factor(|it| it.partition, |it| it.partition);
    "%Q", "QOS" => row.weighted(|it| it.qos, |it| it.qos);
    "%q", "QOS" => row.factor(|it| it.qos, |it| it.qos);
    "%T", "TRES" => row.of_resources(|weight, factor| format!("{:.0}", weight * factor));
    "%t", "TRES" => row.of_resources(|_, factor| format!("{factor:.2}"));
};

impl Row {
    fn of_job<T: Into<Cell>>(&self, value: fn(&Job) -> T) -> Cell {
        self.job.as_ref().map(|job| value(job).into()).unwrap_or_default()
    }

    /// In the line of the weights, each factor is 1.
    fn part(&self, of: impl Fn(&Factors) -> f64) -> f64 {
        self.job.as_ref().map_or(1.0, |job| job.factors.as_ref().map_or(0.0, of))
    }

    fn weighted(&self, weight: fn(&Weights) -> u32, factor: fn(&Factors) -> f64) -> String {
        format!("{:.0}", f64::from(self.config.policy.weights.as_ref().map_or(0, weight)) * self.part(factor))
    }

    fn factor(&self, weight: fn(&Weights) -> u32, factor: fn(&Factors) -> f64) -> String {
        if self.job.is_some() { format!("{:.7}", self.part(factor)) } else { self.weighted(weight, factor) }
    }

    fn of_resources(&self, write: fn(f64, f64) -> String) -> String {
        let weights = self.config.policy.weights.iter().flat_map(|weights| &weights.resources);
        let each = weights.map(|(resource, &weight)| {
            let factor = self.part(|it| it.resources.get(resource).copied().unwrap_or(0.0));
            let name = tres::name(resource, |name| self.config.licences.contains_key(name));
            format!("{name}={}", write(weight.into(), factor))
        });
        each.collect::<Vec<_>>().join(",")
    }
}

pub fn sprio(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = parse(&SYNTAX, arguments)?;
    ensure!(operands.is_empty() || !options.ids.is_empty(), "{:?} is not an option; name jobs with -j", operands[0]);
    let cluster = Cluster::connect()?;
    cluster.require_named(&options.clusters)?;
    let config = Rc::new(cluster.config()?);
    let format = options.format.clone().unwrap_or_else(|| options.usual_format(&config));
    let layout = Layout::new(FIELDS, &Format::Letters(format))?;
    let row = |job| Row { job, config: config.clone() };
    let rows = if options.weights {
        vec![row(None)]
    } else {
        let named = Target::jobs(&Target::list(&[&options.ids[..], &operands].concat())?);
        let filter = JobFilter { jobs: named, states: vec![JobState::Pending], ..options.filter.clone() };
        let jobs = cluster.jobs_with(filter, Ended::None, Extras { whole_forecast: true, ..Extras::default() })?;
        jobs.into_iter().filter(|job| job.eligible().is_some()).map(Some).map(row).collect()
    };
    let rows = sort(FIELDS, options.sort.as_deref().unwrap_or("i"), rows)?;
    layout.fit(&rows).print(!options.no_header, rows)?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    /// The short one has the factors that have a weight.
    fn usual_format(&self, config: &Config) -> String {
        match (self.long, self.normalized) {
            (true, false) => {
                return "%.15i %9r %.8u %.8o %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10n %.10Q %.11N %.20T".into();
            }
            (true, true) => return "%.15i %9r %.8u %.8o %10y %10a %10b %10f %10j %10p %10n %10q %20t".into(),
            (false, _) => {}
        }
        let it = config.policy.weights.clone().unwrap_or_default();
        let (weights, letters) = ([it.age, it.association, it.fair_share, it.job_size, it.partition, it.qos], "ABFJPQ");
        let weighed =
            weights.into_iter().zip(letters.chars()).filter(|it| it.0 > 0).map(|(_, it)| format!(" %.10{it}"));
        let factors: String = weighed.chain((!it.resources.is_empty()).then(|| " %.20T".into())).collect();
        match self.normalized {
            true => format!("%.15i %9r %10y{}", factors.replace('.', "").to_lowercase()),
            false => format!("%.15i %9r %.10Y %.10S{factors}"),
        }
    }
}
