"""`recover_rewards`: a dataset with the rewards that an inverse method sees in its steps."""

from typing import Unpack

import torch

from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.dataset import Dataset, DataSource
from marl_offline.data.io.loading import LoadOptions, load_dataset
from marl_offline.data.transforms.alignment import adopt_spaces
from marl_offline.data.transforms.team_data import team_data
from marl_offline.errors import InputError
from marl_offline.files import PathLike, free_path
from marl_offline.keywords import LoadKeywords
from marl_offline.networks.modes import evaluating
from marl_offline.online.trained import TrainedRun
from marl_offline.settings import merge
from marl_offline.training.learner import Learner
from marl_offline.training.runs.launch import Run
from marl_offline.training.runs.values import require_critic


def recover_rewards(
    run: Run | PathLike,
    data: DataSource | None = None,
    out: PathLike | None = None,
    **options: Unpack[LoadKeywords],
) -> Dataset:
    """`data`, by default the run's own, with the rewards of the `inverse_soft_q` run at `run`.

    `options` are those of `load_dataset`. With `out`, the result is saved at that free path.
    """
    loading = merge(options)
    LoadOptions.parse(loading, also_known=["data", "out"])
    trained, path = TrainedRun(run), None if out is None else free_path(out)
    algorithm, alignment = trained.algorithm, trained.alignment
    if not hasattr(algorithm, "rewards"):
        raise InputError(f"{algorithm.name} recovers no rewards. Train inverse_soft_q for them.")
    if data is None:
        data, loading = trained.settings["data"], merge(trained.loading, loading)
        if data is None:
            raise InputError("The run has no path for its data, so the setting 'data' is required.")
    given = load_dataset(data, **loading)
    given.check()
    given = team_data(given, trained.settings["team"], None)
    given = adopt_spaces(given, alignment.team, owner="run")
    aligned, config = alignment(given), algorithm.Config.parse(trained.learning)

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(trained.settings["seed"])
        sampler = Sampler(aligned, trained.policy.scaling, trained.windows(aligned, config))
        learner = Learner(algorithm, config, sampler)
        require_critic(learner, alignment, given.state, "recover-rewards")
        trained.copy_into(learner)
        with evaluating(learner.algorithm):
            rewards = sampler.scan(getattr(learner.algorithm, "rewards")).numpy()  # noqa: B009

    notes = given.notes
    if lost := given.steps - given.transitions:
        notes += (f"{lost:,} last steps have no stored successor, so their rewards are 0.",)
    origin = given.changed().origin | {"rewards": f"{algorithm.name} {trained.fingerprint()}"}
    order = given.team.match(alignment.team)
    result = given.changed(
        rewards=rewards.take(order, 1), has_rewards=True, origin=origin, notes=notes
    )
    if path:
        result.save(path)
    return result
