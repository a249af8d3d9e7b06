//! The short form of each wide allocation, so that it is worked out once for all of its nodes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use rota_model::Allocation;
use rota_proto::share_runs;

/// A narrower one is quickly folded for each node.
const LEAST_KEPT: usize = 64;

/// By the allocation's address, which no other can take while the weak pointer exists.
#[derive(Default)]
pub struct FoldedShares(Mutex<HashMap<usize, (Weak<Allocation>, Bytes)>>);

impl FoldedShares {
    pub fn of(&self, allocation: &Arc<Allocation>) -> Bytes {
        if allocation.shares.len() < LEAST_KEPT {
            return share_runs::fold(&allocation.shares);
        }
        let (mut kept, address) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), Arc::as_ptr(allocation).addr());
        if let Some((_, folded)) = kept.get(&address) {
            return folded.clone();
        }
        kept.retain(|_, (allocation, _)| allocation.strong_count() > 0);
        let folded = share_runs::fold(&allocation.shares);
        kept.insert(address, (Arc::downgrade(allocation), folded.clone()));
        folded
    }
}

#[cfg(test)]
mod tests {
    use rota_model::{Moment, Share};

    use super::*;

    #[test]
    fn a_wide_allocation_is_folded_once_and_forgotten_after_its_end() {
        let on = |prefix| {
            let share = |number| Share { node: format!("{prefix}{number}"), ..Share::default() };
            Arc::new(Allocation::new("main", Moment::EPOCH, (0..LEAST_KEPT).map(share).collect()))
        };
        let (folded, first) = (FoldedShares::default(), on("a"));
        assert_eq!(folded.of(&first).as_ptr(), folded.of(&first).as_ptr());
        drop(first);
        let second = on("b");
        assert_eq!(folded.of(&second), share_runs::fold(&second.shares));
        assert_eq!(folded.0.lock().unwrap().len(), 1);
    }
}
