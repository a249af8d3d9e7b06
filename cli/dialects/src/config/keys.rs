//! Every key of `rota.toml`, with its default and its meaning. The parser and the reference both come from here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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
        administrators: Option<Vec<String>>, "", "user names; root always is one";
        default_memory: Option<DefaultMemory>, "the CPUs' share of the node",
            r#"for jobs that name none, with a scope: `"2G/cpu"`, `"8G/node"`"#;
        nodes: Option<Vec<NodesTable>>, "", "see below";
        partitions: Option<Vec<PartitionTable>>, "", "see below";
        #[serde(alias = "licenses")]
        licences: Option<BTreeMap<String, u64>>, "",
            "a table of names and counts, shared by the whole cluster; `licenses` works too";
        users: Option<BTreeMap<String, EntitlementTable>>, "", "see below";
        accounts: Option<BTreeMap<String, EntitlementTable>>, "", "see below";
        settings: Option<SettingsTable>, "", "see below";
        qsub: Option<QsubTable>, "", "see below";
    }
    NodesTable, "`[[nodes]]`",
    "A cluster may have up to 100,000 nodes, and a node 16,384 CPUs and 1,024 GPUs." {
        names: Hosts, "", "a host list";
        cpus: Option<u32>, "what the agent detects", "a node that has fewer is drained";
        memory: Option<Size>, "what the agent detects, less some for the system", "a node that has less is drained";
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
        schedule_memory: Option<bool>, "`true`",
            "with `false`, memory is neither reserved nor limited, and a request only keeps a job off smaller nodes";
    }
    EntitlementTable, "`[users.NAME]` and `[accounts.NAME]`",
    r#"`"*"` stands for each one that is not named. See [the policy](policy.md)."# {
        shares: Option<u32>, "1", "the weight in fair-share";
        max_jobs: Option<u64>, "none", "what may run at once";
        max_cpus: Option<u64>, "none", "what may run at once";
        max_gpus: Option<u64>, "none", "what may run at once";
        members: Option<Vec<String>>, "everyone", "of an account: who may charge it; with `[]`, nobody";
    }
    SettingsTable, "`[settings]`", "" {
        node_timeout: Option<Time>, r#"`"5m"`"#, "how long a silent node keeps its jobs";
        kill_wait: Option<Time>, r#"`"30s"`"#, "from SIGTERM to SIGKILL";
        requeue: Option<bool>, "`false`",
            "a batch job runs again after its node has failed, unless it says `--no-requeue`";
        history: Option<Time>, r#"`"400d"`"#, "how long jobs that have ended are kept";
        fair_share_half_life: Option<Time>, r#"`"7d"`"#, "how fast past use is forgotten";
        backfill_reservations: Option<u64>, "2", "how many blocked jobs that want the same nodes get a reservation";
        max_jobs: Option<u64>, "10,000,000", "unfinished jobs";
        max_array_tasks: Option<u64>, "10,000,000", "tasks in one array";
        max_script: Option<Size>, r#"`"4M"`"#, r#"up to `"16M"`"#;
        max_processes: Option<u64>, "65,536", "for a job on one node, where there are cgroups";
        snapshot_entries: Option<u64>, "100,000", "log entries between two snapshots";
        certificate_lifetime: Option<Time>, r#"`"365d"`"#,
            "hosts [renew](security.md#certificates) after a quarter of it";
        keep_unsatisfiable_jobs: Option<bool>, "`false`", "a job whose dependency can never be met stays queued";
        mail_program: Option<String>, "none", "run by the leader as `PROGRAM -s SUBJECT ADDRESS`, without a shell";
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
