//! `rota.toml`: its way to and from a `Config`.

use std::collections::BTreeMap;

use anyhow::{Error, Result, ensure};
use rota_model::policy::{Access, PartitionPolicy};
use rota_model::{
    Bytes, Config, Network, NodeGroup, ParallelEnvironment, Partition, PartitionState, Qsub, Settings, SiteResource,
    SlotRule, Switch,
};

use super::directory_tables::DirectoryTables;
use super::keys::*;
use super::limit_tables::LimitsTable;
use super::values::*;
use super::{DEFAULT_NAME, parse_toml, require_content};

const ALL_NODES: &str = "ALL";

pub fn from_toml(file: &[u8]) -> Result<Config> {
    require_content(file)?;
    let config = Config::try_from(parse_toml::<File>(file)?)?;
    for (name, environment) in &config.qsub.environments {
        let is_fixed = environment.rule == SlotRule::Fixed;
        let problem = "slots_per_host goes with the rule \"fixed\", and must be at least 1";
        ensure!(is_fixed == (environment.slots_per_host > 0), "qsub.environments.{name}: {problem}");
    }
    config.validate().map_err(Error::msg)?;
    Ok(config)
}

pub fn to_toml(config: &Config) -> String {
    toml::to_string(&File::from(config.clone())).expect("every key is text, and every value has a TOML form")
}

/// Leaves a default out of the file.
pub(super) fn stated<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn each<A, B: From<A>>(map: BTreeMap<String, A>) -> BTreeMap<String, B> {
    map.into_iter().map(|(name, value)| (name, value.into())).collect()
}

/// Both directions of a table, side by side.
macro_rules! conversions {
    ($table:ident <=> $message:ident: |$read_from:ident| $read:expr, |$write_from:ident| $write:expr $(,)?) => {
        impl From<$table> for $message {
            fn from($read_from: $table) -> Self {
                $read
            }
        }

        impl From<$message> for $table {
            fn from($write_from: $message) -> Self {
                $write
            }
        }
    };
}
pub(super) use conversions;

impl TryFrom<File> for Config {
    type Error = Error;

    fn try_from(file: File) -> Result<Self> {
        let (accounts, users) = (file.accounts.unwrap_or_default(), file.users.unwrap_or_default());
        Ok(Self {
            name: file.name.unwrap_or_else(|| DEFAULT_NAME.into()),
            administrators: file.administrators.unwrap_or_default(),
            default_memory: file.default_memory.map(|it| it.0),
            nodes: file.nodes.into_iter().flatten().map(Into::into).collect(),
            partitions: file.partitions.into_iter().flatten().map(Into::into).collect(),
            network: file.network.map(Into::into).unwrap_or_default(),
            licences: file.licences.unwrap_or_default(),
            directory: DirectoryTables { accounts, users, qos: file.qos.unwrap_or_default() }.read()?,
            policy: file.policy.map(Into::into).unwrap_or_default(),
            settings: file.settings.map(Into::into).unwrap_or_default(),
            qsub: file.qsub.map(Into::into).unwrap_or_default(),
            power: file.power.map(Into::into).unwrap_or_default(),
        })
    }
}

impl From<Config> for File {
    fn from(config: Config) -> Self {
        let DirectoryTables { accounts, users, qos } = DirectoryTables::of(&config.directory);
        Self {
            name: Some(config.name),
            administrators: stated(config.administrators),
            default_memory: config.default_memory.map(DefaultMemory),
            nodes: stated(config.nodes).map(|groups| groups.into_iter().map(Into::into).collect()),
            partitions: stated(config.partitions).map(|all| all.into_iter().map(Into::into).collect()),
            network: stated(config.network).map(Into::into),
            licences: stated(config.licences),
            policy: stated(config.policy).map(Into::into),
            qos: (!qos.is_empty()).then_some(qos),
            accounts: (!accounts.is_empty()).then_some(accounts),
            users: (!users.is_empty()).then_some(users),
            settings: stated(config.settings).map(Into::into),
            qsub: stated(config.qsub).map(Into::into),
            power: stated(config.power).map(Into::into),
        }
    }
}

