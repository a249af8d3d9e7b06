//! What `-l NAME=VALUE` asks for: the names that each dialect knows, and those that a site adds.

use anyhow::{Context, Result, bail, ensure};
use rota_model::request::{GPU, MEMORY};
use rota_model::{
    Config, Demand, Dialect, Scope, Seconds, SignalTarget, TaskGroup, TimeLimit, WarningSignal, hostlist,
};

use super::{Options, Site};
use crate::quantity::{self, SCOPES, Units, number, scoped};
use crate::slurm::resources::{counters, warn_of_little_memory};
use crate::spelling::{choose, items, suggestion, yes_or_no};
use crate::time;

#[derive(Clone, Debug)]
pub(super) struct Resource {
    pub name: String,
    /// `true` if none was written.
    pub value: String,
    pub line: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Says how many tasks there are, or where. See [`super::shapes`].
    Shape(&'static str),
    Memory(Scope),
    /// With the limit of a process that it stands for. See [`super::process_memory`].
    ProcessMemory(&'static str),
    Gpus(Scope),
    Time,
    SoftTime,
    Hosts,
    Features,
    Queue,
    Exclusive,
    Licences,
    Software,
    Reservation,
    Qos,
    Nice,
    /// Only a site's own names are of these kinds.
    Flag,
    Text,
    SubmitDirectory,
    Ignored(&'static str),
}

pub(super) type Names = &'static [(&'static str, Kind)];

const CPU_TIME: Kind = Kind::Ignored("rota limits the time on the clock, not CPU time");
const NODE_FACT: Kind = Kind::Ignored("nodes are chosen by their features and their free resources");

const PBS: Names = &[
    ("nodes", Kind::Shape("N[:ppn=P][:gpus=G][:FEATURE][+...]: P tasks on each of N nodes, or on the host N")),
    ("procs", Kind::Shape("so many tasks of one CPU, on any nodes")),
    ("select", Kind::Shape("[N:]ncpus=C:mem=M:ngpus=G:mpiprocs=P:ompthreads=T[+...]: N chunks, each within a node")),
    ("place", Kind::Shape("free, pack or scatter, and :excl for whole nodes")),
    ("ncpus", Kind::Shape("one task of so many CPUs")),
    ("mpiprocs ompthreads", Kind::Shape("of that task, as in a chunk")),
    ("mem vmem memory", Kind::Memory(Scope::Job)),
    ("pmem", Kind::ProcessMemory("RSS")),
    ("pvmem", Kind::ProcessMemory("AS")),
    ("mppwidth", Kind::Shape("so many tasks")),
    ("mppnppn", Kind::Shape("at most so many of them on each node")),
    ("mppdepth", Kind::Shape("CPUs of each of them")),
    ("mppmem", Kind::Memory(Scope::Task)),
    ("gpus ngpus gpu", Kind::Gpus(Scope::Node)),
    ("walltime max_walltime", Kind::Time),
    ("host vnode", Kind::Hosts),
    ("feature", Kind::Features),
    ("partition", Kind::Queue),
    ("naccesspolicy", Kind::Exclusive),
    ("gres", Kind::Licences),
    ("software", Kind::Software),
    ("advres", Kind::Reservation),
    ("qos", Kind::Qos),
    ("nice", Kind::Nice),
    ("cput pcput", CPU_TIME),
    ("min_walltime soft_walltime", Kind::Ignored("the job always gets its whole time limit")),
    ("file", Kind::Ignored("rota does not count disk space; a site can declare a counter for it")),
    ("arch opsys", NODE_FACT),
];

pub(super) const GRID_ENGINE: Names = &[
    ("slots s", Kind::Shape("so many slots on one host, unless -pe is given")),
    ("h_vmem s_vmem h_rss s_rss h_data s_data", Kind::Memory(Scope::Task)),
    ("mem_free mf m_mem_free virtual_free vf mem memory", Kind::Memory(Scope::Task)),
    ("gpu gpus ngpus", Kind::Gpus(Scope::Node)),
    ("h_rt", Kind::Time),
    ("s_rt", Kind::SoftTime),
    ("hostname h", Kind::Hosts),
    ("qname q", Kind::Queue),
    ("exclusive excl", Kind::Exclusive),
    ("h_cpu s_cpu", CPU_TIME),
    ("h_stack s_stack h_core s_core h_fsize s_fsize", Kind::Ignored("set it with ulimit in the script")),
    ("arch a num_proc p mem_total mt swap_free sf", NODE_FACT),
];

/// What a site can say that one of its own names means, besides a name of the dialect.
pub(super) const OF_SITES: Names = &[("flag", Kind::Flag), ("text", Kind::Text), ("cwd", Kind::SubmitDirectory)];

pub(super) fn names(dialect: Dialect) -> Names {
    if dialect == Dialect::GridEngine { GRID_ENGINE } else { PBS }
}

/// A resource, once the site's names are looked up.
pub(super) struct Meaning<'a> {
    /// The name that the dialect or the cluster knows it by.
    pub name: String,
    pub kind: Option<Kind>,
    pub resource: &'a Resource,
    /// The site's default, which a suffix overrides.
    pub scope: Option<Scope>,
}

