//! Accounts, users and QOS, through `sacctmgr` and the native commands. `tests/compat/site` has more.

use super::*;
use crate::harness::{Options, assert_mentions};

fn site() -> Cluster {
    let cluster = Cluster::start(TWO_NODES);
    cluster.run(
        "sacctmgr -i add qos high Priority=9 MaxTRESPerUser=cpu=2,license/solver=1 &&
         sacctmgr -i add account science GrpTRESMins=billing=600 MaxJobs=5 &&
         sacctmgr -i add account physics,chemistry Parent=science QOS+=high &&
         sacctmgr -i add user ada Account=physics,chemistry MaxWall=1-0",
    );
    cluster
}

#[test]
fn a_dump_brings_back_what_was_deleted() {
    let cluster = site();
    let listing = "sacctmgr -P show assoc; sacctmgr -P show qos; sacctmgr -P show user withcoord";
    cluster.run("sacctmgr -i add coordinator Account=science Names=ada && sacctmgr dump lab");
    assert_eq!(cluster.run("sacctmgr -nP show account physics withcoord"), "physics|physics|science|ada");
    let before = cluster.run(listing);
    assert_mentions(&before, "lab|physics|ada||1|||||||5||||1-00:00:00||high,normal||");
    cluster.run("sacctmgr -i delete account science && sacctmgr -i delete qos high");
    assert_eq!(cluster.run("sacctmgr -nP show assoc format=Account,User"), "root|\nroot|root");
    cluster.run("sacctmgr -i load lab.cfg && sacctmgr -i add account arts && sacctmgr -i load lab.cfg clean");
    assert_eq!(cluster.run(listing), before);
    assert_eq!(cluster.run("rota config show | rota config apply -"), "no difference");
}

#[test]
fn a_bad_change_is_named_and_changes_nothing() {
    let cluster = site();
    let before = cluster.run("rota config show");
    cluster.write("bad.cfg", "Account - 'arts'\nAccount - 'law':QOS='low'");
    for (command, complaint) in [
        ("load bad.cfg", "account law: there is no QOS \"low\""),
        ("modify account science set Parent=physics", "it would be below itself"),
        ("modify account physics set GrpTRES=gres/gup=1", "no resource \"gup\""),
        ("modify user ada MaxJobs=1", "before `set` come only conditions"),
        ("modify qos high set LimitFactor=2", "rota cannot enforce it"),
        ("delete user", "say which to change"),
        ("delete account where User=ada", "Users selects nothing here"),
        ("delete user ada Account=physics", "physics is the default account of ada"),
        ("add user bo Account=physics Cluster=other", "there is no cluster \"other\""),
        ("-r add account arts", "--readonly"),
    ] {
        assert_mentions(cluster.refused(format!("sacctmgr -i {command}")), complaint);
    }
    assert_eq!(cluster.run("sacctmgr -i delete user name= || echo $?"), " Nothing deleted\n1");
    assert_mentions(cluster.refused("echo n | sacctmgr add account arts"), "nothing was changed");
    assert_eq!(cluster.run("rota config show"), before);
}

#[test]
fn changes_to_one_user_at_the_same_time_are_all_made() {
    let cluster = site();
    cluster.run("printf 'add account a1,a2,a3,a4,a5,a6\\ny\\n' | sacctmgr");
    cluster.run("seq 6 | xargs -P6 -I{} sacctmgr -Qi add user ada Account=a{}");
    let accounts = cluster.run("sacctmgr -nP show user ada withassoc format=DefaultAccount,Account | xargs");
    let wanted = ["a1", "a2", "a3", "a4", "a5", "a6", "chemistry", "physics"].map(|name| format!("physics|{name}"));
    assert_eq!(accounts, wanted.join(" "));
}

