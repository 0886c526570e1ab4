"""Fitting a policy to logged actions."""

from typing import Literal

from torch import Tensor

from marl_offline.data.batching.batch import Batch
from marl_offline.data.batching.sampling import Sampler
from marl_offline.maths.distributions import Categorical, Distribution, Gaussian


def cloning_loss(policy: Distribution, batch: Batch, weights: Tensor | None = None) -> Tensor:
    """`-mean(sg(w) log π(a|s))`, for a policy at `batch.now`."""
    log_probs = policy.log_prob(batch.now.actions)
    return -batch.mean(log_probs if weights is None else weights.detach() * log_probs)


def cloning_weight(given: float | Literal["horizon"], sampler: Sampler) -> float:
    """`horizon` is 1 - 1/stretch, or less if no episode is as long as the horizon."""
    if given != "horizon":
        return given
    return 1 - 1 / min(sampler.windows.stretch, max(1, int(sampler.lengths.max()) / 10))


def distance(policy: Distribution, actions: Tensor) -> Tensor:
    """The squared distance of a continuous policy's action, or a discrete one's cross-entropy."""
    if isinstance(policy, Gaussian):
        return (policy.mode - actions).square().sum(-1)
    return -policy.log_prob(actions)


def mean_distance(policy: Distribution, actions: Tensor) -> Tensor:
    """`distance`, averaged over the dimensions of a continuous action."""
    dimensions = policy.dimensions.sum(-1) if isinstance(policy, Gaussian) else 1
    return distance(policy, actions) / dimensions


def output_size(policy: Distribution) -> Tensor:
    """The mean square of a continuous policy's action, or of a discrete one's legal logits."""
    if isinstance(policy, Categorical):
        return (policy.outputs.square() * policy.legal).mean(-1)
    return policy.mode.square().mean(-1)
