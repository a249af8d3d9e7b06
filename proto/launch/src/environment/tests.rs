//! The variables of one job on two nodes, in each dialect.

use rota_model::{ArrayPart, ArraySpec, ArrayTasks, JobSpec, Launch, Moment, Request, Uid, User};

use super::*;

/// Job 7, with two tasks of four CPUs on n1 and one on n2, and GPU 3 of n1.
fn job(dialect: Dialect, ranks_per_task: u32) -> Job {
    let share = |node: &str, tasks: u32, gpus: Vec<u32>| Share {
        node: node.into(),
        tasks: vec![tasks],
        cpus: (0..4 * tasks).collect(),
        gpus: gpus.into_iter().collect(),
        ..Share::default()
    };
    let group = TaskGroup { tasks: 3, cpus_per_task: 4, ranks_per_task, ..TaskGroup::default() };
    let launch = Launch { dialect, parallel_environment: "mpi".into(), ..Launch::default() };
    let request = Request { groups: vec![group], ..Request::default() };
    let shares = vec![share("n1", 2, vec![3]), share("n2", 1, vec![])];
    let allocation = Allocation::new("main", Moment::EPOCH, shares);
    let user = User { uid: Uid(1000), gid: 1000, groups: Vec::new(), name: "alice".into() };
    let spec = JobSpec { request, launch, ..JobSpec::default() };
    Job { allocation: Some(allocation), ..Job::pending(JobId(7), user, spec, Moment::EPOCH) }
}

fn context(job: &Job) -> JobContext<'_> {
    let [socket, tmp_dir, folder] = ["/socket", "/private", "/folder"].map(Path::new);
    let node = Node {
        share: &job.shares()[0],
        socket,
        tmp_dir,
        folder,
        local_dir: None,
        commands: None,
        gpus: Box::leak(Box::default()),
        hides_other_gpus: false,
        has_gpus: true,
        keeps_tmp_dir: false,
    };
    JobContext { job, cluster: "lab", node: Some(node), task: None }
}

/// The values of `names` once `context` is described over `inherited`. An unset one is `-`.
fn values(context: &JobContext, inherited: &str, names: &str) -> String {
    let mut environment = Environment::parse(inherited.replace(' ', "\0").as_bytes());
    environment.describe(context);
    let value = |name| environment.get(name).map_or("-", |value| value.to_str().unwrap());
    names.split(' ').map(value).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_job_inherits_nothing_of_the_job_that_submitted_it() {
    let job = job(Dialect::Slurm, 0);
    let parent = "SLURM_ARRAY_TASK_ID=1 SLURM_STEP_ID=0 PBS_JOBID=6.lab NCPUS=2 TMPDIR=/old SLURM_MINE=1 JOB_ID=mine";
    let names = "SLURM_ARRAY_TASK_ID SLURM_STEP_ID PBS_JOBID NCPUS TMPDIR SLURM_MINE JOB_ID";
    assert_eq!(values(&context(&job), parent, names), "- - - - /private 1 mine");
}

#[test]
fn a_step_keeps_the_scripts_own_choices() {
    let job = job(Dialect::PbsPro, 0);
    let share = StepShare { node: "n1".into(), ranks: vec![0, 1], ..StepShare::default() };
    let step = Step::planned(String::new(), vec![share], 0, false);
    let context =
        JobContext { task: Some(Task { step: &step, node_number: 0, local_number: 1, gpus: &[] }), ..context(&job) };
    let names = "TMPDIR OMP_NUM_THREADS SLURM_PROCID SLURM_NTASKS";
    assert_eq!(values(&context, "ROTA_JOB_ID=7 ROTA_TMPDIR=/a TMPDIR=/b OMP_NUM_THREADS=9", names), "/b 9 1 2");
    assert_eq!(values(&context, "ROTA_JOB_ID=7 ROTA_TMPDIR=/a TMPDIR=/a", names), "/private - 1 2");
}

#[test]
fn gpus_count_from_zero_where_the_others_are_hidden() {
    let job = job(Dialect::Slurm, 0);
    let mut context = context(&job);
    assert_eq!(values(&context, "", "CUDA_VISIBLE_DEVICES SLURM_JOB_GPUS"), "3 3");
    context.node.as_mut().unwrap().hides_other_gpus = true;
    assert_eq!(values(&context, "", "CUDA_VISIBLE_DEVICES SLURM_JOB_GPUS"), "0 3");
}

#[test]
fn pbs_pro_lists_each_chunk_once_for_each_of_its_ranks() {
    let mut job = job(Dialect::PbsPro, 2);
    job.array = Some(ArrayPart { array_id: JobId(5), tasks: ArrayTasks::One(9) });
    let names = "PBS_JOBID PBS_ARRAY_INDEX PBS_ARRAYID NCPUS SLURM_TASKS_PER_NODE";
    assert_eq!(values(&context(&job), "", names), "5[9].lab 9 - 4 4,2");
    assert_eq!(node_files(&job, &context(&job).node.unwrap())[0].1, "n1\nn1\nn1\nn1\nn2\nn2\n");
}

#[test]
fn a_task_of_a_long_list_knows_its_array_by_the_outline() {
    let mut job = job(Dialect::Slurm, 0);
    job.array = Some(ArrayPart { array_id: JobId(5), tasks: ArrayTasks::One(9) });
    (job.spec.array, job.outline) = (Some(ArraySpec::default()), Some(ArrayOutline { first: 2, last: 900, count: 40 }));
    let names = "SLURM_ARRAY_TASK_COUNT SLURM_ARRAY_TASK_MIN SLURM_ARRAY_TASK_MAX SLURM_ARRAY_TASK_STEP";
    assert_eq!(values(&context(&job), "", names), "40 2 900 1");
}

#[test]
fn grid_engine_counts_slots() {
    let job = job(Dialect::GridEngine, 0);
    let names = "JOB_ID NSLOTS NHOSTS SGE_TASK_ID PE_HOSTFILE";
    assert_eq!(values(&context(&job), "", names), "7 3 2 undefined /folder/pe_hostfile");
    assert_eq!(node_files(&job, &context(&job).node.unwrap())[0].1, "n1 2 main@n1 UNDEFINED\nn2 1 main@n2 UNDEFINED\n");
}

#[test]
fn a_tmpdir_that_the_submitter_named_is_kept() {
    let job = job(Dialect::GridEngine, 0);
    let mut context = context(&job);
    context.node.as_mut().unwrap().keeps_tmp_dir = true;
    assert_eq!(values(&context, "TMPDIR=/big", "TMPDIR TMP ROTA_TMPDIR"), "/big /big /private");
    assert_eq!(values(&context, "", "TMPDIR TMP"), "/private /private");
}
