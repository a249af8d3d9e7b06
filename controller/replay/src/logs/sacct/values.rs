//! The ways in which `sacct` writes times, counts and resources.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use rota_dialects::quantity::{self, Units};
use rota_dialects::time;
use rota_model::request::MEMORY;
use rota_model::{Bytes, Demand, Moment, Scope, Seconds};

use crate::logs::LONGEST;

pub fn is_unknown(text: &str) -> bool {
    const WORDS: [&str; 8] = ["", "-1", "Unknown", "None", "N/A", "INVALID", "UNLIMITED", "Partition_Limit"];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Slurm records a year for a job without a limit that its backfill has started.
pub fn is_a_limit(length: Seconds) -> bool {
    length != Seconds(0) && length != Seconds::days(365)
}

/// Seconds since the epoch, or a time of ISO 8601, which is local unless it has an offset.
pub fn moment(text: &str) -> Option<Moment> {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    if let Some(since_epoch) = seconds(text) {
        return Some(Moment::EPOCH + since_epoch);
    }
    let local = || ZONE.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let timestamp = text.parse::<Timestamp>().ok().or_else(local)?;
    Some(Moment::EPOCH + bounded(timestamp.as_second().try_into().ok()?)?)
}

pub fn seconds(text: &str) -> Option<Seconds> {
    bounded(text.parse().ok()?)
}

pub fn minutes(text: &str) -> Option<Seconds> {
    bounded(seconds(text)?.0 * 60)
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS`.
pub fn length(text: &str) -> Option<Seconds> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let (days, rest) = (days.parse::<u16>().ok()?, time::pbs(clock).ok().filter(|_| clock.contains(':'))?);
    bounded(Seconds::days(days.into()).0 + rest.0)
}

fn bounded(seconds: u64) -> Option<Seconds> {
    (seconds <= LONGEST.0).then_some(Seconds(seconds))
}

/// Slurm writes 2,560 nodes as `2.50K`.
pub fn count(text: &str) -> Option<u32> {
    quantity::size(text, Units::Pbs).ok()?.try_into().ok()
}

/// `ReqMem`: a total, or before Slurm 21.08 an amount for each CPU or node, as in `4000Mc` and `8Gn`.
pub fn memory(text: &str) -> Option<Demand> {
    let scopes = [(['c', 'C'], Scope::Cpu), (['n', 'N'], Scope::Node)];
    let scoped = scopes.into_iter().find_map(|(letters, scope)| Some((text.strip_suffix(letters)?, scope)));
    // `0?` is what some versions print for a job that named no memory.
    let (amount, scope) = scoped.unwrap_or((text.trim_end_matches('?'), Scope::Job));
    Some(Demand::new(MEMORY, quantity::size(amount, Units::Slurm).ok()?, scope))
}

/// A list such as `cpu=8,gres/gpu:a100=2,gres/gpu=2,license/solver=1,mem=64G,node=1`.
#[derive(Default)]
pub struct Tres {
    pub cpus: Option<u32>,
    pub nodes: Option<u32>,
    pub memory: Option<Bytes>,
    pub gpus: Option<u32>,
    /// If all of its GPUs are of one.
    pub gpu_type: Option<String>,
    pub licences: Vec<(String, u32)>,
}

impl Tres {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut tres, mut typed_gpus) = (Self::default(), Vec::new());
        for item in text.split(',') {
            let (name, amount) = item.trim().split_once('=')?;
            let (kind, own_name) = name.split_at(name.find([':', '/']).map_or(name.len(), |at| at + 1));
            match (&*kind.to_ascii_lowercase(), own_name) {
                ("cpu", _) => tres.cpus = Some(count(amount)?),
                ("node", _) => tres.nodes = Some(count(amount)?),
                ("mem", _) => tres.memory = Some(Bytes(quantity::size(amount, Units::Slurm).ok()?)),
                ("license/", licence) => tres.licences.push((licence.into(), count(amount)?)),
                ("gres/", gres) => match gres.split_once(':').unwrap_or((gres, "")) {
                    (gpu, _) if !gpu.eq_ignore_ascii_case("gpu") => {}
                    (_, "") => tres.gpus = Some(count(amount)?),
                    (_, gpu_type) => typed_gpus.push((gpu_type, count(amount)?)),
                },
                _ => {}
            }
        }
        tres.gpus = tres.gpus.or(typed_gpus.iter().map(|(_, count)| *count).reduce(u32::saturating_add));
        if let [(gpu_type, count)] = typed_gpus[..]
            && tres.gpus == Some(count)
        {
            tres.gpu_type = Some(gpu_type.into());
        }
        Some(tres)
    }
}
