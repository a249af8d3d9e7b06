//! Both configuration formats, as administrators write and save them.

use anyhow::bail;
use proptest::prelude::*;
use rota_model::{Bytes, NodeGroup, PartitionState, Seconds};

use super::*;

const SAMPLE: &str = include_str!("../../../../examples/rota.toml");

const SLURM_CONF: &str = r#"
ClusterName=lab # a comment
SlurmctldHost=head
Licenses=solver:2,viewer
DefMemPerCPU = 500
NodeName=DEFAULT RealMemory=8000 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2
nodename=n[1-2] Features="intel,ssd" Weight=1
Include gpus.conf
NodeSet=fast Feature=ssd
PartitionName=DEFAULT MaxTime=1-0
PartitionName=main Nodes=ALL \
    Default=YES
PartitionName=short Nodes=fast,g1 MaxTime=60 DefaultTime=10 State=DOWN
"#;

fn import(file: impl AsRef<[u8]>) -> Result<Imported> {
    import_with(file, &[])
}

fn import_with(file: impl AsRef<[u8]>, dumps: &[&str]) -> Result<Imported> {
    let named = |name: &str, text: &str| NamedFile { name: name.into(), content: text.into() };
    let dumps: Vec<_> = dumps.iter().map(|text| named("dump", text)).collect();
    from_slurm_conf(file.as_ref(), &dumps, &mut |path| match path {
        "gpus.conf" => Ok(vec![named(path, "NodeName=g1 CPUs=6 Gres=gpu:a100:2(S:0,1),gpu:t4,scratch:1K Port=1")]),
        "loop.conf" => Ok(vec![named(path, "Include loop.conf")]),
        _ => bail!("no such file"),
    })
}

fn as_saved_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn toml_survives_a_round_trip() {
    let config = from_toml(SAMPLE.as_bytes()).unwrap();
    assert_eq!((config.nodes[1].gpus.len(), config.partitions[0].max_time), (4, Some(Seconds::days(7))));
    assert_eq!(from_toml(to_toml(&config).as_bytes()).unwrap(), config);
}

#[test]
fn files_saved_on_windows_read_the_same() {
    assert_eq!(from_toml(as_saved_on_windows(SAMPLE).as_bytes()).unwrap(), from_toml(SAMPLE.as_bytes()).unwrap());
    assert_eq!(import(as_saved_on_windows(SLURM_CONF)).unwrap().config, import(SLURM_CONF).unwrap().config);
}

#[test]
fn a_mistake_in_toml_is_named_with_its_line() {
    let error = |text: &str| format!("{:#}", from_toml(text.as_bytes()).unwrap_err());
    assert!(error("[[nodes]]\nnames = 'n1'\ncpu = 4").starts_with("line 3 (cpu = 4): unknown field `cpu`"));
    assert!(error("[[nodes]]\nnames = 'n1'\nmemory = 64").starts_with("line 3 (memory = 64): 64 needs a unit"));
    assert_eq!(error("[[partitions]]\nname = 'p'\nnodes = 'n1'"), "partition p: there is no node \"n1\"");
}

#[test]
fn a_slurm_conf_is_imported() {
    let imported = import(SLURM_CONF).unwrap();
    let harmless: Vec<_> = imported.harmless().map(Omission::to_string).collect();
    assert_eq!(harmless, ["line 3: SlurmctldHost", "gpus.conf, line 1: Port"]);
    insta::assert_snapshot!(to_toml(&imported.config));
}

/// The partitions that `lines` close, on a node of 4 CPUs and 8000M.
fn closed(lines: &str) -> String {
    let imported =
        import(format!("NodeName=n1 CPUs=4 RealMemory=8000\nPartitionName=DEFAULT Nodes=n1\n{lines}")).unwrap();
    let inactive = imported.config.partitions.iter().filter(|it| it.state == PartitionState::Inactive);
    assert!(inactive.map(|it| it.name.as_str()).eq(imported.closed.iter().map(|it| &it.0)));
    imported.closed.iter().map(|(name, rules)| format!("{name}:{}", rules.join(" "))).collect::<Vec<_>>().join("; ")
}

