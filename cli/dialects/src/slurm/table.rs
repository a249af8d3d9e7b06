//! Every option of `sbatch`, `srun` and `salloc`.

use rota_model::{AccountName, Bytes, JobId, Requeue, Scope, Seconds, TimeLimit};

use super::binding::{bind_cpus, bind_gpus, bind_memory};
use super::layout::least_of;
use super::run::{Route, parse_mpi};
use super::{Options, add_mail_types};
use crate::flags::Flag;
use crate::moment::{self, Tense};
use crate::quantity::{Units, number, positive, size};
use crate::spelling::{choose, items, yes_or_no};
use crate::{array, dependency, flags, signal, time};

type Table = &'static [Flag<Options>];

/// What all three commands take.
pub const JOB: Table = flags! { |o, v|
    "-J, --job-name=NAME" in "*_JOB_NAME", "the job's name" => { o.spec.name = v.string() };
    "-p, --partition=LIST" in "*_PARTITION", "partitions to try, in order" =>
        { o.request.partitions = items(v).map(Into::into).collect() };
    "-t, --time=TIME" in "*_TIMELIMIT",
        "time limit: MINUTES, M:S, H:M:S or D-H[:M[:S]], rounded up to minutes; or exact, with units, as in 90s"
        => { o.request.time_limit = TimeLimit::new(time::slurm(v)?) };
    "--time-min=TIME", "to start sooner, the job takes a shorter time limit, down to this"
        => { o.request.min_time = TimeLimit::new(time::slurm(v)?).length() };
    "-n, --ntasks=N" in "*_NTASKS", "number of tasks" => { o.group().tasks = positive(v)? };
    "-c, --cpus-per-task=N", "CPUs of each task" => { o.set_cpus_per_task(positive(v)?) };
    "-N, --nodes=MIN[-MAX]" in "*_NNODES", "number of nodes; a range takes as many as are free, or with --gpus few"
        => { o.set_nodes(v)? };
    "--tasks-per-node, --ntasks-per-node=N" in "*_NTASKS_PER_NODE", "tasks on each node; with --ntasks, at most"
        => { (o.group().tasks_per_node, o.group().tasks_per_node_is_implied) = (positive(v)?, false) };
    "--mincpus=N", "CPUs on each node, at least" => { o.request.min_cpus_per_node = positive(v)? };
    "--mem=SIZE[/SCOPE]" in "*_MEM_PER_NODE", "memory per node, or per /job, /task or /cpu; 0 is all of each node"
        => { o.set_memory(v, Some(Scope::Node))? };
    "--mem-per-cpu=SIZE" in "*_MEM_PER_CPU", "memory per CPU" => { o.set_memory(v, Some(Scope::Cpu))? };
    "--mem-per-gpu=SIZE" in "*_MEM_PER_GPU", "memory per GPU" => { o.set_memory(v, None)? };
    "-G, --gpus=[TYPE:]N[/SCOPE]" in "*_GPUS", "GPUs of the whole job, at least one on each node"
        => { o.set_gpus(v, Scope::Job)? };
    "--gpus-per-node=[TYPE:]N" in "*_GPUS_PER_NODE", "GPUs on each node" => { o.set_gpus(v, Scope::Node)? };
    "--gpus-per-task=[TYPE:]N" in "*_GPUS_PER_TASK", "GPUs of each task" => { o.set_gpus(v, Scope::Task)? };
    "--cpus-per-gpu=N" in "*_CPUS_PER_GPU", "CPUs for each GPU" => { o.request.cpus_per_gpu = o.echo_count(v)? };
    "--ntasks-per-gpu=N", "tasks for each GPU, which is the only one that they see"
        => { o.group().tasks_per_gpu = o.echo_count(v)? };
    "--gres=NAME[:TYPE][:N][/SCOPE],..." in "*_GRES", "GPUs and the site's counters, per node" => { o.set_gres(v)? };
    "--tres-per-task=LIST", "cpu=N and gres/NAME:N, for each task" => { o.set_per_task(v)? };
    "-L, --licenses=NAME[:N][/SCOPE],...", "licences, per job" => { o.set_licences(v)? };
    "-C, --constraint=EXPRESSION" in "*_CONSTRAINT", "features of the nodes, joined by &, | and !; a*2 counts nodes, and [a|b] is alike on all"
        => { o.set_features(v)? };
    "-w, --nodelist=HOSTS", "nodes that must be part of the job; with a /, a file of them"
        => { o.request.required_nodes = o.hosts(v, v.contains('/'))? };
    "-F, --nodefile=FILE", "a file of such nodes" => { o.request.required_nodes = o.hosts(v, true)? };
    "-x, --exclude=HOSTS", "nodes to keep off" => { o.request.excluded_nodes = o.hosts(v, v.contains('/'))? };
    "--exclusive[=user]" in "*_EXCLUSIVE", "whole nodes, or nodes with no other user; for a step, only its tasks' CPUs" => { o.set_exclusive(v)? };
    "--spread-job" in "*_SPREAD_JOB", "as many nodes as possible" => { o.group().spread = true };
    "-m, --distribution=METHOD" in "*_DISTRIBUTION", "ranks over nodes: block, cyclic or arbitrary; after a :, over sockets: block, cyclic or fcyclic"
        => { o.set_distribution(v)? };
    "--reservation=NAME" in "*_RESERVATION", "runs in this reservation" => { o.request.reservation = v.string() };
    "-A, --account=NAME" in "*_ACCOUNT", "the account to charge" => { o.spec.account = AccountName::new(v) };
    "-q, --qos=NAME" in "*_QOS", "the quality of service; only a label unless the site declares some" => { o.spec.qos = v.string() };
    "--wckey=KEY" in "*_WCKEY", "recorded and shown; no policy reads it" => { o.spec.wckey = v.string() };
    "--comment=TEXT", "a note on the job" => { o.spec.comment = v.string() };
    "--extra=TEXT", "another note, which scontrol shows" => { o.spec.extra = v.string() };
    "--nice[=N]", "runs later than jobs with a lower number; 100 if none is given"
        => { o.spec.nice = if v.is_empty() { 100 } else { number(v)? } };
    "-b, --begin=TIME", "starts no earlier than now+1hour, 16:00, tomorrow or 2030-01-20T12:34"
        => { o.spec.begin = Some(moment::slurm(v, &o.caller.local_time(), Tense::Future)?) };
    "--deadline=TIME", "the job is removed once it can no longer end by then"
        => { o.request.deadline = Some(moment::slurm(v, &o.caller.local_time(), Tense::Future)?) };
    "-H, --hold", "waits until released" => { o.spec.hold = true };
    "-d, --dependency=LIST", "after, afterok, afternotok, afterany or aftercorr, each with :ID, or singleton"
        => { o.spec.dependencies = Some(dependency::parse(v, &o.siblings)?) };
    "--signal=[B:]SIGNAL[@SECONDS]" in "*_SIGNAL", "warns the steps, or with B: the script, before the time limit"
        => { o.spec.warning = Some(signal::warning(v)?) };
    "--mail-type=LIST", "mail on BEGIN, END, FAIL, REQUEUE, TIME_LIMIT or ALL; ARRAY_TASKS for each task"
        => { add_mail_types(o.spec.mail.get_or_insert_default(), v, &mut o.warnings)? };
    "--mail-user=ADDRESS", "who gets that mail" => { o.spec.mail.get_or_insert_default().to = v.string() };
    "-D, --workdir, --chdir=DIRECTORY", "the working directory" => { o.launch.work_dir = o.caller.absolute(v.bytes) };
    "--propagate[=LIMITS]", "carries these process limits over even if lower than the node's: ALL, NONE, NOFILE, ..."
        => { o.propagate(v)? };
    "-M, --cluster, --clusters=NAME" in "*_CLUSTERS", "must name this cluster" => { o.clusters = v.list() };
    "-Q, --quiet", "prints only warnings and errors" => { o.quiet = true };
    "-v, --verbose", "there is nothing more to print" => (Ignored);
};

