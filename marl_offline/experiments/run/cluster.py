"""Runs cells on the workers of a Dask scheduler, which share this machine's storage."""

import threading

from marl_offline.errors import InputError, require
from marl_offline.experiments.folder import Record
from marl_offline.experiments.run.worker import Job, Outcomes, Worker

_own = threading.local()  # each thread of a Dask worker keeps one training process


def run_job(job: Job) -> Record:
    if not job.folder.path.parents[1].is_dir():
        raise InputError(
            f"A Dask worker cannot see {job.folder.path.parents[1]}. "
            "The sweep's folder and data must be on storage that every machine shares."
        )
    if not hasattr(_own, "worker"):
        _own.worker = Worker({})
    return _own.worker.run(job)


def run_on_dask(jobs: list[Job], address: str) -> Outcomes:
    distributed = require("distributed", "cluster")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        futures = dict(zip(client.map(run_job, jobs, pure=False), jobs, strict=True))
        for future in distributed.as_completed(futures, loop=client.loop):
            job = futures.pop(future)
            try:
                record = future.result()
            except distributed.KilledWorker:
                record = job.fail("Every Dask worker that took this cell died.")
            future.release()  # or Dask would repeat it when the worker that ran it leaves
            yield job, record