#[test]
fn a_rule_that_rota_cannot_enforce_closes_its_partition() {
    let restricting = "AllocNodes=head ReqResv=yes ExclusiveTopo=YES MaxCPUsPerSocket=3 MaxCPUsPerNode=0 MaxTime=0 \
        MaxTime=0:00 MaxNodes=0 AllowGroup=lab";
    for rule in restricting.split(' ') {
        assert_eq!(closed(&format!("PartitionName=a\nPartitionName=b {rule}")), format!("b:{rule}"));
    }
    let open = "AllowGroups=ALL AllowAccounts=all AllocNodes=ALL DenyQos= RootOnly=NO MinNodes=1 MaxCPUsPerNode=4 \
        MaxMemPerNode=8000 MaxMemPerCPU=0 MaxTime=INFINITE MaxNodes=UNLIMITED PriorityTier=2 Hidden=YES PreemptMode=REQUEUE";
    for rule in open.split(' ') {
        assert_eq!(closed(&format!("PartitionName=a {rule}")), "", "{rule}");
    }
    assert_eq!(
        closed("PartitionName=DEFAULT ReqResv=YES\nPartitionName=a\nPartitionName=b ReqResv=NO"),
        "a:ReqResv=YES"
    );
    let limited =
        "NodeName=n2 CPUs=4\nPartitionName=DEFAULT MaxCPUsPerNode=3\nPartitionName=a\nPartitionName=b Nodes=ALL";
    assert_eq!(closed(limited), "b:MaxCPUsPerNode=3");
}

#[test]
fn a_rule_of_the_cluster_closes_each_partition() {
    let with = |line: &str| closed(&format!("PartitionName=a\nPartitionName=b\n{line}"));
    for rule in ["AccountingStorageEnforce=limits,wckeys", "JobSubmitPlugins=lua", "MCSPlugin=mcs/group"] {
        assert_eq!(with(rule), format!("a:{rule}; b:{rule}"));
    }
    assert_eq!(with("AccountingStorageEnforce=safe,qos\nJobSubmitPlugins=all_partitions\nMaxMemPerCPU=0"), "");
}

