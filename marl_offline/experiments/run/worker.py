"""A process that trains one cell after another, so that PyTorch starts once.

A cell that crashes takes only this process with it. The process ends when its input closes, so it
never outlives its owner, however that dies.
"""

import json
import os
import signal
import threading
import traceback
import warnings
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from filelock import FileLock

from marl_offline.errors import InputError, TrainingError
from marl_offline.experiments.folder import CODE, MEANING, CellFolder, Record
from marl_offline.processes import Channel, Child, parent_channel


@dataclass(frozen=True)
class Job:
    title: str
    folder: CellFolder
    settings: dict[str, Any]  # for `train`
    identity: dict[str, Any]
    sweep: str = ""  # tells the calls of `sweep` apart
    directory: str = field(default_factory=os.getcwd)  # where relative paths start

    def fail(self, error: str) -> Record:
        record = Record(identity=self.identity, status="failed", error=error)
        self.folder.write(record)
        return record


Outcomes = Generator[tuple[Job, Record]]


class Worker:
    """Owns a training process, and starts another when a cell has failed in it."""

    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables
        self.child: Child | None = None
        self.closed, self.guard, self.sweep = False, threading.Lock(), ""

    def run(self, job: Job) -> Record:
        if job.sweep != self.sweep:  # on Dask the process may hold code from before an edit
            self._stop()
            self.sweep = job.sweep
        child = self._child()
        job.folder.write(Record(identity=job.identity))
        request: dict[str, Any] = {
            "folder": str(job.folder.path),
            "settings": job.settings,
            "cwd": job.directory,
            "identity": job.identity,
        }
        child.send(request)
        try:
            reply = child.receive()
        except EOFError:
            reply = {"error": f"The process {child.cause_of_death()}"}
        if "result" not in reply:
            self._stop()  # a failure may have left it with a broken GPU context
            return Record(identity=job.identity) if self.closed else job.fail(reply["error"])
        record = Record(identity=job.identity, status="done", **reply)
        job.folder.write(record)
        return record

    def close(self) -> None:
        """Stop for good. A cell in progress stays unfinished."""
        self.closed = True
        self._stop()

    def _child(self) -> Child:
        if (last := self.child) and last.process.poll() is not None:
            self._stop()
        with self.guard:
            if self.closed:
                raise TrainingError("The sweep was stopped.")
            self.child = self.child or Child(__name__, self.variables)
            return self.child

    def _stop(self) -> None:
        with self.guard:
            if self.child:
                self.child.stop()
            self.child = None


def _train(
    folder: CellFolder, settings: dict[str, Any], identity: dict[str, Any]
) -> dict[str, Any]:
    estimate = identity.get("estimate")
    try:
        from marl_offline.data.figures import is_figure
        from marl_offline.experiments.plan.code import require_code
        from marl_offline.training.runs.values import VALUES
        from marl_offline.training.train import train

        # Wait for any earlier attempt at this cell, which a Dask worker may still be running.
        with FileLock(folder.path / ".lock"), warnings.catch_warnings():
            if identity.get(CODE):
                require_code(settings, identity[CODE])
            run = train(None, **settings, out=folder.run)
            if MEANING in identity:
                _require_data(folder, identity[MEANING])
            judged = _estimated(folder, settings, estimate) if estimate else {}
    except Exception as error:
        traceback.print_exc()
        plain = isinstance(error, InputError | TrainingError)
        return {"error": str(error) if plain else f"{type(error).__name__}: {error}"}
    curve = {row["step"]: row["mean_return"] for row in run.history if "mean_return" in row}
    values = {row["step"]: [row[key] for key in VALUES] for row in run.history if VALUES[0] in row}
    figures = {row["step"]: {k: v for k, v in row.items() if is_figure(k)} for row in run.history}
    metrics = {step: own for step, own in figures.items() if own}
    return {"result": run.result, "curve": curve, "metrics": metrics, "values": values} | judged


def _require_data(folder: CellFolder, planned: str) -> None:
    """A folder of logs may have gained a file since the sweep began."""
    from marl_offline.training.runs.folder import RunFolder

    checkpoint = RunFolder(folder.run).read_checkpoint()
    if checkpoint and checkpoint[0]["identity"] != planned:
        raise InputError(
            "The data changed while the sweep ran, so this run does not count. Sweep on a copy "
            "that stays as it is, such as one from convert."
        )


def _estimated(
    folder: CellFolder, settings: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    """Data that cannot judge a policy does not fail the cell that trained it."""
    from marl_offline.estimation.estimate import estimate

    options = options | {"mapping": settings.get("mapping")}
    try:
        (row,) = estimate(folder.run, settings["data"], threads=settings["threads"], **options)
    except InputError as error:
        return {"error": str(error)}
    if row["value"] is None:
        return {"error": " ".join(row["notes"])}
    return {"estimate": {key: value for key, value in row.items() if key not in ("run", "rank")}}


def _listen(parent: Channel, requests: SimpleQueue[dict[str, Any]]) -> None:
    with suppress(EOFError):
        while True:
            requests.put(parent.receive())
    os._exit(0)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the owner's to handle
    parent, requests = parent_channel(), SimpleQueue[dict[str, Any]]()
    import_module("scipy.stats")  # loads the libraries that hang, before anything reads the pipe
    threading.Thread(target=_listen, args=[parent, requests], daemon=True).start()
    while True:
        request = requests.get()
        folder = CellFolder(Path(request["folder"]))
        with folder.log.open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        with suppress(OSError):  # another machine may lack it, and absolute paths still work
            os.chdir(request["cwd"])
        print(f"Training with {json.dumps(request['settings'])}")
        reply = _train(folder, request["settings"], request["identity"])
        parent.send(reply)


if __name__ == "__main__":
    _serve()
