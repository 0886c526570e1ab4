"""Everything that is learned from one set of logs in order to judge policies, each part once."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch

from marl_offline.algorithms import AlgorithmConfig
from marl_offline.data.dataset import Dataset
from marl_offline.data.figures import figure_rows_of
from marl_offline.estimation.behaviour import Behaviour
from marl_offline.estimation.choices import Player
from marl_offline.estimation.clone import Clone
from marl_offline.estimation.config import FitOptions
from marl_offline.estimation.fitting import fitted
from marl_offline.estimation.joint import JointLog
from marl_offline.estimation.logs import within_horizon, without_probabilities
from marl_offline.estimation.simulator import Played, Simulator, simulator_config
from marl_offline.networks.dynamics.model import refusal
from marl_offline.policy import Policy
from marl_offline.threads import run_threads


class Judge:
    def __init__(self, logs: Dataset, options: FitOptions) -> None:
        self.options, self.data_return = options, logs.mean_return
        self.data, self.log_probs = without_probabilities(
            within_horizon(logs), options.probabilities
        )
        for name in options.limits:
            figure_rows_of(self.data.figures, name)
        self.no_model = refusal(logs.team) if options.model else "model is false"
        self._simulators: dict[int, tuple[Simulator, Played]] = {}

    @property
    def _imitation(self) -> dict[str, Any]:
        own = self.options.model_dump(include={"steps", "hidden", "batch_size", "learning_rate"})
        return own | {"length_layer": False}

    @cached_property
    def behaviour(self) -> Behaviour:
        """Tells how likely the logger was to take a joint action."""
        config = AlgorithmConfig(**self._imitation)
        log = JointLog(self.data, config.window_count(len(self.data.team)))
        behaviour = fitted(Behaviour, config, log, self.options.seed)
        behaviour.calibrate()
        return behaviour

    @cached_property
    def clone(self) -> Policy:
        """Stands in for the logger inside the model."""
        learned = fitted(Clone, AlgorithmConfig(**self._imitation), self.data, self.options.seed)
        return Policy(learned.layout, learned.sampler.scaling, learned.deployed(), {})

    def player(self, policy: Policy) -> Player:
        return Player(policy, self.data, self.options.seed)

    def simulator(self, policy: Policy) -> tuple[Simulator, Played]:
        """The one that suits a policy, and the clone's episodes in it."""
        config, seed = (
            simulator_config(self.options, bool(policy.recurrent_width)),
            self.options.seed,
        )
        if config.memory not in self._simulators:
            simulator = fitted(Simulator, config, self.data, seed)
            simulator.model.calibrate()
            self._simulators[config.memory] = (
                simulator,
                simulator.play(self.player(self.clone), seed),
            )
        return self._simulators[config.memory]


@contextmanager
def judging(logs: Dataset, options: FitOptions, threads: int | None) -> Iterator[Judge]:
    """A judge, which leaves the caller's random numbers and threads as they were."""
    with torch.random.fork_rng([]), torch.no_grad(), run_threads(threads):
        yield Judge(logs, options)
