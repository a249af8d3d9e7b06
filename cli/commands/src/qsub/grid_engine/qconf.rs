//! `qconf`: lists the configuration in Grid Engine's terms. It changes nothing.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use rota_dialects::flags;
use rota_dialects::flags::{CommandSyntax, Flag, Style};
use rota_dialects::qsub::{grid_engine_resources, parallel_environments};
use rota_dialects::spelling::items;
use rota_dialects::time::hours_clock;
use rota_model::policy::{AdminLevel, GROUP_MARK};
use rota_model::{Config, Node, SlotRule};

use super::hosts::size;
use crate::cluster::{Cluster, choose_nodes, everything};
use crate::qsub::syntax;
use crate::{caller, console};

pub(in crate::qsub) const SYNTAX: CommandSyntax<Options> =
    syntax("qconf", Style::GridEngine, "", "Lists queues, hosts, parallel environments and resources.", &[OPTIONS]);

const OPTIONS: &[Flag<Options>] = flags! { |o, v|
    "-sql", "lists the queues" => { o.add(queues, v) };
    "-sq QUEUES", "shows these" => { o.add(queue, v) };
    "-sel", "lists the hosts that run jobs" => { o.add(hosts, v) };
    "-se HOST", "shows one" => { o.add(host, v) };
    "-spl", "lists the parallel environments" => { o.add(environments, v) };
    "-sp NAME", "shows one" => { o.add(environment, v) };
    "-sc", "lists the resources that -l takes" => { o.add(resources, v) };
    "-sprjl", "lists the accounts, which -P takes" => { o.add(projects, v) };
    "-suserl", "lists the users who have a record" => { o.add(users, v) };
    "-sm", "lists the administrators" => { o.add(managers, v) };
    "-so", "lists the operators" => { o.add(operators, v) };
    "-sh", "lists the controllers" => { o.add(controllers, v) };
    "-sconf, -ssconf", "use rota config show" => (Refused);
    "-shgrpl", "there are no host groups; hosts have features, which qhost -F lists" => (Refused);
    "-aq, -mq, -dq, -ae, -me, -de, -ap, -mp, -dp, -mc, -mconf, -mattr", "use rota config apply" => (Refused);
};

/// Gives the lines that it prints for the option's value.
type Listing = fn(&Cluster, &str) -> Result<Vec<String>>;

#[derive(Default)]
pub(in crate::qsub) struct Options {
    listings: Vec<(Listing, String)>,
}

impl Options {
    fn add(&mut self, listing: Listing, value: &str) {
        self.listings.push((listing, value.into()));
    }
}

