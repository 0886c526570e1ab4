"""A user's plain `torch.nn` module as a backbone.

It is made as `Module(inputs, **backbone_args)`, and maps `[row, inputs]` to `[row, features]`. One
with memory has `initial_memory(rows)`, a tensor or a tuple of them with rows first, and
`step(inputs, memory)`, which returns the features and the next memory.
"""

import math
from functools import partial
from typing import Any

import torch
from einops import rearrange
from torch import Tensor, nn

from marl_offline.data.batching.batch import Steps
from marl_offline.errors import InputError
from marl_offline.networks.backbones.base import Backbone
from marl_offline.networks.copies import Copies, construct, on_rows, require_shape, trial
from marl_offline.networks.specs import NetworkSpec, TeamSpec

RECURRENT_LAYERS = (nn.RNNBase, nn.RNNCellBase)


def remembers(kind: type[nn.Module]) -> bool:
    return kind.remembers if issubclass(kind, Backbone) else hasattr(kind, "initial_memory")


class OwnBackbone(Backbone):
    def __init__(
        self, kind: type[nn.Module], team: TeamSpec, spec: NetworkSpec, inputs: int, ensemble: int
    ) -> None:
        super().__init__(team, spec, inputs, ensemble)
        self.copies = Copies(
            team.weight_sets, ensemble, lambda: construct(kind, inputs, **spec.backbone_args)
        )
        module, rows = self.copies.first, torch.zeros(2, inputs)
        if remembers(kind):
            start = trial(module, lambda: module.initial_memory(2))
            self.single, parts = isinstance(start, Tensor), _parts(start)
            if not all(isinstance(part, Tensor) and part.shape[:1] == (2,) for part in parts):
                raise InputError(f"The initial_memory of {kind.__name__} needs its rows first.")
            self.shapes = [part.shape[1:] for part in parts]
            self.memory_width = sum(map(math.prod, self.shapes))
            features, memory = trial(module, lambda: self._step(module, rows, _flat(start)))
            require_shape(module, "memory", memory, (2, self.memory_width))
        else:
            features = trial(module, lambda: module(rows))
            self._require_separate_rows(module, inputs)
        require_shape(module, "features", features, (2, None))
        self.width = features.shape[1]

    def _require_separate_rows(self, module: nn.Module, inputs: int) -> None:
        """A recurrent layer would take the rows for a sequence, and mix agents and episodes."""
        rows = torch.linspace(-1, 1, 2 * inputs).view(2, -1)
        both, alone = (trial(module, partial(module, own)) for own in (rows, rows[[1, 1]]))
        if not isinstance(both, Tensor) or not torch.allclose(both[1], alone[1], atol=1e-4):
            raise InputError(
                f"{type(module).__name__} should map each row to its own features. For a memory, "
                "give it initial_memory(rows) and step(inputs, memory)."
            )

    def initial_memory(self, inputs: Tensor) -> Tensor:
        if not self.memory_width:
            return super().initial_memory(inputs)
        return self.copies.each(lambda module, own: (self._start(module, own),), inputs[:, :, 0])[0]

    def unroll(self, inputs: Tensor, steps: Steps, memory: Tensor) -> tuple[Tensor, Tensor]:
        if not self.memory_width:
            return self.copies.each(lambda module, own: (on_rows(module, own),), inputs)[0], memory
        masks = torch.stack([steps.continues, steps.present], -1)[None] > 0
        features, memory = self.copies.each(self._unroll, inputs, masks, memory)
        return features, memory

    def _unroll(
        self, module: Any, inputs: Tensor, masks: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        agents, start = inputs.shape[2], self._start(module, memory).flatten(0, 1)
        memory, features = memory.flatten(0, 1), []
        for own, flags in zip(inputs.unbind(1), masks.unbind(1), strict=True):
            continues, present = flags.flatten(0, 1).split(1, -1)
            memory = torch.where(continues, memory, start)
            seen, after = self._step(module, own.flatten(0, 1), memory)
            memory = torch.where(present, after, memory)
            features.append(seen.unflatten(0, (-1, agents)))
        return torch.stack(features, 1), rearrange(memory, "(b agent) m -> b agent m", agent=agents)

    def _start(self, module: Any, like: Tensor) -> Tensor:
        """The first memory for the `[batch, agent]` of `like`. It is the same in every row."""
        return _flat(module.initial_memory(1)).to(like).expand(*like.shape[:2], -1)

    def _step(self, module: Any, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        sizes = list(map(math.prod, self.shapes))
        parts = [
            part.reshape(-1, *shape).contiguous()
            for part, shape in zip(memory.split(sizes, -1), self.shapes, strict=True)
        ]
        result = getattr(module, "step", module)(inputs, parts[0] if self.single else tuple(parts))
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError(f"A step of {type(module).__name__} should return (features, memory).")
        return result[0], _flat(result[1])


def _parts(memory: Any) -> list[Any]:
    return list(memory) if isinstance(memory, tuple | list) else [memory]


def _flat(memory: Any) -> Tensor:
    return torch.cat([part.reshape(part.shape[0], -1) for part in _parts(memory)], -1)
