import sys
from pathlib import Path

import pytest

import marl_offline as mo

sys.path.append(str(Path(__file__).parent))  # so that `toy_tasks` can be named like any module


@pytest.fixture(scope="session")
def fit():
    """Trains a tiny run."""

    def train(data, algo="bc", **options):
        small = {"steps": 2, "engine": "eager", "hidden": [16], "batch_size": 8, "eval_episodes": 2}
        return mo.train(algo=algo, data=data, **small | options)

    return train


@pytest.fixture(scope="session")
def spread_run(fit, tmp_path_factory):
    data = mo.collect("spread", "expert", episodes=20)
    return fit(data, out=tmp_path_factory.mktemp("spread") / "run")