pub fn qconf(arguments: Vec<OsString>) -> Result<ExitCode> {
    let (options, operands) = caller::parse(&SYNTAX, arguments)?;
    ensure!(operands.is_empty() && !options.listings.is_empty(), "name a listing, as in: qconf -sql");
    let cluster = Cluster::connect()?;
    for (listing, value) in options.listings {
        listing(&cluster, &value)?.iter().try_for_each(console::say)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn sorted(names: impl IntoIterator<Item = impl ToString>) -> Result<Vec<String>> {
    Ok(names.into_iter().map(|name| name.to_string()).collect::<BTreeSet<_>>().into_iter().collect())
}

fn record<const N: usize>(attributes: [(&str, String); N]) -> Vec<String> {
    attributes.map(|(name, value)| format!("{name:21} {}", if value.is_empty() { "NONE" } else { &value })).into()
}

fn queues(cluster: &Cluster, _: &str) -> Result<Vec<String>> {
    sorted(cluster.config()?.partitions.iter().map(|partition| &partition.name))
}

fn queue(cluster: &Cluster, names: &str) -> Result<Vec<String>> {
    let (config, list, mut lines) = (cluster.config()?, cluster.nodes()?, Vec::new());
    for name in items(names) {
        let partition = list.partitions.iter().find(|it| *it.name == *name);
        let partition = partition.with_context(|| format!("there is no queue {name:?}"))?;
        let nodes: Vec<_> = list.nodes.iter().filter(|node| node.partitions.contains(&partition.name)).collect();
        lines.extend(record([
            ("qname", name.into()),
            ("hostlist", partition.nodes.join(" ")),
            ("qtype", "BATCH INTERACTIVE".into()),
            ("pe_list", environment_names(&config)?.join(" ")),
            ("slots", slots(&nodes)),
            ("s_rt", "INFINITY".into()),
            ("h_rt", partition.max_time.map_or("INFINITY".into(), hours_clock)),
            ("h_vmem", "INFINITY".into()),
        ]));
    }
    Ok(lines)
}

/// `16,[big=64]`: those of the first host, and of each that differs from it.
fn slots(nodes: &[&Node]) -> String {
    let usual = nodes.first().map_or(0, |node| node.cpus);
    let others = nodes.iter().filter(|node| node.cpus != usual).map(|node| format!(",[{}={}]", node.name, node.cpus));
    usual.to_string() + &others.collect::<String>()
}

fn hosts(cluster: &Cluster, _: &str) -> Result<Vec<String>> {
    Ok(cluster.nodes()?.nodes.into_iter().map(|node| node.name).collect())
}

fn host(cluster: &Cluster, name: &str) -> Result<Vec<String>> {
    let describe = |node: &Node| {
        let mut consumables = vec![format!("slots={}", node.cpus), format!("h_vmem={}", size(node.memory))];
        consumables.extend((!node.gpus.is_empty()).then(|| format!("gpu={}", node.gpus.len())));
        consumables.extend(node.counters.iter().map(|(name, amount)| format!("{name}={amount}")));
        consumables.extend(node.features.iter().map(|name| format!("{name}=TRUE")));
        let (total, free) = (size(node.memory), size(node.memory - node.used_memory));
        record([
            ("hostname", node.name.clone()),
            ("complex_values", consumables.join(",")),
            ("load_values", format!("num_proc={},mem_total={total},mem_free={free}", node.cpus)),
            ("processors", node.cpus.to_string()),
        ])
    };
    Ok(choose_nodes(cluster.nodes()?.nodes, &[name.into()])?.iter().flat_map(describe).collect())
}

fn environment_names(config: &Config) -> Result<Vec<String>> {
    sorted(parallel_environments(Some(config)).into_iter().map(|(name, _)| name))
}

fn environments(cluster: &Cluster, _: &str) -> Result<Vec<String>> {
    environment_names(&cluster.config()?)
}

fn environment(cluster: &Cluster, name: &str) -> Result<Vec<String>> {
    let config = cluster.config()?;
    let found = parallel_environments(Some(&config)).into_iter().find(|(known, _)| *known == name);
    let (_, environment) = found.with_context(|| format!("there is no parallel environment {name:?}"))?;
    let rule = match environment.rule {
        SlotRule::FillUp => "$fill_up".into(),
        SlotRule::OneHost => "$pe_slots".into(),
        SlotRule::RoundRobin => "$round_robin".into(),
        SlotRule::Fixed => environment.slots_per_host.to_string(),
    };
    let slots: u64 = cluster.nodes()?.nodes.iter().map(|node| u64::from(node.cpus)).sum();
    Ok(record([
        ("pe_name", name.into()),
        ("slots", slots.to_string()),
        ("allocation_rule", rule),
        ("control_slaves", "TRUE".into()),
    ]))
}

fn resources(cluster: &Cluster, _: &str) -> Result<Vec<String>> {
    let line = |[name, shortcut, kind, relation, requestable, consumable, default, urgency]: [&str; 8]| {
        format!("{name:19} {shortcut:19} {kind:9} {relation:5} {requestable:11} {consumable:10} {default:8} {urgency}")
    };
    let heading = line(["#name", "shortcut", "type", "relop", "requestable", "consumable", "default", "urgency"]);
    let mut lines = vec![heading.clone(), format!("#{}", "-".repeat(heading.len() - 1))];
    for (name, (kind, is_consumable)) in grid_engine_resources(&cluster.config()?) {
        let relation = if is_consumable || kind == "TIME" { "<=" } else { "==" };
        let default = if ["HOST", "STRING"].contains(&kind) { "NONE" } else { "0" };
        lines.push(line([name, name, kind, relation, "YES", if is_consumable { "YES" } else { "NO" }, default, "0"]));
    }
    Ok(lines)
}

fn projects(cluster: &Cluster, _: &str) -> Result<Vec<String>> {
    sorted(cluster.directory(&everything())?.accounts().map(|account| &account.name))
}

fn users(cluster: &Cluster, _: &str) -> Result<Vec<String>> {
    let directory = cluster.directory(&everything())?;
    sorted(directory.users().map(|user| &user.name).filter(|name| !name.starts_with(GROUP_MARK)))
}

fn with_level(cluster: &Cluster, level: AdminLevel) -> Result<Vec<String>> {
    let directory = cluster.directory(&everything())?;
    sorted(directory.users().filter(|user| user.admin_level == level).map(|user| &user.name))
}

fn managers(cluster: &Cluster, _: &str) -> Result<Vec<String>> {
    sorted(
        [vec!["root".into()], cluster.config()?.administrators, with_level(cluster, AdminLevel::Administrator)?]
            .concat(),
    )
}

fn operators(cluster: &Cluster, _: &str) -> Result<Vec<String>> {
    with_level(cluster, AdminLevel::Operator)
}

fn controllers(cluster: &Cluster, _: &str) -> Result<Vec<String>> {
    sorted(cluster.status()?.members.iter().map(|member| &member.name))
}
