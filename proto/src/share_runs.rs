//! The shares of an allocation in a short form. Each node is told of them all, so in full they would cost the square of
//! the job's width.

use bytes::Bytes;
use prost::Message;
use rota_model::{Share, hostlist};

use crate::convert::{Malformed, read, write};
use crate::{ShareRun, ShareRuns};

pub fn fold(shares: &[Share]) -> Bytes {
    let anonymous = |share: &Share| Share { node: String::new(), boot_id: String::new(), ..share.clone() };
    let run = |alike: &[Share]| ShareRun {
        nodes: hostlist::fold(alike.iter().map(|share| &share.node)),
        share: Some(write(anonymous(&alike[0]))),
    };
    let runs = shares.chunk_by(|a, b| anonymous(a) == anonymous(b)).map(run).collect();
    ShareRuns { runs }.encode_to_vec().into()
}

/// Only `own` has its boot id.
pub fn unfold(folded: &[u8], own: &Share) -> Result<Vec<Share>, Malformed> {
    const UNREADABLE: Malformed = Malformed::Has("shares that cannot be read");
    let mut shares = Vec::new();
    for ShareRun { nodes, share } in ShareRuns::decode(folded).or(Err(UNREADABLE))?.runs {
        let (nodes, share): (_, Share) = (hostlist::expand(&nodes).or(Err(UNREADABLE))?, read(share)?);
        let of_node = |node| if node == own.node { own.clone() } else { Share { node, ..share.clone() } };
        shares.extend(nodes.into_iter().map(of_node));
    }
    Ok(shares)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn share(node: String, tasks: u32) -> Share {
        Share {
            boot_id: format!("of {node}"),
            node,
            tasks: vec![tasks],
            cpus: (0..tasks).collect(),
            ..Share::default()
        }
    }

    #[test]
    fn nodes_that_are_alike_take_no_more_room() {
        let folded = |count| fold(&Vec::from_iter((0..count).map(|number| share(format!("n{number:04}"), 64))));
        assert_eq!(folded(10_000).len(), folded(2).len());
    }

    proptest! {
        #![proptest_config(rota_model::seeded!())]

        #[test]
        fn shares_come_back_in_their_order(nodes in prop::collection::hash_set("(n|gpu-)0?[0-9]{0,2}", 1..30), seed: u64) {
            let mut nodes = Vec::from_iter(nodes);
            nodes.sort();
            let shares: Vec<_> = (0..).zip(nodes).map(|(at, node)| share(node, 1 + (seed >> at & 1) as u32)).collect();
            let own = &shares[seed as usize % shares.len()];
            let as_told = |it: &Share| if it == own { own.clone() } else { Share { boot_id: String::new(), ..it.clone() } };
            prop_assert_eq!(unfold(&fold(&shares), own), Ok(shares.iter().map(as_told).collect()));
        }
    }
}
