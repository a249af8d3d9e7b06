//! rota's own commands.

use serde_json::json;

use super::{TWO_NODES, json, words};
use crate::harness::{Cluster, Options, assert_mentions};

#[test]
fn a_job_is_submitted_followed_and_found_in_the_history() {
    let cluster = Cluster::start(TWO_NODES);
    let id = json(&cluster, "rota submit --json -J first --mem=1G --wrap 'echo héllo; exit 3'")["id"].clone();
    assert_eq!(cluster.run(format!("rota logs --follow {id}")), "héllo");
    assert_eq!(json(&cluster, format!("rota logs --json {id}"))["text"], "héllo\n");
    let waited = cluster.try_run(format!("rota wait {id}"));
    assert_eq!((waited.code, waited.stdout), (3, format!("{id} failed: exit code 3")));

    let job = &json(&cluster, format!("rota show --json {id}"))[0];
    assert_eq!(json!([job["name"], job["memory_bytes"], job["outcome"]["exit_code"]]), json!(["first", 1 << 30, 3]));
    assert_eq!(json(&cluster, "rota history --json --state failed")[0]["id"], id);
    assert_eq!(json(&cluster, "rota jobs --json"), json!([]));
    assert_eq!(json(&cluster, format!("rota why --json {id}"))["state"], "FAILED");
}

#[test]
fn a_waiting_job_is_changed_released_and_cancelled() {
    let cluster = Cluster::start(TWO_NODES);
    let id = cluster.run("rota submit --hold -t 10 --wrap 'sleep 600'");
    cluster.run(format!("rota update {id} --job-name=renamed --time=+5 -n 2"));
    let job = &json(&cluster, "rota jobs --json --name renamed")[0];
    assert_eq!(json!([job["time_limit_seconds"], job["tasks"], job["reason"]]), json!([900, 2, "HELD_BY_USER"]));
    assert!(cluster.refused(format!("rota update {id} --mem=1T")).contains("1T"));

    cluster.run(format!("rota release {id}"));
    cluster.await_state(&id, "RUNNING");
    cluster.run(format!("rota requeue --hold {id}"));
    cluster.await_state(&id, "PENDING");
    let ran = cluster.try_run(format!("rota cancel --json {id} 99"));
    let errors: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(json!([ran.code, errors[0]["error"], errors[1]["error"]]), json!([1, null, "there is no job 99"]));
    cluster.await_state(&id, "CANCELLED");
}

#[test]
fn an_empty_variable_never_widens_a_cancellation() {
    let cluster = Cluster::start(TWO_NODES);
    let id = cluster.submit("--hold --wrap true");
    for command in [
        "rota cancel",
        "rota cancel --me ''",
        "rota cancel --me -w ''",
        "scancel --me ''",
        "scancel --me -p ''",
        "qdel ''",
    ] {
        cluster.refused(command);
    }
    assert_eq!(cluster.state(&id), "PENDING");
}

#[test]
fn a_bulk_file_is_submitted_whole_or_not_at_all() {
    let cluster = Cluster::start(TWO_NODES);
    let job = |name, rest| format!("[[jobs]]\nname = '{name}'\ncommand = 'echo {name} >>order'\n{rest}\n");
    cluster.write("cycle.toml", job("a", "after = ['b']") + &job("b", "after = ['a']"));
    assert!(
        cluster.refused("rota submit --bulk cycle.toml").contains(r#"job "a" waits for job "b" waits for job "a""#)
    );
    cluster.write("large.toml", job("a", "") + &job("b", "mem = '1T'"));
    assert!(cluster.refused("rota submit --bulk large.toml").contains("1T"));
    assert_eq!(json(&cluster, "rota jobs --all --json"), json!([]));

    cluster.write("chain.toml", job("c", "after = ['b']") + &job("a", "") + &job("b", "after = ['a']"));
    assert_eq!(json(&cluster, "rota submit --bulk chain.toml --json --wait")["jobs"][2]["name"], "b");
    assert_eq!(cluster.read("order"), "a\nb\nc");
    cluster.run(concat!("rota submit --test-only --bulk ", env!("CARGO_MANIFEST_DIR"), "/../examples/pipeline.toml"));
}

#[test]
fn nodes_reservations_and_the_configuration_are_administered() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("rota drain n2 --reason 'bad disk' && rota reservations create class -w n1 --for 1h -u ada");
    let nodes = json(&cluster, "rota nodes --json");
    assert_eq!(json!([nodes[0]["state"], nodes[1]["drain"]["reason"]]), json!(["reserved", "bad disk"]));
    assert_eq!(json(&cluster, "rota reservations --json")[0]["nodes"], json!(["n1"]));
    cluster.run("rota resume n2 && rota reservations delete class");
    assert_eq!(words(&cluster.run("rota nodes n2"), 1)[..3], ["n2", "idle", "0/4"]);
    assert!(cluster.refused("rota declare-dead n2").contains("is not silent"));

    cluster.run("rota config show | sed 's/solver = 2/solver = 5/' | rota config apply -");
    assert_eq!(json(&cluster, "rota licences --json")[0]["total"], 5);
    assert!(cluster.refused("rota config show | sed s/solver/1\\ 2/ | rota config apply -").contains("line "));
    assert_eq!(json(&cluster, "rota config show --json")["config"]["licences"]["solver"], 5);
}

