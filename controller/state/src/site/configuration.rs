//! The cluster's founding, and changes of its configuration.

use rota_proto::log::{ApplyConfig, Found};
use rota_proto::{ApplyConfigRequest, Drain, Event, EventKind, Loan, LoanPhase};

use crate::refuse::{self, Result};
use crate::{Ledger, Node, State};

impl State {
    pub(crate) fn found(&mut self, found: Found) -> Result {
        if self.is_founded() {
            return Err(refuse::wrong_state("the cluster is already founded"));
        }
        let request = Some(ApplyConfigRequest { config: found.config, if_revision: None });
        self.apply_config(ApplyConfig { by: String::new(), request })?;
        let header = self.header_mut();
        (header.cluster_id, header.level, header.format) = (found.cluster_id, found.level, found.format);
        self.keep_config("", self.now());
        Ok(())
    }

    pub(crate) fn apply_config(&mut self, ApplyConfig { by, request }: ApplyConfig) -> Result {
        let request = request.unwrap_or_default();
        let config = request.config.unwrap_or_default();
        config.validate().map_err(refuse::invalid)?;
        // This also makes a retry succeed.
        if config == *self.config {
            return Ok(());
        }
        if request.if_revision.is_some_and(|revision| revision != self.header.config_revision) {
            return Err(refuse::wrong_state("the configuration has changed meanwhile; look at it again"));
        }
        let ledger = self.ledger.reconfigured(&config);
        for busy in self.ledger.nodes().filter(|node| !node.attempts.is_empty()) {
            let still_holds_its_jobs = ledger.node_named(busy.name()).is_some_and(|node| {
                let last_cpu = node.used_cpus.last().is_none_or(|&cpu| u64::from(cpu) < node.size.cpus);
                let last_gpu = node.used_gpus.last().is_none_or(|&gpu| (gpu as usize) < node.kind.gpus.len());
                node.size == busy.size || (node.size.covers(&node.used) && last_cpu && last_gpu)
            });
            if !still_holds_its_jobs {
                let name = busy.name();
                return Err(refuse::wrong_state(format!(
                    "node {name} has jobs that use what this takes away; drain it, and apply this once they have ended"
                )));
            }
        }
        // Of a node that is lent, its agent keeps a note.
        let is_changing_hands = |loan: &Loan| loan.phase() != LoanPhase::Lent && !loan.is_forced;
        let is_stranded = |node: &&Node| {
            ledger.node_id(node.name()).is_none() && node.status.loan.as_ref().is_some_and(is_changing_hands)
        };
        if let Some(name) = self.ledger.nodes().find(is_stranded).map(Node::name) {
            return Err(refuse::wrong_state(format!(
                "node {name} is being lent or reclaimed; let that finish or, if it is gone, reclaim it with --force"
            )));
        }
        // The revision that goes may be from before any was kept.
        self.keep_config("", 0);
        let before = std::mem::replace(&mut self.ledger, ledger);
        self.config = config.into();
        self.drain_as_configured(&before, &by);
        self.header_mut().config_revision += 1;
        self.keep_config(&by, self.now());
        self.note(Event::new(EventKind::ConfigApplied, &by, format!("revision {}", self.header.config_revision)));
        Ok(())
    }

    /// Only a reason that is new drains a node, so one that was resumed stays in service.
    fn drain_as_configured(&mut self, before: &Ledger, by: &str) {
        let (config, since_ms) = (self.config.clone(), self.now());
        for group in config.nodes.iter().filter(|group| !group.drain.is_empty()) {
            let is_due = |name: &&String| {
                before.node_named(name).is_none_or(|it| it.kind.drain != group.drain && it.status.drain.is_none())
            };
            let names: Vec<_> = group.names.iter().filter(is_due).collect();
            for name in &names {
                let drain = Drain { reason: group.drain.clone(), by: by.into(), since_ms, ..Drain::default() };
                let id = self.ledger.node_id(name).expect("the ledger was made from this configuration");
                self.ledger.edit_status(id, |status| status.drain = Some(drain));
            }
            if !names.is_empty() {
                self.note_nodes(names, Event::new(EventKind::NodeDrained, by, &group.drain));
            }
        }
    }
}
