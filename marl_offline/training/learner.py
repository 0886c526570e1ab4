"""An algorithm with its data, scaling and optimisers: everything that one update touches."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from marl_offline.algorithms import (
    Algorithm,
    AlgorithmConfig,
    Update,
    find_algorithm,
    name_algorithm,
)
from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.targets import TargetPair
from marl_offline.data.batching.batch import Batch
from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.dataset import Dataset, DataSource, MissingRewards
from marl_offline.data.io.loading import load_dataset
from marl_offline.errors import InputError
from marl_offline.networks.acting import require_deployable
from marl_offline.networks.modes import evaluating
from marl_offline.policy import Policy
from marl_offline.training.deploying import deploy
from marl_offline.training.fitting import (
    fit_scaling,
    learned_from,
    refuse_missing_successors,
    refuse_other_actions,
    windows_for,
)
from marl_offline.training.optimisers import Optimiser
from marl_offline.training.schedule import cosine, phase_ends
from marl_offline.training.wiring import Wiring

Work = tuple[tuple[Update, ...], tuple[TargetPair, ...]]


class Learner:
    """Usable in a loop of your own: `learner.update(learner.sampler.draw())`."""

    def __init__(
        self,
        algorithm: type[Algorithm],
        config: AlgorithmConfig,
        source: Dataset | Sampler,
        device: str | torch.device = "cpu",
    ) -> None:
        """A sampler brings its own scaling and windows. For a dataset, they are fitted."""
        data = source.data if isinstance(source, Sampler) else source
        refuse_other_actions(algorithm, data)
        refuse_missing_successors(config, data)
        self.config, self.data, self.device = config, data, torch.device(device)
        if not isinstance(source, Sampler):
            learned = learned_from(algorithm, config, data)
            windows = windows_for(learned, config)
            scaling = fit_scaling(algorithm, config, learned, windows).to(device)
            source = Sampler(learned, scaling, windows)
        self.sampler, self.scaling = source, source.scaling
        self.layout = config.team_spec(data, self.scaling.entities)
        try:
            self.algorithm = algorithm(config, self.layout, source).to(device)
        except MissingRewards:  # it ranks episodes by their returns
            raise MissingRewards(f"With these settings, {algorithm.name}") from None
        if config.acting != "auto" or hasattr(self.algorithm, "actor"):  # and not only when saved
            require_deployable(self.algorithm.deployed(), config.acting)
        self.phases = self.algorithm.online_phases() if source.grows else self.algorithm.phases()
        self.wiring = Wiring(self.algorithm, self.phases)
        self.names, self.trained_in = self.wiring.names, self.wiring.trained_in
        self.optimisers = {module: Optimiser(module, config) for module in self.trained_in}
        self.plan(finished=[])
        self.step = self.prepared = 0  # updates taken, and phases whose preparation has run
        self.sentinels = data.sentinels

    def __repr__(self) -> str:
        return f"Learner({self.algorithm.name}, step {self.step} of {self.config.steps})"

    @classmethod
    def create(
        cls, algo: str | type[Algorithm], data: DataSource, device: str = "cpu", **options: Any
    ) -> Learner:
        """`algo` and `data` are as for `train`, and `options` are the algorithm's settings."""
        algorithm, logged = find_algorithm(name_algorithm(algo)), load_dataset(data)
        logged.verify()
        return cls(algorithm, algorithm.Config.parse(options), logged, device)

    @property
    def parameters(self) -> int:
        """The number of trained values."""
        return sum(w.numel() for optimiser in self.optimisers.values() for w in optimiser.weights)

    def policy(self, origin: dict[str, Any] | None = None) -> Policy:
        """A copy of the current policy, on the CPU."""
        return deploy(self.algorithm, self.sentinels, origin or {})

    def plan(self, finished: list[int]) -> None:
        """Set the step at which each phase ends."""
        self.ends = phase_ends([phase.share for phase in self.phases], self.config.steps, finished)

    def prepare(self, phase: int) -> None:
        """Do the work that comes before a phase's steps, if it has any."""
        if prepare := self.phases[phase].prepare:
            with evaluating(self.algorithm):
                prepare()
        self.prepared = max(self.prepared, phase % len(self.phases) + 1)

    def enter(self, phase: int | None = None) -> int:
        """Prepare the phases up to `phase`, or up to the one that is due, and return it."""
        if phase is None:
            due = min(bisect_right(self.ends, self.step), len(self.phases) - 1)
            phase = max(due, self.prepared - 1)
        for waiting in range(self.prepared, phase % len(self.phases) + 1):
            self.prepare(waiting)
        return phase

    def update(self, batch: Batch, phase: int | None = None) -> Losses:
        """Take one plain, eager step of the phase that is due, or of `phase`."""
        phase = self.enter(phase)
        trained = (
            own for module, own in self.trained_in.items() if self.phases[phase].trains(module)
        )
        last = max((self.ends[own[-1]] for own in trained), default=self.config.steps)
        if self.config.schedule == "cosine" and self.step >= last:
            raise InputError(
                f"The learning rate has been 0 since step {last}, so this update would train "
                "nothing. Create the learner with more steps, or with schedule=constant."
            )
        return self.apply(self.advance(phase), batch)

    def _schedule(self, module: nn.Module, phase: int) -> list[int]:
        """The phases that share a network's present schedule."""
        own = self.trained_in[module]
        cuts = [place for place, i in enumerate(own) if module in self.phases[i].restarts]
        parts = [own[first:end] for first, end in pairwise([0, *cuts, len(own)]) if first < end]
        return next((part for part in parts if phase <= part[-1]), parts[-1])

    def advance(self, phase: int) -> Work:
        """Count a step, set its learning rates and return what is due in it."""
        if self.config.schedule == "cosine":  # over the part of the run that trains each network
            for module in self.trained_in:
                phases = self._schedule(module, phase)
                start = self.ends[phases[0] - 1] if phases[0] else 0
                self.optimisers[module].factor.fill_(
                    cosine(self.step, start, self.ends[phases[-1]])
                )
        self.step += 1
        updates = (u for u in self.phases[phase].updates if self.step % u.every == 0)
        pairs = (pair for pair in self.wiring.targets_in[phase] if self.step % pair.every == 0)
        return tuple(updates), tuple(pairs)

    def apply(self, work: Work, batch: Batch) -> Losses:
        """Take the steps that `advance` returned. This is the part that an engine records."""
        updates, pairs = work
        metrics: Losses = {}
        for update in updates:
            losses = update.losses(update.source() if update.source else batch)
            self.wiring.check(update, losses)
            total = torch.stack([v for name, v in losses.items() if name.endswith("loss")]).sum()
            self._descend(total, [(m, r) for m, r in update.trains.items() if m in self.optimisers])
            metrics |= {name: value.detach() for name, value in losses.items()}
        for pair in pairs:
            pair.move(self.algorithm.target_rate)
        return metrics

    def _descend(self, loss: Tensor, rates: Sequence[tuple[nn.Module, float]]) -> None:
        weights = [weight for module, _ in rates for weight in self.optimisers[module].weights]
        gradients = iter(torch.autograd.grad(loss, weights, materialize_grads=True))
        for module, rate in rates:
            optimiser = self.optimisers[module]
            optimiser.step([next(gradients) for _ in optimiser.weights], rate)

    def state(self) -> dict[str, Tensor]:
        """Every tensor that an update can change, by reference."""
        state = {f"algorithm.{k}": value for k, value in self.algorithm.state_dict().items()}
        for module, optimiser in self.optimisers.items():
            state |= {
                f"optimiser.{self.names[module]}.{k}": v for k, v in optimiser.state().items()
            }
        return state

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of the state, with the random generator's."""
        cuda = self.device.type == "cuda"
        random = torch.cuda.get_rng_state(self.device) if cuda else torch.get_rng_state()
        return {name: value.clone() for name, value in self.state().items()} | {"random": random}

    def restore(self, snapshot: dict[str, Tensor]) -> None:
        """Go back to a `snapshot`, in place."""
        for name, value in self.state().items():
            value.copy_(snapshot[name])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state(snapshot["random"], self.device)
        else:
            torch.set_rng_state(snapshot["random"])
