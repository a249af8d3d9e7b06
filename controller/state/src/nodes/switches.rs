//! The network, in the form in which the scheduler asks about it.

use rota_model::{BitSet, Network};

use super::NodeId;

/// Leaves are numbered as the configuration lists them. The nodes that no switch lists share one more, which is below
/// no other.
#[derive(Debug, Default, PartialEq)]
pub struct Switches {
    /// By node. Empty if the site has described no network.
    leaves: Vec<u32>,
    /// The leaves below each switch, the fewest first. No two are the same.
    reaches: Vec<BitSet>,
    /// Those of them that lie within no other.
    roots: Vec<BitSet>,
}

impl Switches {
    pub(super) fn new<'a>(network: &Network, nodes: impl Iterator<Item = &'a str>) -> Self {
        if network.switches.is_empty() {
            return Self::default();
        }
        let (listed, unlisted) = (network.leaves_of_nodes(), network.leaves().count() as u32);
        let leaves = nodes.map(|name| listed.get(name).copied().unwrap_or(unlisted)).collect();
        let mut reaches: Vec<_> = network.reaches().into_values().chain([[unlisted].into_iter().collect()]).collect();
        reaches.sort_by_cached_key(|reach| (reach.len(), reach.iter().collect::<Vec<_>>()));
        reaches.dedup();
        let mut roots = Vec::<BitSet>::new();
        for reach in reaches.iter().rev() {
            if !roots.iter().any(|root| reach.is_subset(root)) {
                roots.push(reach.clone());
            }
        }
        Self { leaves, reaches, roots }
    }

    pub fn is_empty(&self) -> bool {
        self.leaves.is_empty()
    }

    pub fn leaf_of(&self, node: NodeId) -> u32 {
        self.leaves.get(node.0).copied().unwrap_or(0)
    }

    pub fn reaches(&self) -> &[BitSet] {
        &self.reaches
    }

    pub fn roots(&self) -> &[BitSet] {
        &self.roots
    }
}
