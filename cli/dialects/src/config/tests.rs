//! Both configuration formats, as administrators write and save them.

use anyhow::bail;
use proptest::prelude::*;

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

fn import(text: &str) -> Result<Imported> {
    from_slurm_conf(text.as_bytes(), |path| match path {
        "gpus.conf" => Ok(b"NodeName=g1 CPUs=6 Gres=gpu:a100:2(S:0,1),gpu:t4,scratch:1K".into()),
        "loop.conf" => Ok(b"Include loop.conf".into()),
        _ => bail!("no such file"),
    })
}

fn as_saved_on_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn toml_survives_a_round_trip() {
    let config = from_toml(SAMPLE.as_bytes()).unwrap();
    assert_eq!((config.nodes[1].gpus.len(), config.partitions[0].max_time_seconds), (4, 7 * 86_400));
    assert_eq!(from_toml(to_toml(&config).as_bytes()).unwrap(), config);
}

#[test]
fn files_saved_on_windows_read_the_same() {
    assert_eq!(from_toml(as_saved_on_windows(SAMPLE).as_bytes()).unwrap(), from_toml(SAMPLE.as_bytes()).unwrap());
    assert_eq!(import(&as_saved_on_windows(SLURM_CONF)).unwrap().config, import(SLURM_CONF).unwrap().config);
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
    assert_eq!(imported.unused_keys, ["SlurmctldHost", "Weight"]);
    insta::assert_snapshot!(to_toml(&imported.config));
}

#[test]
fn a_mistake_in_a_slurm_conf_is_named_with_its_line() {
    let error = |text| format!("{:#}", import(text).err().unwrap());
    assert_eq!(error("\nNodeName=n1 CPUs=four"), "line 2: CPUs: \"four\" is not a whole number");
    assert_eq!(error("Include gone.conf"), "line 1: gone.conf: no such file");
    assert!(error("Include loop.conf").ends_with("more than 256 files are included"));
}

proptest! {
    #![proptest_config(rota_proto::seeded!())]

    #[test]
    fn whatever_is_imported_can_be_written(
        text in r#"((NodeName=n|PartitionName=p)[12]( (CPUs|Gres|Nodes|MaxTime|Sockets)=(gpu|[n12:,"é\\\[\]-]){0,3}){0,2}\n){0,3}"#
    ) {
        if let Ok(Imported { config, .. }) = import(&text) {
            prop_assert_eq!(from_toml(to_toml(&config).as_bytes()).unwrap(), config);
        }
    }
}

#[test]
fn old_line_ends_are_read_and_an_empty_file_is_refused() {
    let import = |file: &str| from_slurm_conf(file.as_bytes(), |_| Ok(Vec::new())).map(|imported| imported.config);
    assert_eq!(import("# nodes\rNodeName=n1\r").unwrap(), import("NodeName=n1\n").unwrap());
    assert!(import("# nothing\n").is_err() && from_toml(b"\n").is_err());
}