/// What one resource adds to a job, or to a chunk.
pub(super) enum Need {
    Demand(Demand),
    Feature(String),
    Nothing,
}

impl Resource {
    pub fn parse(item: &str, line: Option<usize>) -> Result<Self> {
        let (name, value) = item.split_once('=').unwrap_or((item, "true"));
        ensure!(!name.trim().is_empty(), "{item:?} lacks a resource's name");
        Ok(Self { name: name.trim().into(), value: value.trim().trim_matches(['"', '\'']).into(), line })
    }

    pub fn title(&self) -> String {
        self.line.map_or(format!("-l {}", self.name), |line| format!("line {line}: -l {}", self.name))
    }
}

impl Options {
    /// A later one replaces an earlier one of the same name.
    pub(super) fn add_resources(&mut self, list: &str) -> Result<()> {
        const MOST: usize = 1024;
        for item in items(list).flat_map(str::split_whitespace) {
            let resource = Resource::parse(item, self.line)?;
            if self.is_soft {
                self.warn(self.line, format_args!("the soft -l {item} is ignored: a resource is required or not"));
                continue;
            }
            self.resources.retain(|other| !other.name.eq_ignore_ascii_case(&resource.name));
            self.resources.push(resource);
            ensure!(self.resources.len() <= MOST, "a job may ask for up to {MOST} resources");
        }
        Ok(())
    }

    pub(super) fn groups(&mut self) -> &mut [TaskGroup] {
        if self.request.groups.is_empty() {
            self.request.groups.push(TaskGroup::default());
        }
        &mut self.request.groups
    }

