"""Attention over the entities in an observation, whose weights fit any number of them."""

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.data.batching.batch import Steps
from marl_offline.errors import InputError
from marl_offline.maths.masked import exclude
from marl_offline.networks.backbones.base import Backbone
from marl_offline.networks.layers import Linear, Stacked, activation, join
from marl_offline.networks.specs import NetworkSpec, TeamSpec

WIDTH, HEADS = 32, 4


class EntityAttention(Backbone):
    """The agent's own columns and a summary of each kind of entity, or of a critic's team."""

    name = "entities"
    reads_teammates = True

    def __init__(self, team: TeamSpec, spec: NetworkSpec, inputs: int, ensemble: int) -> None:
        super().__init__(team, spec, inputs, ensemble)
        if team.entities is None and not spec.reads_state:
            raise InputError("backbone=entities needs 'entities', which declares them.")
        self.columns = list(team.entities.columns()) if team.entities else []
        sets = [part for _, part in self.columns if part.count]
        self.declared, self.size = (
            (team.entities.width, team.entities.agents) if team.entities else (0, 0)
        )
        own = inputs - self.declared + sum(part.width for _, part in self.columns if not part.count)
        self.sets = nn.ModuleList(
            SetAttention(team, spec, own, part.width, ensemble) for part in sets
        )
        self.width = own + WIDTH * len(sets)
        self.teammates = TeamAttention(team, self.width, ensemble) if spec.reads_state else None
        self.width += WIDTH * spec.reads_state

    def unroll(self, inputs: Tensor, steps: Steps, memory: Tensor) -> tuple[Tensor, Tensor]:
        own = [inputs[..., columns] for columns, part in self.columns if not part.count]
        features = [join([*own, inputs[..., self.declared :]])]
        sets = (
            inputs[..., columns].unflatten(-1, (part.count_for(self.size), part.width))
            for columns, part in self.columns
            if part.count
        )
        features += [attend(features[0], one) for attend, one in zip(self.sets, sets, strict=True)]
        if self.teammates is not None:
            features.append(self.teammates(join(features), steps.present))
        return join(features), memory


class SetAttention(Stacked):
    """Each entity is embedded beside the agent's own columns, and scored by each head."""

    def __init__(
        self, team: TeamSpec, spec: NetworkSpec, own: int, width: int, ensemble: int
    ) -> None:
        super().__init__(team.weight_sets, ensemble)
        self.embed = Linear(team.weight_sets, ensemble, own + width, 2 * WIDTH)
        self.activation = activation(spec)
        self.values_and_scores = Linear(team.weight_sets, ensemble, 2 * WIDTH, WIDTH + HEADS)

    def forward(self, own: Tensor, entities: Tensor) -> Tensor:
        """`entities` is `[1, batch, time, agent, entity, width]`."""
        if not entities.shape[-2]:
            return own.new_zeros(*own.shape[:-1], WIDTH)
        entities = rearrange(entities, "e b t agent entity w -> e entity b t agent w")
        there = (entities != 0).any(-1, keepdim=True)
        pairs = join([own[:, None], entities])
        packed = self.values_and_scores(self.activation(self.embed(self.pack(pairs))))
        values, scores = self.unpack(packed, pairs.shape[1:-1]).split([WIDTH, HEADS], -1)
        shares = exclude(scores, there).softmax(1) * there
        return (values.unflatten(-1, (HEADS, -1)) * shares[..., None]).sum(1).flatten(-2)


class TeamAttention(Stacked):
    """Linear attention (Katharopoulos et al., 2020), whose cost for an agent ignores team size."""

    def __init__(self, team: TeamSpec, inputs: int, ensemble: int) -> None:
        super().__init__(team.weight_sets, ensemble)
        self.project = Linear(team.weight_sets, ensemble, inputs, 3 * WIDTH)

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        projected = self.unpack(self.project(self.pack(features)), features.shape[1:-1])
        queries, keys, values = projected.chunk(3, -1)
        queries, keys = F.elu(queries) + 1, (F.elu(keys) + 1) * present[..., None]
        total = (queries * keys.sum(-2, keepdim=True)).sum(-1, keepdim=True)
        return queries @ (keys.mT @ values) / torch.clamp(total, min=1e-6)
