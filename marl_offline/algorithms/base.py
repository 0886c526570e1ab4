"""An algorithm is a config, networks and losses. The trainer does everything else."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

from torch import Tensor, nn

from marl_offline.algorithms.config import TARGET_RATE, AlgorithmConfig, TargetConfig
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.team import ActionKind
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.specs import TeamSpec

Losses = dict[str, Tensor]
# What a method is made for: logs with rewards, logs of an expert whose rewards it never reads,
# a replay of its own past play, or only its latest play.
Source = Literal["logs", "demonstrations", "replay", "latest_play"]
Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True, eq=False)
class Update:
    """One optimiser step.

    `losses` returns named scalars, all of which are logged. Those whose names end in `loss` are
    summed and minimised. Only the modules in `trains` move, each at the given learning rate.
    Shapes must be fixed, and no value may be read on the host, since the step is replayed.
    """

    losses: Callable[[Batch], Losses]
    trains: Mapping[nn.Module, float]
    every: int = 1


@dataclass(frozen=True)
class Phase:
    """A share of the run. Each step applies `updates`, in order, to one batch.

    `prepare` runs once beforehand, and keeps what it finds in the algorithm's buffers.
    """

    updates: Sequence[Update]
    share: float = 1.0
    prepare: Callable[[], None] | None = None

    def trains(self, module: nn.Module) -> bool:
        return any(module in update.trains for update in self.updates)


@dataclass(frozen=True)
class Follower:
    copy: nn.Module
    source: nn.Module


class Algorithm(nn.Module):
    registry: ClassVar[dict[str, type["Algorithm"]]] = {}
    name: ClassVar[str]
    Config: ClassVar[type[AlgorithmConfig]] = AlgorithmConfig
    actions: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous")
    refusal: ClassVar[str] = ""  # why other kinds of action are refused
    learns_from: ClassVar[Source] = "logs"

    config: Any
    actor: Any

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Algorithm.registry[cls.name] = cls

    def __init__(self, config: AlgorithmConfig, layout: TeamSpec, sampler: Sampler) -> None:
        super().__init__()
        if config.layer_norm == "discrete":
            config = config.model_copy(update={"layer_norm": layout.kind != "continuous"})
        self.config, self.layout, self.sampler = config, layout, sampler
        self.followers: list[Follower] = []
        self.build()

    def build(self) -> None:
        """Create the networks, as attributes."""
        raise NotImplementedError

    def phases(self) -> list[Phase]:
        raise NotImplementedError

    def online_phases(self) -> list[Phase]:
        """The phases of a run whose data grows.

        Phases that `prepare` tables over the data all run, and new episodes wait for the next of
        them. Otherwise there are no warm-ups: the last phase runs alone, joined by the updates
        of networks that only earlier ones train, such as a behaviour model.
        """
        *earlier, last = phases = self.phases()
        if any(phase.prepare for phase in phases):
            return phases
        updates = dict.fromkeys(update for phase in earlier for update in phase.updates)
        frozen = [update for update in updates if not any(map(last.trains, update.trains))]
        return [Phase([*frozen, *last.updates])]

    def deployed(self) -> Deployable:
        """The part that acts."""
        return self.actor

    def team_value(self, steps: Steps) -> Tensor | None:
        """The scaled return that the critics expect of the steps' actions, or None without any.

        It is `[B, T, 1]` after a mixer, and otherwise each agent's own estimate. This default
        averages the ensemble of `critic`, `q` or else `value`, through any `mixer`.
        """
        owner: Any = self
        critic = owner.q.online if hasattr(self, "q") else getattr(self, "critic", None)
        if critic is None:
            return owner.value(steps).mean(0) if hasattr(self, "value") else None
        values = critic(steps).logged
        return (owner.mixer(steps)(values) if hasattr(self, "mixer") else values).mean(0)

    @property
    def target_rate(self) -> float:
        """Values travel a step for each 1/rate updates, so a long horizon needs a higher rate."""
        if (rate := self.config.target_rate) != "horizon":
            return rate
        return min(1, TARGET_RATE * self.config.target_every * self.sampler.windows.stretch)

    def target_of(self, source: Module) -> Module:
        """A copy that the trainer keeps moving towards `source`, at the configured rate."""
        if not isinstance(self.config, TargetConfig):
            raise TypeError("target networks need a Config that derives from TargetConfig")
        follower = copy.deepcopy(source).requires_grad_(False)
        self.followers.append(Follower(follower, source))
        return follower