    pub(super) fn meaning<'a>(&self, resource: &'a Resource, site: Site) -> Meaning<'a> {
        let qsub = site.config.map(|config| &config.qsub);
        let declared = |name: &str| qsub?.resources.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|it| it.1);
        let written = &*resource.name;
        let name = declared(written).map(|it| &*it.means).filter(|it| !it.is_empty()).unwrap_or(written);
        let environment = qsub.and_then(|qsub| qsub.environments.get(&self.launch.parallel_environment));
        let of_environment = |name: &str| environment?.scopes.get(&name.to_ascii_lowercase()).copied();
        let of_site = |name: &str| declared(name)?.scope;
        let scope = of_environment(written).or(of_environment(name)).or(of_site(written)).or(of_site(name));
        let is_named = |names: &str| names.split(' ').any(|it| it.eq_ignore_ascii_case(name));
        let of_sites = if declared(written).is_some_and(|it| !it.means.is_empty()) { OF_SITES } else { &[] };
        let kind = names(self.dialect).iter().chain(of_sites).find(|(names, _)| is_named(names)).map(|&(_, kind)| kind);
        let is_of_the_site = site.config.is_some_and(|config| counter(config, name).is_some());
        Meaning { name: name.into(), kind: if is_of_the_site { None } else { kind }, resource, scope }
    }

    pub(super) fn derive_resources(&mut self, site: Site) -> Result<()> {
        self.derive_environment(site).context("-pe")?;
        let resources = std::mem::take(&mut self.resources);
        let meanings: Vec<_> = resources.iter().map(|resource| self.meaning(resource, site)).collect();
        // For `qalter`: what is stated replaces what the job had.
        let restates_memory =
            meanings.iter().any(|it| matches!(it.kind, Some(Kind::Memory(_) | Kind::ProcessMemory(_))));
        let is_restated = |demand: &Demand| meanings.iter().any(|it| it.resource.name == demand.spelling);
        self.request.demands.retain(|it| !(is_restated(it) || (restates_memory && it.resource == MEMORY)));
        self.derive_shape(&meanings, site)?;
        let (soft, others): (Vec<_>, Vec<_>) = meanings.iter().partition(|it| it.kind == Some(Kind::SoftTime));
        for meaning in others.into_iter().chain(soft) {
            self.apply(meaning, site).with_context(|| meaning.resource.title())?;
        }
        self.derive_process_memory(&meanings, site)?;
        warn_of_little_memory(self.request.all_demands(), &mut self.warnings);
        Ok(())
    }

    fn apply(&mut self, meaning: &Meaning, site: Site) -> Result<()> {
        let Resource { name, value, line } = meaning.resource;
        let is_grid_engine = self.dialect == Dialect::GridEngine;
        let seconds = || if is_grid_engine { time::grid_engine(value) } else { time::pbs(value) };
        match meaning.kind {
            Some(Kind::Shape(_) | Kind::ProcessMemory(_)) => {}
            Some(Kind::Time) => self.request.time_limit = TimeLimit::new(seconds()?),
            Some(Kind::SoftTime) => self.set_soft_limit(seconds()?),
            Some(Kind::Hosts) if value.starts_with('!') => self.request.excluded_nodes = avoided_hosts(value, site)?,
            Some(Kind::Hosts) => {
                let hosts = host_patterns(value)?;
                for group in self.groups().iter_mut() {
                    group.hosts.clone_from(&hosts);
                }
            }
            Some(Kind::Features) => self.groups().iter_mut().for_each(|it| require(it, &value.replace(':', "&"))),
            Some(Kind::Queue) => self.queues = value.split(['|', ':']).map(String::from).collect(),
            Some(Kind::Exclusive) if is_grid_engine => self.request.exclusive = yes_or_no(value)?,
            Some(Kind::Exclusive) => self.request.exclusive = value.to_ascii_lowercase().starts_with("single"),
            Some(Kind::Licences) => self.request.demands.extend(counters(&as_counters(value), name, Scope::Job)?),
            Some(Kind::Software) => self.add_software(meaning.resource, site)?,
            Some(Kind::Flag | Kind::Text) => self.record(meaning)?,
            Some(Kind::SubmitDirectory) if yes_or_no(value)? => self.launch.work_dir = self.caller.directory.to_vec(),
            Some(Kind::SubmitDirectory) => {}
            Some(Kind::Reservation) => self.request.reservation.clone_from(value),
            Some(Kind::Qos) => self.spec.qos.clone_from(value),
            Some(Kind::Nice) => self.spec.nice = number(value)?,
            Some(Kind::Ignored(why)) => self.warn(*line, format_args!("{name} is ignored: {why}")),
            Some(Kind::Memory(_) | Kind::Gpus(_)) | None => match self.need(meaning, None, site)? {
                Need::Demand(demand) => self.request.demands.push(demand),
                Need::Feature(feature) => self.groups().iter_mut().for_each(|group| require(group, &feature)),
                Need::Nothing => {}
            },
        }
        Ok(())
    }

    /// Sites use it both to count licences and just to learn what runs.
    fn add_software(&mut self, Resource { name, value, line }: &Resource, site: Site) -> Result<()> {
        let is_scope = |text: &str| text.split_once('/').is_some_and(|(_, last)| choose(last, SCOPES).is_ok());
        let mut list = String::new();
        for word in value.split(['+', '%', ':']).filter(|word| !word.is_empty()) {
            let bare = word.split('/').next().unwrap_or(word);
            let separator = if bare.parse::<u64>().is_ok() { ':' } else { ',' };
            list.extend([separator].into_iter().chain(if is_scope(word) { word } else { bare }.chars()));
        }
        for demand in counters(&list, name, Scope::Job)? {
            match site.config.map(|config| counter(config, &demand.resource)) {
                Some(Some((known, _))) => self.request.demands.push(Demand { resource: known.into(), ..demand }),
                Some(None) => {
                    let problem = "is not counted: the cluster has no licence of that name";
                    self.warn(*line, format_args!("{name}={} {problem}", demand.resource));
                }
                None => self.request.demands.push(demand),
            }
        }
        Ok(())
    }

    /// Puts a site's flag or text in the job's comment, where its hooks and reports can read it.
    pub(super) fn record(&mut self, meaning: &Meaning) -> Result<()> {
        let Resource { name, value, .. } = meaning.resource;
        let value = if meaning.kind == Some(Kind::Flag) { yes_or_no(value)?.to_string() } else { value.clone() };
        let others = items(&self.spec.comment).filter(|item| item.split('=').next() != Some(name));
        self.spec.comment = others.chain([&*format!("{name}={value}")]).collect::<Vec<_>>().join(",");
        Ok(())
    }

    fn set_soft_limit(&mut self, soft: Seconds) {
        let hard = self.request.time_limit.length().unwrap_or(soft);
        self.request.time_limit = TimeLimit::new(hard);
        if (Seconds(1)..=hard).contains(&soft) {
            let (signal, target) = (nix::libc::SIGUSR1, SignalTarget::All);
            self.spec.warning = Some(WarningSignal { signal, before: Seconds(hard.0 - soft.0), target });
        }
    }

    /// `within` is the scope of the chunk or node in which it stands, if any.
    pub(super) fn need(&mut self, meaning: &Meaning, within: Option<Scope>, site: Site) -> Result<Need> {
        let Resource { name: spelling, value, line } = meaning.resource;
        let units = if self.dialect == Dialect::GridEngine { Units::GridEngine } else { Units::Pbs };
        let of_counters = if self.dialect == Dialect::GridEngine { Scope::Task } else { Scope::Job };
        let (resource, usual) = match (meaning.kind, site.config.map(|config| counter(config, &meaning.name))) {
            (Some(Kind::Memory(scope)), _) => (MEMORY, within.unwrap_or(scope)),
            (Some(Kind::ProcessMemory(_)), _) => (MEMORY, Scope::Task),
            (Some(Kind::Gpus(scope)), _) => (GPU, within.unwrap_or(scope)),
            (Some(_), _) => bail!("{spelling} is for the whole job; give it in a -l of its own"),
            _ if meaning.name.starts_with("gpu:") => (&*meaning.name, within.unwrap_or(Scope::Node)),
            (_, Some(Some((licence, true)))) => (licence, within.unwrap_or(Scope::Job)),
            (_, Some(Some((counter, false)))) => (counter, within.unwrap_or(of_counters)),
            (_, Some(None)) => return self.feature(meaning, site),
            (_, None) => {
                self.warn(
                    *line,
                    format_args!("{spelling} is not counted: only a site's configuration says what it means"),
                );
                return Ok(Need::Nothing);
            }
        };
        let (text, stated) = scoped(value)?;
        let amount = match resource {
            MEMORY if time::is_unlimited(text) => 0,
            MEMORY => quantity::size(text, units)?,
            _ => quantity::amount(text, units).or_else(|error| yes_or_no(text).map(u64::from).map_err(|_| error))?,
        };
        if amount == 0 && resource == MEMORY {
            self.warn(*line, format_args!("{spelling}={text} states no amount, so the job gets the default memory"));
        }
        let demand = Demand::new(resource, amount, stated.or(meaning.scope).unwrap_or(usual));
        Ok(if amount == 0 { Need::Nothing } else { Need::Demand(Demand { spelling: spelling.clone(), ..demand }) })
    }

    /// `ssd`, `ssd=false`, or a feature as any name's value: `model=haswell`.
    fn feature(&self, meaning: &Meaning, site: Site) -> Result<Need> {
        let groups = || site.config.into_iter().flat_map(|config| &config.nodes);
        let features = || groups().flat_map(|group| &group.features).map(String::as_str);
        let find = |name: &str| features().find(|it| it.eq_ignore_ascii_case(name));
        let (name, value) = (&meaning.name, &meaning.resource.value);
        if let Some(feature) = find(name) {
            return Ok(Need::Feature(format!("{}{feature}", if yes_or_no(value)? { "" } else { "!" })));
        }
        if let Some(feature) = find(value) {
            return Ok(Need::Feature(feature.into()));
        }
        let own =
            names(self.dialect).iter().filter(|it| !matches!(it.1, Kind::Ignored(_))).flat_map(|it| it.0.split(' '));
        let declared = site.config.into_iter().flat_map(|it| it.licences.keys().chain(it.qsub.resources.keys()));
        let of_site = declared.chain(groups().flat_map(|group| group.counters.keys())).map(String::as_str);
        let known: std::collections::BTreeSet<_> = own.chain(of_site).chain(features()).collect();
        let (hint, list) = (suggestion(name, known.iter().copied()), Vec::from_iter(known).join(", "));
        bail!("there is no resource {name:?}{} The known ones are {list}", if hint.is_empty() { "." } else { &hint })
    }
}

