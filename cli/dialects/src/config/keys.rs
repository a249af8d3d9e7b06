//! Every key of `rota.toml`, with its default and its meaning. The parser and the reference both come from here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::limit_tables::LimitsTable;
use super::values::*;

macro_rules! tables {
    ($($table:ident, $heading:literal, $remark:literal {
        $($(#[$serde:meta])* $key:ident: $kind:ty, $default:literal, $meaning:literal;)+
    })+) => {
        $(
            #[derive(Serialize, Deserialize)]
            #[serde(deny_unknown_fields)]
            pub(super) struct $table {
                $($(#[$serde])* pub $key: $kind,)+
            }
        )+

        /// The heading and the text of each table's section.
        pub const REFERENCE: &[(&str, &str)] = &[$((
            $heading,
            concat!(
                "| key | default | meaning |\n|---|---|---|\n",
                $("| `", stringify!($key), "` | ", $default, " | ", $meaning, " |\n",)+
                "\n",
                $remark
            ),
        )),+];
    };
}

tables! {
    File, "The cluster", "" {
        name: Option<String>, r#"`"rota"`"#, "also the server in PBS's job ids";
        administrators: Option<Vec<String>>, "", "users and `@groups`; root always is one";
        default_memory: Option<DefaultMemory>, "the CPUs' share of the node",
            r#"for jobs that name none, with a scope: `"2G/cpu"`, `"8G/node"`"#;
        nodes: Option<Vec<NodesTable>>, "", "see below";
        partitions: Option<Vec<PartitionTable>>, "", "see below";
        network: Option<NetworkTable>, "", "see below";
        #[serde(alias = "licenses")]
        licences: Option<BTreeMap<String, u64>>, "",
            "a table of names and counts, shared by the whole cluster; `licenses` works too";
        policy: Option<PolicyTable>, "", "see below";
        qos: Option<BTreeMap<String, QosTable>>, "", "see below";
        accounts: Option<BTreeMap<String, AccountTable>>, "", "see below";
        users: Option<BTreeMap<String, UserTable>>, "", "see below";
        settings: Option<SettingsTable>, "", "see below";
        power: Option<PowerTable>, "", "see below";
        qsub: Option<QsubTable>, "", "see below";
    }
    NodesTable, "`[[nodes]]`",
    "A cluster may have up to 100,000 nodes, and a node 16,384 CPUs and 1,024 GPUs." {
        names: Hosts, "", "a host list";
        cpus: Option<u32>, "what the agent detects", "for jobs; a node that has fewer is drained";
        sockets: Option<u32>, "what the agent detects", "for `rota local` and `rota replay`, which detect none";
        threads_per_core: Option<u32>, "what the agent detects", "see [Cores](hardware.md#cores)";
        system_cores: Option<u32>, "0", "so many cores go to no job: the last of each socket in turn";
        system_cpus: Option<Numbers>, "", r#"nor do the cores of these CPUs, as in `"0,32"`"#;
        memory: Option<Size>, "what the agent detects, less some for the system", "a node that has less is drained";
        tmp_disk: Option<Size>, "what the agent detects", "for `--tmp`";
        weight: Option<u32>, "1", "lighter nodes are filled first";
        features: Option<Vec<String>>, "", "a list of words, which jobs may require";
        gpus: Option<Gpus>, "", r#"`2`, `"a100:4"` or `"a100:2,t4:1"`"#;
        counters: Option<BTreeMap<String, u64>>, "",
            "a table of names and amounts that jobs consume: `{ scratch = 800 }`";
        drain: Option<String>, "",
            "a reason: the nodes are drained when this key is added or changed, until `rota resume`";
    }
    PartitionTable, "`[[partitions]]`", "Partitions may share nodes." {
        name: String, "", "";
        nodes: Hosts, "", r#"a host list, or `"ALL"`"#;
        default: Option<bool>, "`false`", "takes the jobs that name no partition; a sole partition does anyway";
        state: Option<StateWord>, r#"`"up"`"#,
            r#"`"down"` starts no jobs, `"drain"` accepts none, and `"inactive"` does neither"#;
        default_time: Option<TimeLimit>, "`max_time`", "for jobs that name no limit";
        max_time: Option<TimeLimit>, "none", "longer jobs are refused";
        max_nodes: Option<u32>, "none", "for one job";
        default_memory: Option<DefaultMemory>, "the cluster's", "";
        exclusive: Option<bool>, "`false`", "every job takes whole nodes";
        exclusive_user: Option<bool>, "`false`", "every job shares its nodes only with its owner's";
        whole_sockets: Option<bool>, "`false`", "every job takes whole sockets, in place of whole cores";
        schedule_memory: Option<bool>, "`true`",
            "with `false`, memory is neither reserved nor limited, and a request only keeps a job off smaller nodes";
        min_nodes: Option<u32>, "1", "for one job";
        max_memory: Option<DefaultMemory>, "the cluster's",
            r#"above `"4G/cpu"` a job gets more CPUs, and above `"64G/node"` it is refused"#;
        cpus_per_gpu: Option<u32>, "", "for jobs with GPUs that name no CPUs";
        memory_per_gpu: Option<Size>, "", "for jobs with GPUs that name no memory";
        hidden: Option<bool>, "`false`", "it is listed only on request";
        tier: Option<u32>, "1", "the jobs of a higher tier go first, whatever their priority";
        priority: Option<u32>, "1", "for the weight `partition`";
        allow_users: Option<Vec<String>>, "all", "users and `@groups`";
        deny_users: Option<Vec<String>>, "", "";
        allow_accounts: Option<Vec<String>>, "all", "with those below them";
        deny_accounts: Option<Vec<String>>, "", "";
        allow_qos: Option<Vec<String>>, "all", "";
        deny_qos: Option<Vec<String>>, "", "";
        qos: Option<String>, "", "its jobs also count toward the limits of this QOS";
        billing: Option<BillingText>, "the cluster's", "";
        oversubscribe: Option<OversubscribeWord>, "",
            r#"so many of its jobs may [share a CPU](hardware.md#sharing): `"yes:2"` for those that ask, or `"force:2"`"#;
        preemption: Option<PreemptionTable>, "the cluster's", "how its own jobs give way";
        limits: Option<LimitsTable>, "none", "see [Limits](site-policy.md#limits)";
    }
    NetworkTable, "`[network]`", "See [Networks](hardware.md#networks)." {
        block_size: Option<u32>, "", "the leaves are blocks of so many nodes, and a job spans no more than it needs";
        max_wait: Option<Time>, r#"`"5m"`"#, "how long a job may wait for its `--switches`";
        switches: Option<Vec<SwitchTable>>, "", "see below";
    }
    SwitchTable, "`[[network.switches]]`", "A leaf has nodes, and any other switch has switches. There may be 10,000." {
        name: String, "", "";
        nodes: Option<Hosts>, "", "a host list";
        switches: Option<Hosts>, "", "the same, of the switches below it";
    }
    AccountTable, "`[accounts.NAME]`",
    r#"`"*"` gives the values that other accounts do not state, and `root` is the top of the tree. See
[Accounts](site-policy.md#accounts)."# {
        parent: Option<String>, "`root`", "";
        description: Option<String>, "", "";
        organization: Option<String>, "", "";
        members: Option<Vec<String>>, "", "the users and `@groups` who may charge it";
        open: Option<bool>, "`true` if it has no `members` key, no members and no accounts below it",
            "everyone may charge it";
        shares: Option<SharesValue>, "1", r#"the weight in fair-share, or `"parent"` or `"last"`"#;
        priority: Option<u32>, "0", "for the weight `association`";
        qos: Option<Vec<String>>, "those above it", r#"that may be used: `["normal", "high"]`, or `["+high", "-long"]`"#;
        default_qos: Option<String>, "that above it", "";
        max_jobs: Option<u64>, "none", "short for `limits.running.jobs`";
        max_cpus: Option<u64>, "none", "short for `limits.running.cpus`";
        max_gpus: Option<u64>, "none", "short for `limits.running.gpus`";
        limits: Option<LimitsTable>, "none", "see [Limits](site-policy.md#limits)";
    }
    UserTable, "`[users.NAME]`",
    r#"`"@NAME"` is for each user of that Unix group, and `"*"` gives the values that nothing else states."# {
        default_account: Option<String>, "the first that lists them", "";
        role: Option<RoleWord>, r#"`"user"`"#, r#"or `"operator"`, `"administrator"`"#;
        coordinates: Option<Vec<String>>, "", "the accounts that they manage, with all below those";
        shares: Option<SharesValue>, "1", "the weight in fair-share, in each of their accounts";
        priority: Option<u32>, "their account's", "as for an account";
        qos: Option<Vec<String>>, "their account's", "as for an account";
        default_qos: Option<String>, "their account's", "";
        max_jobs: Option<u64>, "none", "as for an account";
        max_cpus: Option<u64>, "none", "as for an account";
        max_gpus: Option<u64>, "none", "as for an account";
        limits: Option<LimitsTable>, "none", "over all of their jobs, in whichever account";
        memberships: Option<Vec<MembershipTable>>, "", "see below";
    }
    MembershipTable, "`[[users.NAME.memberships]]`",
    "This makes the user a member of the account, as `members` does, with values of their own there." {
        account: String, "", "";
        partition: Option<String>, "all", "it holds only in this one";
        shares: Option<SharesValue>, "the user's", "";
        priority: Option<u32>, "the user's", "";
        qos: Option<Vec<String>>, "the user's", "";
        default_qos: Option<String>, "the user's", "";
        limits: Option<LimitsTable>, "none", "over their jobs in this account";
    }
    QosTable, "`[qos.NAME]`", "Once there is any, `normal` exists too. See [QOS](site-policy.md#qos)." {
        description: Option<String>, "", "";
        priority: Option<u32>, "0", "the jobs of a higher one go first";
        usage_factor: Option<f64>, "1", "fair-share and budgets count its jobs so many times";
        flags: Option<Vec<FlagWord>>, "", "see [QOS](site-policy.md#qos)";
        preempts: Option<Vec<String>>, "", r#"the QOS whose jobs give way to its own, with `preempt_by = "qos"`"#;
        preemption: Option<PreemptionTable>, "the cluster's", "how its own jobs give way";
        limits: Option<LimitsTable>, "none", "";
    }
    PolicyTable, "`[policy]`", "See [Site policy](site-policy.md)." {
        require_account: Option<bool>, "`false`", "a user who is in no account cannot submit";
        private: Option<Vec<PrivateWord>>, "", "what users see only if it is [their own](site-policy.md#privacy)";
        billing: Option<BillingText>, "the largest share of a node", r#"weights, as in `"cpu=1,memory=0.25G,gpu=8"`"#;
        bill_largest: Option<bool>, "`false`", "of a job's CPUs, memory and GPUs, only what weighs most is billed";
        budgets_fade: Option<bool>, "`false`", "what is spent of a budget fades as past use does";
        usage_period: Option<PeriodWord>, "none",
            r#"past use is forgotten each `"day"`, `"week"`, `"month"`, `"quarter"` or `"year"`, in UTC"#;
        max_memory: Option<DefaultMemory>, "none", "for the partitions that state none";
        unconsumed: Option<Vec<String>>, "", "counters of nodes that a job may need, and does not use up";
        submit_filter: Option<String>, "none", "a program that may change or refuse each job";
        submit_filter_timeout: Option<Time>, r#"`"5s"`"#, "for its answer about one job";
        preempt_by: Option<PreemptByWord>, r#"`"nothing"`"#, r#"or `"tier"`, `"qos"`"#;
        preemption: Option<PreemptionTable>, "", "for the partitions and QOS that state none";
        weights: Option<WeightsTable>, "the default order", "see below";
    }
    PreemptionTable, "`preemption`", "This table says how the jobs of the cluster, a partition or a QOS give way." {
        mode: Option<PreemptModeWord>, r#"`"off"`"#, r#"or `"requeue"`, `"cancel"`, `"suspend"`"#;
        grace: Option<Time>, r#"`"0s"`"#, "from the warning to the end";
        min_run: Option<Time>, r#"`"0s"`"#, "a job is safe until it has run for so long";
    }
    WeightsTable, "`[policy.weights]`",
    "A job's [priority](site-policy.md#priority) is the sum of each weight times a factor from 0 to 1." {
        age: Option<u32>, "0", "";
        fair_share: Option<u32>, "0", "";
        job_size: Option<u32>, "0", "";
        partition: Option<u32>, "0", "";
        qos: Option<u32>, "0", "";
        association: Option<u32>, "0", "";
        max_age: Option<Time>, r#"`"7d"`"#, "the wait at which the factor of age reaches 1";
        favour_small: Option<bool>, "`false`", "the factor of size falls with the size";
        resources: Option<BTreeMap<String, u32>>, "", "for the job's part of its partition: `{ gpus = 1000 }`";
    }
    SettingsTable, "`[settings]`", "" {
        node_timeout: Option<Time>, r#"`"5m"`"#, "how long a silent node keeps its jobs";
        kill_wait: Option<Time>, r#"`"30s"`"#, "from SIGTERM to SIGKILL";
        requeue: Option<bool>, "`false`",
            "a batch job runs again after its node has failed, unless it says `--no-requeue`";
        mpi: Option<MpiWord>, r#"`"auto"`"#, r#"or `"none"`, `"pmi2"`, `"pmix"`: for [steps](running.md#mpi) without `--mpi`"#;
        container_runtime: Option<String>, "none", r#"such as `"/usr/bin/apptainer"`, on each node: it runs [containers](containers.md)"#;
        history: Option<Time>, r#"`"400d"`"#, "how long jobs that have ended are kept";
        fair_share_half_life: Option<Time>, r#"`"7d"`"#, "how fast past use is forgotten. Unless it is set, it [grows](policy.md#order) where jobs run for days";
        backfill_reservations: Option<u64>, "2", "how many blocked jobs that want the same nodes get a reservation";
        max_jobs: Option<u64>, "10,000,000", "unfinished jobs; the tasks of an array that wait together count as one";
        max_array_tasks: Option<u64>, "10,000,000", "tasks in one array";
        max_script: Option<Size>, r#"`"4M"`"#, r#"up to `"16M"`"#;
        max_processes: Option<u64>, "65,536", "for a job on one node, where there are cgroups";
        snapshot_entries: Option<u64>, "100,000", "log entries between two snapshots";
        certificate_lifetime: Option<Time>, r#"`"365d"`"#,
            "hosts [renew](security.md#certificates) after a quarter of it";
        keep_unsatisfiable_jobs: Option<bool>, "`false`", "a job whose dependency can never be met stays queued";
        mail_program: Option<String>, "none", "run by the leader as `PROGRAM -s SUBJECT ADDRESS`, without a shell";
    }
    PowerTable, "`[power]`", "The leader runs each program as `PROGRAM HOSTLIST`. See [Power](power.md)." {
        stop_program: Option<String>, "none", "switches nodes off";
        start_program: Option<String>, "none", "starts them";
        fail_program: Option<String>, "none", "is told of nodes that did not start";
        reboot_program: Option<String>, "each node's hook `reboot`", "reboots nodes";
        idle_time: Option<Time>, "none", "a node that has had no job for so long is switched off";
        stop_timeout: Option<Time>, r#"`"30s"`"#, "from stopping a node until it may be started again";
        start_timeout: Option<Time>, r#"`"10m"`"#, "a node that takes longer to start or reboot is drained";
        stop_rate: Option<u32>, "60", "nodes a minute; 0 is no limit";
        start_rate: Option<u32>, "300", "the same";
        nodes: Option<Vec<PowerNodesTable>>, "", "see below";
    }
    PowerNodesTable, "`[[power.nodes]]`", "For a node in several of these, the longest time counts." {
        names: Hosts, "", "a host list";
        cloud: Option<bool>, "`false`", "they exist only while they are on, and so begin as switched off";
        always_on: Option<bool>, "`false`", "they are switched off only on request";
        keep_on: Option<u32>, "0", "so many of them that are in service stay on";
        idle_time: Option<Time>, "the cluster's", "";
        stop_timeout: Option<Time>, "the cluster's", "";
        start_timeout: Option<Time>, "the cluster's", "";
    }
    QsubTable, "`[qsub]`",
    "A suffix such as `/job` overrides the environment's scope, which overrides the resource's." {
        dialect: Option<DialectWord>, r#"`"torque"`"#,
            r#"or `"pbspro"`, `"sge"`: for calls that [prove none](requests.md#dialects)"#;
        environments: Option<BTreeMap<String, EnvironmentTable>>, "", "see below";
        resources: Option<BTreeMap<String, ResourceTable>>, "", "see below";
    }
    EnvironmentTable, "`[qsub.environments.NAME]`",
    r#"Unless they are declared, `smp` is `"one_host"` and `mpi` is `"fill_up"`."# {
        rule: RuleWord, "", r#"how `-pe NAME` spreads slots: `"one_host"`, `"fill_up"`, `"round_robin"` or `"fixed"`"#;
        slots_per_host: Option<u32>, "", r#"for `"fixed"`"#;
        scopes: Option<BTreeMap<String, ScopeWord>>, "", r#"usual scopes within it: `{ h_vmem = "job" }`"#;
    }
    ResourceTable, "`[qsub.resources.NAME]`",
    r#"A name can also mean `"flag"` or `"text"`, which is recorded in the job's comment as `NAME=VALUE`, or `"cwd"`, a
flag that starts the job in the directory of its submission."# {
        means: Option<String>, "`NAME`",
            r#"what `-l NAME` stands for: a name that the dialect knows, `"memory"`, `"gpu:TYPE"`, a counter or a licence"#;
        scope: Option<ScopeWord>, "the dialect's", r#"its usual scope: `"job"`, `"node"`, `"task"` or `"cpu"`"#;
    }
}
