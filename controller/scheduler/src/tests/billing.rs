//! What jobs pay, and what a partition fills in for them.

use super::World;

const SITE: &str = r#"
nodes = [{ names = "g[1-4]", cpus = 16, memory = "64G", gpus = "a100:4", counters = { lustre = 1 } }]
partitions = [
  { name = "main", nodes = "ALL", default = true },
  { name = "priced", nodes = "ALL", billing = "cpu=1,memory=0.5G,gpu=10" },
  { name = "lean", nodes = "ALL", max_memory = "2G/cpu" },
  { name = "small", nodes = "ALL", max_memory = "8G/node", min_nodes = 2 },
  { name = "gpu", nodes = "ALL", cpus_per_gpu = 3, memory_per_gpu = "5G" },
]
"#;

fn billed(world: &mut World, options: &str) -> f64 {
    let id = world.submit(options);
    world.job(id).allocation.unwrap().billing().units as f64 / 1000.0
}

#[test]
fn a_job_pays_for_its_largest_share_unless_its_partition_has_weights() {
    let mut world = World::from_toml(SITE);
    let options = ["-c 2", "--mem=32G", "--mem=1G --gres=gpu:1", "-p priced -c 2 --mem=3G --gres=gpu:1"];
    assert_eq!(options.map(|options| billed(&mut world, options)), [2.0, 8.0, 4.0, 13.5]);
    let mut world = World::from_toml(&format!("{SITE}policy.bill_largest = true"));
    assert_eq!(billed(&mut world, options[3]), 10.0);
}

#[test]
fn gpus_are_not_free_in_fair_share() {
    let mut world = World::from_toml(SITE);
    let jobs =
        [("ada", "--gres=gpu:4 --mem=1G -t 60"), ("bob", "-c 4 -t 60")].map(|(who, it)| world.submit_as(who, it));
    world.wait(60);
    jobs.into_iter().for_each(|id| world.exit(id, 0));
    let blocker = world.submit_as("cyril", "-N 4 --exclusive");
    let [adas, bobs] = ["ada", "bob"].map(|owner| world.submit_as(owner, "-N 4 --exclusive"));
    world.exit(blocker, 0);
    assert_eq!([world.status(adas), world.status(bobs)], ["RESOURCES", "RUNNING"]);
}

#[test]
fn too_much_memory_for_each_cpu_is_paid_in_cpus() {
    let mut world = World::from_toml(SITE);
    let shares = ["", "--mem=7G", "-n 2 --mem-per-cpu=3G"].map(|options| {
        let id = world.submit(&format!("-p lean -w g1 {options}"));
        world.shares(id)
    });
    assert_eq!(shares.concat(), "g1: 1 tasks, 1 CPUs, 2G\ng1: 1 tasks, 4 CPUs, 7G\ng1: 2 tasks, 4 CPUs, 6G\n");
}

#[test]
fn a_partition_refuses_too_much_memory_for_each_node_and_too_few_nodes() {
    let mut world = World::from_toml(SITE);
    assert!(world.refusal("-p small -N 2 --mem=9G").starts_with("job asks for more memory than the 8G for each node"));
    assert!(world.refusal("-p small").starts_with("job asks for 1 node, and partition small takes jobs from 2 nodes"));
    world.submit("-p small -N 2 --mem=8G");
}

#[test]
fn defaults_for_each_gpu_are_only_for_what_a_job_leaves_open() {
    let mut world = World::from_toml(SITE);
    let shares = ["--gres=gpu:2", "--gres=gpu:1 -c 1 --mem=1G"].map(|options| {
        let id = world.submit(&format!("-p gpu -w g1 {options}"));
        world.shares(id)
    });
    assert_eq!(shares.concat(), "g1: 1 tasks, 6 CPUs, 10G, GPUs [0, 1]\ng1: 1 tasks, 1 CPUs, 1G, GPUs [2]\n");
}

#[test]
fn a_counter_that_is_not_consumed_only_has_to_be_there() {
    let mut world = World::from_toml(&format!("{SITE}policy.unconsumed = ['lustre']"));
    world.submit("-w g1 --gres=lustre:1 --array=1-3");
    assert_eq!(world.running().len(), 3);
    assert!(world.refusal("--gres=lustre:2").contains("2 lustre"));
}
