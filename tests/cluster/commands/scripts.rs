//! Scripts as users save them, and users' text, from the command to the job and back.

use super::{TWO_NODES, json};
use crate::harness::Cluster;

#[test]
fn a_script_from_windows_runs_in_every_dialect() {
    let cluster = Cluster::start(TWO_NODES);
    for (submit, directive) in [
        ("sbatch --wait", "#SBATCH -o été"),
        ("qsub -W block=true", "#PBS -j oe -o été"),
        ("qsub -sync y", "#$ -cwd -j y -o été"),
        ("rota submit --wait", "#$ -cwd -j y -o été"),
    ] {
        cluster.write("job", format!("\u{feff}\r\n#!/bin/sh\r\n{directive}\r\n\r\necho ran\r\n"));
        assert_eq!(cluster.run(format!("{submit} job >/dev/null && cat été && rm été")), "ran", "{submit}");
    }
}

#[test]
fn a_mistake_names_its_line_and_submits_nothing() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("job", "#!/bin/sh\n#SBATCH --tiem=5\n#PBS -l waltime=5\ntrue\n");
    assert_eq!(
        cluster.refused("sbatch job"),
        "sbatch: error: job: line 2: sbatch has no option --tiem; did you mean --time?"
    );
    assert!(
        cluster
            .refused("qsub job")
            .contains("line 3: -l waltime: there is no resource \"waltime\"; did you mean walltime?")
    );
    assert_eq!(cluster.run("squeue -h -t all"), "");
}

#[test]
fn values_arrive_byte_for_byte() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("job", "#!/bin/sh\nprintf '%s|' \"$V\" \"$@\"\n");
    let value = r#"$'a b,"c"\n\xff%j'"#;
    for submit in ["sbatch -W -o out job \"$V\"", "qsub -sync y -cwd -v V -o out job \"$V\""] {
        cluster.run(format!("mkdir -p '100% é'; cd '100% é'; rm -f out; export V={value}; cp ../job .; {submit}"));
        assert_eq!(std::fs::read(cluster.path("100% é/out")).unwrap(), b"a b,\"c\"\n\xff%j|".repeat(2), "{submit}");
    }
    assert_eq!(cluster.run("cd '100% é'; qsub -z -W block=true -v V=x -j oe job; cat job.o*"), "x|");
}

#[test]
fn a_name_stays_text_in_every_listing() {
    let cluster = Cluster::start(TWO_NODES);
    let id = cluster.submit(r"--hold -J $'<a>&\n7 forged\e[2J' --wrap true");
    for listing in [
        "rota jobs",
        "rota show 1",
        "squeue -o %j",
        "scontrol show job",
        "sacct -P",
        "qstat",
        "qstat -a",
        "qstat -f",
        "qstat -x",
        "qstat -xml",
        "qstat -j 1",
        "ROTA_QSUB_DIALECT=sge qstat -r",
    ] {
        let text = cluster.run(listing);
        assert!(!text.contains('\x1b') && !text.contains("\n7 forged") && text.contains("&"), "{listing}: {text}");
    }
    assert!(cluster.run("qstat -xml").contains("<JB_name>&lt;a&gt;&amp;"));
    assert_eq!(json(&cluster, format!("rota show --json {id}"))[0]["name"], "<a>&\n7 forged\x1b[2J");
}
