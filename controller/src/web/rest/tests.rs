use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rota_dialects::script::Script;
use rota_dialects::slurm::{Options, Tool};
use rota_model::{JobSpec, Uid, User};
use rota_proto::convert::read;
use serde_json::{Value, json};

use super::description::{self, JOB};
use super::failure::Outcome;
use super::input::Input;
use super::operations::OPERATIONS;
use super::submit::{SUBMISSION, translate};

const SCRIPT: &str = "#!/bin/sh\ntrue\n";

fn spec_of(mut job: Value) -> Outcome<JobSpec> {
    job["script"] = SCRIPT.into();
    let body = Input::read(SUBMISSION, "#".into(), json!({ "job": job }), &mut Vec::new())?;
    let user = User { uid: Uid(7), gid: 7, groups: Vec::new(), name: "ada".into() };
    let (mut request, ..) = translate(&body, &user, "lab")?;
    Ok(read(request.jobs.remove(0).spec).unwrap())
}

#[test]
fn fields_mean_what_the_options_of_sbatch_mean() {
    for (job, options) in [
        (json!({ "nodes": 2, "tasks": "4", "time_limit": { "number": 5 } }), "--nodes=2 --ntasks=4 --time=5"),
        (json!({ "time_limit": { "set": false, "infinite": true } }), "--time=UNLIMITED"),
        (json!({ "time_limit": { "set": false, "number": 9 }, "partition": "", "begin_time": 0 }), ""),
        (json!({ "minimum_nodes": 2, "maximum_nodes": 4, "shared": "none" }), "--nodes=2-4 --exclusive"),
        (json!({ "nodes": 3, "maximum_nodes": 4, "flags": vec!["SPREAD_JOB"; 3] }), "--nodes=3-4 --spread-job"),
        (json!({ "minimum_cpus": 7, "cpus_per_task": 2 }), "--ntasks=4 --cpus-per-task=2"),
        (json!({ "minimum_cpus": 4, "tasks": 4 }), "--ntasks=4"),
        (json!({ "memory_per_cpu": 300.0, "temporary_disk_per_node": 9 }), "--mem-per-cpu=300M --tmp=9M"),
        (json!({ "tres_per_job": "gres/gpu:a100=2", "cpus_per_tres": "gres:gpu:3" }), "--gpus=a100:2 --cpus-per-gpu=3"),
        (json!({ "tres_per_task": "cpu=2,gres/gpu=1", "tasks": 2 }), "--ntasks=2 --tres-per-task=cpu=2,gres/gpu=1"),
        (json!({ "begin_time": 1_907_755_200, "priority": 0 }), "--begin=2030-06-15T12:00 --hold"),
        (json!({ "mail_type": ["end", "TIME=100%"], "requeue": false }), "--mail-type=END,TIME_LIMIT --no-requeue"),
        (
            json!({ "kill_warning_signal": "USR1", "kill_warning_delay": 9, "kill_warning_flags": ["BATCH_JOB"] }),
            "--signal=B:USR1@9",
        ),
        (json!({ "required_switches": 1, "wait_for_switch": 90 }), "--switches=1@90s"),
        (
            json!({ "dependency": "afterok:3", "flags": ["NO_KILL_INVALID_DEPENDENCY"] }),
            "-d afterok:3 --kill-on-invalid-dep=no",
        ),
    ] {
        let words: Vec<_> = options.split_whitespace().map(Into::into).collect();
        let mut options = Options::parse(Tool::Sbatch, &description::caller(), &words).unwrap();
        let wanted = options.with_script_alone(&Script::new(SCRIPT.as_bytes()).unwrap()).unwrap().spec;
        let spec = spec_of(job.clone()).unwrap();
        assert_eq!(spec, JobSpec { launch: spec.launch.clone(), ..wanted }, "{job}");
    }
}

fn any_value() -> impl Strategy<Value = Value> {
    let words = ["", "1", "-1", "1-3", "gres/gpu:2", "/", "a,b", ":", "--wrap", "none", "INFINITE", "\u{e9}=\n"];
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        select(vec![i64::MIN, -1, 0, 1, 3, 1 << 31, 1 << 32, i64::MAX]).prop_map(Value::from),
        select(words.to_vec()).prop_map(Value::from),
    ];
    (leaf, 0..4).prop_map(|(leaf, form)| match form {
        0 => json!([leaf]),
        1 => json!({ "set": true, "number": leaf }),
        _ => leaf,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_description_is_a_job_or_a_fault_of_the_job(
        fields in prop::collection::vec((select(JOB.iter().map(|it| it.name).collect::<Vec<_>>()), any_value()), 1..4),
    ) {
        if let Err(failure) = spec_of(fields.into_iter().collect()) {
            prop_assert!(failure.notice.source.starts_with("#/job"), "{failure:?}");
        }
    }
}

#[test]
fn the_manual_lists_every_operation() {
    let manual = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/rest.md")).unwrap();
    let rows: String =
        OPERATIONS.iter().map(|it| format!("| `{} {}` | {} |\n", it.method, it.path, it.summary)).collect();
    assert!(manual.contains(&rows), "docs/rest.md should have:\n{rows}");
}
