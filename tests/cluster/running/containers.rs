//! What the site's container runtime is called with. `tests/containers/run` has a real one.

use super::*;

/// Prints its arguments, without the job's own folders.
const RUNTIME: &str = "#!/bin/sh\necho \"$* [$APPTAINERENV_CUDA_VISIBLE_DEVICES$APPTAINERENV_X]\" |\n\
                       sed -E \"s| --bind $TMPDIR:[^ ]*||; s|/[^ :]*/script|SCRIPT|g\"";

#[test]
fn scripts_and_steps_go_to_the_runtime_with_their_jobs_container() {
    let cluster = Cluster::start("DefMemPerCPU=500\nNodeName=n1 CPUs=4 RealMemory=8000 Gres=gpu:2");
    for command in ["sbatch --container-image=a --wrap true", "salloc srun --container-image=a true"] {
        assert_mentions(cluster.refused(command), "sets settings.container_runtime");
    }
    cluster.write("program", RUNTIME);
    cluster.write("settings", format!("\n[settings]\ncontainer_runtime = {:?}\n", cluster.path("runtime")));
    cluster.run("install program runtime; rota config show | cat - settings > rota.toml; rota config apply rota.toml");
    assert_mentions(cluster.refused("sbatch --container-mounts=/a --wrap true"), "need --container-image");

    let options = "--container-image=example.org#torch --container-mounts=/a:/b:ro,/c --no-container-mount-home";
    assert_eq!(
        cluster.run(format!("srun -G2 {options} train 'a b'")),
        "--quiet exec --no-eval --nv --no-home --bind /a:/b:ro --bind /c:/c docker://example.org/torch train a b [0,1]"
    );
    assert_eq!(
        output_of(&cluster, "--container-image=/i.sif --container-workdir=/w", ""),
        "--quiet exec --no-eval --pwd /w --bind SCRIPT:SCRIPT /i.sif /bin/bash SCRIPT []"
    );
    let steps = "srun one; X=x srun --container-mounts=/d:/b --container-env=X two; srun --container-image=/j three";
    assert_eq!(
        cluster.run(format!("salloc -Q --container-image=/i --container-mounts=/a:/b sh -c '{steps}'")),
        "--quiet exec --no-eval --bind /a:/b /i one []\n--quiet exec --no-eval --bind /d:/b /i two [x]\n\
         --quiet exec --no-eval /j three []"
    );
    let named = "srun --container-image=/i --container-name=c true >/dev/null; srun --container-name=c two";
    assert_eq!(cluster.run(format!("salloc -Q sh -c '{named}'")), "--quiet exec --no-eval /i two []");
    assert_mentions(cluster.refused("salloc srun --container-name=c true"), "has made a container c here");
}