/// How a job lies on cores, sockets and switches.
pub const LAYOUT: Table = flags! { |o, v|
    "--ntasks-per-core=N" in "*_NTASKS_PER_CORE", "tasks on each core, at most" => { o.request.layout.tasks_per_core = positive(v)? };
    "--ntasks-per-socket=N", "tasks on each socket, at most" => { o.request.layout.tasks_per_socket = positive(v)? };
    "--sockets-per-node=N", "only nodes with at least so many" => { o.request.layout.min_sockets = least_of(v)? };
    "--cores-per-socket=N", "only nodes with at least so many" => { o.request.layout.min_cores_per_socket = least_of(v)? };
    "-B, --extra-node-info=S[:C[:T]]", "those two, and --threads-per-core; * is any" => { o.set_node_shape(v)? };
    "--gpus-per-socket=[TYPE:]N" in "*_GPUS_PER_SOCKET", "GPUs on each of --sockets-per-node sockets"
        => { o.set_gpus(v, Scope::Node)? };
    "--gres-flags=FLAGS" in "*_GRES_FLAGS", "with enforce-binding, only cores of the GPUs' sockets" => { o.set_gres_flags(v)? };
    "--tmp=SIZE", "only nodes with at least so much temporary disk"
        => { o.request.layout.min_tmp_disk = Bytes(size(v, Units::Slurm)?) };
    "--prefer=EXPRESSION" in "*_PREFER", "features that the job takes if nodes with them are free" => { o.set_preferred(v)? };
    "--switches=N[@TIME]" in "*_REQ_SWITCH", "waits so long for nodes under at most N leaf switches" => { o.set_switches(v)? };
    "-O, --overcommit" in "*_OVERCOMMIT", "up to 512 tasks on a node share the CPUs of one"
        => { o.request.layout.overcommit = true };
    "-s, --oversubscribe", "shares CPUs with other jobs, where the partition allows it; for a step, as --overlap"
        => { o.oversubscribe() };
};