conversions!(NodesTable <=> NodeGroup:
    |table| Self {
        names: table.names.0,
        cpus: table.cpus.unwrap_or(0),
        sockets: table.sockets.unwrap_or(0),
        threads_per_core: table.threads_per_core.unwrap_or(0),
        system_cores: table.system_cores.unwrap_or(0),
        system_cpus: table.system_cpus.map(|it| it.0).unwrap_or_default(),
        memory: table.memory.map_or(Bytes(0), |it| it.0),
        tmp_disk: table.tmp_disk.map_or(Bytes(0), |it| it.0),
        weight: table.weight,
        features: table.features.unwrap_or_default(),
        gpus: table.gpus.map(|it| it.0).unwrap_or_default(),
        counters: table.counters.unwrap_or_default(),
        drain: table.drain.and_then(stated),
    },
    |group| Self {
        names: Hosts(group.names),
        cpus: stated(group.cpus),
        sockets: stated(group.sockets),
        threads_per_core: stated(group.threads_per_core),
        system_cores: stated(group.system_cores),
        system_cpus: stated(group.system_cpus).map(Numbers),
        memory: stated(group.memory).map(Size),
        tmp_disk: stated(group.tmp_disk).map(Size),
        weight: group.weight,
        features: stated(group.features),
        gpus: stated(group.gpus).map(Gpus),
        counters: stated(group.counters),
        drain: group.drain,
    },
);

conversions!(NetworkTable <=> Network:
    |table| Self {
        switches: table.switches.into_iter().flatten().map(Into::into).collect(),
        block_size: table.block_size.unwrap_or(0),
        max_wait: table.max_wait.map(|it| it.0),
    },
    |network| Self {
        block_size: stated(network.block_size),
        max_wait: network.max_wait.map(Time),
        switches: stated(network.switches).map(|all| all.into_iter().map(Into::into).collect()),
    },
);

conversions!(SwitchTable <=> Switch:
    |table| Self {
        name: table.name,
        nodes: table.nodes.map(|it| it.0).unwrap_or_default(),
        switches: table.switches.map(|it| it.0).unwrap_or_default(),
    },
    |switch| Self { name: switch.name, nodes: stated(switch.nodes).map(Hosts), switches: stated(switch.switches).map(Hosts) },
);

conversions!(PartitionTable <=> Partition:
    |table| {
        let all_nodes = matches!(&table.nodes.0[..], [only] if only.eq_ignore_ascii_case(ALL_NODES));
        Self {
            name: table.name.into(),
            nodes: if all_nodes { Vec::new() } else { table.nodes.0 },
            all_nodes,
            is_default: table.default.unwrap_or(false),
            state: table.state.map_or(PartitionState::Up, |it| it.0),
            default_time: table.default_time.and_then(|it| stated(it.0)),
            max_time: table.max_time.and_then(|it| stated(it.0)),
            max_nodes: table.max_nodes.unwrap_or(0),
            default_memory: table.default_memory.map(|it| it.0),
            exclusive: table.exclusive.unwrap_or(false),
            ignores_memory: table.schedule_memory == Some(false),
            policy: PartitionPolicy {
                tier: table.tier,
                priority: table.priority,
                users: access(table.allow_users, table.deny_users),
                accounts: access(table.allow_accounts, table.deny_accounts),
                qos: access(table.allow_qos, table.deny_qos),
                limits_from: table.qos.and_then(stated),
                limits: table.limits.map(|it| it.0).unwrap_or_default(),
                is_hidden: table.hidden.unwrap_or(false),
                min_nodes: table.min_nodes.unwrap_or(0),
                max_memory: table.max_memory.map(|it| it.0),
                cpus_per_gpu: table.cpus_per_gpu.unwrap_or(0),
                memory_per_gpu: table.memory_per_gpu.map_or(Bytes(0), |it| it.0),
                billing: table.billing.map(|it| it.0),
                preemption: table.preemption.map(Into::into).unwrap_or_default(),
                oversubscription: table.oversubscribe.map(|it| it.0),
                whole_sockets: table.whole_sockets.unwrap_or(false),
                exclusive_user: table.exclusive_user.unwrap_or(false),
            },
        }
    },
    |partition| Self {
        state: stated(partition.state).map(StateWord),
        name: partition.name.to_string(),
        nodes: Hosts(if partition.all_nodes { vec![ALL_NODES.into()] } else { partition.nodes }),
        default: stated(partition.is_default),
        default_time: partition.default_time.map(TimeLimit),
        max_time: partition.max_time.map(TimeLimit),
        max_nodes: stated(partition.max_nodes),
        default_memory: partition.default_memory.map(DefaultMemory),
        exclusive: stated(partition.exclusive),
        exclusive_user: stated(partition.policy.exclusive_user),
        whole_sockets: stated(partition.policy.whole_sockets),
        schedule_memory: partition.ignores_memory.then_some(false),
        min_nodes: stated(partition.policy.min_nodes),
        max_memory: partition.policy.max_memory.map(DefaultMemory),
        cpus_per_gpu: stated(partition.policy.cpus_per_gpu),
        memory_per_gpu: stated(partition.policy.memory_per_gpu).map(Size),
        hidden: stated(partition.policy.is_hidden),
        tier: partition.policy.tier,
        priority: partition.policy.priority,
        allow_users: partition.policy.users.is_restricted.then_some(partition.policy.users.allowed),
        deny_users: stated(partition.policy.users.denied),
        allow_accounts: partition.policy.accounts.is_restricted.then_some(partition.policy.accounts.allowed),
        deny_accounts: stated(partition.policy.accounts.denied),
        allow_qos: partition.policy.qos.is_restricted.then_some(partition.policy.qos.allowed),
        deny_qos: stated(partition.policy.qos.denied),
        qos: partition.policy.limits_from,
        billing: partition.policy.billing.map(BillingText),
        oversubscribe: partition.policy.oversubscription.map(OversubscribeWord),
        preemption: stated(partition.policy.preemption).map(Into::into),
        limits: stated(partition.policy.limits).map(LimitsTable),
    },
);

