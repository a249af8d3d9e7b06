//! Finding, naming and measuring GPUs, on stand-ins for the kernel's files and for NVML.

use rota_model::gpu::FoundGpu;
use rota_proto::ListNodesRequest;
use rota_rpc::Client;

use super::*;

const STAND_INS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/gpus");
const WITH_NVML: &str = "cc -shared -fPIC -o libnvidia-ml.so.1 $stand_ins/nvml.c";

/// Runs a script that has the functions of `tree.sh`, and the node's file as `$gres_conf`.
#[track_caller]
fn on_machine(cluster: &Cluster, script: &str) {
    cluster.run(format!(
        "set -e; stand_ins={STAND_INS} gres_conf=$ROTA_LOCAL_DIR/g1/gres.conf; . $stand_ins/tree.sh
        export ROTA_AGENT_GPU_ROOT=$PWD/root LD_LIBRARY_PATH=$PWD\n{script}"
    ));
}

fn node_with(gres: &str, hardware: &str) -> Cluster {
    let cluster = Cluster::start(&format!(
        "DefMemPerCPU=100\nNodeName=g1 Sockets=2 CoresPerSocket=4 RealMemory=8000 Gres={gres}"
    ));
    cluster.kill("g1");
    on_machine(&cluster, &format!("machine; : >$gres_conf\n{hardware}\nrota local start g1"));
    eventually(|| found(&cluster).is_empty(), false);
    cluster
}

/// `TYPE/SOCKET/ISLAND` of each GPU that the node offers.
fn found(cluster: &Cluster) -> String {
    let list = tokio::runtime::Runtime::new().unwrap().block_on(async {
        Client::with_socket(cluster.socket()).stub().list_nodes(ListNodesRequest::default()).await.unwrap().into_inner()
    });
    let gpus = rota_model::NodeList::try_from(list).unwrap().nodes.remove(0).facts.unwrap().gpus;
    let name = |gpu: &FoundGpu| if gpu.kind.is_empty() { gpu.model.clone() } else { gpu.kind.clone() };
    let socket = |gpu: &FoundGpu| gpu.socket.map_or("-".into(), |socket| socket.to_string());
    gpus.iter().map(|gpu| format!("{}/{}/{}", name(gpu), socket(gpu), gpu.island)).collect::<Vec<_>>().join(" ")
}

/// The variables of CUDA, ROCr and HIP. One that is unset is `-`.
fn variables(cluster: &Cluster, options: &str) -> String {
    let echo = "echo [${CUDA_VISIBLE_DEVICES--}] [${ROCR_VISIBLE_DEVICES--}] [${HIP_VISIBLE_DEVICES--}]";
    cluster.run(format!("srun {options} sh -fc '{echo}' | sort | xargs"))
}

#[test]
fn a_job_gets_its_type_on_a_mixed_node_whatever_the_drivers_order() {
    let hardware = "nvidia GPU-t4 0 16 0 'Tesla T4'; nvidia GPU-cut 1 32 1 'NVIDIA A100-SXM4-40GB'
        nvidia GPU-a 2 96 1 'NVIDIA A100-SXM4-40GB'; nvidia GPU-b 3 112 1 'NVIDIA A100-SXM4-40GB'
        instance MIG-large GPU-cut 2 3g.20gb; instance MIG-small GPU-cut 7 1g.5gb
        amd 2 129 48 77 'AMD Instinct MI210'; amd 10 128 128 77 'AMD Instinct MI210'";
    let gres = "gpu:mi210:2,gpu:a100:2,gpu:1g.5gb:1,gpu:a100_3g.20gb:1,gpu:t4:1";
    let cluster = node_with(gres, &format!("{WITH_NVML}; {hardware}"));
    let (a100, mi210) = ("nvidia_a100-sxm4-40gb", "amd_instinct_mi210_gfx90a");
    let nvidia = format!("tesla_t4/0/0 {a100}_mig_3g.20gb/0/0 {a100}_mig_1g.5gb/0/0 {a100}/1/1 {a100}/1/1");
    assert_eq!(found(&cluster), format!("{nvidia} {mi210}/0/2 {mi210}/1/2"));

    assert_eq!(variables(&cluster, "--gres=gpu:t4:1"), "[GPU-t4] [] []");
    assert_eq!(variables(&cluster, "--gres=gpu:1g.5gb:1"), "[MIG-small] [] []");
    assert_eq!(variables(&cluster, "-n2 --gpus-per-task=a100:1"), "[GPU-a] [] [] [GPU-b] [] []");
    assert_eq!(variables(&cluster, "-n2 --gpus-per-task=mi210:1"), "[] [0] [0] [] [1] [0]");
    assert_eq!(variables(&cluster, ""), "[] [] []");
}

