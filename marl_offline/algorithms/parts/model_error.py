"""How wrong a world model is about the quantity that a policy follows: `r + γ V(s+)`.

A task's own noise is new at each step, and does not mislead. An error that lasts from one step to
the next is the model's, and a policy can learn to exploit it.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marl_offline.data.batching.batch import Steps
from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.dataset import Dataset, Ending
from marl_offline.networks.critics import Value
from marl_offline.networks.dynamics.model import WorldModel
from marl_offline.networks.dynamics.transitions import ENDED, PRESENT, REWARD

CHANCE = 2.0  # standard errors of a correlation, which may be luck
ENOUGH_ENDINGS = 100
LOST = (0.1, 0.2)  # mean distrust: rollouts are cut off after 10 steps, or after 5
HOLDS_STILL = 10.0  # a β under which the policy barely moves


@torch.no_grad()
def lasting_error(model: WorldModel, value: Value, logs: Sampler) -> Tensor:
    """On the held-out steps, in deviations of their TD errors."""
    rows, width = model.held_out, model.logs.width
    batch, (logged, known) = logs.starting_at(rows), model.logs.after(rows)

    def value_of(steps: Steps, observations: Tensor) -> Tensor:
        """The team's, in the steps' first slot and with these raw observations."""
        first: dict[str, Any] = {
            k: v[:, :1] for k, v in vars(steps).items() if isinstance(v, Tensor)
        }
        seen, present = logs.scaling.observe(observations)[:, None], first["present"]
        own = torch.cat([seen, first["observations"][..., width:]], -1)
        state = (seen * present[..., None]).flatten(-2)
        first |= {"observations": own, "state": state, "history": None}
        values = value(replace(steps, **first))
        return (values[0] * present).sum((1, 2)) / present.sum((1, 2)).clamp(min=1)

    def target(after: Tensor) -> Tensor:
        goes_on = logs.windows.discount * (1 - after[:, 0, width + ENDED].float())
        reward = logs.scaling.reward(after[..., width + REWARD]).mean(-1)
        return reward + goes_on * value_of(batch.next, after[..., :width])

    true = target(logged)
    has_target = known[:, 0, width + PRESENT] | (logged[:, 0, width + ENDED] > 0)
    td_errors = true - value_of(batch.now, model.logs.situation(rows).observations)
    errors = (true - target(model.expected(rows))) / td_errors.std(correction=0).clamp(min=1e-12)
    return lasting_part(errors, has_target[1:] & has_target[:-1] & (rows.diff() == 1))


def unlearned_endings(data: Dataset) -> float:
    """A β for logs whose episodes end, as when a robot falls, but too few to show what ends them.

    A policy gains most by risking what the model leaves out, and held-out steps are too few to
    reveal it.
    """
    ended = int((data.endings == Ending.TERMINAL).sum())
    return HOLDS_STILL * ended / data.episodes * max(0, 1 - ended / ENOUGH_ENDINGS)


def lost_rollouts(distrust: Tensor) -> Tensor:
    """A β for a model that cannot follow even the first policy, given its steps' mean distrust.

    Distrust is then the model's own drift. Its penalty outweighs the rewards, so a policy would
    learn to avoid whatever is hard to predict.
    """
    low, high = LOST
    return HOLDS_STILL * ((distrust - low) / (high - low)).clamp(0, 1)


def lasting_part(errors: Tensor, follows: Tensor) -> Tensor:
    """The deviation of what neighbouring errors share. `follows` marks the pairs that count."""
    pairs = torch.stack([errors[:-1], errors[1:]])[:, follows]
    count = max(pairs.shape[1], 1)
    pairs = pairs - pairs.sum() / (2 * count)
    shared, whole = pairs.prod(0).sum() / count, pairs.square().sum() / (2 * count)
    return (shared - CHANCE * whole / count**0.5).clamp(min=0).sqrt()