/// What a job's steps read from its variables too.
pub const BINDING: Table = flags! { |o, v|
    "--hint=TYPE" in "*_HINT", "nomultithread or compute_bound, a core for each CPU; multithread; or memory_bound, a socket for each task"
        => { o.set_hint(v)? };
    "--threads-per-core=N" in "*_THREADS_PER_CORE", "uses so many threads of each core, and holds the others too"
        => { o.request.layout.threads_per_core = least_of(v)? };
    "--mem-bind=METHOD" in "*_MEM_BIND", "none, local, map_mem:LIST or mask_mem:LIST; prefer; verbose" => { o.bind(v, bind_memory)? };
    "--gpu-bind=METHOD" in "*_GPU_BIND", "none, closest, per_task:N, single:N, map_gpu:LIST or mask_gpu:LIST; verbose"
        => { o.bind(v, bind_gpus)? };
    "--tres-bind=gres/gpu:METHOD" in "*_TRES_BIND", "the same" => { o.bind_resources(v)? };
};

pub const SBATCH: Table = flags! { |o, v|
    "--wrap=COMMAND", "runs a shell command in place of a script" => { o.batch.wrap = Some(v.bytes.into()) };
    "-a, --array=INDICES" in "*_ARRAY_INX", "an array, such as 1-100, 1,3,7 or 0-15:4%2"
        => { o.spec.array = Some(array::parse(v)?) };
    "-o, --output=PATTERN" in "*_OUTPUT", "the file for stdout, with %j, %x, %A, %a, %N or %u"
        => { o.launch.stdout = o.file(v) };
    "-e, --error=PATTERN" in "*_ERROR", "the file for stderr; by default the same" => { o.launch.stderr = o.file(v) };
    "-i, --input=PATTERN" in "*_INPUT", "the file for stdin" => { o.launch.stdin = o.file(v) };
    "--open-mode=MODE" in "*_OPEN_MODE", "append or truncate" => { o.launch.append = appends(v)? };
    "--export=LIST" in "*_EXPORT", "the job's variables: ALL, NONE, NIL, or NAME and NAME=VALUE"
        => { o.export = Some(v.bytes.into()) };
    "--export-file=FILE", "a file of NAME=VALUE entries, each ended by a NUL" => { o.export_file(v)? };
    "--requeue" in "*_REQUEUE", "runs again if a node fails" => { o.spec.requeue = Requeue::OnNodeFailure };
    "--no-requeue" in "*_NO_REQUEUE", "never runs again" => { o.spec.requeue = Requeue::Never };
    "--kill-on-invalid-dep=yes|no", "whether a dependency that can never be met cancels the job"
        => { o.keep_if_unsatisfiable = Some(!yes_or_no(v)?) };
    "-W, --wait" in "*_WAIT", "returns when the job ends, with its exit code" => { o.batch.wait = true };
    "--parsable", "prints the id alone" => { o.batch.parsable = true };
    "--test-only", "checks the request, says when it would start, and submits nothing" => { o.test_only = true };
    "--ignore-pbs" in "*_IGNORE_PBS", "reads no #PBS or #$ directives" => { o.batch.ignore_others = true };
    "--idempotency-key=KEY", "repeats a submission whose outcome is unknown, with the key that it printed"
        => { o.batch.key = Some(v.string()) };
    "--get-user-env[=MODE]", "adds the variables of a login on the node, as an --export without ALL does"
        => { o.wants_login_environment = true };
    "--wait-all-nodes=0|1", "a job's nodes are always ready when it starts" => (Moot);
    "--batch=FEATURES", "the script runs on the job's first node" => (Refused);
};

