"""Refuses an algorithm whose networks would silently not train, or not be saved."""

from collections.abc import Iterator, Sequence

from torch import Tensor, nn

from marl_offline.algorithms import Algorithm, Phase, Update
from marl_offline.algorithms.base import Losses
from marl_offline.algorithms.targets import TargetPair
from marl_offline.errors import InputError


class Wiring:
    """Which phases train which of an algorithm's networks, and which targets follow them."""

    def __init__(self, algorithm: Algorithm, phases: Sequence[Phase]) -> None:
        self.algorithm = algorithm
        self.names = {module: name for name, module in algorithm.named_modules()}
        self.weight_names = {weight: name for name, weight in algorithm.named_parameters()}
        pairs = [pair for pair in algorithm.target_pairs if self._is_in_use(pair)]
        listed = [network for phase in phases for network in _networks(phase)]
        for network in listed:
            self._require_attribute(network)
        self.trained_in = {
            module: own
            for module in self.names
            if any(weight.requires_grad for weight in module.parameters())
            and (own := [i for i, phase in enumerate(phases) if phase.trains(module)])
        }
        self.targets_in = [_following(pairs, phase) for phase in phases]
        # Online phases may leave alone a network that the offline ones train.
        listed += [network for phase in algorithm.phases() for network in _networks(phase)]
        self.trained = {weight for network in listed for weight in network.parameters()}
        self.checked: set[Update] = set()

    def check(self, update: Update, losses: Losses) -> None:
        """The first time that an update runs, see that every weight behind its losses trains."""
        if update in self.checked:
            return
        minimised = {name: loss for name, loss in losses.items() if name.endswith("loss")}
        if not any(loss.requires_grad for loss in minimised.values()):
            raise InputError(
                f"An update of {self.algorithm.name} would train nothing. Of {list(losses)}, none "
                "both has a name that ends in 'loss' and has a gradient."
            )
        for name, loss in minimised.items():
            for weight in _weights_behind(loss):
                if weight not in self.trained:
                    raise self._never_trained(weight, name)
        self.checked.add(update)

    def _never_trained(self, weight: nn.Parameter, loss: str) -> InputError:
        name = self.weight_names.get(weight)
        subject = f"self.{name}" if name else "a weight that is in no attribute"
        return InputError(
            f"In {self.algorithm.name}, {loss} has a gradient for {subject}, but no phase trains "
            "it. Add its network to an Update, or freeze it with requires_grad_(False)."
        )

    def _require_attribute(self, network: nn.Module) -> None:
        subject = f"An update of {self.algorithm.name} trains a {type(network).__name__}"
        if not isinstance(network, nn.Module):
            raise InputError(f"{subject}. Put it in an nn.Module, and train that.")
        if network not in self.names and list(network.parameters()):
            raise InputError(
                f"{subject} that is not an attribute of the algorithm. Set it on self in build(), "
                "with nn.ModuleList or nn.ModuleDict for several."
            )

    def _is_in_use(self, pair: TargetPair) -> bool:
        if pair.online in self.names and not pair.is_outdated:
            return True
        if name := self.names.get(pair.target):
            raise InputError(
                f"In {self.algorithm.name}, self.{name} follows a network that was replaced or "
                "changed after target_of, or that is not an attribute. Make it from the final "
                f"network: self.{name} = self.target_of(...)."
            )
        return False


def _networks(phase: Phase) -> Iterator[nn.Module]:
    return (network for update in phase.updates for network in update.trains)


def _following(pairs: list[TargetPair], phase: Phase) -> tuple[TargetPair, ...]:
    """The pairs whose online network the phase trains: itself, a part of it, or what holds it."""
    trained = {module for network in _networks(phase) for module in network.modules()}
    return tuple(pair for pair in pairs if not trained.isdisjoint(pair.online.modules()))


def _weights_behind(loss: Tensor) -> Iterator[nn.Parameter]:
    """Walks the loss's graph, so that nothing is computed."""
    pending, seen = [loss.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
            yield leaf
        pending += (earlier for earlier, _ in node.next_functions)
