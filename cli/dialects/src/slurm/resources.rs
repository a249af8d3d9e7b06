//! Slurm's ways to ask for memory, GPUs, counters and licences, and the counts that follow from them.

use anyhow::{Context, Result, bail, ensure};
use rota_model::request::{GPU, MEMORY};
use rota_model::units::MIB;
use rota_model::{Bytes, Demand, Scope};

use super::Options;
use crate::flags::Value;
use crate::quantity::{self, Units, positive, scoped};
use crate::spelling::items;

/// The variables that [`Options::echo`] sets. Those of the job from which another is submitted are left behind.
pub(super) const ECHOED: &[&str] = &[
    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_TASK",
    "SLURM_CPUS_PER_GPU",
    "SLURM_MEM_PER_GPU",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_GPU_BIND",
    "SLURM_TRES_BIND",
    "SLURM_MEM_BIND",
];

/// What can only be worked out once every option is read.
#[derive(Clone, Debug, Default)]
pub(super) struct Resources {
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
    let mut demands = counters_with_zeros(list, spelling, scope)?;
    demands.retain(|demand| demand.amount > 0);
    Ok(demands)
}

fn counters_with_zeros(list: &str, spelling: &str, scope: Scope) -> Result<Vec<Demand>> {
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
            None => demands.push(Demand { spelling: spelling.into(), amount_is_implied: count.is_none(), ..demand }),
        }
    }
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
        self.replace_demands(value, counters_with_zeros(&list.join(","), value.flag, scope)?)
    }

    pub(super) fn set_gres(&mut self, value: &Value) -> Result<()> {
        let list = if value.eq_ignore_ascii_case("none") { "gpu:0" } else { value };
        self.replace_demands(value, counters_with_zeros(list, value.flag, Scope::Node)?)
    }

    pub(super) fn set_licences(&mut self, value: &Value) -> Result<()> {
        ensure!(!value.contains('|'), "a choice between licences is not supported; name the one that the job needs");
        self.replace_demands(value, counters(value, value.flag, Scope::Job)?)
    }

    pub(super) fn set_per_task(&mut self, value: &Value) -> Result<()> {
        let mut demands = counters_with_zeros(value, value.flag, Scope::Task)?;
        for cpus in demands.extract_if(.., |demand| demand.resource == "cpu") {
            self.set_cpus_per_task(cpus.amount.try_into().context("too many CPUs")?);
        }
        self.replace_demands(value, demands)
    }

    fn replace_demands(&mut self, value: &Value, demands: Vec<Demand>) -> Result<()> {
        self.remove_demands(|it| it.spelling == value.flag);
        self.run.no_gpus |= demands.iter().any(|it| it.is_gpu() && it.amount == 0);
        self.request.demands.extend(demands.into_iter().filter(|it| it.amount > 0));
        Ok(())
    }

    pub(super) fn set_cpus_per_task(&mut self, count: u32) {
        let group = self.group();
        group.cpus_per_task = count;
        // In a job that is being changed, this replaces what it had for each GPU.
        if std::mem::take(&mut group.cpus_per_task_is_implied) {
            self.request.cpus_per_gpu = 0;
        }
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

    /// Whether this is a change to a job that touches none of its counts and amounts.
    fn keeps_its_resources(&self) -> bool {
        let (old, new) = (&self.spec.request, &self.request);
        self.is_amending
            && (&old.groups, &old.demands) == (&new.groups, &new.demands)
            && (old.min_cpus_per_node, old.cpus_per_gpu) == (new.min_cpus_per_node, new.cpus_per_gpu)
            && self.resources.memory_per_gpu.is_none()
    }

    /// Works out what is stated per GPU or per node.
    pub(super) fn derive_resources(&mut self) -> Result<()> {
        if self.keeps_its_resources() {
            return Ok(());
        }
        self.multiply_gpus_by_sockets()?;
        self.derive_counts_from_gpus()?;
        let (least, is_new_job) = (self.request.least(), self.run.job_id.is_none());
        let gpus = self.request.demands.iter().filter(|it| it.is_gpu()).max_by_key(|it| it.amount_for(least)).cloned();
        if self.request.cpus_per_gpu > 0 && gpus.is_none() && is_new_job {
            self.request.cpus_per_gpu = 0;
            self.warnings.push("--cpus-per-gpu is ignored: the job asks for no GPUs".into());
        }
        if self.request.cpus_per_gpu > 0 {
            let is_stated = self.group().cpus_per_task > 0 && !self.group().cpus_per_task_is_implied;
            ensure!(!is_stated, "--cpus-per-gpu cannot be given together with --cpus-per-task");
        }
        if let Some(bytes) = self.resources.memory_per_gpu {
            // A step that names no GPUs has those of its job.
            ensure!(gpus.is_some() || !is_new_job, "--mem-per-gpu needs GPUs; add --gpus or --gres=gpu");
            let (count, scope) = gpus.map_or((1, Scope::Node), |it| (it.amount, it.scope));
            self.request.demands.push(Demand {
                spelling: "--mem-per-gpu".into(),
                whole_node: bytes == 0,
                amount_per_gpu: bytes,
                ..Demand::new(MEMORY, bytes.saturating_mul(count), scope)
            });
        }
        if is_new_job {
            self.request.imply_cpus_per_task();
        }
        warn_of_little_memory(&self.request.demands, &mut self.warnings);
        Ok(())
    }
}
