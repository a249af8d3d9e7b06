//! The site's rules for power, worked out for each node.

use rota_model::{PowerConfig, Seconds};
use rota_state::{NodeId, State};

#[derive(Clone, Default)]
pub struct NodeRules {
    pub is_cloud: bool,
    /// `None` if it is never switched off unasked.
    pub idle_time: Option<Seconds>,
    pub stop_timeout: Seconds,
    pub start_timeout: Seconds,
    /// The positions of its groups that keep some nodes on.
    pub kept_groups: Vec<usize>,
}

/// By `NodeId`.
pub fn rules_of_nodes(state: &State) -> Vec<NodeRules> {
    let config = &state.config().power;
    let mut groups_of = vec![Vec::new(); state.ledger().node_count()];
    for (position, group) in config.groups.iter().enumerate() {
        let members = group.names.iter().filter_map(|name| state.ledger().node_id(name));
        members.for_each(|NodeId(node)| groups_of[node].push(position));
    }
    let rules = groups_of.into_iter().map(|mut positions| {
        positions.dedup();
        let groups = || positions.iter().map(|&position| &config.groups[position]);
        let idle_time = groups().filter_map(|group| group.idle_time).max().or(config.idle_time);
        let stop_timeout = groups().filter_map(|group| group.stop_timeout).max().or(config.stop_timeout);
        let start_timeout = groups().filter_map(|group| group.start_timeout).max().or(config.start_timeout);
        NodeRules {
            is_cloud: groups().any(|group| group.is_cloud),
            idle_time: idle_time.filter(|_| !groups().any(|group| group.is_always_on)),
            stop_timeout: stop_timeout.unwrap_or(PowerConfig::STOP_TIMEOUT),
            start_timeout: start_timeout.unwrap_or(PowerConfig::START_TIMEOUT),
            kept_groups: positions.iter().copied().filter(|&position| config.groups[position].keep_on > 0).collect(),
        }
    });
    rules.collect()
}
