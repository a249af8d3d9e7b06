//! A long queue of blocked requests holds up no job that fits, and none of them is forgotten.

use crate::harness::{Options, assert_mentions};

const CLUSTER: &str = r#"
nodes = [{ names = "n1,g1", cpus = 4, memory = "8G" }]
partitions = [{ name = "main", nodes = "n1", default = true }, { name = "other", nodes = "g1" }]
"#;

#[test]
fn jobs_that_fit_start_behind_thousands_that_do_not() {
    let cluster = Options::toml(CLUSTER).start();
    let holder = cluster.submit("-c 3 --mem=1G -t 60 --wrap 'sleep 600'");
    cluster.await_state(&holder, "RUNNING");
    let job = |i| format!("[[jobs]]\nname = \"j{i}\"\ncommand = \"sleep 600\"\ncpus-per-task = 4\nmem = \"{i}M\"\n");
    cluster.write("blocked.toml", (1..=3000).map(job).collect::<String>());
    cluster.run("rota submit --bulk blocked.toml");

    for options in ["-p other", "--mem=1G -t 5", "-p other --array=1-9%2"] {
        cluster.run(format!("sbatch --wait {options} --wrap true"));
    }
    assert_mentions(cluster.run("rota why 3001"), "needs 1 node with 4 CPUs");
    cluster.run(format!("scancel {holder}"));
    cluster.await_output("squeue -h -t R -o %j", "j1");
}
