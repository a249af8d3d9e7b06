#!/usr/bin/env python3
"""Submits a job through the gRPC API, and follows it to its end. docs/api.md says how to make the stubs."""

import os
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

import grpc
from rota.v1 import api_pb2, api_pb2_grpc, job_pb2, launch_pb2, request_pb2

T = TypeVar("T")
PATIENCE_SECONDS = 120


def retry(call: Callable[[int], T]) -> T:
    """Every call is safe to repeat. It is given the milliseconds since its first try."""
    began = time.monotonic()
    while True:
        age = time.monotonic() - began
        try:
            return call(int(age * 1000))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE or age > PATIENCE_SECONDS:
                raise
            time.sleep(0.2)


def socket_path() -> str:
    local = os.environ.get("ROTA_LOCAL_DIR")
    return os.environ.get("ROTA_SOCKET") or (f"{local}/login/agent.sock" if local else "/run/rota/agent.sock")


def main() -> None:
    # The agent learns from the kernel who calls, so its socket needs no credentials.
    channel = grpc.insecure_channel(f"unix:{socket_path()}", [("grpc.default_authority", "localhost")])
    rota = api_pb2_grpc.RotaStub(channel)

    spec = job_pb2.JobSpec(
        name="hello",
        request=request_pb2.Request(
            groups=[request_pb2.TaskGroup(tasks=1, cpus_per_task=2)],
            demands=[request_pb2.Demand(resource="memory", amount=1 << 30, scope=request_pb2.SCOPE_JOB)],
            time_limit_seconds=60,
        ),
        launch=launch_pb2.Launch(work_dir=os.getcwdb(), stdout=b"%x-%j.out", umask=0o022, login_environment=True),
    )
    request = api_pb2.SubmitRequest(
        idempotency=api_pb2.Idempotency(key=uuid.uuid4().bytes),
        files=[b'#!/bin/sh\necho "$GREETING from $HOSTNAME"\n', b"GREETING=hello\0"],
        jobs=[api_pb2.NewJob(spec=spec, script=0, environment=1)],
        level=1,
    )

    def submit(age_ms: int) -> int:
        request.idempotency.age_ms = age_ms
        return int(rota.Submit(request).first_id)

    job_id = retry(submit)

    def follow(_age_ms: int) -> None:
        for progress in rota.WatchJobs(api_pb2.WatchJobsRequest(jobs=[job_pb2.JobRef(id=job_id)])):
            print(f"job {job_id}: {job_pb2.JobState.Name(progress.state)}")

    retry(follow)


if __name__ == "__main__":
    main()
