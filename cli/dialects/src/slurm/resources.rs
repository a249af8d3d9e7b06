//! Slurm's ways to ask for memory, GPUs, counters and licences, and the counts that follow from them.

use anyhow::{Context, Result, bail, ensure};
use rota_proto::request::{GPU, MEMORY};
use rota_proto::units::{Bytes, MIB};
use rota_proto::{Demand, Scope};

use super::Options;
use crate::flags::Value;
use crate::quantity::{self, Units, positive, scoped};
use crate::spelling::items;

/// What can only be worked out once every option is read. A count of 0 is unstated.
#[derive(Clone, Debug, Default)]
pub(super) struct Resources {
    pub min_cpus: u32,
    pub cpus_per_gpu: u32,
    pub tasks_per_gpu: u32,
    memory_per_gpu: Option<u64>,
    /// The option that named memory, and in which source.
    memory_option: Option<(&'static str, u32)>,
}

/// `SIZE[/SCOPE]`, where 0 is all of each node.
pub fn memory(text: &str, spelling: &str, scope: Scope) -> Result<Demand> {
    let (size, stated) = scoped(text)?;
    let bytes = quantity::size(size, Units::Slurm)?;
    let demand = Demand::new(MEMORY, bytes, stated.unwrap_or(scope));
    Ok(Demand { whole_node: bytes == 0, spelling: spelling.into(), ..demand })
}

/// `NAME[:TYPE][:COUNT][/SCOPE],...`. Only GPUs have types.
pub fn counters(list: &str, spelling: &str, scope: Scope) -> Result<Vec<Demand>> {
    let mut demands: Vec<Demand> = Vec::new();
    for item in items(list) {
        let bare = ["gres/", "gres:", "license/"].iter().find_map(|prefix| item.strip_prefix(prefix));
        let (text, stated) = scoped(bare.unwrap_or(item))?;
        let mut fields: Vec<_> = text.split([':', '=', '*']).collect();
        let is_gpu = fields[0].eq_ignore_ascii_case(GPU);
        let count = match fields[1..].last().map(|last| quantity::amount(last, Units::Pbs)) {
            Some(Err(_)) if is_gpu && fields.len() == 2 && fields[1].contains(char::is_alphabetic) => None,
            count => count.transpose()?,
        };
        fields.truncate(fields.len() - usize::from(count.is_some()));
        let resource = match fields[..] {
            [_] if is_gpu => GPU.into(),
            [_, kind] if is_gpu && !kind.is_empty() => format!("{GPU}:{kind}"),
            [name] | [name, _] if !name.is_empty() => name.into(),
            _ => bail!("{item:?} is not NAME[:TYPE][:COUNT]"),
        };
        let demand = Demand::new(&resource, count.unwrap_or(1), stated.unwrap_or(scope));
        match demands.last_mut().filter(|last| last.resource == resource && last.scope == demand.scope) {
            Some(same) => same.amount = same.amount.saturating_add(demand.amount),
            None => demands.push(Demand { spelling: spelling.into(), ..demand }),
        }
    }
    demands.retain(|demand| demand.amount > 0);
    Ok(demands)
}

/// So little is nearly always a unit that the dialect reads differently.
pub fn warn_of_little_memory<'a>(demands: impl IntoIterator<Item = &'a Demand>, warnings: &mut Vec<String>) {
    let little = demands.into_iter().find(|it| it.resource == MEMORY && !it.whole_node && it.amount < MIB);
    warnings.extend(little.map(|Demand { spelling, amount, .. }| {
        format!("{spelling} asks for {}, which is under 1 MiB; give it a unit such as M or G", Bytes(*amount))
    }));
}

impl Options {
    /// A scope of `None` is per GPU.
    pub(super) fn set_memory(&mut self, value: &Value, scope: Option<Scope>) -> Result<()> {
        if let Some((other, source)) = self.resources.memory_option.replace((value.flag, self.source)) {
            ensure!(other == value.flag || source != self.source, "cannot be given together with {other}");
        }
        let demand = memory(value, value.flag, scope.unwrap_or(Scope::Node))?;
        self.resources.memory_per_gpu = scope.is_none().then_some(demand.amount);
        self.remove_demands(|it| it.resource == MEMORY);
        match scope {
            Some(_) => self.request.demands.push(demand),
            None => self.variables.set("SLURM_MEM_PER_GPU", demand.amount.div_ceil(MIB).to_string()),
        }
        Ok(())
    }

