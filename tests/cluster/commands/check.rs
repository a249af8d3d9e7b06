//! What needs no cluster: `rota check`, `rota config check` and help.

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::harness::BINARY;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

fn rota(arguments: &[&str]) -> Output {
    Command::new(BINARY)
        .args(arguments)
        .env_clear()
        .env("ROTA_LOCAL_DIR", "/nowhere")
        .current_dir(EXAMPLES)
        .output()
        .unwrap()
}

fn check(script: &str, options: &[&str]) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script).unwrap();
    let output = rota(&[&["check", "--json", file.path().to_str().unwrap()], options].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn every_dialect_gives_the_same_totals() {
    for directives in [
        "#SBATCH -n 4 --mem-per-cpu=2g -t 90s",
        "#PBS -l nodes=2:ppn=2,pmem=2GB,walltime=1:30",
        "#PBS -l select=4:ncpus=1:mem=2gb -l walltime=90",
        "#$ -pe mpi 4 -l h_vmem=2G,h_rt=90",
    ] {
        let report = check(&format!("#!/bin/sh\n{directives}\ntrue\n"), &[]);
        let totals = ["tasks", "cpus", "memory_bytes", "time_limit_seconds", "warnings"].map(|key| report[key].clone());
        assert_eq!(json!(totals), json!([4, 4, 8u64 << 30, 90, []]), "{directives}");
    }
}

#[test]
fn the_dialect_and_the_site_can_be_named() {
    let script = "#SBATCH -n 2\n#$ -pe smp 10 -l tmem=4G\ntrue\n";
    assert_eq!(check(script, &[])["tasks"], 2);
    let offline = check(script, &["--dialect", "sge"]);
    assert_eq!((&offline["memory_bytes"], offline["warnings"].as_array().unwrap().len()), (&Value::Null, 1));
    assert_eq!(check(script, &["--dialect", "sge", "--config", "rota.toml"])["memory_bytes"], 4u64 << 30);
}

#[test]
fn a_slip_in_any_dialects_prefix_is_warned_of() {
    for line in ["#BATCH -t 5", "#PSB -l walltime=5", "# $ -cwd"] {
        assert_eq!(check(&format!("{line}\ntrue\n"), &[])["warnings"].as_array().unwrap().len(), 1, "{line}");
    }
}

#[test]
fn the_examples_are_read_without_a_warning() {
    for script in ["sweep.sbatch", "solve.pbs", "chunks.pbs", "threads.sge"] {
        let output = rota(&["check", "--json", "--config", "rota.toml", script]);
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["warnings"], json!([]), "{script}");
    }
    assert!(rota(&["config", "check", "rota.toml"]).status.success());
}

#[test]
fn every_command_has_help_and_a_version() {
    for name in
        "sbatch srun salloc squeue scancel sinfo scontrol sacct qsub qstat qdel qhold qrls qalter qhost pbsnodes"
            .split(' ')
    {
        let [help, version] =
            ["--help", "--version"].map(|option| String::from_utf8(rota(&[name, option]).stdout).unwrap());
        assert!(help.contains(&format!("Usage: {name} ")) && version.contains("rota"), "{name}: {help}{version}");
        assert_eq!(version.starts_with("slurm 24.11."), name.starts_with('s'), "{version}");
    }
}
