//! A controller with damaged or foreign data says so and stops. The others go on.

use std::fs;

use super::{assert_mentions, member, three_controllers, with_role};
use crate::harness::{Cluster, eventually};

const ONE_NODE: &str = "NodeName=n1 CPUs=1 RealMemory=1000";

#[test]
fn a_damaged_file_is_named_and_its_controller_does_not_start() {
    let cluster = three_controllers("snapshot_entries = 10");
    cluster.run("for _ in {1..15}; do sbatch --hold --wrap true; done");
    let follower = with_role(&cluster, "follower");
    let data = cluster.dir().join(&follower).join("data");
    eventually(|| data.join("snapshot").exists(), true);
    cluster.kill(&follower);

    for name in ["founding", "mark", "snapshot", "log/00000000000000000000"] {
        let whole = fs::read(data.join(name)).unwrap();
        let mut damaged = whole.clone();
        damaged[10] ^= 0xff;
        fs::write(data.join(name), damaged).unwrap();
        let complaint = cluster.refused(format!("rota controller --dir $ROTA_LOCAL_DIR/{follower}"));
        assert!(complaint.contains(&format!("data/{name} is damaged")), "{complaint}");
        fs::write(data.join(name), whole).unwrap();
    }
    fs::remove_dir_all(&data).unwrap();
    let complaint = cluster.refused(format!("rota controller --dir $ROTA_LOCAL_DIR/{follower}"));
    assert!(complaint.contains("holds no controller's data"), "{complaint}");
    cluster.run("sbatch --wait --wrap true");
}

#[test]
fn a_controller_that_starts_from_an_older_copy_stops_with_the_remedy() {
    let cluster = three_controllers("");
    cluster.run("sbatch --wait --wrap true");
    let follower = cluster.kill(&with_role(&cluster, "follower"));
    cluster.run(format!("cp -a $ROTA_LOCAL_DIR/{follower} older"));
    cluster.revive(&follower);
    // With the third away, these jobs are accepted only once this one has them.
    let leader = with_role(&cluster, "leader");
    let third = ["c1", "c2", "c3"].into_iter().find(|name| **name != follower && **name != leader).unwrap();
    cluster.kill(third);
    cluster.run("for _ in {1..5}; do sbatch --hold --wrap true; done");
    cluster.revive(third);
    eventually(|| member(&cluster, third)["lag"].as_u64(), Some(0));
    cluster.kill(&follower);

    let complaint = cluster.refused("rota controller --dir older");
    assert_mentions(&complaint, "its folder is an older copy");
    assert_mentions(&complaint, "rota cluster replace");
    // Restarted, it does not wait for a leader to tell it again.
    cluster.kill(&leader);
    assert_mentions(cluster.refused("rota controller --dir older"), "its folder is an older copy");
    [&leader, &follower].into_iter().for_each(|name| cluster.revive(name));
    cluster.run("sbatch --wait --wrap true && rota cluster verify");
}

#[test]
fn a_folder_is_founded_once_and_serves_one_cluster() {
    let [cluster, other] = [ONE_NODE; 2].map(Cluster::start);
    let (data, credentials) = (cluster.dir().join("c1/data"), cluster.credentials("c1"));
    let config = rota_dialects::config::from_toml(cluster.run("rota config show").as_bytes()).unwrap();
    let founding = rota_controller::Founding {
        cluster_id: "new".into(),
        controllers: credentials.controllers(),
        config,
        level: 1,
    };
    assert!(rota_controller::found(&data, founding).unwrap_err().to_string().contains("initialised only once"));

    cluster.kill("c1");
    fs::copy(other.dir().join("c1/data/founding"), data.join("founding")).unwrap();
    let complaint = cluster.refused("rota controller --dir $ROTA_LOCAL_DIR/c1");
    assert!(complaint.contains(other.credentials("c1").cluster_id()) && complaint.contains(credentials.cluster_id()));
}

#[test]
fn a_controller_that_cannot_write_exits_with_the_cause() {
    let cluster = Cluster::start(ONE_NODE);
    cluster.kill("c1");
    let controller = cluster.spawn("trap '' XFSZ; ulimit -f 10000; exec rota controller --dir $ROTA_LOCAL_DIR/c1");
    let _flood = cluster.spawn(
        "for i in {1..40}; do { echo '#!/bin/sh'; echo : $i; head -c 3000000 /dev/zero | tr '\\0' :; } | sbatch --hold; done",
    );
    let ended = controller.finish();
    assert!(ended.code == 1 && ended.stderr.contains("File too large"), "{ended:?}");
}
