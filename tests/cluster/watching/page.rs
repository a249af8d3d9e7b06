//! What the web page is told of jobs, nodes and accounts. `tests/watch` checks what it makes of that.

use serde_json::{Value, json};

use super::TWO_NODES;
use super::http::{addresses, get, key};
use crate::harness::{Cluster, Options, eventually};

struct Page {
    address: String,
    key: String,
}

impl Page {
    fn of(cluster: &Cluster) -> Self {
        Self { address: addresses(cluster).remove(0), key: key(cluster, "") }
    }

    fn data(&self, path: &str) -> Value {
        let (status, body) = get(&self.address, &format!("/data/{}", path.replace(' ', "+")), &self.key);
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    fn found(&self, search: &str) -> String {
        fields(&self.data(&format!("jobs?search={search}"))["jobs"], &["label"]).join(" ")
    }
}

/// Those of each item, with a space between them.
fn fields(list: &Value, names: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let row = |item: &Value| names.iter().map(|&name| text(&item[name])).collect::<Vec<_>>().join(" ");
    list.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_search_finds_a_task_a_state_and_an_id_of_any_age() {
    let cluster = Cluster::start(TWO_NODES);
    let page = Page::of(&cluster);
    cluster.try_run("sbatch -W -J old --wrap true; sbatch -W -a 1-4 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 2))'");
    let held = cluster.submit("-H -a 1-500 --wrap true");
    assert_eq!(page.found("2"), "2_1 2_2 2_3 2_4");
    assert_eq!(page.found("2_3&state=pending"), "2_3");
    assert_eq!(page.found("2 FAILED"), "2_1 2_3");
    assert_eq!(page.found(&format!("{held}_137")), format!("{held}_137"));
    assert_eq!(page.data("jobs?search=failed")["count"], 2);
    assert_eq!(page.found("2_9"), "");

    let jobs = "[[jobs]]\n".repeat(5100);
    cluster.write(
        "jobs.toml",
        format!("[defaults]\ncommand = 'true'\nname = 'filler'\nexport = 'NONE'\nhold = true\n{jobs}"),
    );
    cluster.run("rota submit --quiet --bulk jobs.toml && scancel -n filler");
    eventually(|| page.found("old"), "");
    assert!(page.data("jobs?search=old")["gave_up_at"].is_u64());
    assert_eq!(
        [page.found("1"), page.found("old"), page.found("old&far=1"), page.found("old&far=1&own=1")],
        ["1", "", "1", "1"]
    );

    let array = page.data("job?job=2");
    assert_eq!(fields(&array["array"]["states"], &["count", "state", "indices"]), ["2 completed 2,4", "2 failed 1,3"]);
    assert_eq!(page.data("job?job=2_3")["array"], Value::Null);

    cluster.run("rota retry 2");
    cluster.try_run("rota wait 2");
    assert_eq!(page.found("2 failed"), "2_1 2_3");
    assert_eq!(fields(&page.data("job?job=2_3")["earlier_attempts"], &["number", "state"]), ["1 failed"]);
}

#[test]
fn a_job_has_each_attempt_and_its_first_and_last_steps() {
    let cluster = Cluster::start(TWO_NODES);
    let steps = "seq 102 | xargs -P2 -n1 srun --overlap true";
    let job =
        cluster.submit(format!(r#"--requeue --wrap '[ "$SLURM_RESTART_COUNT" = 1 ] || exec sleep 600; {steps}'"#));
    cluster.await_state(&job, "RUNNING");
    cluster.run(format!("scontrol requeue {job}"));
    cluster.await_state(&job, "COMPLETED");
    let data = Page::of(&cluster).data(&format!("job?job={job}"));
    assert_eq!(fields(&data["earlier_attempts"], &["number"]), ["1"]);
    let steps = fields(&data["steps"], &["name"]);
    assert_eq!([&steps[0], &steps[99]], ["Step 0: true", "Step 101: true"]);
    assert_eq!((steps.len(), &data["steps_left_out"]), (100, &json!(2)));
}

#[test]
fn the_timeline_goes_from_the_past_into_the_forecast() {
    let cluster = Cluster::start(TWO_NODES);
    cluster.try_run("sbatch -W -w n1 -J past --wrap false; rota drain n2 --reason fan; rota resume n2");
    cluster.run("rota drain n2 --reason disk");
    let running = cluster.submit("-J present -c3 -t 20 --wrap 'sleep 600'");
    cluster.await_state(&running, "RUNNING");
    cluster.submit("-J next -c2 -t 10 -a 1-2 --wrap true");
    let page = Page::of(&cluster);
    let jobs = || page.data("timeline?seconds=3600")["nodes"][0]["jobs"].take();
    eventually(
        || fields(&jobs(), &["label", "name", "state", "tasks", "cpus"]),
        ["1 past failed 1 [[0,1]]", "2 present running 1 [[0,3]]", "3 next pending 2 [[0,4]]"],
    );
    let times: Vec<[u64; 2]> =
        jobs().as_array().unwrap().iter().map(|it| serde_json::from_value(it["time"].clone()).unwrap()).collect();
    assert_eq!([times[1][1] - times[1][0], times[2][0], times[2][1] - times[2][0]], [1_200_000, times[1][1], 600_000]);

    let second = page.data("timeline?seconds=3600&search=N2");
    assert_eq!(fields(&second["nodes"][0]["outages"], &["text"]), ["drained: fan", "drained: disk"]);
    assert_eq!(second["nodes"][0]["outages"][1]["time"][1], second["period"][1]);
}

#[test]
fn charts_outlast_a_restart() {
    let mut cluster = Cluster::start(TWO_NODES);
    let page = Page::of(&cluster);
    let has_the_queue =
        |page: &Page| fields(&page.data("samples?seconds=3600")["samples"], &["pending"]).contains(&"7".into());
    let array = cluster.submit("-H -a 1-7 --wrap true");
    eventually(|| has_the_queue(&page), true);
    cluster.run(format!("scancel {array}"));
    cluster.stop();
    cluster.resume();
    assert!(has_the_queue(&Page::of(&cluster)));
}

#[test]
#[ignore = "needs root"]
fn accounts_show_their_budgets_and_what_is_private_stays_so() {
    let site = r#"
        nodes = [{ names = "n1", cpus = 4, memory = "4G" }]
        partitions = [{ name = "main", nodes = "ALL", default = true }]
        accounts.physics = { members = ["@daemon"], shares = 3, limits = { budget.cpus = 600, running.cpus = 3 } }
        accounts.secret = { members = ["bin"] }
        policy.private = ["jobs", "accounts", "usage"]
    "#;
    let cluster = Options::toml(site).shared().start();
    let (ada, bob) = (cluster.as_user(1), cluster.as_user(2));
    bob.run("sbatch -W -J secret -o /dev/null --wrap true");
    bob.submit("-J secret -a 1-2%1 -t 5 -o /dev/null --wrap 'sleep 600'");
    cluster.await_state(&ada.submit("-J own -c2 -t 60 -o /dev/null --wrap 'sleep 600'"), "RUNNING");
    let key = ada.run("rota web").split_once("#key=").unwrap().1.into();
    let page = Page { address: addresses(&cluster).remove(0), key };

    let accounts = page.data("accounts");
    let physics = accounts["rows"].as_array().unwrap().iter().find(|row| row["account"] == "physics").unwrap();
    assert_eq!([&physics["own"], &physics["shares"], &physics["cpus"]], [&json!(true), &json!(3), &json!(2)]);
    let limits = fields(&physics["limits"], &["extent", "resource", "limit", "used", "booked"]);
    assert_eq!(limits, ["running cpus 3 2.0 0.0", "budget cpus 600 0.0 120.0"]);
    for path in
        ["accounts?open=secret", "accounts?search=secret", "jobs", "jobs?search=1 2", "timeline", "node?node=n1"]
    {
        let text = page.data(path).to_string();
        assert!(!text.contains("secret") && !text.contains("bin"), "{path}: {text}");
    }
    assert_eq!(fields(&page.data("timeline")["nodes"][0]["jobs"], &["name"]), ["own"]);
    assert_eq!(get(&page.address, "/data/job?job=2", &page.key).0, 404);
}
