"""The built-in memory: a layer, a GRU and an activation, which stand for the first hidden layer."""

from einops import rearrange
from torch import Tensor, nn

from marl_offline.data.batching.batch import Steps
from marl_offline.networks.backbones.base import Backbone
from marl_offline.networks.backbones.gru import GRU
from marl_offline.networks.layers import activation, hidden_layers
from marl_offline.networks.specs import NetworkSpec, TeamSpec

TIME_MAJOR = "e batch time agent w -> e time batch agent w"
BATCH_MAJOR = "e time batch agent w -> e batch time agent w"


class Recurrence(Backbone):
    name = "gru"
    remembers = True

    def __init__(self, team: TeamSpec, spec: NetworkSpec, inputs: int, ensemble: int) -> None:
        super().__init__(team, spec, inputs, ensemble)
        sets, self.width = team.weight_sets, spec.hidden[0]
        self.embed = nn.Sequential(*hidden_layers(sets, ensemble, [inputs, self.width], spec))
        self.gru = GRU(sets, ensemble, self.width)
        self.activation = activation(spec)
        self.memory_width = self.width

    def unroll(self, inputs: Tensor, steps: Steps, memory: Tensor) -> tuple[Tensor, Tensor]:
        gru, (count, length, agents) = self.gru, steps.present.shape
        packed, continues, present = (
            gru.pack(rearrange(values, TIME_MAJOR))
            for values in (inputs, steps.continues[None, ..., None], steps.present[None, ..., None])
        )
        first = gru.pack(memory.expand(gru.stack[0], -1, -1, -1))
        states, axes = (
            gru(self.embed(packed), continues, present, first, length),
            (length, count, agents),
        )
        features = rearrange(gru.unpack(self.activation(states), axes), BATCH_MAJOR)
        return features, gru.unpack(states, axes)[:, -1]
