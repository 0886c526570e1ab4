"""Which candidates fit into the time, and how many updates each gets.

Work is counted in updates of ICQ and of the world model, which are timed on the data itself.
"""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from pydantic import BaseModel

from marl_offline.algorithms import Algorithm, AlgorithmConfig, find_algorithm
from marl_offline.data.dataset import Dataset
from marl_offline.estimation.config import FitOptions, ModelOptions
from marl_offline.estimation.simulator import Simulator, simulator_config
from marl_offline.improvement.evidence import MOST_ALONE
from marl_offline.networks.dynamics.model import refusal
from marl_offline.threads import run_threads
from marl_offline.training.config import Config
from marl_offline.training.engines import COMPILING_PAYS, default_engine
from marl_offline.training.learner import Learner
from marl_offline.training.loop import Loop

PLANNED = 0.8  # of the time; the rest is for a busy machine
SET_UP_SECONDS, RUN_SECONDS = 25, 6  # starting and compiling: for the job, and for each candidate
CLONING_WORK = 0.3  # an update, in those of ICQ
PLAY_WORK = 270  # a policy's imagined episodes, in updates of the world model
ENOUGH = 0.7  # of the usual updates; a further candidate must not push the others below it
LEAST_EFFORT = 0.02
TIMED_SECONDS, MOST_TIMED = 1.0, 40  # the updates end before the model's first check


class Pace(NamedTuple):
    """For an update of each."""

    icq: float
    model: float


@dataclass(frozen=True)
class Candidate:
    algo: str
    work: Pace  # what one of its updates is made of
    settings: dict[str, Any] = field(default_factory=dict)
    needed: bool = False

    @property
    def steps(self) -> int:
        return self.settings.get("steps") or find_algorithm(self.algo).Config().steps


CLONING = "cloning"
CANDIDATES = {  # the longest first, and the others by their worth
    "mb_icq": Candidate("mb_icq", Pace(0.4, 0.5), needed=True),
    "icq": Candidate("icq", Pace(1, 0), needed=True),
    "bold icq": Candidate("icq", Pace(1, 0), {"temperature": 0.25}),
    "careful icq": Candidate("icq", Pace(1, 0), {"temperature": 3.0}),
    CLONING: Candidate("bc", Pace(CLONING_WORK, 0), {"steps": 3000}, needed=True),
}


class Plan(BaseModel):
    effort: float  # the share of the usual updates
    steps: dict[str, int]  # of each candidate

    def variants(self, limits: Mapping[str, float]) -> dict[str, dict[str, Any]]:
        """Each candidate's train settings. Cloning cannot follow limits."""
        return {
            name: {"algo": CANDIDATES[name].algo, **CANDIDATES[name].settings, "steps": steps}
            | ({"limits": dict(limits)} if limits and name != CLONING else {})
            for name, steps in self.steps.items()
        }

    def judging(self) -> dict[str, Any]:
        """The settings of `estimate`. They shrink more slowly, as a poor judge proves nothing."""
        usual, model, share = FitOptions(), ModelOptions(), _judging_effort(self.effort)
        return {
            "steps": round(share * usual.steps),
            "model": {"steps": round(share * model.steps), "play": round(share * model.play)},
        }


def _judging_effort(effort: float) -> float:
    return min(1, 2 * effort)


def plan_for(data: Dataset, seconds: float, pace: Pace, workers: int) -> Plan:
    """The fullest plan that fits, or else the least one."""
    usable = {k: v for k, v in CANDIDATES.items() if k != "mb_icq" or not refusal(data.team)}

    def duration(names: list[str], effort: float) -> float:
        busy = [0.0] * workers
        for one in map(usable.__getitem__, names):
            own = RUN_SECONDS + effort * one.steps * math.sumprod(one.work, pace)
            busy[busy.index(min(busy))] += own
        plays = len(names) + 3 + min(len(data.team), MOST_ALONE)
        judging = (2 * ModelOptions().steps + plays * PLAY_WORK) * pace.model
        judging += 4 * FitOptions().steps * CLONING_WORK * pace.icq
        return SET_UP_SECONDS + max(busy) + _judging_effort(effort) * judging

    def effort_for(names: list[str]) -> float:
        efforts = (step * LEAST_EFFORT for step in range(round(1 / LEAST_EFFORT), 0, -1))
        return next((e for e in efforts if duration(names, e) <= PLANNED * seconds), LEAST_EFFORT)

    chosen = [name for name, one in usable.items() if one.needed]
    for extra in [name for name in usable if name not in chosen]:
        more = [name for name in usable if name in (*chosen, extra)]
        chosen = more if effort_for(more) >= ENOUGH else chosen
    effort = effort_for(chosen)
    return Plan(effort=effort, steps={k: round(effort * usable[k].steps) for k in chosen})


def pace_on(data: Dataset, settings: Mapping[str, Any]) -> Pace:
    """Seconds on one core of this machine."""
    config = Config.parse({**settings, "algo": "icq"})
    icq = _update_seconds(config.algorithm, config.learning, data)
    if refusal(data.team):
        return Pace(icq, 0)
    modelling = simulator_config(FitOptions(), config.learning.any_recurrent())
    return Pace(icq, _update_seconds(Simulator, modelling, data))


def _update_seconds(algorithm: type[Algorithm], config: AlgorithmConfig, data: Dataset) -> float:
    with torch.random.fork_rng([]), torch.enable_grad(), run_threads(1):
        learner = Learner(algorithm, config, data)
        loop = Loop(learner, default_engine(learner.device, COMPILING_PAYS), or_eager=True)
        loop.run_until(1)
        started = time.perf_counter()
        while learner.step < MOST_TIMED and time.perf_counter() - started < TIMED_SECONDS:
            loop.run_until(learner.step + 1)
        return (time.perf_counter() - started) / (learner.step - 1)