/// What `rota submit` adds.
pub const SUBMIT: Table = flags! { |o, v|
    "--bulk=FILE", "submits all the jobs of a TOML file, or none" => { o.batch.bulk = Some(v.bytes.into()) };
    "--json", "prints JSON" => { o.batch.json = true };
};

pub const SRUN: Table = flags! { |o, v|
    "--jobid=ID", "runs a step in this job" => { o.run.job_id = Some(JobId(number(v)?)) };
    "-c, --cpus-per-task=N" in "SRUN_CPUS_PER_TASK", "CPUs of each task" => { o.set_cpus_per_task(positive(v)?) };
    "-m, --distribution=METHOD" in "*_DISTRIBUTION", "ranks over nodes: block, cyclic or arbitrary; after a :, over sockets: block, cyclic or fcyclic"
        => { o.set_distribution(v)? };
    "-r, --relative=N", "starts on the job's Nth node, from 0" => { o.run.relative = Some(number(v)?) };
    "--pack-group, --het-group=LIST", "runs in these parts of a heterogeneous job, counted from 0"
        => { o.run.het_groups = super::heterogeneous::offsets(v)? };
    "--exact" in "*_EXACT", "takes only its tasks' CPUs" => { o.run.exact = true };
    "--whole" in "*_WHOLE", "takes all that the job has on its nodes" => { o.run.whole = true };
    "--overlap" in "*_OVERLAP", "shares resources with other steps" => { o.run.overlap = true };
    "-O, --overcommit" in "*_OVERCOMMIT", "lets up to 512 tasks on a node share their CPUs"
        => { o.run.overcommit = true };
    "-I, --immediate[=SECONDS]" in "*_IMMEDIATE", "gives up if it cannot start soon" => { o.run.set_immediate(v)? };
    "-l, --label" in "*_LABELIO", "starts each line with its task's rank" => { o.run.label = true };
    "-u, --unbuffered" in "*_UNBUFFEREDIO", "passes output on without waiting for a line's end"
        => { o.run.unbuffered = true };
    "--pty", "runs the first task on a terminal" => { o.run.pty = true };
    "-i, --input=ROUTE" in "*_STDINMODE", "all, none, a rank, or a file" => { o.run.input = Route::parse(v) };
    "-o, --output=ROUTE" in "*_STDOUTMODE", "all, none, a rank, or a file with %j, %s, %t, %n or %N"
        => { o.run.output = Route::parse(v) };
    "-e, --error=ROUTE" in "*_STDERRMODE", "the same, for stderr" => { o.run.error = Some(Route::parse(v)) };
    "--open-mode=MODE" in "*_OPEN_MODE", "append or truncate" => { o.run.append = Some(appends(v)?) };
    "--export=LIST" in "SRUN_EXPORT_ENV", "the tasks' variables: ALL, NONE, or NAME and NAME=VALUE"
        => { o.export = Some(v.bytes.into()) };
    "-E, --preserve-env", "keeps the job's SLURM_NTASKS and SLURM_NNODES" => { o.run.preserve_env = true };
    "--mpi=TYPE" in "*_MPI_TYPE", "pmix, pmi2, none, or list" => { o.run.mpi = parse_mpi(v)? };
    "--multi-prog", "the command is a file that gives each rank its own" => { o.run.multi_prog = true };
    "-K, --kill-on-bad-exit[=0|1]" in "*_KILL_BAD_EXIT", "ends all tasks when one fails"
        => { o.run.kill_on_bad_exit = v.is_empty() || yes_or_no(v)? };
    "-W, --wait=SECONDS" in "*_WAIT", "ends all tasks this long after the first exits"
        => { o.run.wait = Some(number(v)?).filter(|&seconds| seconds > 0).map(Seconds) };
    "--cpu-bind=METHOD" in "*_CPU_BIND",
        "none, threads, cores, sockets, ldoms, rank, map_cpu:LIST, mask_cpu:LIST, map_ldom:LIST or mask_ldom:LIST; verbose"
        => { o.bind(v, bind_cpus)? };
    "--task-prolog=PROGRAM" in "*_TASK_PROLOG", "runs before each task, and may print export, unset and print lines"
        => { o.run.task_prolog = v.bytes.into() };
    "--task-epilog=PROGRAM" in "*_TASK_EPILOG", "runs after each task" => { o.run.task_epilog = v.bytes.into() };
    "--quit-on-interrupt", "the first Ctrl-C ends the tasks" => { o.run.quit_on_interrupt = true };
    "-X, --disable-status", "the same" => { o.run.quit_on_interrupt = true };
    "--test-only", "checks the request, says when it would start, and runs nothing" => { o.test_only = true };
    "--external-launcher", "a step for another launcher's daemons: as --overlap" => { o.run.overlap = true };
    "-T, --threads=N", "there is no pool of threads to size" => (Ignored);
    "--msg-timeout=SECONDS", "calls are retried until they get through" => (Ignored);
    "--slurmd-debug=LEVEL", "agents write their own logs" => (Ignored);
    "--resv-ports[=N]", "rota reserves no ports" => (Ignored);
    "--compress[=TYPE]", "rota copies no programs to nodes" => (Ignored);
    "--send-libs[=yes|no]", "rota copies no programs to nodes" => (Ignored);
    "--bcast-exclude=PATHS", "rota copies no programs to nodes" => (Ignored);
    "--bcast[=PATH]", "copy the program with sbcast first" => (Refused);
    "--prolog=PROGRAM", "run it before srun" => (Refused);
    "--epilog=PROGRAM", "run it after srun" => (Refused);
    "-Z, --no-allocate", "every task runs in an allocation" => (Refused);
};

