"""A small task, and a policy for it, as tables."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from marl_offline.data.spaces import Array, Discrete
from marl_offline.data.team import Team
from marl_offline.errors import InputError

if TYPE_CHECKING:
    from marl_offline.policy import Policy

MAX_ENTRIES = 1 << 24  # of the transition table


@dataclass(frozen=True)
class Model:
    transitions: Tensor  # [state, action, next state]; a row's missing mass ends the episode
    rewards: Tensor  # [state, action]
    start: Tensor  # [state]
    discount: float

    def __post_init__(self) -> None:
        require_discount(self.discount)

    @classmethod
    def of(cls, task: Any, discount: float) -> Model:
        """The exact model of a finite task."""
        table_shape(task)
        transitions, rewards, start = map(torch.from_numpy, task.model())
        return cls(transitions, rewards, start, discount)

    def backup(self, next_values: Tensor) -> Tensor:
        """`r + γ E v(s+)` for `[state]` values."""
        return self.rewards + self.discount * (self.transitions @ next_values)


def require_discount(discount: float) -> None:
    if not 0 <= discount < 1:
        raise InputError(f"discount should be at least 0 and below 1, not {discount}.")


def table_shape(task: Any) -> tuple[int, int]:
    """The numbers of states and of joint actions."""
    if not hasattr(task, "model"):
        raise InputError(f"{task!r:.80} has no exact model. Pass a finite task, such as Xor().")
    states, actions = len(task.observations), task.choices ** len(task.possible_agents)
    if states * actions * states > MAX_ENTRIES:
        raise InputError(f"{states} states and {actions} joint actions are too many for tables.")
    return states, actions


def joint_numbers(actions: Array, task: Any) -> Tensor:
    """The column in the tables of each `[row, agent, 1]` joint action."""
    digits = tuple(actions[..., 0].T)
    return torch.from_numpy(np.ravel_multi_index(digits, [task.choices] * len(digits)))


def require_team_of(task: Any, team: Team, owner: str) -> None:
    spaces = (agent.action for agent in team.agents)
    same_actions = all(isinstance(own, Discrete) and own.n == task.choices for own in spaces)
    if not same_actions or (len(team), team.observation_width) != task.observations.shape[1:]:
        raise InputError(f"The {owner} has other agents, observations or actions than the task.")


def policy_table(policy: "Policy", task: Any) -> Tensor:  # noqa: UP037
    """A trained team's greedy choice in each state, one-hot."""
    _, actions = table_shape(task)
    require_team_of(task, policy.team, "policy")
    policy = policy.with_acting("greedy")
    if policy.recurrent_width or policy.layout.last_action:
        raise InputError("A policy with recurrent=true or last_action=true has no table.")
    present = np.ones(task.observations.shape[:2], bool)
    legal = np.ones((*present.shape, task.choices), bool)
    chosen, _ = policy.act_on_arrays(task.observations, legal, present, None, policy.rng)
    return torch.nn.functional.one_hot(joint_numbers(chosen, task), actions).double()
