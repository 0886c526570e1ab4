"""CQL's penalty: a soft maximum of Q over actions, less the logged action's value."""

import math

import torch
from einops import rearrange
from torch import Tensor

from marl_offline.algorithms.base import Losses
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.maths.distributions import Distribution, choices
from marl_offline.maths.masked import exclude
from marl_offline.networks.critics import ActionValues


def uniform_actions(steps: Steps, count: int) -> Tensor:
    """`count` legal actions along a new first axis, all equally likely."""
    noise = torch.rand(count, *steps.actions.shape, device=steps.actions.device)
    if steps.actions.is_floating_point():
        return (2 * noise - 1) * steps.legal
    ranks = rearrange(steps.legal, "... choice -> choice ...").float().cumsum(0)[:, None]
    return (ranks[:-1] <= noise * ranks[-1]).sum(0)


def uniform_log_density(steps: Steps) -> Tensor:
    """Of continuous actions, whose dimensions each span 2."""
    return steps.legal.sum(-1) * -math.log(2)


@torch.no_grad()
def proposals(
    batch: Batch, policy: Distribution, next_policy: Distribution, count: int
) -> tuple[Tensor, Tensor]:
    """Continuous actions with their log densities: `count` uniform, then as many of each policy."""
    uniform = uniform_actions(batch.now, count)
    own, log_own = policy.sample(count)
    following, log_following = next_policy.sample(count)
    # Without a successor, this step's policy proposes twice.
    following = torch.where(batch.next.present[..., None] > 0, following, own)
    log_following = torch.where(batch.next.present > 0, log_following, log_own)
    log_uniform = uniform_log_density(batch.now).expand_as(log_own)
    return torch.cat([uniform, own, following]), torch.cat([log_uniform, log_own, log_following])


def legal_table(values: ActionValues) -> Tensor:
    """`[ensemble, choice, ...]`: the values of discrete actions, with illegal ones excluded."""
    legal = values.steps.legal
    return exclude(values(choices(legal)), rearrange(legal, "... choice -> choice ..."))


def penalty_losses(batch: Batch, gap: Tensor, penalty: Tensor) -> Losses:
    """The weighted `penalty`, summed over the ensemble, and the `gap` that it was made from."""
    return {
        "penalty_loss": batch.mean(penalty.sum(0)),
        "gap": batch.mean(gap),
    }