pub const SALLOC: Table = flags! { |o, v|
    "--no-shell", "returns at once, and leaves the allocation until it is cancelled" => { o.run.no_shell = true };
    "-I, --immediate[=SECONDS]" in "*_IMMEDIATE", "gives up if it cannot start soon" => { o.run.set_immediate(v)? };
    "-K, --kill-command[=SIGNAL]", "signals the command if the allocation ends first"
        => { o.run.kill_command = Some(signal::parse(if v.is_empty() { "TERM" } else { v })?) };
    "--no-bell", "it never rings" => (Moot);
    "--bell", "it never rings" => (Ignored);
    "--wait-all-nodes=0|1", "a job's nodes are always ready when it starts" => (Moot);
};

pub const UNSUPPORTED: Table = flags! { |o, v|
    "--use-min-nodes", "a range takes as many nodes as are free" => (Ignored);
    "--priority=N", "an operator sets it afterwards, with rota update --priority" => (Ignored);
    "-k, --no-kill[=off]", "a job ends when one of its nodes fails" => (Ignored);
    "--contiguous", "a job's nodes are near in the network, and not by name; see --switches" => (Ignored);
    "--network=TYPE", "rota sets no network up" => (Ignored);
    "-S, --core-spec=N", "the site sets cores aside for the system" => (Ignored);
    "--thread-spec=N", "the site sets cores aside for the system" => (Ignored);
    "--oom-kill-step[=0|1]", "only the process that outgrows the memory is killed" => (Ignored);
    "--cpu-freq=FREQUENCY", "rota sets no clock rates" => (Ignored);
    "--gpu-freq=FREQUENCY", "rota sets no clock rates" => (Ignored);
    "--power=FLAGS", "jobs have no cap on their power" => (Ignored);
    "--delay-boot=MINUTES", "no node is rebooted for a job" => (Ignored);
    "--acctg-freq=INTERVALS", "peak memory and CPU time are always recorded" => (Ignored);
    "--profile=TYPES", "peak memory and CPU time are always recorded" => (Ignored);
    "--mcs-label=LABEL", "there are no security labels" => (Ignored);
    "--cluster-constraint=FEATURES", "there is one cluster" => (Ignored);
    "--x11[=WHERE]", "rota does not forward X11" => (Ignored);
    "--container=BUNDLE", "OCI bundles are not run; use --container-image" => (Refused);
    "--bb=SPECIFICATION", "there are no burst buffers" => (Refused);
    "--bbf=FILE", "there are no burst buffers" => (Refused);
    "--reboot", "no node is rebooted for a job; an administrator has scontrol reboot" => (Refused);
    "--uid=USER", "a job runs as its submitter" => (Refused);
    "--gid=GROUP", "a job runs with its submitter's groups; submit it under sg or newgrp" => (Refused);
};

fn appends(mode: &str) -> anyhow::Result<bool> {
    choose(mode, &[("append", true), ("truncate", false), ("a", true), ("t", false)])
}
