"""A probabilistic ensemble over what follows a team's step.

One network serves all agents. It reads an agent's observation and action, and its teammates': in
order, or for a large team their mean. Legal actions are a function of the observation.

Noise is not drawn from a formula. It is what the model left unexplained on held-out steps, taken
for a whole team and for steps in a row, so that what agents share and what lasts are both kept.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.robust import SAMPLE_VALUES, spaced_rows
from marl_offline.data.team import Team
from marl_offline.errors import InputError
from marl_offline.maths.masked import exclude
from marl_offline.networks.dynamics.columns import Columns
from marl_offline.networks.dynamics.heads import Forecast
from marl_offline.networks.dynamics.stopping import BestWeights
from marl_offline.networks.dynamics.transitions import (
    ENDED,
    FIGURES,
    PRESENT,
    REWARD,
    TERMINAL,
    Situation,
    Transitions,
)
from marl_offline.networks.dynamics.trust import Trust
from marl_offline.networks.layers import MLP, join
from marl_offline.networks.specs import NetworkSpec, TeamSpec

HELD_OUT = 0.1  # of the steps, in whole episodes but for one
MOST_HELD_OUT = 8192  # steps
CHECKED = 4096  # steps of agents, in a check during learning
MOST_COLUMNS = 1024  # of an agent's observation
LEGAL_HIDDEN = (64, 64)


@dataclass(frozen=True)
class Outcome:
    """An imagined step. Tensors are `[row, agent, ...]`; rewards and figures are expectations."""

    situation: Situation
    rewards: Tensor
    figures: Tensor
    terminals: Tensor
    distrust: Tensor  # [row], from 0 to 1


class WorldModel(nn.Module):
    ids: Tensor
    teammates: Tensor
    ever_legal: Tensor
    emphasis: Tensor  # each column's weight in the loss: a third of it is the reward's
    fitted: Tensor  # rows of the logs
    held_out: Tensor
    noise: Tensor  # [held-out step, agent, column]

    def __init__(
        self, sampler: Sampler, layout: TeamSpec, hidden: tuple[int, ...], members: int, memory: int
    ) -> None:
        """`memory` is the number of earlier steps that it reads."""
        super().__init__()
        if reason := refusal(layout.team):
            raise InputError(f"There can be no world model, because {reason}.")
        self.logs = logs = Transitions(sampler, memory)
        self.members, self.pooled, agents = members, layout.pooled, layout.agents
        others = [[j for j in range(agents) if j != i] for i in range(0 if self.pooled else agents)]
        fitted, held_out = _split(logs)
        tensors = {
            "ids": replace(layout, sharing="shared", agent_ids=True).ids(),
            "teammates": torch.tensor(others, dtype=torch.long).flatten(),
            "fitted": fitted,
            "held_out": held_out,
        }
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.to(logs.device))

        steps = logs.usable_rows
        rows = steps[
            spaced_rows(len(steps), 4 * SAMPLE_VALUES // (agents * (logs.width + FIGURES)))
        ]
        width = self._logged_inputs(rows[:1]).shape[-1]
        first = rows[torch.randperm(len(rows))]
        first = first[(~torch.isin(first, held_out)).long().argsort(descending=True, stable=True)]
        known = first[: min(len(fitted), max(1, 2 * SAMPLE_VALUES // (agents * width)))]
        situation = logs.situation(first)
        inputs = self._logged_inputs(known)
        self.columns = Columns(logs.before(situation), *logs.after(first), inputs, self.pooled)
        self.trust = Trust(logs.scaling.observe(situation.observations), situation.present)
        shared, shape = [0] * agents, NetworkSpec(hidden, activation="silu", length_layer=True)
        self.network = MLP(shared, members, [width, *hidden, sum(self.columns.widths)], shape)
        emphasis = torch.ones(len(self.columns.places))
        emphasis[logs.width + REWARD] = max(1, len(self.columns.order) / 2)
        self.register_buffer("emphasis", emphasis, persistent=False)
        self.stopping = BestWeights(self.network)
        self.register_buffer("noise", torch.zeros(len(held_out), agents, len(self.columns.order)))

        self.legality = None
        if "legal" in logs.tensors:
            widths = [logs.width + self.ids.shape[1], *LEGAL_HIDDEN, layout.slots]
            self.legality = MLP(shared, 1, widths, NetworkSpec(LEGAL_HIDDEN))
            masks = logs.tensors["legal"] & logs.tensors["present"][..., None]
            self.register_buffer("ever_legal", masks.any(0), persistent=False)

    # Predicting

    def _inputs(self, situation: Situation, features: Tensor) -> Tensor:
        own = join([features, situation.memory])
        if self.pooled:
            present = situation.present[..., None]
            others = (present.sum(-2, keepdim=True) - present).clamp(min=1)
            teammates = (features.sum(-2, keepdim=True) - features) / others
        elif len(self.teammates):
            teammates = features.index_select(-2, self.teammates).view(*features.shape[:-1], -1)
        else:
            teammates = features[..., :0]
        return join([own, teammates, self.ids])

    def _logged_inputs(self, rows: Tensor) -> Tensor:
        situation, actions = self.logs.situation(rows), self.logs.take("actions", rows)
        features = self.logs.features(situation.observations, situation.present, actions)
        return self._inputs(situation, features)

    def _forecasts(self, inputs: Tensor, network: nn.Module | None = None) -> list[Forecast]:
        """For rows that all members read, or with a first axis that gives each its own."""
        outputs = (network or self.network)(inputs if inputs.ndim > 3 else inputs[None])
        return self.columns(outputs, inputs)

    def _legal_logits(self, observations: Tensor) -> Tensor:
        assert self.legality is not None
        inputs = join([self.logs.scaling.observe(observations), self.ids])
        return exclude(self.legality(inputs[None])[0], self.ever_legal)

    def legal(self, observations: Tensor) -> Tensor:
        """For logs that have masks."""
        return self.logs.scaling.usable(self._legal_logits(observations) > 0)

    def step(
        self,
        situation: Situation,
        actions: Tensor,
        noise_rows: Tensor | None,
        members: Tensor | None = None,
    ) -> Outcome:
        """Imagine a step with stored actions. Without rows of `noise`, it is the median one.

        With `members`, each row follows the one that it names, and not the ensemble's mean.
        """
        logs, columns = self.logs, self.columns
        features = logs.features(situation.observations, situation.present, actions)
        inputs, before = self._inputs(situation, features), logs.before(situation)
        outputs = self.network(inputs[None])
        forecasts = together = columns(outputs, inputs)
        if members is not None:
            forecasts = columns(outputs[members, torch.arange(len(members))][None], inputs)
        if noise_rows is None:
            parts = [forecast.median() for forecast in forecasts]
        else:
            noise = self.noise.index_select(0, noise_rows).split(columns.counts, -1)
            parts = [forecast.sample(own) for forecast, own in zip(forecasts, noise, strict=True)]
        drawn = columns.after(before, parts)
        observations, events = columns.as_logged(drawn).split(
            [logs.width, before.shape[-1] - logs.width], -1
        )
        expected = columns.after(before, (forecast.mean() for forecast in forecasts))
        expected = expected.maximum(columns.low).minimum(columns.high)[..., logs.width :].float()
        ended = events[..., :1, ENDED] > 0.5
        present = (events[..., PRESENT] > 0.5).float()
        memory = situation.memory
        if logs.memory:
            memory = torch.cat([features, memory[..., : -features.shape[-1]]], -1)
        reached = logs.scaling.observe(drawn[..., : logs.width])
        return Outcome(
            Situation(observations * present[..., None], present, memory),
            expected[..., REWARD],
            expected[..., FIGURES:],
            ended | ((events[..., TERMINAL] > 0.5) & (present == 0)),
            self.trust.distrust(_disagreement(together), reached, present * ~ended),
        )

    def expected(self, rows: Tensor) -> Tensor:
        """The mean of the columns that follow logged steps."""
        means = (forecast.mean() for forecast in self._forecasts(self._logged_inputs(rows)))
        return self.columns.after(self.logs.before(self.logs.situation(rows)), means)

    # Learning

    def draw(self, count: int) -> Tensor:
        """`[member, count]` rows to learn from."""
        places = torch.randint(len(self.fitted), (self.members * count,), device=self.logs.device)
        return self.fitted.index_select(0, places).view(self.members, count)

    def _targets(self, rows: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        """What each head should say of these steps, and where the columns are known."""
        after, known = self.logs.after(rows)
        return self.columns.targets(self.logs.before(self.logs.situation(rows)), after), known

    def losses(self, rows: Tensor) -> dict[str, Tensor]:
        logs, situation = self.logs, self.logs.situation(rows)
        forecasts, (targets, known) = (
            self._forecasts(self._logged_inputs(rows)),
            self._targets(rows),
        )
        parts = zip(forecasts, targets, self.columns.split(known * self.emphasis), strict=True)
        totals = [(forecast.surprise(own) * mask).sum(-1).mean() for forecast, own, mask in parts]
        self.stopping.follow(self.network)
        losses = {"model_loss": torch.stack(totals).sum() / len(self.columns.order)}
        if self.legality is not None:
            logits, legal = self._legal_logits(situation.observations), logs.take("legal", rows)
            surprise = F.softplus(torch.where(legal & self.ever_legal, -logits, logits)).mean(-1)
            losses["legal_loss"] = (surprise * situation.present).mean()
        return losses

    def check(self) -> Tensor:
        """The held-out error. Call it now and then, so that learning can end at its least."""
        rows = self.held_out[:: -(-len(self.held_out) * len(self.ids) // CHECKED)]
        (targets, known), inputs = self._targets(rows), self._logged_inputs(rows)

        def error_of(network: nn.Module) -> Tensor:
            masks = self.columns.split(known * self.emphasis)
            parts = zip(self._forecasts(inputs, network), targets, masks, strict=True)
            errors = [forecast.error(own) * mask for forecast, own, mask in parts]
            return torch.cat(errors, -1).mean()

        return self.stopping.check(error_of)

    @torch.no_grad()
    def calibrate(self) -> None:
        """End learning: take the best weights, and measure noise and trust on held-out steps."""
        self.check()
        self.network.load_state_dict(self.stopping.best.state_dict())
        logs, rows = self.logs, self.held_out
        forecasts, (targets, known) = (
            self._forecasts(self._logged_inputs(rows)),
            self._targets(rows),
        )
        parts = zip(forecasts, targets, self.columns.split(known), strict=True)
        self.noise.copy_(torch.cat([forecast.noise(*own) for forecast, *own in parts], -1))
        after = logs.after(rows)[0]
        reached = logs.scaling.observe(after[..., : logs.width])
        goes_on = known[..., logs.width + PRESENT] * after[..., logs.width + PRESENT].float()
        self.trust.calibrate(_disagreement(forecasts), reached, goes_on)


def refusal(team: Team) -> str | None:
    if team.images or team.observation_width > MOST_COLUMNS:
        return f"it takes up to {MOST_COLUMNS} observation columns, and no images"
    return None


def _disagreement(forecasts: list[Forecast]) -> Tensor:
    return torch.stack([forecast.disagreement() for forecast in forecasts]).sum(0)


def _split(logs: Transitions) -> tuple[Tensor, Tensor]:
    """The rows to fit and those to hold out. An episode's steps stay in order."""
    data, rows = logs.data, logs.usable_rows
    episodes = torch.searchsorted(torch.tensor(data.final_rows), rows.cpu())
    rows = rows[torch.randperm(data.episodes)[episodes].argsort(stable=True)]
    most = min(MOST_HELD_OUT, SAMPLE_VALUES // data.observations[0].size)
    count = max(1, min(round(HELD_OUT * len(rows)), most))
    return rows[min(count, len(rows) - 1) :], rows[:count]