#[test]
fn without_a_quorum_reads_can_be_stale_and_a_submission_can_be_repeated() {
    let cluster = Options::slurm_conf(TWO_NODES).controllers(3).start();
    let id = cluster.submit("--hold --wrap true");
    cluster.await_output("rota cluster status --json | grep -c '\"lag\": 0'", "3");
    let killed = ["c1", "c2"].map(|name| cluster.kill(name));
    let listed = cluster.try_run("rota jobs --stale");
    assert!(words(&listed.stdout, 1)[0] == id && listed.stderr.contains("may be out of date"), "{listed:?}");

    let message = cluster.refused("ROTA_TIMEOUT=1 rota submit -J once --hold --wrap true");
    let retry = format!("rota submit -J once --hold --wrap true {}", message.split(' ').next_back().unwrap());
    assert!(retry.contains("--idempotency-key="), "{message}");
    killed.iter().for_each(|name| cluster.revive(name));
    assert_eq!(cluster.run(&retry), cluster.run(&retry));
    assert_eq!(cluster.run("squeue -h -n once | wc -l"), "1");
}

#[test]
fn an_imported_configuration_is_compared_before_it_is_applied() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run("mkdir etc");
    cluster.write("etc/nodes.conf", TWO_NODES.replace("solver:2", "solver:3"));
    cluster.write(
        "etc/slurm.conf",
        "SlurmUser=slurm\r\ninclude nodes.conf\r\nPartitionName=main Nodes=ALL Default=YES\r\n",
    );
    assert_eq!(
        json(&cluster, "rota config import --json etc/slurm.conf")["left_out"],
        serde_json::json!(["SlurmUser"])
    );
    assert!(cluster.run("rota config import etc/slurm.conf | tee rota.toml").contains(": SlurmUser\n"));

    let shown = cluster.run("rota config apply --dry-run rota.toml");
    assert!(shown.contains("\n-solver = 2\n+solver = 3\n") && shown.ends_with("not applied"), "{shown}");
    let asked = cluster.try_run("echo n | script -qec 'rota config apply rota.toml' /dev/null");
    assert!(asked.code == 1 && asked.stdout.contains("Apply this?"), "{asked:?}");
    assert_eq!(json(&cluster, "rota licences --json")[0]["total"], 2);
    assert!(cluster.run("rota config apply rota.toml").ends_with("applied: 2 nodes in 1 partition"));
    assert_eq!(cluster.run("rota config apply rota.toml"), "no difference");
}

#[test]
fn long_commands_show_progress_only_on_a_terminal() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.write("jobs.toml", "[[jobs]]\ncommand = 'true'\n[[jobs]]\ncommand = 'true'\nhold = true\n");
    let waiting = cluster.spawn("TERM=xterm script -qfec 'rota submit --wait --bulk jobs.toml' screen");
    crate::harness::eventually(|| cluster.read("screen").contains("1 of 2 and 0 running"), true);
    assert_eq!(cluster.try_run("rota release 2 && rota wait 1 2").stderr, "");
    assert_eq!(waiting.finish().code, 0);
}

#[test]
fn why_gives_the_end_of_a_failed_jobs_output_and_what_would_have_been_enough() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.try_run(r#"sbatch -W -e errors --wrap 'seq 5000; printf "10%%\r90%%\033[31m\n" >&2; exit 2'"#);
    let why = cluster.run("rota why 1");
    assert_mentions(&why, "slurm-1.out, which ends with:\n    4991\n");
    assert!(why.contains("/errors, which ends with:\n    90%") && !why.contains('\x1b'), "{why}");
    cluster.run("rm errors; mkfifo errors");
    assert_mentions(cluster.run("rota why 1"), "/errors, which this host cannot read");

    cluster.run("sbatch -W -t 2:00:00 --mem=6G -c 4 --wrap true && sbatch -W -t 5 --mem=200M --wrap true");
    assert_mentions(cluster.run("rota why 2"), "enough: --time=00:05:00 --mem=128M --cpus-per-task=1");
    assert_eq!(json(&cluster, "rota why --json 3")["enough"], json!(null));
    assert_eq!(
        ["", "--limits"].map(|flag| cluster.run(format!("rota show 3 {flag}")).contains("NOFILE")),
        [false, true]
    );
}

#[test]
fn listings_show_gpus_and_what_is_free() {
    let cluster = Cluster::start("NodeName=n[1-3] CPUs=4 RealMemory=8192 Gres=gpu:2");
    let id = cluster.submit("-w n1 -c 3 --mem=2G --gpus=1 --wrap 'sleep 600'");
    cluster.await_state(&id, "RUNNING");
    cluster.run("rota drain n3");
    let jobs = cluster.run("rota jobs");
    assert_eq!([words(&jobs, 0)[6], words(&jobs, 1)[6]], ["GPUS", "1"]);
    assert_mentions(words(&cluster.run("rota partitions"), 1).join(" "), "1 of 3 5 of 12 3 of 6 14G of 24G");
}
