"""Target networks: slow copies that the trainer moves towards the trained ones."""

import copy

import torch
from torch import Tensor, nn


class TargetPair:
    """The target is in evaluation mode. Its weights are averaged, and its buffers are copied."""

    def __init__(self, online: nn.Module, every: int) -> None:
        self.online, self.every = online, every  # updates between moves
        self.target = copy.deepcopy(online).requires_grad_(False).eval()
        self.copied = self._contents()
        saved = online.state_dict().keys()
        self.buffers = [name for name, _ in online.named_buffers() if name in saved]

    def _contents(self) -> list[tuple[nn.Module, list[tuple[str, torch.Size]]]]:
        return [
            (module, [(name, w.shape) for name, w in module.named_parameters(recurse=False)])
            for module in self.online.modules()
        ]

    @property
    def is_outdated(self) -> bool:
        """Whether layers of the online network were replaced or added since it was copied."""
        return self._contents() != self.copied

    @torch.no_grad()
    def move(self, rate: float) -> None:
        if weights := list[Tensor](self.target.parameters()):
            _lerp_all(weights, list(self.online.parameters()), rate)
        for name in self.buffers:
            self.target.get_buffer(name).copy_(self.online.get_buffer(name))


def _lerp_all(tensors: list[Tensor], ends: list[Tensor], rate: float) -> None:
    if hasattr(torch, "_foreach_lerp_"):  # private, and one kernel on a GPU
        torch._foreach_lerp_(tensors, ends, rate)
    else:
        for tensor, end in zip(tensors, ends, strict=True):
            tensor.lerp_(end, rate)
