//! What a pass over a long queue has worked out about each class and account, for the passes that follow.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rota_model::policy::Factors;
use rota_model::{AccountName, Moment, Seconds};
use rota_state::{Class, State};

use crate::query::ClassRules;
use crate::stages::order::{Contest, Stake};

/// With fewer, a pass is quick without it.
const LEAST_CLASSES: usize = 1000;
/// Fair-share follows use, so it is worked out anew after this. All else holds until the configuration changes.
const KEPT_FOR: Seconds = Seconds(30);

pub struct Memo {
    made: Moment,
    revision: (u64, u64),
    pub(crate) rules: ByClass<(), Arc<ClassRules>>,
    /// For each tier.
    pub(crate) factors: ByClass<Option<u32>, Factors>,
    pub(crate) stakes: ByClass<(), Stake>,
    contests: Mutex<BTreeMap<AccountName, Arc<Contest>>>,
}

impl Memo {
    /// For the next pass: `last` while it holds, else a new one, and none for a short queue.
    pub fn after(last: Option<Arc<Self>>, state: &State, now: Moment) -> Option<Arc<Self>> {
        if state.queues().len() < LEAST_CLASSES
            || (state.directory().is_empty() && state.config().policy.weights.is_none())
        {
            return None;
        }
        let revision = (state.header().config_revision, state.header().directory_changes);
        let holds = |memo: &Arc<Self>| memo.revision == revision && memo.made <= now && now < memo.made + KEPT_FOR;
        let new = || Self {
            made: now,
            revision,
            rules: ByClass::new(),
            factors: ByClass::new(),
            stakes: ByClass::new(),
            contests: Mutex::default(),
        };
        Some(last.filter(holds).unwrap_or_else(|| new().into()))
    }

    /// Of Fair Tree, by the account under which they are held.
    pub(crate) fn contests(&self) -> MutexGuard<'_, BTreeMap<AccountName, Arc<Contest>>> {
        self.contests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// By the address of a class, which spares comparing names. Each is kept alive, so that no other takes its address.
pub struct ByClass<K, T>(Mutex<BTreeMap<(usize, K), Entry<T>>>);

type Entry<T> = (Arc<Class>, T);

impl<K: Ord, T: Clone> ByClass<K, T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// Without a table, it is only worked out.
    pub fn recall(table: Option<&Self>, class: &Arc<Class>, key: K, work_out: impl FnOnce() -> T) -> T {
        let Some(Self(table)) = table else { return work_out() };
        let mut table = table.lock().unwrap_or_else(PoisonError::into_inner);
        table.entry((Arc::as_ptr(class).addr(), key)).or_insert_with(|| (class.clone(), work_out())).1.clone()
    }
}