    pub(super) fn set_gpus(&mut self, value: &Value, scope: Scope) -> Result<()> {
        let list: Vec<_> = items(value).map(|item| format!("{GPU}:{item}")).collect();
        self.echo(value);
        self.replace_demands(value, counters(&list.join(","), value.flag, scope)?)
    }

    pub(super) fn set_gres(&mut self, value: &Value) -> Result<()> {
        self.run.no_gpus = value.eq_ignore_ascii_case("none");
        let list = if self.run.no_gpus { "" } else { value };
        self.replace_demands(value, counters(list, value.flag, Scope::Node)?)
    }

    pub(super) fn set_licences(&mut self, value: &Value) -> Result<()> {
        ensure!(!value.contains('|'), "a choice between licences is not supported; name the one that the job needs");
        self.replace_demands(value, counters(value, value.flag, Scope::Job)?)
    }

    pub(super) fn set_per_task(&mut self, value: &Value) -> Result<()> {
        let mut demands = counters(value, value.flag, Scope::Task)?;
        for cpus in demands.extract_if(.., |demand| demand.resource == "cpu") {
            self.group().cpus_per_task = cpus.amount.try_into().context("too many CPUs")?;
        }
        self.replace_demands(value, demands)
    }

    fn replace_demands(&mut self, value: &Value, demands: Vec<Demand>) -> Result<()> {
        self.remove_demands(|it| it.spelling == value.flag);
        self.request.demands.extend(demands);
        Ok(())
    }

    fn remove_demands(&mut self, goes: impl Fn(&Demand) -> bool) {
        let of_groups = self.request.groups.iter_mut().map(|group| &mut group.demands);
        of_groups.chain([&mut self.request.demands]).for_each(|demands| demands.retain(|it| !goes(it)));
    }

    /// Shows an option in the job's environment: `--gpus-per-node` as `SLURM_GPUS_PER_NODE`.
    pub(super) fn echo(&mut self, value: &Value) {
        let name = value.flag.trim_start_matches('-').replace('-', "_").to_uppercase();
        self.variables.set(format!("SLURM_{name}"), value.bytes);
    }

    pub(super) fn echo_count(&mut self, value: &Value) -> Result<u32> {
        self.echo(value);
        positive(value)
    }

    /// Works out what is stated per GPU or per node.
    pub(super) fn derive_resources(&mut self) -> Result<()> {
        let Resources { min_cpus, cpus_per_gpu, tasks_per_gpu, memory_per_gpu, .. } = self.resources;
        let count = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        if tasks_per_gpu > 0 {
            match (self.request.least_total(GPU), self.group().tasks) {
                (Some(gpus), 0) => self.group().tasks = count(gpus).saturating_mul(tasks_per_gpu),
                (None, 0) => bail!("--ntasks-per-gpu needs --ntasks or --gpus"),
                (None, tasks) => {
                    let demand = Demand::new(GPU, tasks.div_ceil(tasks_per_gpu).into(), Scope::Job);
                    self.request.demands.push(Demand { spelling: "--ntasks-per-gpu".into(), ..demand });
                }
                (Some(_), _) => {}
            }
        }
        let least = self.request.least();
        let largest = self.request.demands.iter().filter(|it| it.is_gpu()).max_by_key(|it| it.amount_for(least));
        let largest = largest.cloned();
        let gpus = |option| largest.as_ref().with_context(|| format!("{option} needs GPUs; add --gpus or --gres=gpu"));
        if cpus_per_gpu > 0 {
            ensure!(self.group().cpus_per_task == 0, "--cpus-per-gpu cannot be given together with --cpus-per-task");
            let cpus = gpus("--cpus-per-gpu")?.amount_for(least).saturating_mul(cpus_per_gpu.into());
            self.group().cpus_per_task = count(cpus.div_ceil(least.tasks));
        }
        if let Some(bytes) = memory_per_gpu {
            let gpus = gpus("--mem-per-gpu")?;
            let demand = Demand::new(MEMORY, bytes.saturating_mul(gpus.amount), gpus.scope());
            self.request.demands.push(Demand { spelling: "--mem-per-gpu".into(), whole_node: bytes == 0, ..demand });
        }
        let for_min_cpus = min_cpus.div_ceil(count(least.tasks / least.nodes.max(1)).max(1));
        if for_min_cpus > 1 {
            self.group().cpus_per_task = self.group().cpus_per_task.max(for_min_cpus);
        }
        warn_of_little_memory(&self.request.demands, &mut self.warnings);
        Ok(())
    }
}
