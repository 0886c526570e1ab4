"""A trained team, from raw observations to raw actions. It needs no data and no environment."""

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol, overload, runtime_checkable

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from marl_offline.data.batching.batch import Steps
from marl_offline.data.batching.scaling import Scaling
from marl_offline.data.entities import Entities
from marl_offline.data.episode_arrays import column_names
from marl_offline.data.spaces import Array, Box, Record
from marl_offline.data.team import Team
from marl_offline.data.values import flat_width, pack_masks, pack_observations, unpack_action
from marl_offline.errors import DataWarning, InputError, unknown
from marl_offline.files import PathLike, expanded
from marl_offline.networks.acting import LoopWatch, Mode, require_deployable
from marl_offline.networks.backbones import Backbone
from marl_offline.networks.backbones.vision import under_current_names
from marl_offline.networks.filling import Filling
from marl_offline.networks.guard import Guard, reason
from marl_offline.networks.recipes import Deployable, rebuild
from marl_offline.networks.specs import TeamSpec
from marl_offline.settings import Seed, Settings
from marl_offline.tensorfile import read_tensors, write_tensors
from marl_offline.threads import cpu_threads

FILE_NAME = "policy.safetensors"
VERSION = 2
AS_VERSION_1: dict[str, Any] = {"robust": False, "acting": "greedy", "sentinels": None}
LARGEST_INPUT = 1e15
THREADED_VALUES = 1 << 15  # below this, waking a second thread costs more than it saves
ByAgent = Mapping[Any, Any]
Acted = tuple[dict[Any, Any], Any, dict[Any, str]]  # actions, memory and alarms


class PolicyOptions(Settings):
    acting: Mode | None = None
    """`greedy`, `sample`, `break_loops` or a temperature, in place of the policy's own way."""


class _Copy(PolicyOptions):
    seed: Seed = 0


