//! The options that tie tasks to CPUs, memory and GPUs.

use anyhow::{Context, Result, bail, ensure};
use rota_model::binding::{Binding, CpuRule, GpuRule, List, MemoryRule, SocketOrder};
use rota_model::config::MAX_CPUS_PER_NODE;

use super::{Options, Tool};
use crate::flags::Value;
use crate::quantity::{number, positive};
use crate::spelling::items;

impl Options {
    /// `set` gets each word in lower case, with what follows the colon. A job hands the option down to its steps.
    pub(super) fn bind(&mut self, value: &Value, set: fn(&mut Binding, &str, &str) -> Result<()>) -> Result<()> {
        self.read_binding(value, set)?;
        if !matches!(self.tool, Tool::Srun | Tool::Run) {
            self.echo(value);
        }
        Ok(())
    }

    /// `gres/gpu:METHOD`, and the same for other resources after a `+`.
    pub(super) fn bind_resources(&mut self, value: &Value) -> Result<()> {
        for part in value.split('+') {
            let (resource, method) = part.split_once(':').context("write it as in gres/gpu:closest")?;
            match resource.strip_prefix("gres/").unwrap_or(resource) {
                "gpu" => self.read_binding(method, bind_gpus)?,
                _ => self.warnings.push(format!("--tres-bind={part} is ignored: only GPUs are devices")),
            }
        }
        self.bind(value, |_, _, _| Ok(()))
    }

    fn read_binding(&mut self, text: &str, set: fn(&mut Binding, &str, &str) -> Result<()>) -> Result<()> {
        let (words, list) = text.split_once(':').unwrap_or((text, ""));
        let (flags, list): (Vec<_>, Vec<_>) = items(list).partition(|item| ["quiet", "verbose"].contains(item));
        for word in items(words).chain(flags).map(str::to_ascii_lowercase) {
            match &*word {
                "q" | "quiet" => self.run.binding.is_verbose = false,
                "v" | "verbose" => self.run.binding.is_verbose = true,
                word => set(&mut self.run.binding, word, &list.join(","))?,
            }
        }
        Ok(())
    }
}

pub fn bind_cpus(binding: &mut Binding, word: &str, list: &str) -> Result<()> {
    binding.cpus = match word {
        "no" | "none" => CpuRule::None,
        "thread" | "threads" => CpuRule::Threads,
        "core" | "cores" => CpuRule::Cores,
        "socket" | "sockets" => CpuRule::Sockets,
        "ldom" | "ldoms" | "rank_ldom" => CpuRule::NumaNodes,
        "rank" => {
            binding.socket_order = SocketOrder::Block;
            CpuRule::Threads
        }
        "map_cpu" | "mask_cpu" | "map_ldom" | "mask_ldom" => {
            binding.cpu_lists = lists(word, list)?;
            if word.ends_with("cpu") { CpuRule::CpuLists } else { CpuRule::NumaLists }
        }
        _ => bail!("{word:?} is not one of none, threads, cores, sockets, ldoms, rank, map_cpu:LIST, mask_cpu:LIST"),
    };
    Ok(())
}

pub fn bind_memory(binding: &mut Binding, word: &str, list: &str) -> Result<()> {
    match word {
        "no" | "none" => binding.memory = MemoryRule::None,
        "local" | "rank" => binding.memory = MemoryRule::Local,
        "map_mem" | "mask_mem" => (binding.memory, binding.memory_lists) = (MemoryRule::Lists, lists(word, list)?),
        "p" | "prefer" => binding.memory_is_preferred = true,
        // These are for a kind of processor that is no longer made.
        "sort" | "nosort" => {}
        _ => bail!("{word:?} is not one of none, local, prefer, map_mem:LIST, mask_mem:LIST"),
    }
    Ok(())
}

pub fn bind_gpus(binding: &mut Binding, word: &str, list: &str) -> Result<()> {
    match word {
        "none" => binding.gpus = GpuRule::None,
        "closest" => binding.gpus = GpuRule::Closest,
        "per_task" => (binding.gpus, binding.gpu_count) = (GpuRule::PerTask, positive(list)?),
        "single" => (binding.gpus, binding.gpu_count) = (GpuRule::Single, positive(list)?),
        "map" | "mask" | "map_gpu" | "mask_gpu" => {
            (binding.gpus, binding.gpu_lists) = (GpuRule::Lists, lists(word, list)?)
        }
        _ => bail!("{word:?} is not one of none, closest, per_task:N, single:N, map_gpu:LIST, mask_gpu:LIST"),
    }
    Ok(())
}

/// Numbers, or hexadecimal masks if `word` says so. An item may be repeated, as in `0x3*2`.
fn lists(word: &str, list: &str) -> Result<Vec<List>> {
    let mut lists = Vec::new();
    for item in items(list) {
        let (item, times) = item.split_once('*').unwrap_or((item, "1"));
        let numbers = match item.strip_prefix("0x") {
            _ if word.starts_with("mask") => bits_of(item)?,
            Some(digits) => vec![u32::from_str_radix(digits, 16).with_context(|| format!("{item:?} is not a number"))?],
            None => vec![number(item)?],
        };
        ensure!(!numbers.is_empty(), "the mask {item:?} is empty");
        let room = MAX_CPUS_PER_NODE as usize - lists.len();
        lists.extend(std::iter::repeat_n(List { numbers }, room.min(number(times)?)));
    }
    ensure!(!lists.is_empty(), "the list after the : is empty");
    Ok(lists)
}

fn bits_of(mask: &str) -> Result<Vec<u32>> {
    let mut bits = Vec::new();
    for (digit, position) in mask.trim_start_matches("0x").chars().rev().zip(0..MAX_CPUS_PER_NODE / 4) {
        let value = digit.to_digit(16).with_context(|| format!("{mask:?} is not a hexadecimal mask"))?;
        bits.extend((0..4).filter(|bit| value >> bit & 1 == 1).map(|bit| position * 4 + bit));
    }
    Ok(bits)
}
