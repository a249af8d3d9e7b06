//! How many tasks a job has, and where: `nodes=`, `procs=`, `select=`, `mppwidth=`, `place=` and `-pe`.

use anyhow::{Context, Result, bail, ensure};
use rota_model::request::GPU;
use rota_model::{Arrangement, Dialect, ParallelEnvironment, Scope, SlotRule, TaskGroup, hostlist};

use super::resources::{Kind, Meaning, Need, Resource, host_patterns, require};
use super::{Options, Site};
use crate::quantity::{number, positive};

const MOST_GROUPS: usize = 256;
/// Every site has these, unless it says otherwise.
const ENVIRONMENTS: [(&str, SlotRule); 2] = [("smp", SlotRule::OneHost), ("mpi", SlotRule::FillUp)];

impl Options {
    pub(super) fn derive_shape(&mut self, meanings: &[Meaning], site: Site) -> Result<()> {
        let shapes: Vec<_> = meanings.iter().filter(|it| matches!(it.kind, Some(Kind::Shape(_)))).collect();
        let find = |name: &str| shapes.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.resource);
        let of_one_chunk: Vec<_> = ["ncpus", "mpiprocs", "ompthreads"].into_iter().filter_map(find).collect();
        let mut groups = Vec::new();
        if let Some(select) = find("select") {
            if let Some(other) = find("nodes").or(find("procs")).or(of_one_chunk.first().copied()) {
                bail!("{}: cannot be given together with select; say it within the chunks", other.title());
            }
            groups = parts(select, |chunk| self.chunk(chunk, select.line, site))?;
        }
        if let Some(nodes) = find("nodes") {
            groups = merge_hosts(parts(nodes, |part| self.nodes(part, nodes.line, site))?);
            self.request.arrangement = if groups.len() > 1 { Arrangement::Scatter } else { Arrangement::Free };
        }
        if let Some(procs) = find("procs") {
            groups.push(TaskGroup { tasks: positive(&procs.value).context(procs.title())?, ..TaskGroup::default() });
        }
        if let Some(first) = ["mppwidth", "mppnppn", "mppdepth"].into_iter().find_map(find) {
            ensure!(groups.is_empty(), "{}: cannot be given together with select, nodes or procs", first.title());
            let count = |name| find(name).map_or(Ok(0), |it| positive(&it.value).with_context(|| it.title()));
            let (tasks, tasks_per_node, cpus_per_task) = (count("mppwidth")?, count("mppnppn")?, count("mppdepth")?);
            groups.push(TaskGroup { tasks, tasks_per_node, cpus_per_task, ..TaskGroup::default() });
        }
        if let Some(slots) = find("slots").or(find("s"))
            && self.slots.is_none()
        {
            let tasks = positive(&slots.value).context(slots.title())?;
            groups.push(TaskGroup { tasks, min_nodes: 1, ..TaskGroup::default() });
        }
        if let Some(first) = of_one_chunk.first() {
            let chunk: Vec<_> = of_one_chunk.iter().map(|it| format!("{}={}", it.name, it.value)).collect();
            let chunk = self.chunk(&chunk.join(":"), first.line, site).context(first.title())?;
            match &mut groups[..] {
                [] => groups.push(chunk),
                // `nodes=1,ncpus=4` is a common way to write `nodes=1:ppn=4`.
                [group] if group.tasks == 0 && group.tasks_per_node == 1 => {
                    group.tasks_per_node = chunk.cpus_per_task.div_ceil(group.min_nodes.max(1)).max(1);
                }
                _ => self.warn(first.line, format_args!("{} is ignored: nodes or procs gives the CPUs", first.name)),
            }
        }
        if !groups.is_empty() {
            self.request.groups = groups;
        }
        find("place").map_or(Ok(()), |place| self.place(place).context(place.title()))
    }

    /// `2:ppn=8:gpus=1:ssd`, or with a host or a feature in place of the count.
    fn nodes(&mut self, text: &str, line: Option<usize>, site: Site) -> Result<TaskGroup> {
        let mut group = TaskGroup { min_nodes: 1, tasks_per_node: 1, ..TaskGroup::default() };
        for (position, field) in text.trim_end_matches("#shared").split(':').enumerate() {
            let is_feature =
                site.config.is_some_and(|it| it.nodes.iter().any(|it| it.features.iter().any(|it| it == field)));
            match field.split_once('=') {
                Some((name, count)) if name.eq_ignore_ascii_case("ppn") => {
                    group.tasks_per_node = positive(count).context("ppn")?
                }
                Some((name, count)) if ["ncpus", "cpp"].contains(&name) => group.cpus_per_task = positive(count)?,
                Some(_) => self.add_to_group(&mut group, &Resource::parse(field, line)?, Scope::Node, site)?,
                None if position == 0 && field.parse::<i128>().is_ok() => group.min_nodes = positive(field)?,
                None if field.is_empty() => bail!("{text:?} has an empty part; write it as in 2:ppn=8"),
                None if position == 0 && !is_feature => group.hosts = vec![field.into()],
                None if !is_feature
                    && ["shared", "exclusive_thread", "exclusive_process", "default"].contains(&field) =>
                {
                    self.warn(
                        line,
                        format_args!("{field} is ignored: a job has its GPUs to itself, in the mode they are in"),
                    );
                }
                None => require(&mut group, field),
            }
        }
        type_gpus(&mut group, site);
        Ok(group)
    }

    /// `2:ncpus=8:mem=4gb:mpiprocs=8`.
    fn chunk(&mut self, text: &str, line: Option<usize>, site: Site) -> Result<TaskGroup> {
        let mut group = TaskGroup { tasks: 1, ..TaskGroup::default() };
        for (position, field) in text.split(':').enumerate() {
            if position == 0 && !field.contains('=') {
                group.tasks = positive(field).context("the number of chunks")?;
                continue;
            }
            let resource = Resource::parse(field, line)?;
            let value = &resource.value;
            let done = match &*resource.name.to_ascii_lowercase() {
                "ncpus" => positive(value).map(|count| group.cpus_per_task = count),
                "mpiprocs" => number(value).map(|count| group.ranks_per_task = count),
                "ompthreads" => positive(value).map(|count| group.threads_per_rank = count),
                _ => self.add_to_group(&mut group, &resource, Scope::Task, site),
            };
            done.context(resource.name)?;
        }
        type_gpus(&mut group, site);
        Ok(group)
    }

    fn add_to_group(&mut self, group: &mut TaskGroup, resource: &Resource, scope: Scope, site: Site) -> Result<()> {
        let meaning = self.meaning(resource, site);
        match meaning.kind {
            Some(Kind::Hosts) => group.hosts = host_patterns(&resource.value)?,
            Some(Kind::Flag | Kind::Text) => self.record(&meaning)?,
            Some(Kind::Features) => require(group, &resource.value),
            Some(Kind::Ignored(why)) => self.warn(resource.line, format_args!("{} is ignored: {why}", resource.name)),
            None if is_gpu_type(&resource.value, site) => require(group, &resource.value),
            _ => match self.need(&meaning, Some(scope), site)? {
                Need::Demand(demand) if demand.scope == Scope::Job => self.request.demands.push(demand),
                Need::Demand(demand) => group.demands.push(demand),
                Need::Feature(feature) => require(group, &feature),
                Need::Nothing => {}
            },
        }
        Ok(())
    }

    fn place(&mut self, place: &Resource) -> Result<()> {
        for word in place.value.to_ascii_lowercase().split(':') {
            match word {
                "free" | "shared" => {}
                "excl" | "exclhost" => self.request.exclusive = true,
                "pack" => {
                    self.request.arrangement = Arrangement::Pack;
                    for group in self.groups().iter_mut() {
                        group.min_nodes = 1;
                    }
                }
                "scatter" | "vscatter" => {
                    self.request.arrangement = Arrangement::Scatter;
                    self.groups().iter_mut().filter(|it| it.tasks > 0).for_each(|group| group.tasks_per_node = 1);
                }
                _ if word.starts_with("group=") => {
                    self.warn(
                        place.line,
                        format_args!("{word} is ignored: rota knows nothing of the network's layout"),
                    );
                }
                _ => bail!("{word:?} is not one of free, pack, scatter, excl, shared"),
            }
        }
        Ok(())
    }

    pub(super) fn derive_environment(&mut self, site: Site) -> Result<()> {
        let (Dialect::GridEngine, Some((pattern, slots))) = (self.dialect, self.slots.clone()) else {
            return Ok(());
        };
        let known = parallel_environments(site.config);
        let (name, environment) = match known.iter().find(|(name, _)| hostlist::matches(&pattern, name)) {
            Some((name, environment)) => (*name, environment.clone()),
            None if site.config.is_none() => {
                self.warn(
                    None,
                    format_args!("the site must declare the parallel environment {pattern}; here it fills up"),
                );
                (&*pattern, ParallelEnvironment::default())
            }
            None => {
                let names = Vec::from_iter(known.iter().map(|it| it.0).collect::<std::collections::BTreeSet<_>>());
                bail!("there is no parallel environment {pattern:?}; the known ones are {}", names.join(", "));
            }
        };
        self.request.groups = vec![spread(&slots, &environment).with_context(|| name.to_owned())?];
        self.launch.parallel_environment = name.into();
        Ok(())
    }
}

