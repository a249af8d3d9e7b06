//! What a job pays, in billing units. One unit is what one CPU costs by default.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::{BILLING_PARTS, Resource, Resources};
use crate::Amounts;
use crate::request::GPU;
use crate::units::{GIB, KIB, MIB, TIB};

const MOST_WEIGHT: f64 = 1e6;
/// A usage factor is counted in thousandths.
pub const FULL_USAGE: u32 = 1000;

/// An attempt's price, which is fixed when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Billing {
    /// In [`BILLING_PARTS`].
    pub units: u64,
    /// Its QOS's. Fair-share and budgets count its use so many times.
    pub usage_factor: u32,
}

impl Billing {
    /// What `amount` comes to over `time`, by the usage factor.
    pub fn weigh(self, amount: u64, time: u64) -> u64 {
        let product = (u128::from(amount) * u128::from(time)).saturating_mul(self.usage_factor.into());
        (product / u128::from(FULL_USAGE)).try_into().unwrap_or(u64::MAX)
    }
}

/// The default price of a part of a node: its largest share of the CPUs, the memory or the GPUs, counted in CPUs.
pub fn largest_share(taken: &Amounts, size: &Amounts) -> u64 {
    let whole = u128::from(size.cpus * BILLING_PARTS);
    let in_cpus = |part: u64, all: u64| (whole * u128::from(part.min(all))).checked_div(all.into()).unwrap_or(0) as u64;
    let others = in_cpus(taken.memory.0, size.memory.0).max(in_cpus(taken.counter(GPU), size.counter(GPU)));
    others.max(taken.cpus.saturating_mul(BILLING_PARTS))
}

/// Such as `cpu=1,memory=0.25G,gpu=8`, where `0.25G` is 0.25 for each GiB. It is shown as it was written.
#[derive(Clone, Debug)]
pub struct BillingWeights {
    text: String,
    weights: BTreeMap<Resource, f64>,
}

impl BillingWeights {
    /// In [`BILLING_PARTS`].
    pub fn sum(&self, held: &Resources) -> u64 {
        self.costs(held).sum()
    }

    pub fn largest(&self, held: &Resources) -> u64 {
        self.costs(held).max().unwrap_or(0)
    }

    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.weights.keys()
    }

    fn costs(&self, held: &Resources) -> impl Iterator<Item = u64> {
        // So that sums over a whole cluster stay within a number.
        const MOST_COST: f64 = 1e12;
        let cost = |(resource, weight): (_, &f64)| held.get(resource) as f64 * weight * BILLING_PARTS as f64;
        self.weights.iter().map(cost).map(|cost| cost.round().min(MOST_COST) as u64)
    }
}

impl FromStr for BillingWeights {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let weights: BTreeMap<_, _> = items.map(weight).collect::<Result<_, _>>()?;
        if weights.is_empty() {
            return Err("there is no weight; write them as in \"cpu=1,memory=0.25G,gpu=8\"".into());
        }
        Ok(Self { text: text.trim().into(), weights })
    }
}

fn weight(item: &str) -> Result<(Resource, f64), String> {
    const UNITS: [(char, u64); 4] = [('K', KIB), ('M', MIB), ('G', GIB), ('T', TIB)];
    let (name, value) = item.split_once('=').ok_or(format!("{item:?} is not a weight, such as gpu=8"))?;
    let (resource, value) = (Resource::named(name.trim()), value.trim().to_ascii_uppercase());
    if matches!(resource, Resource::Time | Resource::Billing) {
        return Err(format!("{resource} has no weight"));
    }
    let base = if resource == Resource::Memory { MIB } else { 1 };
    let with_unit = UNITS.iter().find_map(|&(letter, unit)| Some((value.strip_suffix(letter)?, unit)));
    let (number, unit) = with_unit.unwrap_or((&value, base));
    match number.parse::<f64>() {
        Ok(number) if (0.0..=MOST_WEIGHT).contains(&number) => Ok((resource, number * base as f64 / unit as f64)),
        _ => Err(format!("{item:?}: a weight is a number from 0 to {MOST_WEIGHT}")),
    }
}

impl fmt::Display for BillingWeights {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for BillingWeights {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for BillingWeights {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Bytes;

    fn amounts(cpus: u64, gib: u64, gpus: u64) -> Amounts {
        let mut amounts = Amounts { cpus, memory: Bytes(gib * GIB), ..Amounts::default() };
        amounts.add_counter(GPU, gpus);
        amounts
    }

    #[test]
    fn by_default_a_job_pays_for_its_largest_share() {
        let taken = [amounts(8, 1, 0), amounts(1, 128, 0), amounts(1, 1, 1)];
        assert_eq!(taken.map(|it| largest_share(&it, &amounts(64, 256, 4)) / BILLING_PARTS), [8, 32, 16]);
    }

    #[test]
    fn memory_is_weighed_by_its_unit() {
        let weights: BillingWeights = "CPU=1.0, Mem=0.5G, GRES/gpu=10".parse().unwrap();
        let held = Resources::of_node(amounts(2, 4, 2));
        assert_eq!((weights.sum(&held), weights.largest(&held)), (24_000, 20_000));
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn any_text_is_refused_or_reads_back(text in "((cpu|mem|x|time)?=?(nan|inf|[-0-9.e]{0,4})[GkÜ]?,?){0,3}") {
            if let Ok(weights) = text.parse::<BillingWeights>() {
                weights.sum(&Resources::of_node(amounts(u64::MAX, 1 << 30, 0)));
                prop_assert_eq!(weights.to_string().parse(), Ok(weights));
            }
        }
    }
}