const POLICY: &str = r#"AccountingStorageEnforce=associations,limits,qos
PrivateData=jobs,user,cloud
PriorityWeightAge=100 PriorityWeightFairshare=1000 PriorityWeightTRES=CPU=5,GRES/gpu=9,GRES/fpga=2
PriorityDecayHalfLife=14-0 PriorityMaxAge=2-0 PriorityUsageResetPeriod=MONTHLY PriorityFlags=MAX_TRES,NO_FAIR_TREE
PreemptType=preempt/partition_prio PreemptMode=SUSPEND,GANG PreemptExemptTime=0:30
MaxMemPerCPU=2000 DefCpuPerGPU=2 DefMemPerGPU=4G DisableRootJobs=YES
Prolog=/etc/slurm/prolog.d/* TaskProlog=/bin/task HealthCheckInterval=60 AccountingStoragePass=secret
NodeName=n[1-2] CPUs=8 Gres=gpu:2,bandwidth:lustre:no_consume:4
NodeSet=every Nodes=ALL
PartitionName=lab Nodes=every AllowGroups=lab,staff AllowAccounts=Physics DenyQos=low Priority=5 PriorityTier=9 QOS=part
PartitionName=spot Nodes=n1 Hidden=YES PreemptMode=CANCEL GraceTime=10 MinNodes=1 MaxCPUsPerNode=6 OverSubscribe=YES \
    DefCpuPerGPU=0 DisableRootJobs=NO RootOnly=YES MaxMemPerNode=8G TRESBillingWeights="CPU=2,Mem=0.5G,BB/x=1"
"#;

fn report(imported: &Imported) -> String {
    let lines = imported.grave().chain(imported.harmless()).map(|it| format!("# {it}\n"));
    lines.chain(imported.hooks.scripts().map(|it| it.1)).collect::<String>() + &to_toml(&imported.config)
}

#[test]
fn a_sites_policy_is_imported() {
    let imported = import(POLICY).unwrap();
    assert_eq!(from_toml(to_toml(&imported.config).as_bytes()).unwrap(), imported.config);
    insta::assert_snapshot!(report(&imported));
}

#[test]
fn budgets_fade_unless_the_half_life_is_0() {
    let read = |line| import(format!("AccountingStorageEnforce=limits\n{line}")).unwrap().config;
    assert!(read("").policy.budgets_fade);
    let lasting = read("PriorityDecayHalfLife=0");
    assert_eq!(
        (lasting.policy.budgets_fade, lasting.settings.fair_share_half_life),
        (false, Some(Seconds::days(3650)))
    );
}

#[test]
fn a_qos_whose_limits_no_dump_has_starts_no_job() {
    let dump = "Cluster - 'c':QOS='normal'\nAccount - 'lab':QOS='+high':GrpTRES=gres/fpga=1\nParent - 'lab'\n\
                User - 'ada':DefaultAccount='lab':Partition='gone'\nUser - 'bo'";
    let imported = import_with("NodeName=n1", &[dump, "Name|MaxWall\nnormal|01:00:00"]).unwrap();
    insta::assert_snapshot!(report(&imported));
}

#[test]
fn only_a_comment_may_be_in_another_encoding() {
    assert_eq!(import(b"# caf\xe9\nNodeName=n1 # \x95\x5c\n").unwrap().config, import("NodeName=n1").unwrap().config);
    assert!(import(b"\nNodeName=n1 Features=caf\xe9").err().unwrap().to_string().starts_with("line 2 is not UTF-8"));
}

#[test]
fn of_two_keys_for_one_thing_slurms_choice_counts() {
    let node = |keys: &str| import(format!("NodeName=n1 {keys}")).unwrap().config.nodes.remove(0);
    let sixteen = "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2";
    for (keys, cpus) in [
        ("CPUs=96 Procs=48", 96),
        ("Procs=48 CPUs=96", 96),
        ("Sockets=2 SocketsPerBoard=4 CoresPerSocket=2", 8),
        ("Boards=2 Sockets=2 CoresPerSocket=4", 8),
        (&format!("{sixteen} CoreSpecCount=2"), 12),
        (&format!("{sixteen} CPUs=8 CoreSpecCount=2"), 6),
        (&format!("{sixteen} CpuSpecList=0-2"), 12),
    ] {
        assert_eq!(node(keys).cpus, cpus, "{keys}");
    }
    assert_eq!(node("Feature=a Features=b").features, ["a"]);
    assert_eq!(node("RealMemory=8000 MemSpecLimit=1000").memory, Bytes(7000 << 20));
    let config = import("DefMemPerNode=700\nDefMemPerCPU=300\nLicenses=a:2,a:3").unwrap().config;
    assert_eq!((config.default_memory.unwrap().amount, config.licences["a"]), (700 << 20, 5));
}

#[test]
fn jobs_are_requeued_unless_the_site_says_otherwise() {
    let requeues = |line| import(format!("NodeName=n1\n{line}")).unwrap().config.settings.requeue == Some(true);
    assert_eq!(["", "JobRequeue=1", "JobRequeue=0"].map(requeues), [true, true, false]);
}

#[test]
fn nodes_that_are_out_of_service_stay_so() {
    let lines = "NodeName=a State=UNKNOWN\nNodeName=b State=drain Reason=\"new disk\"\nNodeName=c State=FUTURE\n\
                 DownNodes=d2 Reason=fan\nNodeName=d[1-2]";
    let groups = import(lines).unwrap().config.nodes;
    let drain = |group: &NodeGroup| format!("{}:{}", group.names.join(","), group.drain.as_deref().unwrap_or(""));
    let drains: Vec<_> = groups.iter().map(drain).collect();
    assert_eq!(drains, ["a:", "b:new disk", "c:FUTURE in slurm.conf", "d1:", "d2:fan"]);
    assert!(import("NodeName=a\nDownNodes=b").is_err());
}

#[test]
fn how_a_site_allocates_nodes_and_memory_is_kept() {
    let read = |line: &str, keys: &str| {
        let config =
            import(format!("NodeName=n1 RealMemory=8\nPartitionName=p Nodes=n1 {keys}\n{line}")).unwrap().config;
        assert_eq!(from_toml(to_toml(&config).as_bytes()).unwrap(), config);
        let partition = &config.partitions[0];
        (partition.exclusive, partition.ignores_memory, partition.default_memory.as_ref().map(|it| it.amount >> 20))
    };
    assert_eq!(read("", ""), (false, false, None));
    assert_eq!(read("SelectTypeParameters=CR_ONE_TASK_PER_CORE,CR_Core", ""), (false, true, None));
    assert_eq!(read("SelectTypeParameters=CR_Core_Memory", ""), (false, false, Some(8)));
    assert_eq!(read("SelectTypeParameters=CR_Core_Memory", "SelectTypeParameters=CR_Core"), (false, true, None));
    assert_eq!(read("SelectType=select/cons_tres", ""), (false, false, Some(8)));
    assert_eq!(read("SelectType=select/linear", ""), (true, true, None));
    assert_eq!(read("", "OverSubscribe=EXCLUSIVE"), (true, false, None));
}

#[test]
fn a_mistake_in_a_slurm_conf_is_named_with_its_line() {
    let error = |text| format!("{:#}", import(text).err().unwrap());
    assert_eq!(error("\nNodeName=n1 CPUs=four"), "line 2: CPUs: \"four\" is not a whole number");
    assert_eq!(error("\n\nKillWait=soon"), "line 3: KillWait: \"soon\" is not a whole number");
    assert_eq!(error("Include gone.conf"), "line 1: gone.conf: no such file");
    assert!(error("Include loop.conf").ends_with("more than 256 files are included"));
}

proptest! {
    #![proptest_config(rota_model::seeded!())]

    #[test]
    fn whatever_is_imported_can_be_written(
        text in r#"((NodeName=n|PartitionName=p)[12]( (CPUs|Gres|Nodes|MaxTime|Sockets|State|CpuSpecList|AllowGroups|DenyQos|Priority|OverSubscribe|MaxCPUsPerNode|GraceTime)=(gpu|yes|ALL|[n12:,"é\\\[\]-]){0,3}){0,2}\n){0,3}"#
    ) {
        if let Ok(Imported { config, .. }) = import(text) {
            prop_assert_eq!(from_toml(to_toml(&config).as_bytes()).unwrap(), config);
        }
    }
}

#[test]
fn old_line_ends_are_read_and_an_empty_file_is_refused() {
    let import = |file: &str| import(file).map(|imported| imported.config);
    assert_eq!(import("# nodes\rNodeName=n1\r").unwrap(), import("NodeName=n1\n").unwrap());
    assert!(import("# nothing\n").is_err() && from_toml(b"\n").is_err());
}

#[test]
fn a_topology_conf_gives_a_tree_or_blocks() {
    let import = |plugin: &str, topology: &str| {
        let conf = format!("TopologyPlugin=topology/{plugin}\nNodeName=n[1-7] CPUs=1\nPartitionName=p Nodes=ALL");
        let file = |name: &str| Ok(vec![NamedFile { name: name.into(), content: topology.into() }]);
        let imported = from_slurm_conf(conf.as_bytes(), &[], &mut { file }).map_err(|error| format!("{error:#}"))?;
        let switch =
            |it: &rota_model::Switch| format!("{}={}", it.name, [&it.nodes[..], &it.switches].concat().join(","));
        let switches: Vec<_> = imported.config.network.switches.iter().map(switch).collect();
        Ok::<_, String>((switches.join(" "), imported.grave().map(Omission::to_string).collect::<String>()))
    };
    let tree = "\u{feff}# core\r\nswitchname=a nodes=n[1-3],login\r\nSwitchName=gone Nodes=io\r\nSwitchName=top Switches=a,gone";
    let (switches, warning) = import("tree", tree).unwrap();
    assert_eq!(switches, "a=n1,n2,n3 top=a");
    assert!(warning.contains("has no switch for n[4-7]"), "{warning}");
    let blocks = "BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[3-4]\nBlockName=c Nodes=n[5-7]\nBlockSizes=2,4";
    assert_eq!(import("block", blocks).unwrap().0, "a=n1,n2 b=n3,n4 c=n5,n6,n7 blocks-of-2.0=a,b blocks-of-3.0=a,b,c");
    assert!(import("tree", "SwitchName=a Switches=b\nSwitchName=b Switches=a").unwrap_err().contains("form a loop"));
}
