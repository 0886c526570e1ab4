"""A small convolutional encoder for image observations."""

import math
import re

from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.data.batching.batch import Steps
from marl_offline.errors import InputError
from marl_offline.networks.backbones.base import Backbone
from marl_offline.networks.layers import Stacked, join
from marl_offline.networks.specs import NetworkSpec, TeamSpec

CHANNELS = 16
FINAL_SIDE = 6


class Vision(Backbone):
    """Encodes the images in an observation, and leaves its other columns as they are."""

    name = "vision"

    def __init__(self, team: TeamSpec, spec: NetworkSpec, inputs: int, ensemble: int) -> None:
        super().__init__(team, spec, inputs, ensemble)
        if not (images := team.team.images):
            raise InputError("backbone=vision needs a three-dimensional Box that all agents see.")
        self.pixels = [slice(first, first + math.prod(size)) for first, size in images]
        encoders = [ImageEncoder(team.weight_sets, size) for _, size in images]
        self.encoders = nn.ModuleList(encoders)
        self.width += sum(encoder.width - math.prod(encoder.shape) for encoder in encoders)

    def unroll(self, inputs: Tensor, steps: Steps, memory: Tensor) -> tuple[Tensor, Tensor]:
        parts, column = [], 0
        for pixels, encoder in zip(self.pixels, self.encoders, strict=True):
            parts += [inputs[..., column : pixels.start], encoder(inputs[..., pixels])]
            column = pixels.stop
        return join([*parts, inputs[..., column:]]), memory


def under_current_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Format 1 kept a network's image encoders beside its layers, and not in its backbone."""
    old = re.compile(r"(?<=network|encoder|decoder)\.encoders\.")
    return {old.sub(".backbone.encoders.", name): value for name, value in tensors.items()}


class ImageEncoder(Stacked):
    """3x3 convolutions, each halving the image while a side is longer than `FINAL_SIDE`."""

    def __init__(self, weight_sets: list[int], shape: tuple[int, ...]) -> None:
        super().__init__(weight_sets)
        self.shape = shape
        self.channels_first = shape[0] < min(shape[1:])
        channels, *sides = shape if self.channels_first else (shape[2], *shape[:2])
        self.kernels, self.biases = nn.ParameterList(), nn.ParameterList()
        self.strides: list[int] = []
        while not self.strides or max(sides) > FINAL_SIDE:
            self.strides.append(2 if max(sides) > FINAL_SIDE else 1)
            self.kernels.append(
                self.uniform(math.sqrt(6 / (9 * channels)), CHANNELS, channels, 3, 3)
            )
            self.biases.append(self.constant(0, CHANNELS))
            channels, sides = CHANNELS, [math.ceil(side / self.strides[-1]) for side in sides]
        self.width = CHANNELS * math.prod(sides)

    def forward(self, pixels: Tensor) -> Tensor:
        """Encode flat `[..., agent, pixel]` images."""
        maps = self.pack(pixels[None])[0].unflatten(-1, self.shape)
        axes = "c h w" if self.channels_first else "h w c"
        maps = rearrange(maps, f"lane row {axes} -> row (lane c) h w")
        for kernel, bias, stride in zip(self.kernels, self.biases, self.strides, strict=True):
            kernel, bias = (self.by_lane(part)[0].flatten(0, 1) for part in (kernel, bias))
            maps = F.conv2d(maps, kernel, bias, stride, padding=1, groups=self.lanes).relu()
        packed = rearrange(maps, "row (lane c) h w -> 1 lane row (c h w)", lane=self.lanes)
        return self.unpack(packed, pixels.shape[:-1])[0]
