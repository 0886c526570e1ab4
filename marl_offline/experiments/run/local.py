"""Runs cells on this machine's cores or GPUs."""

import os
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue

import torch

from marl_offline.errors import InputError
from marl_offline.experiments.folder import Record
from marl_offline.experiments.run.worker import Job, Outcomes, Worker
from marl_offline.processes import usable_cores


def visible_gpus() -> list[str]:
    """The GPUs of this process, as CUDA_VISIBLE_DEVICES names them."""
    count, chosen = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[:count] if chosen else [str(index) for index in range(count)]


def assign(
    jobs: list[Job], workers: int | None, cores: int, gpus: list[str]
) -> list[dict[str, str]]:
    """Each worker's environment variables. It sees one GPU, so a cell can resume on any."""
    devices = {job.settings.get("device", "auto") for job in jobs}
    if "cuda" in devices and not gpus:
        raise InputError("device is cuda, but PyTorch finds no GPU.")
    fitting = max(1, cores // max((job.settings["threads"] for job in jobs), default=1))
    if not gpus or devices == {"cpu"}:
        return [{} for _ in range(min(workers or fitting, len(jobs)))]
    count = min(workers or min(fitting, len(gpus)), len(jobs))
    return [{"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} for index in range(count)]


def run_locally(jobs: list[Job], workers: int | None) -> Outcomes:
    pool = [Worker(own) for own in assign(jobs, workers, usable_cores(), visible_gpus())]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in pool:
        idle.put(worker)

    def run(job: Job) -> tuple[Job, Record]:
        worker = idle.get()
        try:
            return job, worker.run(job)
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(pool))
    try:
        for future in as_completed([threads.submit(run, job) for job in jobs]):
            yield future.result()
    finally:
        for worker in pool:
            worker.close()
        threads.shutdown(cancel_futures=True)
