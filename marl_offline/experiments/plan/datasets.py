"""A sweep's datasets: found on disk, or collected once into its folder."""

from itertools import accumulate, pairwise
from pathlib import Path

from marl_offline.data.dataset import Dataset
from marl_offline.data.io.loading import load_dataset
from marl_offline.errors import InputError
from marl_offline.experiments.names import file_name
from marl_offline.experiments.plan.spec import DatasetSpec
from marl_offline.rollout.collection import collect

RECIPE = {"behaviour", "episodes", "seed", "env", "env_args"}


class SweepDataset:
    def __init__(self, spec: DatasetSpec, store: Path) -> None:
        self.spec = spec
        self.recipe = (
            spec.model_dump(include=RECIPE) | spec.play_options() if spec.behaviour else {}
        )
        self.folder = store / file_name(" ".join(self._shares()), self.recipe)

    @property
    def missing(self) -> bool:
        """Whether the data has yet to be collected."""
        return bool(self.recipe) and not self.folder.exists()

    @property
    def location(self) -> str | list[str]:
        return self.spec.path or str(self.folder)

    def sample(self) -> Dataset:
        """An episode of each behaviour, which shows that collecting will work."""
        return self._play(dict.fromkeys(episode_counts(self._shares(), self.spec.episodes), 1))

    def collect(self) -> None:
        self._play(episode_counts(self._shares(), self.spec.episodes)).save(self.folder)

    def _shares(self) -> dict[str, float]:
        behaviour = self.spec.behaviour or {}
        return {behaviour: 1.0} if isinstance(behaviour, str) else dict(sorted(behaviour.items()))

    def _play(self, counts: dict[str, int]) -> Dataset:
        spec = self.spec
        assert spec.env
        options = spec.play_options() | spec.model_dump(include={"env_args"})
        parts = [  # each with its own seed, so that they do not share their starts
            collect(spec.env, name, episodes=n, seed=(spec.seed + i) % 2**32, **options)
            for i, (name, n) in enumerate(counts.items())
        ]
        return load_dataset(parts)


def episode_counts(shares: dict[str, float], episodes: int) -> dict[str, int]:
    """Whole numbers that add up to `episodes`, each within one of its share."""
    ends = [0, *(round(reached * episodes) for reached in accumulate(shares.values()))]
    counts = {name: end - start for name, (start, end) in zip(shares, pairwise(ends), strict=True)}
    if not all(counts.values()):
        raise InputError(f"{episodes} episodes are too few to give each behaviour its share.")
    return counts
