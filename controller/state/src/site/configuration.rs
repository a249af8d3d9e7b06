//! The cluster's founding, and changes of its configuration.

use rota_model::{Detail, Event, EventKind, Loan, LoanPhase, Partition};

use crate::command::{ApplyConfig, Found};
use crate::previous_release::Since3;
use crate::refused::{Refused, Result};
use crate::{Ledger, NodeRecord, State, WrittenConfig};

impl State {
    pub(crate) fn found(&mut self, Found { cluster_id, level, format, config, half_life }: Found) -> Result {
        if self.is_founded() {
            return Err(Refused::AlreadyFounded);
        }
        self.apply_config(ApplyConfig { half_life, ..ApplyConfig::new("", config) })?;
        let header = self.header_mut();
        (header.cluster_id, header.format) = (cluster_id, format);
        self.set_level(level);
        self.keep_config("", Some(self.now()));
        Ok(())
    }

    pub(crate) fn set_level(&mut self, level: u32) {
        self.header_mut().level = level;
        self.config = self.as_kept(self.config.clone());
    }

    fn as_kept(&self, config: WrittenConfig) -> WrittenConfig {
        if self.does(Since3::DirectoryIsKeptApart) { config.parted() } else { config }
    }

    pub(crate) fn apply_config(&mut self, change: ApplyConfig) -> Result {
        let ApplyConfig { by, config, if_revision, keeps_directory, half_life } = change;
        let directory = if keeps_directory { self.directory() } else { config.directory() };
        let config = self.as_kept(config.with_directory(directory.clone()));
        // This also makes a retry succeed.
        if config == self.config {
            return Ok(());
        }
        let is_present = |revision| revision == self.header.config_revision;
        if !if_revision.is_none_or(|it| is_present(it) || (keeps_directory && self.has_same_config_as(it))) {
            return Err(Refused::ConfigChanged);
        }
        let ledger = self.ledger.reconfigured(config.parsed());
        if let Some(node) = self.ledger.nodes().find(|node| !keeps_its_jobs(node, &ledger)) {
            return Err(Refused::NodeInUse(node.name().into()));
        }
        if let Some(node) = self.ledger.nodes().find(|node| is_stranded(node, &ledger)) {
            return Err(Refused::NodeChangingHands(node.name().into()));
        }
        // The revision that goes may be from before any was kept.
        self.keep_config("", None);
        let before = std::mem::replace(&mut self.ledger, ledger);
        let has_same_payers = count_alike(&self.config, &config);
        self.config = config;
        if !has_same_payers {
            self.count_loads_anew();
        }
        self.drain_as_configured(&before, &by);
        let header = self.header_mut();
        header.config_revision += 1;
        header.directory_changes = 0;
        header.half_life = half_life;
        let revision = header.config_revision;
        self.keep_config(&by, Some(self.now()));
        self.note(Event::new(EventKind::ConfigApplied, &by, Some(Detail::Revision { revision })));
        Ok(())
    }

    /// Only a reason that is new drains a node, so one that was resumed stays in service.
    fn drain_as_configured(&mut self, before: &Ledger, by: &str) {
        let config = self.config.clone();
        for group in &config.parsed().nodes {
            let Some(reason) = &group.drain else { continue };
            let is_due = |name: &&String| {
                before
                    .node_named(name)
                    .is_none_or(|node| node.group.drain != group.drain && node.status.drain.is_none())
            };
            let names: Vec<_> = group.names.iter().filter(is_due).collect();
            for name in &names {
                let id = self.ledger.node_id(name).expect("the ledger was made from this configuration");
                let drain = self.new_drain(reason.as_str().into(), by);
                self.ledger.edit_status(id, |status| status.drain = Some(drain));
            }
            if !names.is_empty() {
                self.note_nodes(names, Event::new(EventKind::NodeDrained, by, Detail::text(reason)));
            }
        }
    }
}

/// Whether every job has the same payers under both.
fn count_alike(one: &WrittenConfig, other: &WrittenConfig) -> bool {
    let tree = |config: &WrittenConfig| -> Vec<_> {
        config.directory().accounts().map(|account| (account.name.clone(), account.parent.clone())).collect()
    };
    let counting = |Partition { name, policy, .. }: &Partition| {
        (name.clone(), policy.limits_from.clone(), policy.limits.is_empty())
    };
    let partitions = |config: &WrittenConfig| -> Vec<_> { config.parsed().partitions.iter().map(counting).collect() };
    tree(one) == tree(other) && partitions(one) == partitions(other)
}

fn keeps_its_jobs(before: &NodeRecord, after: &Ledger) -> bool {
    // A suspended job needs its CPUs again.
    let cpus = || before.attempts.iter().map(|(&id, &position)| &after.known(id).allocation.shares[position].cpus);
    let has_room = |node: &NodeRecord| {
        node.size.covers(&node.used)
            && cpus().all(|cpus| cpus.is_subset(&node.shape.cpus))
            && node.used_gpus.is_subset(&node.shape.all_gpus())
    };
    before.attempts.is_empty()
        || after
            .node_named(before.name())
            .is_some_and(|node| (node.size == before.size && node.shape.cpus == before.shape.cpus) || has_room(node))
}

/// A node that is lent may leave the configuration, since its agent keeps a note of that. One on its way may not.
fn is_stranded(before: &NodeRecord, after: &Ledger) -> bool {
    let is_changing_hands = |loan: &Loan| loan.phase != LoanPhase::Lent && !loan.is_forced;
    after.node_id(before.name()).is_none() && before.status.loan.as_ref().is_some_and(is_changing_hands)
}