#[test]
fn equal_gpus_go_by_their_place_on_the_bus_also_without_nvml() {
    let cluster = node_with("gpu:2", "nvidia GPU-a 0 96 0 'Tesla T4'; nvidia GPU-b 1 16 0 'Tesla T4'");
    assert_eq!(found(&cluster), "tesla_t4/1/0 tesla_t4/0/0");
    assert_eq!(variables(&cluster, "--gres=gpu:2"), "[1,0] [-] [-]");

    // If the first is lost, the number 0 comes to the device that the job has as its 1.
    let first = start(&cluster, "--gres=gpu:1", "echo $SLURM_JOB_GPUS >first; touch ready; sleep 600");
    let second = start(&cluster, "--gres=gpu:1", "echo $SLURM_JOB_GPUS >second; touch ready; sleep 600");
    let (leaving, staying) = if cluster.read("first") == "0" { (first, second) } else { (second, first) };
    on_machine(&cluster, &format!("scancel {leaving}; rm -r root/proc/driver/nvidia/gpus/0000:60:00.0"));
    eventually(|| found(&cluster), "tesla_t4/0/0");
    cluster.submit("--gres=gpu:1 --wrap 'touch ran'");
    await_drain(&cluster, "g1", &format!("its GPUs have changed under job {staying}; resume it once that has ended"));
    assert!(!cluster.path("ran").exists());
}

#[test]
fn gres_conf_chooses_types_cores_and_links_and_a_mistake_in_it_drains_the_node() {
    let hardware = "for n in 1 2 3 4; do amd $n $((127 + n)) $((16 * n)) 0 Radeon; done; cat >$gres_conf <<END
NodeName=g1 Name=gpu Type=slow File=/dev/dri/renderD131 Cores=2-3 Links=-1,0,1
NodeName=g[1-2] Name=gpu Type=fast File=/dev/dri/renderD[129-130] Cores=0-3
NodeName=g2 Name=gpu Type=fast File=/dev/dri/renderD128
END";
    let cluster = node_with("gpu:fast:2,gpu:slow:1", hardware);
    assert_eq!(found(&cluster), "slow/1/1 fast/-/0 fast/-/1");
    assert_eq!(variables(&cluster, "--gres=gpu:fast:2"), "[-] [1,2] [-]");
    assert_eq!(variables(&cluster, "--gres=gpu:slow:1"), "[-] [3] [-]");
    let near = start(&cluster, "--gres=gpu:slow:1 -c2", "touch ready; sleep 600");
    assert_mentions(cluster.run(format!("scontrol -d show job {near}")), "CPU_IDs=4-5 ");
    on_machine(&cluster, "echo Name=gpu Cores=all >>$gres_conf");
    cluster.await_output("sinfo -ho %E | grep -o gres.conf.*", r#"gres.conf: line 4: "all" is not a list of cores"#);
}

#[test]
fn the_use_of_gpus_is_shown_while_a_job_runs_and_kept_at_its_end() {
    let hardware =
        "nvidia GPU-a 0 16 0 'Tesla T4'; nvidia_uses GPU-a 80 3072; amd 1 128 32 0 MI210; amd_uses 128 20 1024";
    let cluster = node_with("gpu:t4:1,gpu:mi210:1", &format!("{WITH_NVML}; {hardware}"));
    let job = start(&cluster, "--gres=gpu:2", &format!("srun --gres=gpu:mi210:1 sh -c 'touch ready; {GATE}'"));
    let live = format!("rota show {job} | grep -o 'GPU [01] .*' | xargs");
    cluster.await_output(&live, "GPU 0 holds 3G, and is 80% busy GPU 1 holds 1G, and is 20% busy");
    let of_steps = |command: &str| format!("{command} -nP -j {job} -o TRESUsageInTot | grep -o 'gres/[^,]*' | xargs");
    cluster.await_output(of_steps("sstat -a"), "gres/gpumem=4G gres/gpuutil=100 gres/gpumem=1G gres/gpuutil=20");
    assert_mentions(cluster.run(format!("ROTA_QSUB_DIALECT=pbspro qstat -f {job}")), "resources_used.gpupercent = 50");

    on_machine(&cluster, "nvidia_uses GPU-a 80 2048");
    cluster.await_output(&live, "GPU 0 holds 2G, and is 80% busy GPU 1 holds 1G, and is 20% busy");
    cluster.write("go", "");
    cluster.await_state(&job, "COMPLETED");
    assert_eq!(cluster.run(of_steps("sacct")), "gres/gpumem=3G gres/gpuutil=100 gres/gpumem=1G gres/gpuutil=20");
    assert_mentions(
        cluster.run(format!("seff {job}")),
        "GPU Efficiency: 50.0% of 2 GPUs\nGPU Memory Utilized: 3.00 GB",
    );

    // A new agent takes the measuring up.
    let job = start(&cluster, "--gres=gpu:t4:1", "touch ready; sleep 600");
    on_machine(&cluster, "rota local kill g1; rota local start g1");
    cluster.await_output(format!("rota show {job} | grep -o 'GPU 0 .*'"), "GPU 0 holds 2G, and is 80% busy");
}
