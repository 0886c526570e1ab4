"""How a world model is trained, for `mb_icq` and for `estimate`."""

from collections.abc import Callable

from torch import Tensor

from marl_offline.algorithms.base import Losses, Update
from marl_offline.data.batching.batch import Batch
from marl_offline.data.batching.sampling import Sampler
from marl_offline.networks.dynamics.model import WorldModel

MODEL_BATCH = 1.5  # steps of agents for each member, for each step of a team in a usual batch
CHECK_EVERY = 50  # updates
RECURRENT_MEMORY = 2  # earlier steps that the model reads, where a policy has a memory too


def model_updates(
    model: WorldModel, logs: Sampler, draw: Callable[[int], Tensor], rate: float
) -> list[Update]:
    """`draw` gives each member a number of rows, which leave out the held-out ones."""
    steps = logs.windows.count * logs.windows.length
    count = max(round(MODEL_BATCH * steps / len(logs.agents)), steps // 4, 1)

    def losses(batch: Batch) -> Losses:
        return model.losses(draw(count))

    def check(batch: Batch) -> Losses:
        return losses(batch) | {"model_error": model.check()}

    return [Update(losses, {model: rate}), Update(check, {model: rate}, CHECK_EVERY)]
