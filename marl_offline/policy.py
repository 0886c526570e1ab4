"""A trained team, from raw observations to raw actions. It needs no data and no environment."""

import copy
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marl_offline.data.batch import Steps
from marl_offline.data.scaling import Scaling
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.data.values import pack_masks, pack_observations, unpack_action
from marl_offline.errors import DataWarning, InputError, unknown
from marl_offline.files import PathLike, expanded
from marl_offline.networks.layout import Layout
from marl_offline.networks.network import Recurrence
from marl_offline.networks.recipes import Deployable, rebuild
from marl_offline.tensorfile import read_tensors, write_tensors
from marl_offline.threads import cpu_threads

FILE_NAME = "policy.safetensors"
VERSION = 1
THREADED_VALUES = 1 << 15  # below this, waking a second thread costs more than it saves


class Policy(nn.Module):
    """Each agent's action depends on its own observations only."""

    def __init__(
        self, layout: Layout, scaling: Scaling, actor: Deployable, origin: dict[str, Any]
    ) -> None:
        super().__init__()
        self.layout, self.team, self.origin = layout, layout.team, origin
        self.scaling, self.actor = copy.deepcopy((scaling, actor))
        self.cpu().requires_grad_(False)
        self.recurrences = [m for m in self.actor.modules() if isinstance(m, Recurrence)]
        self.memory_parts = [math.prod(part.memory_shape) for part in self.recurrences]
        self.memory_parts.append(layout.last_action * layout.slots)
        self.memory_width = sum(self.memory_parts)
        self.rng = np.random.default_rng(0)  # for policies that rank sampled candidates

    def forward(
        self, observations: Tensor, legal: Tensor, present: Tensor, memory: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One step for `[batch, agent, ...]` inputs. Returns stored actions and the next memory."""
        *states, last_action = memory.split(self.memory_parts, -1)
        by_network = {
            network: state.unflatten(-1, network.memory_shape).movedim(-2, 0)
            for network, state in zip(self.recurrences, states, strict=True)
        }
        seen = torch.cat([self.scaling.observe(observations), last_action], -1)[:, None]
        if self.layout.kind != "continuous":
            legal = self.scaling.usable(legal)
        here, unused = present[:, None].float(), seen[..., 0, :0]
        steps = Steps(
            seen,
            unused,
            legal[:, None],
            unused,
            here,
            here,
            torch.ones_like(here),
            None,
            by_network,
        )
        actions = self.scaling.decode(self.actor.act(steps, noise[:, None])[:, 0])
        if self.layout.last_action:
            last_action = self.scaling.as_vector(actions) * present[..., None]
        next_states = (state.movedim(0, -2).flatten(-2) for state in by_network.values())
        return actions, torch.cat([*next_states, last_action], -1)

    def act_on_arrays(
        self,
        observations: Array,
        legal: Array,
        present: Array,
        memory: Array | None,
        rng: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Act in many episodes at once, on arrays laid out like a dataset's rows."""
        if memory is None:
            memory = np.zeros((*present.shape, self.memory_width), np.float32)
        noise = rng.standard_normal((*present.shape, self.actor.noise_width), np.float32)
        threads = 1 if observations.size < THREADED_VALUES else torch.get_num_threads()
        with torch.inference_mode(), cpu_threads(threads):
            inputs = map(torch.from_numpy, (observations, legal, present, memory, noise))
            actions, next_memory = self.forward(*inputs)
        return actions.numpy(), next_memory.numpy()

    def act(
        self,
        observations: Mapping[str, Any],
        memory: Array | None = None,
        legal: Mapping[str, Any] | None = None,
    ) -> tuple[dict[str, Any], Array]:
        """Choose an action for each agent that has an observation.

        Pass `memory=None` at an episode's start, and afterwards what the last call returned.
        """
        if not (isinstance(observations, Mapping) and isinstance(legal, Mapping | None)):
            raise InputError("observations and legal should be dicts by agent name.")
        if memory is not None and not self._is_memory(memory):
            raise InputError(
                "memory should be None or what act last returned. Pass masks as legal=."
            )
        ids = {str(key): key for key in observations}  # PettingZoo allows ids that are not text
        seen, allowed = ({str(k): v for k, v in by.items()} for by in (observations, legal or {}))
        for name in [*seen, *allowed]:
            if name not in self.team.names:
                raise unknown("agent", name, self.team.names)
        flat, present = pack_observations(self.team, seen)
        masks = pack_masks(self.team, seen, allowed)
        actions, memory = self.act_on_arrays(
            flat[None], masks[None], present[None], memory, self.rng
        )
        chosen = {
            ids[agent.name]: unpack_action(agent, action)
            for agent, action in zip(self.team.agents, actions[0], strict=True)
            if agent.name in ids
        }
        return chosen, memory

    def _is_memory(self, memory: Any) -> bool:
        layout = ((1, len(self.team), self.memory_width), np.float32)
        fits = isinstance(memory, np.ndarray) and (memory.shape, memory.dtype) == layout
        return fits and bool(np.isfinite(memory).all())

    def save(self, path: PathLike) -> None:
        layout = vars(self.layout) | {"team": self.team.model_dump()}
        header = {
            "layout": {name: layout[name] for name in Layout.__dataclass_fields__},
            "standardise": self.scaling.standardise,
            "actor": self.actor.recipe,
            "origin": self.origin,
        }
        write_tensors(Path(path), "policy", VERSION, header, self.state_dict())


def load_policy(source: PathLike | Policy) -> Policy:
    """Open the policy of a run folder, or a policy file."""
    if isinstance(source, Policy):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Expected a run folder or a policy, not a {type(source).__name__}.")
    given = expanded(source)
    path = given / FILE_NAME if given.is_dir() else given
    if not path.is_file():
        raise InputError(f"There is no trained policy at {path}.")
    header, tensors = read_tensors(path, "policy", VERSION)
    layout = Layout(**header["layout"] | {"team": Team.model_validate(header["layout"]["team"])})
    scaling = Scaling(layout.team, layout.stored_state_width, header["standardise"])
    with torch.random.fork_rng([]):
        policy = Policy(layout, scaling, rebuild(layout, header["actor"]), header["origin"])
    policy.load_state_dict(tensors)
    if (given / "config.yaml").exists() and not (given / "result.json").exists():
        message = (
            f"{given} has not finished, so this is its policy of step {policy.origin.get('step')}."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    return policy