/// No list allows all, and an empty one allows none.
fn access(allowed: Option<Vec<String>>, denied: Option<Vec<String>>) -> Access {
    Access {
        is_restricted: allowed.is_some(),
        allowed: allowed.unwrap_or_default(),
        denied: denied.unwrap_or_default(),
    }
}

conversions!(SettingsTable <=> Settings:
    |table| Self {
        node_timeout: table.node_timeout.map(|it| it.0),
        kill_wait: table.kill_wait.map(|it| it.0),
        requeue: table.requeue,
        mpi: table.mpi.map(|it| it.0).unwrap_or_default(),
        history: table.history.map(|it| it.0),
        fair_share_half_life: table.fair_share_half_life.map(|it| it.0),
        backfill_reservations: table.backfill_reservations,
        max_jobs: table.max_jobs,
        max_array_tasks: table.max_array_tasks,
        max_script: table.max_script.map(|it| it.0),
        max_processes: table.max_processes,
        snapshot_entries: table.snapshot_entries,
        certificate_lifetime: table.certificate_lifetime.map(|it| it.0),
        keep_unsatisfiable_jobs: table.keep_unsatisfiable_jobs.unwrap_or(false),
        mail_program: table.mail_program.and_then(stated),
        container_runtime: table.container_runtime.and_then(stated),
    },
    |settings| Self {
        node_timeout: settings.node_timeout.map(Time),
        kill_wait: settings.kill_wait.map(Time),
        requeue: settings.requeue,
        mpi: stated(settings.mpi).map(MpiWord),
        history: settings.history.map(Time),
        fair_share_half_life: settings.fair_share_half_life.map(Time),
        backfill_reservations: settings.backfill_reservations,
        max_jobs: settings.max_jobs,
        max_array_tasks: settings.max_array_tasks,
        max_script: settings.max_script.map(Size),
        max_processes: settings.max_processes,
        snapshot_entries: settings.snapshot_entries,
        certificate_lifetime: settings.certificate_lifetime.map(Time),
        keep_unsatisfiable_jobs: stated(settings.keep_unsatisfiable_jobs),
        mail_program: settings.mail_program,
        container_runtime: settings.container_runtime,
    },
);

conversions!(QsubTable <=> Qsub:
    |table| Self {
        dialect: table.dialect.map(|it| it.0),
        environments: each(table.environments.unwrap_or_default()),
        resources: each(table.resources.unwrap_or_default()),
    },
    |qsub| Self {
        dialect: qsub.dialect.map(DialectWord),
        environments: stated(qsub.environments).map(each),
        resources: stated(qsub.resources).map(each),
    },
);

conversions!(EnvironmentTable <=> ParallelEnvironment:
    |table| Self {
        rule: table.rule.0,
        slots_per_host: table.slots_per_host.unwrap_or(0),
        scopes: table.scopes.into_iter().flatten().map(|(name, scope)| (name, scope.0)).collect(),
    },
    |environment| Self {
        rule: RuleWord(environment.rule),
        slots_per_host: stated(environment.slots_per_host),
        scopes: stated(environment.scopes)
            .map(|scopes| scopes.into_iter().map(|(name, scope)| (name, ScopeWord(scope))).collect()),
    },
);

conversions!(ResourceTable <=> SiteResource:
    |table| Self { means: table.means.unwrap_or_default(), scope: table.scope.map(|it| it.0) },
    |resource| Self { scope: resource.scope.map(ScopeWord), means: stated(resource.means) },
);
