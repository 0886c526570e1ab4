"""The per-agent network behind every policy and critic."""

import math

import torch
from torch import Tensor, nn

from marl_offline.data.batching.batch import Steps
from marl_offline.networks.backbones.gru import GRU
from marl_offline.networks.backbones.vision import ImageEncoder
from marl_offline.networks.layers import MLP, activation, hidden_layers
from marl_offline.networks.specs import NetworkSpec, TeamSpec


class Recurrence(nn.Module):
    """Linear, GRU and activations, over an agent's history."""

    def __init__(self, layout: TeamSpec, ensemble: int, inputs: int, shape: NetworkSpec) -> None:
        super().__init__()
        sets, width = layout.weight_sets, shape.hidden[0]
        self.embed = nn.Sequential(*hidden_layers(sets, ensemble, [inputs, width], shape))
        self.gru = GRU(sets, ensemble, width)
        self.activation = activation(shape)
        self.memory_shape = (ensemble, width)

    def forward(self, inputs: Tensor, steps: Steps) -> Tensor:
        gru, (count, length, agents) = self.gru, steps.present.shape
        if steps.memory is None:
            memory = inputs.new_zeros(gru.stack[0], count, agents, gru.width)
        else:
            memory = steps.memory[self]
        packed, continues, present = (
            gru.pack(values.transpose(0, 1)[None])
            for values in (inputs, steps.continues[..., None], steps.present[..., None])
        )
        states = gru(self.embed(packed), continues, present, gru.pack(memory), length)
        if steps.memory is not None:
            steps.memory[self] = gru.unpack(states, (length, count, agents))[:, -1]
        return gru.unpack(self.activation(states), (length, count, agents)).transpose(1, 2)


class Network(nn.Module):
    """`encode` reads what an agent knows; `head` adds `extra` inputs, such as an action.

    Results have the ensemble axis first.
    """

    ids: Tensor

    def __init__(
        self, layout: TeamSpec, shape: NetworkSpec, outputs: int, extra: int = 0, ensemble: int = 1
    ) -> None:
        super().__init__()
        self.reads_state = shape.reads_state
        self.register_buffer("ids", torch.eye(layout.agents, layout.id_width), persistent=False)
        images = layout.team.images
        self.pixels = [slice(first, first + math.prod(size)) for first, size in images]
        encoders = [ImageEncoder(layout.weight_sets, size) for _, size in images]
        self.encoders = nn.ModuleList(encoders)
        width = layout.observation_width + layout.id_width + shape.reads_state * layout.state_width
        width += sum(encoder.width - math.prod(encoder.shape) for encoder in encoders)
        hidden, self.recurrence = shape.hidden, None
        if shape.recurrent:
            self.recurrence = Recurrence(layout, ensemble, width, shape)
            width, hidden = hidden[0], hidden[1:] or hidden[: bool(extra)]
        self.mlp = MLP(layout.weight_sets, ensemble, [width + extra, *hidden, outputs], shape)

    def _inputs(self, steps: Steps) -> Tensor:
        observations, parts, column = steps.observations, [], 0
        for pixels, encoder in zip(self.pixels, self.encoders, strict=True):
            parts += [observations[..., column : pixels.start], encoder(observations[..., pixels])]
            column = pixels.stop
        parts.append(observations[..., column:])
        if self.reads_state:
            parts.append(steps.state[:, :, None])
        return join([*parts, self.ids])

    def encode(self, steps: Steps) -> Tensor:
        if self.recurrence is None:
            return self._inputs(steps)[None]
        history = steps.history or steps
        return self.recurrence(self._inputs(history), history)[:, :, -steps.present.shape[1] :]

    def head(self, features: Tensor, extra: Tensor | None = None) -> Tensor:
        """`extra` is `[..., batch, time, agent, width]`, with up to a draw and an ensemble axis."""
        if extra is not None:
            features = join([features[:, None] if extra.ndim > 4 else features, extra])
        if self.recurrence is None:
            return self.mlp(features)
        return self.mlp(features.transpose(-3, -4)).transpose(-3, -4)  # its rows are time-major

    def forward(self, steps: Steps) -> Tensor:
        return self.head(self.encode(steps))


def join(parts: list[Tensor]) -> Tensor:
    """Concatenate features, broadcasting the axes before them."""
    parts = [part for part in parts if part.shape[-1]]
    if len(parts) == 1:
        return parts[0]
    rank = max(part.ndim for part in parts)
    shapes = [(1,) * (rank - part.ndim) + part.shape[:-1] for part in parts]
    axes = [next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True)]
    return torch.cat([part.expand(*axes, -1) for part in parts], -1)
