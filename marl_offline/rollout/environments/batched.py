"""Tasks that step many copies at once, such as the built-in ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_offline.data.figures import WON
from marl_offline.data.spaces import Array
from marl_offline.errors import InputError
from marl_offline.rollout.environments.interface import Behaviour, Environment, Frame
from marl_offline.rollout.environments.spaces import team_of

BATCH_VALUES = 1 << 17  # observation values in one step, so that its arrays stay in cache


class Batched(Environment):
    lockstep = True

    def __init__(self, task: Any) -> None:
        self.task = task
        self.team = self.everyone = team_of(task)
        self.max_copies = max(1, BATCH_VALUES // (len(self.team) * self.team.observation_width))
        self.behaviours = tuple(getattr(task, "behaviours", ()))
        self.slots = self.team.action_slots()

    def reset(self, seeds: Sequence[int], with_state: bool = False) -> Frame:
        self.with_state = with_state
        return self._frame(self.task.reset(seeds))

    def step(self, actions: Array, running: Array) -> Frame:
        return self._frame(self.task.step(actions))

    def render(self) -> Any:
        return self.task.render() if hasattr(self.task, "render") else None

    def behaviour(self, name: str) -> Behaviour:
        script = self.task.behaviour(name)
        return lambda frame, running, rng: script(frame.observations, rng)

    def _frame(self, values: dict[str, Any]) -> Frame:
        per_agent = values["observations"].shape[:2]
        never = np.zeros(per_agent[0], bool)
        terminated = values.get("terminated", never)
        return Frame(
            values["observations"],
            present=values.get("present", np.ones(per_agent, bool)),
            legal=values.get("legal", np.broadcast_to(self.slots, (len(never), *self.slots.shape))),
            rewards=values.get("rewards", np.zeros(per_agent)),
            terminals=np.broadcast_to(terminated[:, None], per_agent),
            ended=terminated | values.get("truncated", never),
            figures=_figures(values, per_agent),
            state=values.get("state") if self.with_state else None,
        )


def _figures(values: dict[str, Any], per_agent: tuple[int, ...]) -> dict[str, Array]:
    given = ({WON: values[WON]} if WON in values else {}) | values.get("figures", {})
    for name, own in given.items():
        if np.shape(own) not in (per_agent[:1], per_agent):
            raise InputError(
                f"The task's figure '{name}' has shape {np.shape(own)}, but should have one value "
                "for each copy, or for each copy and agent."
            )
    return {name: np.array(own, float).reshape(per_agent[0], -1) for name, own in given.items()}
