"""Two cooks make onion soup on any layout, by the rules of Overcooked (Carroll et al., 2019)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from .arguments import require_counts, require_render_mode
from .kitchen_cooks import scripted_actions
from .kitchen_layouts import INTERACT, STAY, Array, Layout
from .kitchen_rules import SOUP_REWARD, Scene, advance
from .kitchen_views import flat_view, global_state, grid_view, picture
from .parallel import ParallelTask

VIEWS = {"flat": flat_view, "grid": grid_view}
RANDOM_MOVES = {"medium": 0.5, "expert": 0.05}


class Kitchen:
    """Actions are north, south, east, west, stay and interact. Nothing is left to chance."""

    behaviours = tuple(RANDOM_MOVES)

    def __init__(
        self,
        layout: str | Sequence[str] = "cramped_room",
        max_cycles: int = 400,
        observation: str = "flat",
        render_mode: str | None = None,
    ) -> None:
        require_counts(max_cycles=max_cycles)
        require_render_mode(render_mode)
        if observation not in list(VIEWS):
            raise ValueError("observation must be flat or grid")
        self.layout, self.view = Layout(layout), VIEWS[observation]
        self.max_cycles, self.render_mode = max_cycles, render_mode
        self.possible_agents = ["agent_0", "agent_1"]
        self.shape = self.view(self.layout, Scene.opening(self.layout, 1)).shape[2:]

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(-1, 1, self.shape, np.float32)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(INTERACT + 1)

    def reset(self, seeds: Sequence[int]) -> dict[str, Array]:
        """Start one episode per seed. All start alike."""
        self.scene, self.cycle = Scene.opening(self.layout, len(seeds)), 0
        return self.observe(self.scene)

    def step(self, actions: Array) -> dict[str, Array]:
        """Take `[copy, agent, 1]` actions."""
        self.scene, served = advance(self.layout, self.scene, actions[..., 0])
        self.cycle += 1
        return self.observe(self.scene) | {
            "rewards": np.repeat(SOUP_REWARD * served[:, None], 2, 1),
            "truncated": np.full(len(actions), self.cycle >= self.max_cycles),
        }

    def observe(self, scene: Scene) -> dict[str, Array]:
        """The flattened `observations` and the `state` of any scene on this layout."""
        seen = self.view(self.layout, scene)
        return {
            "observations": seen.reshape(*seen.shape[:2], -1),
            "state": global_state(self.layout, scene),
        }

    def render(self) -> Array:
        """The first copy as an RGB picture."""
        return picture(self.layout, self.scene)

    def behaviour(self, name: str) -> Callable[[Array, np.random.Generator], Array]:
        """The scripts read the current scene, so they serve either kind of observation."""
        noise = RANDOM_MOVES[name]

        def act(observations: Array, rng: np.random.Generator) -> Array:
            actions = scripted_actions(self.layout, self.scene, rng)
            random = rng.integers(STAY + 1, size=actions.shape)
            return np.where(rng.random(actions.shape) < noise, random, actions)[..., None]

        return act


def parallel_env(
    layout: str | Sequence[str] = "cramped_room", max_cycles: int = 400, **arguments: Any
) -> ParallelTask:
    """One copy of the task, behind PettingZoo's parallel interface."""
    return ParallelTask(Kitchen(layout, max_cycles, **arguments), "kitchen")
