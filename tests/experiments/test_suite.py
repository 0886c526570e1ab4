from pathlib import Path

import pytest

import marl_offline as mo
from marl_offline.algorithms import registered
from marl_offline.experiments.plan.cells import expand
from marl_offline.experiments.plan.spec import SweepSpec

SUITE = Path(__file__).parents[2] / "configs/sweeps/suite.yaml"


def part(**only):
    return expand(SweepSpec.read(SUITE, {"seeds": 1, "only": only}))


def test_every_method_for_logs_meets_every_dataset_that_it_can_take():
    cells, datasets = part()
    assert {(cell.settings["algo"], cell.dataset) for cell in cells} == {
        (algo, name)
        for algo, algorithm in registered().items()
        for name, dataset in datasets.items()
        if algorithm.learns_from == "logs" and set(algorithm.actions) & set(dataset.tags)
    }


def test_the_quick_subset_is_one_dataset_of_each_group_in_the_same_folders():
    (cells, datasets), (all_cells, all_datasets) = part(tag="quick", algo=["bc", "icq"]), part()
    groups = {dataset.group for dataset in all_datasets.values()}
    assert sorted(dataset.group for dataset in datasets.values()) == sorted(groups)
    assert len(cells) == 2 * len(groups)
    assert {cell.name for cell in cells} < {cell.name for cell in all_cells}


@pytest.mark.parametrize(
    ("only", "message"),
    [
        ({"tag": "quik"}, "quik.*no cell has"),
        ({"algo": ["bc", "iqc"]}, "iqc.*no cell has"),
        ({"algo": "edac", "group": "People"}, "No cell that is left matches"),
    ],
)
def test_a_choice_that_finds_nothing_is_refused(only, message):
    with pytest.raises(mo.InputError, match=message):
        part(**only)
