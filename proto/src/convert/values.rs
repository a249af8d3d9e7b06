//! Numbers, names and collections. Where a field has no way to be absent, 0 or an empty string stands for that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rota_model::config::MAX_CPUS_PER_NODE;
use rota_model::policy::Resource;
use rota_model::{
    AccountName, BitSet, Bytes, IndexRange, Indices, JobId, Moment, PartitionName, Seconds, TimeLimit, Uid,
};

use super::{Convert, Form, Malformed, read};
use crate::generated as wire;

macro_rules! values {
    ($($model:ty = $wire:ty, $read:expr, $write:expr;)+) => {$(
        impl Convert<$wire> for $model {
            fn read(wire: $wire) -> Result<Self, Malformed> {
                let read: fn($wire) -> Self = $read;
                Ok(read(wire))
            }

            fn write(self, _: Form) -> $wire {
                let write: fn(Self) -> $wire = $write;
                write(self)
            }
        }
    )+};
}

macro_rules! unchanged {
    ($($kind:ty),+) => {
        values! { $($kind = $kind, |value| value, |value| value;)+ }
    };
}

unchanged!(bool, u8, u32, u64, i32, i64, f64, String, bytes::Bytes);

values! {
    JobId = u64, JobId, |id| id.0;
    Uid = u32, Uid, |uid| uid.0;
    Bytes = u64, Bytes, |bytes| bytes.0;
    Seconds = u64, Seconds, |seconds| seconds.0;
    Moment = u64, Moment::from_millis, Moment::as_millis;
    Duration = u64, Duration::from_millis, |length| length.as_millis().try_into().unwrap_or(u64::MAX);
    PartitionName = String, String::into, |name| name.to_string();
    AccountName = String, String::into, |name| name.to_string();
    Resource = String, |name| Resource::named(&name), |resource| resource.to_string();
    Option<Moment> = u64, |millis| (millis > 0).then_some(Moment::from_millis(millis)), |moment| moment.map_or(0, Moment::as_millis);
    Option<Seconds> = u64, |seconds| (seconds > 0).then_some(Seconds(seconds)), |seconds| seconds.unwrap_or_default().0;
    Option<String> = String, |text| (!text.is_empty()).then_some(text), Option::unwrap_or_default;
    Option<AccountName> = String, |name| AccountName::new(&name), |name| name.as_deref().unwrap_or_default().into();
}

impl Convert<Option<u64>> for TimeLimit {
    fn read(seconds: Option<u64>) -> Result<Self, Malformed> {
        Ok(seconds.map_or(Self::Unstated, |seconds| Self::new(Seconds(seconds))))
    }

    fn write(self, _: Form) -> Option<u64> {
        match self {
            Self::Unstated => None,
            Self::Unlimited => Some(0),
            Self::Of(seconds) => Some(seconds.0),
        }
    }
}

impl Convert<Vec<u32>> for BitSet {
    fn read(numbers: Vec<u32>) -> Result<Self, Malformed> {
        // A set takes memory by its highest number.
        if numbers.iter().any(|&number| number >= MAX_CPUS_PER_NODE) {
            return Err(Malformed::Has("a CPU or GPU beyond the most that a node can have"));
        }
        Ok(numbers.into_iter().collect())
    }

    fn write(self, _: Form) -> Vec<u32> {
        self.iter().collect()
    }
}

impl Convert<Vec<wire::IndexRange>> for Indices {
    fn read(ranges: Vec<wire::IndexRange>) -> Result<Self, Malformed> {
        Ok(Self::new(&read::<Vec<IndexRange>, _>(ranges)?)?)
    }

    fn write(self, form: Form) -> Vec<wire::IndexRange> {
        self.ranges().map(|range| range.write(form)).collect()
    }
}

impl<M: Convert<W>, W> Convert<Option<W>> for Option<M> {
    fn read(wire: Option<W>) -> Result<Self, Malformed> {
        wire.map(M::read).transpose()
    }

    fn write(self, form: Form) -> Option<W> {
        self.map(|model| model.write(form))
    }
}

impl<M: Convert<W>, W> Convert<Vec<W>> for Vec<M> {
    fn read(wire: Vec<W>) -> Result<Self, Malformed> {
        wire.into_iter().map(M::read).collect()
    }

    fn write(self, form: Form) -> Vec<W> {
        self.into_iter().map(|model| model.write(form)).collect()
    }
}

impl<M: Convert<W> + Ord, W> Convert<Vec<W>> for BTreeSet<M> {
    fn read(wire: Vec<W>) -> Result<Self, Malformed> {
        wire.into_iter().map(M::read).collect()
    }

    fn write(self, form: Form) -> Vec<W> {
        self.into_iter().map(|model| model.write(form)).collect()
    }
}

impl<K: Convert<String> + Ord, M: Convert<W>, W> Convert<BTreeMap<String, W>> for BTreeMap<K, M> {
    fn read(wire: BTreeMap<String, W>) -> Result<Self, Malformed> {
        wire.into_iter().map(|(key, value)| Ok((read(key)?, read(value)?))).collect()
    }

    fn write(self, form: Form) -> BTreeMap<String, W> {
        self.into_iter().map(|(key, value)| (key.write(form), value.write(form))).collect()
    }
}

impl<M: Convert<W> + Clone, W> Convert<W> for Arc<M> {
    fn read(wire: W) -> Result<Self, Malformed> {
        M::read(wire).map(Self::new)
    }

    fn write(self, form: Form) -> W {
        Self::unwrap_or_clone(self).write(form)
    }
}

impl<M: Convert<W>, W> Convert<W> for Box<M> {
    fn read(wire: W) -> Result<Self, Malformed> {
        M::read(wire).map(Self::new)
    }

    fn write(self, form: Form) -> W {
        (*self).write(form)
    }
}