/// The site's own come first, and hide a usual one of the same name.
pub fn parallel_environments(config: Option<&rota_model::Config>) -> Vec<(&str, ParallelEnvironment)> {
    let declared = config.into_iter().flat_map(|it| &it.qsub.environments).map(|(name, it)| (&**name, it.clone()));
    let usual = ENVIRONMENTS.map(|(name, rule)| (name, ParallelEnvironment { rule, ..Default::default() }));
    declared.chain(usual).collect()
}

fn parts(resource: &Resource, read: impl FnMut(&str) -> Result<TaskGroup>) -> Result<Vec<TaskGroup>> {
    let (title, count) = (resource.title(), resource.value.split('+').count());
    ensure!(count <= MOST_GROUPS, "{title}: there are {count} parts, and the limit is {MOST_GROUPS}");
    resource.value.split('+').map(read).collect::<Result<_>>().context(title)
}

/// `n1+n1` is two tasks on one node.
fn merge_hosts(groups: Vec<TaskGroup>) -> Vec<TaskGroup> {
    let mut merged: Vec<TaskGroup> = Vec::new();
    for group in groups {
        let is_alike = |it: &&mut TaskGroup| **it == TaskGroup { tasks_per_node: it.tasks_per_node, ..group.clone() };
        match merged.iter_mut().filter(|it| !it.hosts.is_empty() && it.demands.is_empty()).find(is_alike) {
            Some(same) => same.tasks_per_node = same.tasks_per_node.saturating_add(group.tasks_per_node),
            None => merged.push(group),
        }
    }
    merged
}

