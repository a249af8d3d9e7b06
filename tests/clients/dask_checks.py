"""What dask-jobqueue must be able to do through qsub: scale up, compute, lose a worker to qdel, scale down."""

import os
from pathlib import Path

from harness import eventually, expect, output


def check_qsub(cluster_type, id_variable, **options):
    from distributed import Client

    cluster = cluster_type(
        cores=2,
        processes=1,
        memory="1GB",
        walltime="00:05:00",
        queue="main",
        interface="lo",
        log_directory=str(Path("logs").resolve()),
        local_directory=os.getcwd(),
        worker_extra_args=["--no-dashboard"],
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=90)
        jobs = sorted(name.partition(".")[0] for name in client.run(os.getenv, id_variable).values())
        expect("workers report the ids qsub gave", jobs, sorted(j.job_id for j in cluster.workers.values()))
        logs = sorted(path.name for path in Path("logs").glob("*.o*"))
        expect("each job has a log in the directory", logs, [f"dask-worker.o{job}" for job in jobs])

        squares = client.map(pow, range(100), [2] * 100)
        expect("sum of squares", client.submit(sum, squares).result(), 328350)

        output("qdel", jobs[0])
        eventually("a deleted worker leaves", lambda: len(client.nthreads()), 1)
        expect("its work is redone", client.submit(max, squares).result(), 9801)

        cluster.scale(jobs=0)
        eventually("scaling down empties the queue", lambda: output("squeue", "-h"), "")
