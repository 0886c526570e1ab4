"""The per-agent network behind every policy and critic: a backbone, and then hidden layers."""

from einops import rearrange
from torch import Tensor, nn

from marl_offline.data.batching.batch import Steps
from marl_offline.networks.backbones import BACKBONES, Backbone
from marl_offline.networks.backbones.own import OwnBackbone
from marl_offline.networks.backbones.recurrent import Recurrence
from marl_offline.networks.copies import OwnHead
from marl_offline.networks.layers import MLP, join
from marl_offline.networks.specs import NetworkSpec, TeamSpec
from marl_offline.plugins import Registry

HEADS = Registry("critic head", nn.Module)
STATE_SUMMARY = 64  # features, which a large team's critics read in place of the state


class Network(nn.Module):
    """`encode` reads what an agent knows; `head` adds `extra` inputs, such as an action.

    Results have the ensemble axis first.
    """

    ids: Tensor

    def __init__(
        self, team: TeamSpec, spec: NetworkSpec, outputs: int, extra: int = 0, ensemble: int = 1
    ) -> None:
        super().__init__()
        self.register_buffer("ids", team.ids(), persistent=False)
        usual = "vision" if team.team.images else "mlp"
        kind = BACKBONES.find(usual if spec.backbone in ("auto", "gru") else spec.backbone)
        self.reads_state = spec.reads_state and not getattr(kind, "reads_teammates", False)
        self.summary, state_width = None, self.reads_state * team.state_width
        if self.reads_state and team.pooled:  # once for a step, and not for each agent
            self.summary = MLP([0], 1, [state_width, STATE_SUMMARY], spec)
            state_width = STATE_SUMMARY
        sizes = (team, spec, team.observation_width + team.id_width + state_width, ensemble)
        self.backbone = kind(*sizes) if issubclass(kind, Backbone) else OwnBackbone(kind, *sizes)
        width, hidden, self.recurrence = self.backbone.width, spec.hidden, None
        if spec.recurrent or spec.backbone == "gru":
            self.recurrence = Recurrence(team, spec, width, ensemble)
            width, hidden = hidden[0], hidden[1:] or hidden[: bool(extra)]
        self.mlp: nn.Module = (
            OwnHead(HEADS.find(spec.head), team.weight_sets, ensemble, width + extra, outputs)
            if spec.head
            else MLP(team.weight_sets, ensemble, [width + extra, *hidden, outputs], spec)
        )

    def encode(self, steps: Steps) -> Tensor:
        stages = [stage for stage in (self.backbone, self.recurrence) if stage is not None]
        remembers = any(stage.memory_width for stage in stages)
        seen = (steps.history or steps) if remembers else steps
        parts = [seen.observations]
        if self.reads_state:
            state = seen.state[:, :, None]
            parts.append(state if self.summary is None else self.summary(state[None])[0])
        features = join([*parts, self.ids])[None]
        for stage in stages:
            features = _through(stage, features, seen)
        return features[:, :, -steps.present.shape[1] :] if remembers else features

    def head(self, features: Tensor, extra: Tensor | None = None) -> Tensor:
        """`extra` is `[..., batch, time, agent, width]`, with up to a draw and an ensemble axis."""
        if extra is not None:
            features = join([features[:, None] if extra.ndim > 4 else features, extra])
        if self.recurrence is None:
            return self.mlp(features)
        # The GRU's rows are time-major, and stay so without a copy.
        return _swap_batch_and_time(self.mlp(_swap_batch_and_time(features)))

    def forward(self, steps: Steps) -> Tensor:
        return self.head(self.encode(steps))


def _swap_batch_and_time(values: Tensor) -> Tensor:
    return rearrange(values, "... batch time agent feature -> ... time batch agent feature")


def _through(stage: Backbone, inputs: Tensor, steps: Steps) -> Tensor:
    """When acting, `steps.memory` is how far memory is from its start, so that it begins at 0."""
    start = stage.initial_memory(inputs)
    if steps.memory is None or not stage.memory_width:
        return stage.unroll(inputs, steps, start)[0]
    features, memory = stage.step(inputs, steps, start + steps.memory[stage])
    steps.memory[stage] = memory - start
    return features
