//! The options that say how a job lies on cores, sockets and switches.

use anyhow::{Result, bail, ensure};
use rota_model::binding::SocketOrder;
use rota_model::features::Features;
use rota_model::{Company, Demand, Distribution, Scope};

use super::{Options, Tool};
use crate::flags::Value;
use crate::quantity::positive;
use crate::spelling::{choose, items};
use crate::time;

impl Options {
    pub(super) fn set_hint(&mut self, hints: &str) -> Result<()> {
        let choices =
            [("multithread", (0, 0)), ("nomultithread", (1, 0)), ("compute_bound", (1, 0)), ("memory_bound", (1, 1))];
        for hint in items(hints) {
            let (threads, tasks_per_socket) = choose(hint, &choices)?;
            (self.request.layout.threads_per_core, self.run.uses_all_threads) = (threads, threads == 0);
            self.request.layout.tasks_per_socket = self.request.layout.tasks_per_socket.max(tasks_per_socket);
        }
        Ok(())
    }

    /// `SOCKETS[:CORES[:THREADS]]`, where a `*` is any number.
    pub(super) fn set_node_shape(&mut self, text: &str) -> Result<()> {
        let layout = &mut self.request.layout;
        let counts = [&mut layout.min_sockets, &mut layout.min_cores_per_socket, &mut layout.threads_per_core];
        ensure!(text.split(':').count() <= counts.len(), "write it as SOCKETS:CORES:THREADS");
        for (count, text) in counts.into_iter().zip(text.split(':')) {
            *count = if ["*", ""].contains(&text) { 0 } else { least_of(text)? };
        }
        Ok(())
    }

    /// `COUNT[@TIME]`.
    pub(super) fn set_switches(&mut self, text: &str) -> Result<()> {
        let (count, wait) = text.split_once('@').map_or((text, None), |(count, wait)| (count, Some(wait)));
        self.request.layout.max_switches = positive(count)?;
        self.request.layout.switch_wait = wait.map(time::slurm_to_the_second).transpose()?;
        Ok(())
    }

    pub(super) fn set_preferred(&mut self, expression: &str) -> Result<()> {
        Features::parse(expression)?;
        self.request.layout.preferred_features = expression.into();
        Ok(())
    }

    pub(super) fn set_gres_flags(&mut self, flags: &str) -> Result<()> {
        // The last three are about parts of a GPU, and about tasks that open each other's, which rota always allows.
        let choices = [
            ("enforce-binding", Some(true)),
            ("disable-binding", Some(false)),
            ("one-task-per-sharing", None),
            ("multiple-tasks-per-sharing", None),
            ("allow-task-sharing", None),
        ];
        for flag in items(flags) {
            choose(flag, &choices)?.into_iter().for_each(|is_on| self.request.layout.needs_cores_near_gpus = is_on);
        }
        Ok(())
    }

    pub(super) fn set_exclusive(&mut self, kind: &str) -> Result<()> {
        if kind.eq_ignore_ascii_case("user") {
            (self.request.layout.company, self.request.exclusive) = (Company::OfItsOwner, false);
            return Ok(());
        } else if choose(kind, &[("mcs", ()), ("topo", ())]).is_ok() {
            self.warnings.push(format!("--exclusive={kind} takes whole nodes for this job alone"));
        } else if !["", "1", "exclusive"].contains(&kind) {
            bail!("{kind:?} is not one of user, mcs");
        }
        (self.request.layout.company, self.request.exclusive) = (Company::OnItsNodes, true);
        Ok(())
    }

    pub(super) fn oversubscribe(&mut self) {
        match self.request.layout.company {
            Company::OfItsOwner => {
                self.warnings.push("--oversubscribe is ignored: the job has --exclusive=user".into())
            }
            _ => self.request.layout.company = Company::OnItsCpus,
        }
    }

    /// `NODES[:SOCKETS[:CORES]][,pack|nopack]`.
    pub(super) fn set_distribution(&mut self, value: &Value) -> Result<()> {
        use Distribution::*;
        for item in items(value).filter(|item| !item.eq_ignore_ascii_case("nopack")) {
            let mut levels = item.split(':');
            let [of_nodes, of_sockets, of_cores] = [(); 3].map(|()| levels.next().unwrap_or("*"));
            ensure!(!of_nodes.starts_with("plane"), "the plane method is not supported; use block or cyclic");
            if of_nodes.eq_ignore_ascii_case("pack") {
                self.warnings.push("--distribution=pack is ignored: use --nodes to keep a step on fewer nodes".into());
                continue;
            }
            self.distribution =
                choose(of_nodes, &[("block", Block), ("cyclic", Cyclic), ("arbitrary", Arbitrary), ("*", Block)])?;
            let orders = [
                ("block", Some(SocketOrder::Block)),
                ("cyclic", Some(SocketOrder::Cyclic)),
                ("fcyclic", Some(SocketOrder::Interleaved)),
                ("*", None),
            ];
            let order = choose(of_sockets, &orders)?;
            self.run.binding.socket_order = order.unwrap_or_default();
            self.request.layout.spreads_over_sockets = order.is_some_and(|order| order != SocketOrder::Block);
            if choose(of_cores, &orders)? == Some(SocketOrder::Interleaved) {
                self.warnings
                    .push(format!("the last part of --distribution={item} is ignored: a task fills its cores"));
            }
        }
        if !matches!(self.tool, Tool::Srun | Tool::Run) {
            self.echo(value);
        }
        Ok(())
    }

    /// `--gpus-per-socket` was read as a number for each node.
    pub(super) fn multiply_gpus_by_sockets(&mut self) -> Result<()> {
        let sockets = self.request.layout.min_sockets;
        let is_per_socket = |it: &&mut Demand| it.scope == Scope::Node && it.spelling == "--gpus-per-socket";
        let mut each = 0u64;
        for demand in self.request.demands.iter_mut().filter(is_per_socket) {
            ensure!(sockets > 0, "--gpus-per-socket needs --sockets-per-node");
            each = each.saturating_add(demand.amount);
            (demand.amount, demand.spelling) = (demand.amount.saturating_mul(sockets.into()), "--gpus-per-node".into());
            self.request.layout.gpus_per_socket = each.try_into().unwrap_or(u32::MAX);
        }
        Ok(())
    }
}

/// Of `N`, or of a range `N-M`.
pub fn least_of(text: &str) -> Result<u32> {
    positive(text.split('-').next().unwrap_or(text))
}
