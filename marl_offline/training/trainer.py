"""Runs a loop to its end, with logs, evaluations and checkpoints on the way."""

import math
import time
from typing import Any

from marl_offline.console import progress_bar
from marl_offline.errors import InputError, TrainingError
from marl_offline.policy import Policy
from marl_offline.rollout.environments import Environment
from marl_offline.rollout.evaluation import score
from marl_offline.tensorfile import Tensors
from marl_offline.training.board import Board
from marl_offline.training.folder import RunFolder
from marl_offline.training.learner import Learner
from marl_offline.training.loop import Loop

PROGRESS_EVERY = 50


class Trainer:
    def __init__(
        self,
        learner: Learner,
        settings: dict[str, Any],
        environment: Environment | None,
        folder: RunFolder | None,
    ) -> None:
        self.learner, self.settings = learner, settings
        self.environment, self.folder = environment, folder
        self.data = learner.sampler.data
        self.loop = Loop(learner, settings["engine"])
        self.history: list[dict[str, float]] = []
        self.evaluation: dict[str, Any] | None = None
        self.resumed_from = self.saved_at = 0
        self.seconds = 0.0

    def policy(self) -> Policy:
        origin = {
            key: self.settings[key] for key in ("algo", "seed", "env", "env_args", "team", "others")
        }
        return self.learner.policy(origin | {"step": self.learner.step, "data": self.data.origin})

    def result(self) -> dict[str, Any]:
        return {
            "algo": self.settings["algo"],
            "steps": self.learner.step,
            "resumed_from": self.resumed_from,
            "parameters": self.learner.parameters,
            "seconds": round(self.seconds, 2),
            "engine": self.settings["engine"],
            "data_return": self.data.mean_return,
            "evaluation": self.evaluation,
        }

    def resume(self, header: dict[str, Any], tensors: Tensors) -> None:
        shapes = {name: value.shape for name, value in tensors.items()}
        if any(shapes.get(name) != value.shape for name, value in self.learner.state().items()):
            raise InputError("The checkpoint's networks do not fit this data and environment.")
        self.learner.restore(tensors)
        self.loop.resume(header["step"], header["phase_ends"], header["prepared"])
        self.loop.totals.copy_(tensors["totals"])
        self.loop.metrics, self.history = header["metrics"], header["history"]
        self.evaluation = header["evaluation"]
        self.resumed_from = self.saved_at = header["step"]

    def run(self) -> None:
        learner, settings, board = self.learner, self.settings, None
        if self.folder:
            self._write_checkpoint()  # first, since it marks the folder as a run's
            self.folder.write_setup(settings)
            board = Board(self.folder.path / "tensorboard", self.history)
        periods = [settings[key] for key in ("log_every", "checkpoint_every", "eval_every")]
        started, note = time.perf_counter(), ""
        with progress_bar(settings["algo"], settings["steps"]) as show:
            while learner.step < settings["steps"]:
                stops = ((learner.step // n + 1) * n for n in (*periods, PROGRESS_EVERY) if n)
                self.loop.run_until(min(*stops, settings["steps"]))
                last = learner.step == settings["steps"]
                log, save, evaluate = (last or (n and learner.step % n == 0) for n in periods)
                if log or save or evaluate:
                    self._require_finite(weights_too=save or evaluate)
                if row := self._measure(log, evaluate):
                    self.history.append({"step": learner.step} | row)
                    note = " ".join(f"{k} {v:.3g}" for k, v in list(row.items())[:2])
                    if board:
                        board.add(self.history[-1])
                if save and self.folder:
                    self._write_checkpoint()
                    self.folder.write_progress(self.policy(), self.history)
                show(learner.step, note)
        self.seconds = time.perf_counter() - started
        if self.evaluation and self.evaluation["episodes"] != settings["eval_episodes"]:
            self._measure(log=False, evaluate=True)
        if self.folder:
            self.folder.write_progress(self.policy(), self.history)
            self.folder.write_result(self.result())

    def _measure(self, log: bool, evaluate: bool) -> dict[str, float]:
        row = {}
        if log:
            row = self.loop.means()
            self.loop.totals.zero_()
        if evaluate and self.environment:
            episodes, seed = self.settings["eval_episodes"], self.settings["seed"]
            self.evaluation = score(self.policy(), self.environment, episodes, seed)
            row["mean_return"] = self.evaluation["mean_return"]
        return row

    def _require_finite(self, weights_too: bool) -> None:
        bad = [name for name, mean in self.loop.means().items() if not math.isfinite(mean)]
        if weights_too:
            bad += [k for k, value in self.learner.state().items() if not value.isfinite().all()]
        if bad:
            kept = f" The checkpoint of step {self.saved_at} is kept." if self.folder else ""
            raise TrainingError(
                f"Training stopped at step {self.learner.step}, because {bad[0]} is not finite."
                f"{kept} Try a lower learning_rate, or set max_gradient_norm."
            )

    def _write_checkpoint(self) -> None:
        assert self.folder
        header = {
            "settings": self.settings,
            "fingerprint": self.data.fingerprint,
            "step": self.learner.step,
            "phase_ends": self.loop.ends,
            "prepared": self.loop.prepared,
            "metrics": self.loop.metrics,
            "history": self.history,
            "evaluation": self.evaluation,
        }
        self.folder.write_checkpoint(header, self.learner.snapshot() | {"totals": self.loop.totals})
        self.saved_at = self.learner.step
