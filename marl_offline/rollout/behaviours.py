"""Ways of acting in a batch of episodes."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from marl_offline.data.building import fit_width
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.errors import InputError
from marl_offline.rollout.interface import Behaviour, Frame

if TYPE_CHECKING:
    from marl_offline.policy import Policy

# Called at the start of each batch of episodes, so that memory starts empty.
BehaviourFactory = Callable[[], Behaviour]


def random_behaviour(team: Team) -> Behaviour:
    """Uniform over legal or bounded actions, and standard normal where there is no bound."""
    low, high = team.action_bounds()
    bounded = np.isfinite(high - low)
    start, span = np.where(bounded, low, 0), np.where(bounded, high - low, 0)

    def act(frame: Frame, rng: np.random.Generator) -> Array:
        shape = (len(frame.present), *low.shape)
        if team.action_kind != "continuous":
            return (rng.random(frame.legal.shape) * frame.legal).reshape(*shape, -1).argmax(-1)
        actions = np.where(bounded, start + span * rng.random(shape), rng.standard_normal(shape))
        return actions.clip(low, high)

    return act


def policy_behaviour(policy: "Policy", team: Team) -> BehaviourFactory:
    """A trained policy in an environment's team, whose order and padding may differ."""
    order = policy.team.match(team)
    restore, slots = np.argsort(order), policy.team.action_slots()
    low, high = team.action_bounds()
    for ours, index in zip(policy.team.agents, order, strict=True):
        theirs = team.agents[index]
        if ours.action.kind == "box" and not _within(ours.action, theirs.action):
            raise InputError(
                f"The actions of {theirs.name} are {ours.action} in the data, but "
                f"{theirs.action} in the environment."
            )

    def begin() -> Behaviour:
        memory = None

        def act(frame: Frame, rng: np.random.Generator) -> Array:
            nonlocal memory
            by_part = frame.legal[:, order].reshape(len(frame.legal), *low.shape, -1)
            legal = fit_width(by_part, slots.shape[1] // low.shape[1]).reshape(-1, *slots.shape)
            actions, memory = policy.act_on_arrays(
                frame.observations[:, order], legal.copy(), frame.present[:, order], memory, rng
            )
            return actions[:, restore].clip(low, high).astype(actions.dtype)

        return act

    return begin


def _within(ours: object, theirs: object) -> bool:
    """Whether the policy's action range lies inside the environment's, up to rounding."""
    low, high = (np.array(getattr(theirs, name)) for name in ("low", "high"))
    our_low, our_high = (np.array(getattr(ours, name))[: len(low)] for name in ("low", "high"))
    slack = 1e-4 * np.nan_to_num(high - low, posinf=1)
    return bool(((our_low >= low - slack) & (our_high <= high + slack)).all())
