"""SMAClite (Michalski et al., 2023): SMAC's battles without StarCraft II."""

import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from marl_offline.data.spaces import Discrete
from marl_offline.data.team import Team
from marl_offline.rollout.environments.adapters.base import Moment
from marl_offline.rollout.environments.adapters.gymnasium import TupleTeam
from marl_offline.rollout.environments.options import require_step_limit

# SMAClite sets no step limit. These are SMAC's, for the maps on which it is not the usual one.
USUAL_LIMIT = 150
LIMITS = {
    "2s3z": 120,
    "3s5z_vs_3s6z": 170,
    "27m_vs_30m": 180,
    "MMM2": 180,
    "bane_vs_bane": 200,
    "3s_vs_5z": 250,
    "2s_vs_1sc": 300,
    "2c_vs_64zg": 400,
    "corridor": 400,
}


def make_battle(
    spec: Any,
    /,
    time_limit: int | None = None,
    map_file: str | None = None,
    use_cpp_rvo2: bool = False,
    render_mode: str | None = None,
) -> Any:
    """Names every argument, since SMAClite ignores those that it does not know."""
    require_step_limit("time_limit", time_limit)
    if (map_file is None) == (spec.name == "custom"):
        raise ValueError("map_file and smaclite:custom need each other.")
    if map_file and not Path(map_file).is_file():
        raise ValueError(f"there is no file {map_file}.")
    own: dict[str, Any] = {"map_file": map_file, "use_cpp_rvo2": use_cpp_rvo2}
    with redirect_stdout(io.StringIO()):  # every copy would announce its collision library
        return gymnasium.make(
            spec, time_limit, disable_env_checker=True, render_mode=render_mode, **own
        )


class SmacLite(TupleTeam):
    """As in SMAC, a dead unit stays in the team, with a zero observation and only action 0."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.battle = env.unwrapped
        # Healers declare other spaces than their masks cover.
        choices = Discrete(n=int(self.battle.n_actions))
        self.team = Team.unnamed([(agent.observation, choices) for agent in self.team.agents])
        has_own_limit = env.has_wrapper_attr("_max_episode_steps")
        self.limit = None if has_own_limit else LIMITS.get(self.battle.map_info.name, USUAL_LIMIT)

    def reset(self, seed: int) -> Moment:
        # Or the first state would hold the last actions of the episode before.
        self.battle.last_actions = np.zeros_like(self.battle.last_actions)
        return super().reset(seed)

    def step(self, actions: dict[str, Any]) -> Moment:
        moment = super().step(actions)
        moment.ended |= self.steps == self.limit
        return moment

    def state(self) -> Any:
        return self.battle.get_state()

    def _masks(self) -> dict[str, Any]:
        return self._by_name(self.battle.get_avail_actions())