#[test]
fn the_native_commands_change_the_same_records() {
    let cluster = site();
    cluster.run(
        "rota qos add low --usage-factor 0.5 --flags no_reserve --limit per_job.time=2h &&
         rota qos set high --preempts +low --limit running_per_user.solver=none &&
         rota accounts add lab --parent physics --shares 3 --qos +low --limit running.memory=8G &&
         rota accounts members lab --add ada,@staff && rota accounts members chemistry --remove ada &&
         rota users set ada --account lab --limit running_per_user.jobs=2 && rota users set ada --role operator",
    );
    let associations = cluster.run("sacctmgr -nP show assoc account=lab format=User,Share,GrpTRES,MaxJobs,QOS");
    assert_eq!(associations, "|3|mem=8G|5|high,low,normal\n@staff|1||5|high,low,normal\nada|1||2|high,low,normal");
    assert_eq!(cluster.run("sacctmgr -nP show qos high format=Preempt,MaxTRESPU"), "low|cpu=2");
    assert_eq!(json(&cluster, "rota qos --json")[2]["limits"]["per_job"]["time"], 7200);
    assert_eq!(json(&cluster, "rota accounts lab --json")[0]["limits"]["running"]["memory"], 8u64 << 30);
    assert_eq!(words(&cluster.run("rota users ada"), 1)[..3], ["ada", "operator", "physics"]);
    assert_mentions(cluster.run("rota accounts"), "billing=0/600");

    assert_mentions(cluster.refused("rota accounts remove lab"), "lab would go, with 2 memberships; give --yes");
    cluster.run("rota accounts remove lab --yes && rota qos remove low && rota users remove ada");
    assert_eq!(json(&cluster, "rota users --json"), serde_json::json!([]));
}

#[test]
fn use_is_reported_up_the_tree_and_can_be_reset() {
    let cluster = site();
    let job = cluster.submit("-A physics -c 4 -t 100 --wrap 'sleep 600'");
    let has_use = "sshare -nP -A science -o RawUsage | awk '{ print ($1 >= 8) }'";
    cluster.await_output(has_use, "1");
    assert_mentions(cluster.run("sshare -nP -A science -o GrpTRESMins,TRESRunMins"), "billing=600|cpu=396,");
    assert_mentions(cluster.run("scontrol -o show assoc_mgr accounts=science flags=assoc"), "GrpJobs=N(1)");
    cluster.run(format!("scancel {job}"));
    cluster.await_state(&job, "CANCELLED");

    let seconds = cluster.run(format!("sacct -nXP -j {job} -o CPUTimeRAW"));
    let report = |words| cluster.run(format!("sreport -nP -t seconds {words} start=now-1hours end=now+1hours"));
    let tree = ["root|", " science|", "  physics|", "   physics|root"].map(|line| format!("{line}|{seconds}"));
    assert_eq!(report("cluster AccountUtilizationByUser tree format=Account,Login,Used"), tree.join("\n"));
    assert_eq!(report("user top format=Login,Used"), format!("root|{seconds}"));
    assert_eq!(report("job sizes grouping=4"), format!("lab|science|0|{seconds}|1|100.00%"));
    assert_eq!(report("cluster utilization format=Allocated"), seconds);

    cluster.run("sacctmgr -i modify account science set RawUsage=0");
    assert_eq!(cluster.run(has_use), "0");
}

#[test]
#[ignore = "needs root"]
fn where_users_are_private_a_coordinator_still_adds_one_who_has_another_account() {
    const DAEMON: u32 = 1;
    let cluster = Options::slurm_conf(&format!("{TWO_NODES}\nPrivateData=users,accounts")).shared().start();
    cluster.run("sacctmgr -i add account lab,arts && sacctmgr -i add user ada Account=arts");
    let daemon = cluster.as_user(DAEMON);
    assert_eq!(daemon.run("sacctmgr -nP show user ada"), "");
    cluster.run("sacctmgr -i add coordinator Account=lab Names=daemon");
    assert_eq!(daemon.run("sacctmgr -nP show user format=User"), "daemon\nroot");
    daemon.run("sacctmgr -i add user ada Account=lab");
    assert_eq!(
        cluster.run("sacctmgr -nP show user ada withassoc format=DefaultAccount,Account"),
        "arts|arts\narts|lab"
    );
}
