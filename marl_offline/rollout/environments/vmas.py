"""VMAS (Bettini et al., 2022), whose scenarios step all their copies as one batch."""

import random
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from marl_offline.data.figures import WELL_KNOWN, figure_name
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError
from marl_offline.rollout.environments.batched import Batched
from marl_offline.rollout.environments.interface import Frame
from marl_offline.rollout.environments.options import require_step_limit
from marl_offline.rollout.environments.spaces import from_old_gym

# VMAS sets no step limit. These are BenchMARL's, for the scenarios where it is not the usual one.
USUAL_LIMIT = 100
LIMITS = {"multi_give_way": 200} | dict.fromkeys(
    ("ball_passage", "football", "joint_passage", "joint_passage_size", "passage"), 500
)
FIXED = {
    "device": "cpu",
    "dict_spaces": False,
    "grad_enabled": False,
    "terminated_truncated": True,
    "wrapper": None,
}
INSTEAD = {"num_envs": "env_copies", "seed": "seed"}


class Vmas(Batched):
    """A scenario, of whose infos the well-known and the asked-for keys are kept as figures."""

    def __init__(
        self, scenario: str | type, /, render_mode: str | None = None, **arguments: Any
    ) -> None:
        """`render_mode` is not needed: any scenario draws when asked."""
        super().__init__(Scenario(scenario, arguments))
        self.unwrapped = self.task.env

    def close(self) -> None:
        if viewer := self.task.env.viewer:
            viewer.close()

    def _frame(self, values: dict[str, Any]) -> Frame:
        infos, copies = values.get("infos", []), len(values["observations"])
        figures = {}
        for key in (*WELL_KNOWN, *self.asked_figures):
            reports = {agent: info[key] for agent, info in enumerate(infos) if key in info}
            are_numbers = all(np.prod(np.shape(own)) == copies for own in reports.values())
            if key in self.asked_figures and not are_numbers:
                raise InputError(f"The scenario's figure '{key}' is not one number for each copy.")
            if reports and are_numbers:
                figure = figures[figure_name(key)] = np.full((copies, len(infos)), np.nan)
                for agent, own in reports.items():
                    figure[:, agent] = own.numpy().ravel()
        return super()._frame(values | {"figures": figures})


class Scenario:
    """A batched task. Each reset builds a new world, whose number of copies is then fixed."""

    def __init__(self, scenario: str | type, arguments: Mapping[str, Any]) -> None:
        for key, value in arguments.items():
            if key in INSTEAD:
                raise InputError(f"Set {INSTEAD[key]}, not env_args.{key}.")
            if value != FIXED.get(key, value):
                raise InputError(f"Scenarios always run with {key}={FIXED[key]}.")
        self.scenario = scenario
        self.arguments = {"max_steps": LIMITS.get(str(scenario), USUAL_LIMIT), **arguments, **FIXED}
        require_step_limit("max_steps", self.arguments["max_steps"])
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Scenario kwargs", UserWarning)
            try:
                self._build(copies=1, seed=0)
            except UserWarning as unused:
                raise InputError(str(unused).partition(" This will")[0]) from None
        self.possible_agents = [agent.name for agent in self.env.agents]
        self.columns = [self.env.get_agent_action_size(agent) for agent in self.env.agents]

    def observation_space(self, agent: str) -> Any:
        return from_old_gym(self.env.observation_space[self.possible_agents.index(agent)])

    def action_space(self, agent: str) -> Any:
        return from_old_gym(self.env.action_space[self.possible_agents.index(agent)])

    def reset(self, seeds: Sequence[int]) -> dict[str, Any]:
        """The copies draw from one generator, so the first seed decides all their starts."""
        self._build(len(seeds), seeds[0])
        self.generators = _generator_states(seeds[0])
        with self._own_generators():
            return {"observations": _padded(self.env.reset())}

    def step(self, actions: Array) -> dict[str, Any]:
        own = [torch.tensor(actions[:, agent, :width]) for agent, width in enumerate(self.columns)]
        with self._own_generators():
            seen, rewards, terminated, truncated, infos = self.env.step(own)
        return {
            "observations": _padded(seen),
            "rewards": np.column_stack([reward.numpy() for reward in rewards]),
            "terminated": terminated.numpy().ravel(),
            "truncated": truncated.numpy().ravel(),
            "infos": infos,
        }

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")

    def _build(self, copies: int, seed: int) -> None:
        from vmas import make_env

        scenario = self.scenario if isinstance(self.scenario, str) else self.scenario()
        self.generators = _generator_states(seed)
        with self._own_generators():
            self.env = make_env(scenario, copies, **self.arguments)

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        """All of VMAS shares one random state, and its `seed` would reseed a learner's GPU too."""
        from vmas.simulator.environment import Environment

        shared = Environment.vmas_random_state
        others, shared[:] = shared[:], self.generators
        try:
            yield
        finally:
            self.generators, shared[:] = shared[:], others


def _generator_states(seed: int) -> list[Any]:
    return [
        torch.Generator().manual_seed(seed).get_state(),
        np.random.RandomState(seed).get_state(),
        random.Random(seed).getstate(),
    ]


def _padded(observations: list[Any]) -> Array:
    """`[copy, agent, width]` from each agent's `[copy, ...]` tensor, or dict of them."""
    flat = list(map(_flat, observations))
    padded = np.zeros((len(flat[0]), len(flat), max(own.shape[1] for own in flat)), np.float32)
    for agent, own in enumerate(flat):
        padded[:, agent, : own.shape[1]] = own
    return padded


def _flat(observation: Any) -> Array:
    if isinstance(observation, Mapping):
        return np.hstack([_flat(observation[key]) for key in sorted(observation)])
    return observation.numpy().reshape(len(observation), -1)