fn is_gpu_type(word: &str, site: Site) -> bool {
    let groups = || site.config.into_iter().flat_map(|config| &config.nodes);
    let has = |names: &[String]| names.iter().any(|name| name == word);
    !word.is_empty() && groups().any(|group| has(&group.gpus)) && !groups().any(|group| has(&group.features))
}

/// These dialects name a GPU's type as they name a feature: `gpus=1:a100`.
fn type_gpus(group: &mut TaskGroup, site: Site) {
    let (types, features): (Vec<_>, Vec<_>) = group.features.split('&').partition(|word| is_gpu_type(word, site));
    if let (Some(kind), Some(demand)) = (types.last(), group.demands.iter_mut().find(|it| it.resource == GPU)) {
        demand.resource = format!("{GPU}:{kind}");
        group.features = features.join("&");
    }
}

/// `slots` is `N`, `MIN-MAX`, `-MAX` or `MIN-`.
fn spread(slots: &str, environment: &ParallelEnvironment) -> Result<TaskGroup> {
    const UNBOUNDED: u32 = 9_999_999;
    let (least, most) = slots.split_once('-').unwrap_or((slots, slots));
    let bound = |text: &str, unstated| if text.is_empty() { Ok(unstated) } else { positive(text) };
    let (least, most) = (bound(least, 1)?, bound(most, UNBOUNDED)?);
    ensure!(least <= most, "the range {slots} runs backwards");
    let group = TaskGroup { tasks: least, max_tasks: if most > least { most } else { 0 }, ..TaskGroup::default() };
    Ok(match environment.rule {
        SlotRule::FillUp => group,
        SlotRule::OneHost => TaskGroup { min_nodes: 1, ..group },
        SlotRule::RoundRobin => TaskGroup { spread: true, ..group },
        SlotRule::Fixed => {
            let each = environment.slots_per_host.max(1);
            let (min_nodes, max_nodes) = (least.div_ceil(each), most / each);
            ensure!(min_nodes <= max_nodes, "it puts {each} slots on each host, so ask for a multiple of {each}");
            TaskGroup { min_nodes, max_nodes, tasks_per_node: each, ..TaskGroup::default() }
        }
    })
}
