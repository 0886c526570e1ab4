"""The configs with published settings cannot run in full, so their cells run on stand-in data."""

from pathlib import Path

import pytest

import marl_offline as mo
from marl_offline.data.io.public import D4RL_FILES, OG_MARL_FILES
from marl_offline.experiments.plan.cells import expand
from marl_offline.experiments.plan.spec import SweepSpec

FILES = sorted((Path(__file__).parents[2] / "configs/published").glob("*.yaml"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_published_settings_name_known_data_and_train(file):
    assert "NOT RUN HERE" in file.read_text("utf-8")
    cells, datasets = expand(SweepSpec.read(file, {"seeds": 1}))
    for dataset in datasets.values():
        name = dataset.path.partition(":")[2]
        assert name in D4RL_FILES or "/".join(name.split("/")[:2]) in OG_MARL_FILES
    assert len({(cell.dataset, cell.variant) for cell in cells}) == len(cells)

    data = mo.collect(
        "spread", episodes=2, env_args={"continuous_actions": "smac" not in file.name}
    )
    for cell in (cell for cell in cells if cell.dataset == cells[0].dataset):
        settings = {key: value for key, value in cell.settings.items() if "env" not in key}
        assert mo.train(**settings | {"steps": 2, "batch_size": 2}, data=data).result["steps"] == 2
