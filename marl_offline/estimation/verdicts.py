"""Each policy's estimates, their intervals, and whether the data can vouch for them."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from marl_offline.data.spaces import Array
from marl_offline.errors import TrainingError
from marl_offline.estimation.behaviour import Behaviour, Support
from marl_offline.estimation.choices import Choices
from marl_offline.estimation.fitted_q import FittedQ
from marl_offline.estimation.model import DynamicsModel
from marl_offline.estimation.weighting import Weighting, effective_size

COVERED = 0.9
METHODS = ("model", "fitted_q", "wpdis", "dr")


def verdicts(
    choices: list[Choices],
    critics: FittedQ,
    behaviour: Behaviour,
    model: DynamicsModel | str | None,
    seed: int,
) -> Iterator[dict[str, Any]]:
    """`model` may be the reason why there is none. Then `value` is that of the critics."""
    log, td_errors, weights = critics.sampler, cache(critics.td_errors), critics.episode_weights
    for index, (own, starts) in enumerate(zip(choices, critics.at_starts(), strict=True)):
        if not starts.isfinite().all():
            raise TrainingError("The critics' values are not finite. Try a lower learning_rate.")
        found: dict[str, Any] = dict.fromkeys(METHODS)
        found["fitted_q"] = _from_members((starts * weights).sum(1) / weights.sum(1))
        if isinstance(model, DynamicsModel):
            found["model"] = _from_members(model.returns(own.policy, own.places, log, seed))
        support = behaviour.support(own.actions)
        weighting = Weighting(log, support.log_ratios)
        obstacle = "the actions are continuous" if behaviour.continuous else weighting.obstacle
        if not obstacle:
            rewards, values = log.tensors["rewards"][:, 0], starts.mean(0)
            found["wpdis"] = _from_draws(*weighting.total(rewards, torch.zeros_like(values), seed))
            found["dr"] = _from_draws(*weighting.total(td_errors()[index], values, seed))
        method = "model" if found["model"] else "fitted_q"
        yield {
            **found[method],
            "method": method,
            **found,
            "effective_episodes": weighting.effective_episodes,
            "effective_steps": effective_size(support.log_ratios[log.data.is_step]),
            "coverage": support.coverage,
            "covered": support.coverage >= COVERED,
            "notes": [*_notes(found[method], found["dr"], support, obstacle, model)],
            "horizon": log.horizon,
        }


def _from_members(values: Tensor) -> dict[str, Any]:
    """Each member is a bootstrap draw, so their deviation is that of an estimate."""
    count, mean = len(values), float(values.mean())
    reach = float(stats.t.ppf(0.975, count - 1) * float(values.std()) * (1 + 1 / count) ** 0.5)
    return {"value": mean, "low": mean - reach, "high": mean + reach}


def _from_draws(value: float, draws: Array) -> dict[str, Any]:
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return {"value": value, "low": low, "high": high}


def _notes(
    chosen: dict[str, Any],
    robust: dict[str, Any],
    support: Support,
    obstacle: str | None,
    model: DynamicsModel | str | None,
) -> Iterator[str]:
    if support.coverage < COVERED:
        yield (
            f"The data does not cover this policy: up to {1 - support.coverage:.0%} of the choices "
            f"of {support.weakest} are rare or absent in the logs, so the estimate is a guess."
        )
    if isinstance(model, str):
        yield f"There is no estimate from a model, because {model}."
    if obstacle:
        yield f"There is no importance sampling, because {obstacle}."
        if not isinstance(model, DynamicsModel):
            yield "Fitted Q alone can overrate a policy by far, so treat this rank with care."
    elif robust["low"] > chosen["high"] or robust["high"] < chosen["low"]:
        yield "The doubly robust interval misses that of the estimate, which may be biased."
