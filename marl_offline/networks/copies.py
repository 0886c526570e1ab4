"""Plain `torch.nn` modules in a team's networks: a copy for each weight set and ensemble member."""

from collections.abc import Callable, Iterator, Mapping
from inspect import signature
from typing import Any, Literal

import torch
from torch import Tensor, nn

from marl_offline.errors import InputError
from marl_offline.networks.layers import Stacked

# A weight is stacked as `[ensemble, weight set, ...]`, or is one set's, or is the whole team's.
Owner = Literal["stacked"] | int | None


def construct(kind: type[nn.Module], *sizes: int, **arguments: Any) -> nn.Module:
    try:
        signature(kind).bind(*sizes, **arguments)
    except TypeError as error:
        given = ", ".join([*map(str, sizes), *(f"{k}={v!r}" for k, v in arguments.items())])
        raise InputError(f"Cannot make {kind.__name__}({given}): {error}.") from None
    return kind(*sizes, **arguments)


class Copies(Stacked):
    """The modules see `[..., row, feature]` tensors, where a row is one agent in one episode."""

    def __init__(
        self, weight_sets: list[int], ensemble: int, make: Callable[[], nn.Module]
    ) -> None:
        super().__init__(weight_sets, ensemble)
        self.members = nn.ModuleList(
            nn.ModuleList(make() for _ in range(self.stack[1])) for _ in range(ensemble)
        )
        self.places = [
            [i for i, own in enumerate(weight_sets) if own == s] for s in range(self.stack[1])
        ]
        self.register_buffer("order", torch.tensor(sum(self.places, [])), persistent=False)  # noqa: RUF017
        self.register_buffer("restore", self.order.argsort(), persistent=False)

    order: Tensor
    restore: Tensor

    @property
    def first(self) -> Any:
        return next(self.members[0].children())

    def keep_only(self, weight_set: int) -> None:
        super().keep_only(weight_set)
        self.members = nn.ModuleList(
            nn.ModuleList([[*m.children()][weight_set]]) for m in self.members
        )

    def each(self, call: Callable[..., tuple[Tensor, ...]], *values: Tensor) -> list[Tensor]:
        """Call each copy on its agents' part of `[1 or ensemble, ..., agent, feature]` values."""
        results = []
        for index, member in enumerate(list(self.members)[: self.stack[0]]):
            own = [value[index % value.shape[0]] for value in values]
            if self.stack[1] == 1:
                results.append(call(next(member.children()), *own))
                continue
            sizes = list(map(len, self.places))
            parts = (value.index_select(-2, self.order).split(sizes, -2) for value in own)
            by_set = [call(*given) for given in zip(member.children(), *parts, strict=True)]
            joined = (torch.cat(outputs, -2) for outputs in zip(*by_set, strict=True))
            results.append(tuple(output.index_select(-2, self.restore) for output in joined))
        return [torch.stack(outputs) for outputs in zip(*results, strict=True)]


def on_rows(module: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Apply a module for `[row, feature]` tensors to one with any leading axes."""
    return module(values.flatten(0, -2)).unflatten(0, values.shape[:-1])


class OwnHead(Copies):
    """A user's `Head(inputs, outputs)`, in place of a critic's hidden and output layers."""

    def __init__(
        self,
        kind: type[nn.Module],
        weight_sets: list[int],
        ensemble: int,
        inputs: int,
        outputs: int,
    ) -> None:
        super().__init__(weight_sets, ensemble, lambda: construct(kind, inputs, outputs))
        found = trial(self.first, lambda: self.first(torch.zeros(2, inputs)))
        require_shape(self.first, "result", found, (2, outputs))

    def forward(self, values: Tensor) -> Tensor:
        return self.each(lambda module, own: (on_rows(module, own),), values)[0]


def trial(module: nn.Module, call: Callable[[], Any]) -> Any:
    """What a call gives, without a trace in the module or the random generator."""
    with torch.random.fork_rng([]), torch.no_grad():
        module.eval()
        try:
            return call()
        except (RuntimeError, TypeError, NotImplementedError) as error:
            raise InputError(
                f"{type(module).__name__} fails on 2 rows of zeros: {error}"
            ) from error
        finally:
            module.train()


def require_shape(module: nn.Module, what: str, found: Any, shape: tuple[int, int | None]) -> None:
    fits = isinstance(found, Tensor) and found.ndim == 2
    if not (
        fits and all(want in (None, size) for want, size in zip(shape, found.shape, strict=True))
    ):
        got = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
        raise InputError(
            f"For {shape[0]} rows, the {what} of {type(module).__name__} should be a tensor of "
            f"shape [{shape[0]}, {shape[1] or 'features'}], not {got}."
        )


def owners(network: nn.Module) -> Mapping[Tensor, Owner]:
    """Whose each weight is."""
    return dict(_owned(network, None))


def _owned(module: nn.Module, owner: Owner) -> Iterator[tuple[Tensor, Owner]]:
    if isinstance(module, Copies):
        for member in module.members:
            for weight_set, copy in enumerate(member.children()):
                yield from ((weight, weight_set) for weight in copy.parameters())
        return
    if not isinstance(module, nn.ParameterList):
        owner = "stacked" if isinstance(module, Stacked) else None
    yield from ((weight, owner) for weight in module.parameters(recurse=False))
    for child in module.children():
        yield from _owned(child, owner)