/// Its own spelling, and whether it is a licence.
fn counter<'a>(config: &'a Config, name: &str) -> Option<(&'a str, bool)> {
    let licences = config.licences.keys().map(|it| (&**it, true));
    let counters = config.nodes.iter().flat_map(|group| group.counters.keys()).map(|it| (&**it, false));
    licences.chain(counters).find(|(it, _)| it.eq_ignore_ascii_case(name))
}

/// `a:2+b`, `a%b` and `a+2` as a list with commas.
fn as_counters(value: &str) -> String {
    let separated =
        value.split(['+', '%']).map(|it| format!("{}{it}", if it.parse::<u64>().is_ok() { ':' } else { ',' }));
    separated.collect()
}

pub(super) fn host_patterns(value: &str) -> Result<Vec<String>> {
    let patterns: Vec<_> = value.trim_matches(['(', ')']).split(['|', '+']).map(String::from).collect();
    let is_plain = |it: &String| !it.is_empty() && !it.contains(['!', '&', '(', '[', '@']);
    ensure!(patterns.iter().all(is_plain), "{value:?} is not supported; write names with * and ?, joined by |");
    Ok(patterns)
}

/// `!n1&!n2`, or `!(n1|gpu*)`.
fn avoided_hosts(value: &str, site: Site) -> Result<Vec<String>> {
    let patterns = host_patterns(&value[1..].replace("&!", "|"))?;
    let Some(config) = site.config else { return Ok(patterns) };
    let is_avoided = |name: &&String| patterns.iter().any(|pattern| hostlist::matches(pattern, name));
    Ok(config.node_names().filter(is_avoided).cloned().collect())
}

pub(super) fn require(group: &mut TaskGroup, expression: &str) {
    let bound = |text: &str| if text.contains('|') { format!("({text})") } else { text.into() };
    group.features = if group.features.is_empty() {
        expression.into()
    } else {
        format!("{}&{}", bound(&group.features), bound(expression))
    };
}