class Policy(nn.Module):
    """Each agent's action depends on its own observations only."""

    def __init__(
        self,
        layout: TeamSpec,
        scaling: Scaling,
        actor: Deployable,
        origin: dict[str, Any],
        acting: Mode = "greedy",
        sentinels: tuple[float, ...] | None = None,
        guard: Guard | None = None,
    ) -> None:
        """With `sentinels`, even none, the policy fills in missing values from its memory."""
        super().__init__()
        require_deployable(actor, acting)
        self.layout, self.team, self.origin, self.acting = layout, layout.team, origin, acting
        self.scaling, self.actor, self.guard = copy.deepcopy((scaling, actor, guard))
        self.filling = None if sentinels is None else Filling(scaling, sentinels)
        self.loops = LoopWatch(self.team.observation_width) if acting == "break_loops" else None
        self.cpu().requires_grad_(False).eval()
        self.temperature = float(acting != "greedy" if isinstance(acting, str) else acting)
        stages = (part for part in self.actor.modules() if isinstance(part, Backbone))
        self.recurrences = [stage for stage in stages if stage.memory_width]
        self.memory_parts = [stage.ensemble * stage.memory_width for stage in self.recurrences]
        self.recurrent_width = sum(self.memory_parts)
        self.memory_parts += [
            layout.last_action * layout.slots,
            self.team.observation_width if self.filling else 0,
            self.loops.memory_width if self.loops else 0,
        ]
        self.memory_width = sum(self.memory_parts)
        self.rng = np.random.default_rng(0)  # of `act`
        self._resized: dict[tuple[int, int], Policy] = {}  # for `act`, by agents and width

    def __repr__(self) -> str:
        team = "any team" if self.any_size else f"{len(self.team)} agents"
        return f"Policy({self.origin.get('algo', 'untrained')} for {team}, acting={self.acting})"

    @cached_property
    def any_size(self) -> bool:
        """Whether it acts for any number of agents, under any names."""
        per_agent = [*self.scaling.observation.buffers(), *self.scaling.action.buffers()]
        return self.layout.any_size and all(bool((own == own[0]).all()) for own in per_agent)

    @property
    def noise_width(self) -> int:
        """Standard normal values that a step needs for each agent."""
        return self.layout.slots if self.temperature else self.actor.noise_width

    @property
    def sentinels(self) -> tuple[float, ...] | None:
        return self.filling.sentinels if self.filling else None

    def with_acting(self, acting: Mode | None = None, seed: int = 0) -> Policy:
        """A copy that acts in another way, and whose `act` draws from `seed`."""
        chosen = _Copy.parse({"acting": acting, "seed": seed})
        acting = self.acting if chosen.acting is None else chosen.acting
        parts = (self.layout, self.scaling, self.actor, self.origin)
        policy = Policy(*parts, acting, self.sentinels, self.guard)
        policy.load_state_dict(self.state_dict(), strict=False)
        policy.rng = np.random.default_rng(chosen.seed)
        return policy

    def resized(self, names: Sequence[str], width: int | None = None, named: bool = True) -> Policy:
        """A copy for agents of these names.

        If observations grow with the team, `width` is theirs. By default it fits this many agents.
        """
        if not self.any_size:
            raise InputError(
                "Only a policy of like agents with sharing=shared and agent_ids=false acts for "
                "another team."
            )
        first, entities = self.team.agents[0], self.layout.entities
        columns = np.arange(self.team.observation_width)
        if trained := entities:
            entities = trained.model_copy(update={"agents": len(names)})
            entities = Entities.fitting(trained.slices, width or entities.width, len(names))
            columns = entities.places_in(trained)
        if len(columns) != self.team.observation_width:
            space = Box(shape=(len(columns),), dtype=self.team.observation_dtype, inferred=True)  # type: ignore[arg-type]
            first = first.model_copy(update={"observation": space})
        agents = tuple(first.model_copy(update={"name": name}) for name in names)
        layout = replace(self.layout, team=Team(agents=agents, named=named), entities=entities)
        tensors = self.state_dict()
        for name, value in tensors.items():
            if name.startswith(("scaling.observation.", "filling.", "loops.", *Guard.BY_COLUMN)):
                value = value[..., columns]
            if name == "guard.whitening":
                value = value[:, columns]
            if name.startswith(("scaling.", "filling.")) and ".state." not in name:
                value = value[[0] * len(names)]
            tensors[name] = value
        try:
            return _built(layout, self._header(), tensors)
        except RuntimeError:  # the first layer has a weight for each column
            raise InputError("Observations of another width need backbone=entities.") from None

    def fitted_to(self, team: Team) -> Policy:
        """Itself, or a copy for this team if it can serve one that it was not trained for."""
        ours = self.team
        same_names = set(ours.names) == set(team.names) or not (ours.named and team.named)
        same_size = (len(ours), ours.observation_width) == (len(team), team.observation_width)
        if not self.any_size or (same_names and same_size):
            return self
        return self.resized(team.names, team.observation_width, team.named)

    def forward(
        self, observations: Tensor, legal: Tensor, present: Tensor, memory: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One step for `[batch, agent, ...]` inputs. Returns stored actions and the next memory."""
        *states, last_action, last_known, marks = memory.split(self.memory_parts, -1)
        by_network = {
            network: rearrange(state, "b agent (e m) -> e b agent m", e=network.ensemble)
            for network, state in zip(self.recurrences, states, strict=True)
        }
        if self.filling:
            seen, known = self.filling(observations, last_known, self.scaling)
            last_known = torch.where(present[..., None], known, last_known)
        else:
            seen = self.scaling.observe(observations)
        if not self.scaling.standardise:  # or the networks could overflow
            seen = seen.clamp(-LARGEST_INPUT, LARGEST_INPUT)
        temperature: Tensor | float = self.temperature
        if self.loops:
            looped, later_marks = self.loops(seen, marks)
            temperature = looped[:, None]
            marks = torch.where(present[..., None], later_marks, marks)
        steps = self._steps(torch.cat([seen, last_action], -1), legal, present, by_network)
        if self.temperature:
            chosen = self.actor.sample(steps, noise[:, None], temperature)
        else:
            chosen = self.actor.act(steps, noise[:, None])
        actions = self.scaling.decode(chosen[:, 0])
        if self.layout.last_action:
            last_action = self.scaling.as_vector(actions) * present[..., None]
        next_states = (
            rearrange(state, "e b agent m -> b agent (e m)") for state in by_network.values()
        )
        return actions, torch.cat([*next_states, last_action, last_known, marks], -1)

    def finite(self, observations: Tensor) -> Tensor:
        """NaN and infinity become the column's mean, unless the policy fills them in itself."""
        if self.filling or not observations.is_floating_point():
            return observations
        return torch.where(observations.isfinite(), observations, self.scaling.observation.shift)

    def require_guard(self) -> Guard:
        """The limits of what the logs covered. Policies of format 1 have none."""
        if self.guard is None:
            raise InputError("This policy was stored without a guard. Train it again to get one.")
        return self.guard

    def alarms(self, observations: Tensor) -> Tensor:
        """`[batch, agent]`: where an observation is not finite, or unlike the logged ones."""
        broken = ~observations.to(self.scaling.observation.shift.dtype).isfinite().all(-1)
        return broken | self.require_guard()(self.scaling.observation(self.finite(observations)))

    def _reasons(self, flat: Array) -> dict[str, str]:
        """What is wrong with the observation of each agent that raises an alarm."""
        raw, origin = torch.from_numpy(flat), self.origin.get("data") or {}
        alarmed = self.alarms(raw[None])[0].nonzero()[:, 0].tolist()
        if not alarmed:
            return {}
        outside = self.require_guard().outside(self.scaling.observation(raw))
        return {
            self.team.names[i]: reason(raw[i], outside[i], column_names(origin, self.team, i))
            for i in alarmed
        }

    def _steps(
        self, seen: Tensor, legal: Tensor, present: Tensor, memory: dict[Any, Tensor]
    ) -> Steps:
        if self.layout.kind != "continuous":
            legal = self.scaling.usable(legal)
        here, unused = present[:, None].float(), seen[:, None, 0, :0]
        going_on = torch.ones_like(here)
        return Steps(
            seen[:, None], unused, legal[:, None], unused, here, here, going_on, None, memory
        )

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
        noise = rng.standard_normal((*present.shape, self.noise_width), np.float32)
        if observations.dtype == np.float64:
            observations = observations.astype(self.scaling.observation.shift.numpy().dtype)
        threads = 1 if observations.size < THREADED_VALUES else torch.get_num_threads()
        with torch.inference_mode(), cpu_threads(threads):
            inputs = map(torch.from_numpy, (observations, legal, present, memory, noise))
            actions, next_memory = self.forward(*inputs)
        return actions.numpy(), next_memory.numpy()

    @overload
    def act(
        self, observations: ByAgent, memory: Any = None, legal: ByAgent | None = None
    ) -> tuple[dict[str, Any], Any]: ...
    @overload
    def act(
        self,
        observations: ByAgent,
        memory: Any = None,
        legal: ByAgent | None = None,
        *,
        guard: Literal[True],
    ) -> tuple[dict[str, Any], Any, dict[str, str]]: ...
    def act(
        self,
        observations: ByAgent,
        memory: Any = None,
        legal: ByAgent | None = None,
        *,
        guard: bool = False,
    ) -> tuple[Any, ...]:
        """Choose an action for each agent that has an observation.

        Pass `memory=None` at an episode's start, and afterwards what the last call returned.
        With `guard`, a third result gives the reason for each agent whose observation is not
        finite, or is unlike the logged ones. It is empty if all is well.
        """
        if not (isinstance(observations, Mapping) and isinstance(legal, Mapping | None)):
            raise InputError("observations and legal should be dicts by agent name.")
        strangers = self.any_size and observations and not self._knows(observations, memory)
        acting = self._act_for_strangers if strangers else self._act
        return acting(observations, memory, legal or {}, guard)[: 3 if guard else 2]

    def _act(self, observations: ByAgent, memory: Any, legal: ByAgent, guard: bool) -> Acted:
        if memory is not None and not self._is_memory(memory):
            raise InputError(
                "memory should be None or what act last returned. Pass masks as legal=."
            )
        ids = {self._name_of(key): key for key in observations}
        if len(ids) < len(observations):
            raise InputError("Some of these agents are of different sites. Act for one at a time.")
        seen = {name: observations[key] for name, key in ids.items()}
        allowed = {self._name_of(key): mask for key, mask in legal.items()}
        flat, present = pack_observations(self.team, seen, gaps=guard or bool(self.filling))
        masks, alarms = pack_masks(self.team, seen, allowed), {}
        if guard:
            alarms = {ids[name]: text for name, text in self._reasons(flat).items() if name in ids}
            flat = self.finite(torch.from_numpy(flat)).numpy()
        actions, memory = self.act_on_arrays(
            flat[None], masks[None], present[None], memory, self.rng
        )
        chosen = {
            ids[agent.name]: unpack_action(agent, action)
            for agent, action in zip(self.team.agents, actions[0], strict=True)
            if agent.name in ids
        }
        return chosen, memory, alarms

    def _knows(self, observations: Mapping[Any, Any], memory: Any) -> bool:
        same_width = self._width_of(observations) == self.team.observation_width
        known = {*map(str, observations)} <= {*self.team.names}
        return same_width and known and not isinstance(memory, dict)

    def _width_of(self, observations: Mapping[Any, Any]) -> int:
        if self.layout.entities is None:
            return self.team.observation_width
        return flat_width(next(iter(observations.values())))

    def _act_for_strangers(
        self, observations: ByAgent, memory: Any, legal: ByAgent, guard: bool
    ) -> Acted:
        """Memory is then kept by name, so that agents can come and go."""
        size = (len(observations), self._width_of(observations))
        if size not in self._resized:
            self._resized[size] = self.resized([f"agent_{i}" for i in range(size[0])], size[1])
        team = self._resized[size]
        team.rng, keys = self.rng, dict(zip(team.team.names, observations, strict=True))
        if self._is_memory(memory):
            memory = dict(zip(self.team.names, memory[0], strict=True))
        blank, kept = np.zeros(team.memory_width, np.float32), {} if memory is None else memory
        if not (isinstance(kept, dict) and all(np.shape(v) == blank.shape for v in kept.values())):
            raise InputError("memory should be None or what act last returned, for this team size.")
        actions, after, alarms = team._act(
            {name: observations[key] for name, key in keys.items()},
            np.array([[kept.get(str(key), blank) for key in keys.values()]], np.float32),
            {name: legal[key] for name, key in keys.items() if key in legal},
            guard,
        )
        chosen = {keys[name]: action for name, action in actions.items()}
        memory = kept | dict(zip(map(str, observations), after[0], strict=True))
        return chosen, memory, {keys[name]: text for name, text in alarms.items()}

    def _name_of(self, key: Any) -> str:
        """PettingZoo allows ids that are not text, and a log's may be unique to each site."""
        if str(key) in self.team.names:
            return str(key)
        aliases = (self.origin.get("data") or {}).get("aliases", {})
        if aliases.get(str(key)) not in self.team.names:
            raise unknown("agent", str(key), self.team.names)
        return aliases[str(key)]

    def _is_memory(self, memory: Any) -> bool:
        layout = ((1, len(self.team), self.memory_width), np.float32)
        fits = isinstance(memory, np.ndarray) and (memory.shape, memory.dtype) == layout
        return fits and bool(np.isfinite(memory).all())

    def save(self, path: PathLike) -> None:
        """Write the policy as one file, which `load_policy` opens."""
        fields = {name: getattr(self.layout, name) for name in TeamSpec.__dataclass_fields__}
        layout = {k: v.model_dump() if isinstance(v, Record) else v for k, v in fields.items()}
        header = {"layout": layout} | self._header()
        write_tensors(Path(path), "policy", VERSION, header, self.state_dict())

    def _header(self) -> dict[str, Any]:
        return {
            "standardise": self.scaling.standardise,
            "robust": self.scaling.robust,
            "acting": self.acting,
            "sentinels": self.sentinels,
            "actor": self.actor.recipe,
            "origin": self.origin,
        }


@runtime_checkable
class RunLike(Protocol):
    """A `Run`, which belongs to a later layer."""

    @property
    def policy(self) -> Policy: ...
    @property
    def path(self) -> Path | None: ...


PolicySource = PathLike | Policy | RunLike


def load_policy(
    source: PolicySource, acting: Mode | None = None, seed: int | None = None
) -> Policy:
    """Open the policy of a run folder, a policy file, or the `Run` that `train` returned.

    `acting` replaces the way that it acts, and `seed` fixes the random choices of `act`.
    """
    if isinstance(source, RunLike):
        source = source.policy
    if not isinstance(source, str | os.PathLike | Policy):
        raise InputError(f"Expected a run folder or a policy, not a {type(source).__name__}.")
    if isinstance(source, Policy):
        policy = source
    else:
        path = expanded(source)
        policy = read_policy(path)
        if (path / "config.yaml").exists() and not (path / "result.json").exists():
            step = policy.origin.get("step")
            message = f"{path} has not finished, so this is its policy of step {step}."
            warnings.warn(message, DataWarning, stacklevel=2)
    return policy if acting is None and seed is None else policy.with_acting(acting, seed or 0)


def read_policy(place: Path) -> Policy:
    path = place / FILE_NAME if place.is_dir() else place
    if not path.is_file():
        hint = " Repeat the run's command to restore it." * (place / "config.yaml").is_file()
        raise InputError(f"There is no trained policy at {path}.{hint}")
    header, tensors = read_tensors(path, "policy", VERSION)
    stored = header["layout"]
    entities = stored.get("entities") and Entities.model_validate(stored["entities"])
    layout = TeamSpec(
        **stored | {"team": Team.model_validate(stored["team"]), "entities": entities}
    )
    try:
        return _built(layout, AS_VERSION_1 | header, under_current_names(tensors))
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"The weights in {path} do not fit the networks' code: {reason}") from None


def _built(layout: TeamSpec, header: dict[str, Any], tensors: Mapping[str, Tensor]) -> Policy:
    scaling = Scaling(
        layout.team,
        layout.stored_state_width,
        header["standardise"],
        header["robust"],
        precise_state=tensors["scaling.state.shift"].dtype == torch.float64,
        entities=layout.entities,
    )
    sentinels = None if header["sentinels"] is None else tuple(header["sentinels"])
    with torch.random.fork_rng([]):
        actor = rebuild(layout, header["actor"])
    guard = Guard(*tensors["guard.whitening"].shape) if "guard.whitening" in tensors else None
    policy = Policy(layout, scaling, actor, header["origin"], header["acting"], sentinels, guard)
    policy.load_state_dict(tensors)
    return policy
