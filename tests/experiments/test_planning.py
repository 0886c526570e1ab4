import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import marl_offline as mo
from marl_offline.data.dataset import Ending
from marl_offline.experiments.plan.cells import expand
from marl_offline.experiments.plan.datasets import SweepDataset, episode_counts
from marl_offline.experiments.plan.planning import config_of
from marl_offline.experiments.plan.spec import DatasetSpec, SweepSpec
from marl_offline.experiments.run import local

ROOT = Path(__file__).parents[2]
SPREAD = {"base": {"env": "spread"}, "datasets": {"medium": {"behaviour": "medium"}}, "seeds": 1}
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def cells(**spec):
    return expand(SweepSpec.read(None, SPREAD | spec))[0]


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/sweeps/*.yaml")), ids=lambda f: f.name)
def test_shipped_sweeps_plan_cleanly(file, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    if file.stem == "smaclite":  # all its data is made by commands
        assert {config_of(cell).run.algo for cell in expand(SweepSpec.read(file, {}))[0]} > {"icq"}
        return
    downloads = file.stem in ("suite", "icq_ablation")
    only = {"group": "Operations", "seed": 0} if downloads else {}
    try:
        planned = mo.sweep(file, out=tmp_path / "out", dry_run=True, only=only)
    except mo.InputError as error:
        if "pip install" in str(error):  # the sweep needs an extra
            pytest.skip(str(error))
        raise
    assert planned["unfinished"] == len(planned["cells"]) > 1
    assert not (tmp_path / "out").exists()


def test_a_warning_names_its_dataset_and_comes_once(tmp_path):
    mo.collect("spread", episodes=1, env_args={"max_cycles": 3}, out=tmp_path / "short")
    search = {"trials": 2, "space": {"learning_rate": [0.1, 0.2]}}
    own = {"datasets": {"short": {"path": tmp_path / "short"}}, "search": search}
    with pytest.warns(mo.DataWarning) as caught:
        mo.sweep(SPREAD | own, out=tmp_path / "out", dry_run=True)
    (warning,) = caught
    assert str(warning.message).startswith("Dataset 'short': The data was collected with env_args")


def test_axes_variants_and_exclusions_combine():
    made = cells(
        grid={"env_args.N": [3], "sharing": ["shared", "independent"]},
        variants={
            "A": {"algo": "bc"},
            "B": {"paired": {"batch_size": [8, 16], "learning_rate": [0.1, 0.2]}},
        },
        exclude=[{"variant": "B", "sharing": ["independent", "grouped"], "env_args.N": 3}],
    )
    assert [cell.method for cell in made] == [
        "A, sharing=shared",
        "A, sharing=independent",
        "B, sharing=shared, batch_size=8, learning_rate=0.1",
        "B, sharing=shared, batch_size=16, learning_rate=0.2",
    ]
    assert made[-1].settings == {
        "env": "spread",
        "env_args": {"N": 3},
        "sharing": "shared",
        "batch_size": 16,
        "learning_rate": 0.2,
        "seed": 0,
    }


def test_later_layers_win(tmp_path):
    layers = ["steps", "batch_size", "window", "burn_in"]
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(dict.fromkeys([*layers, "seed", "out"], 1)))
    spec = {
        "base_config": "run.yaml",
        "base": dict.fromkeys(layers[1:], 2),
        "datasets": {"d": {"path": "p", "settings": dict.fromkeys(layers[2:], 3)}},
        "variants": {"v": {"burn_in": 4}},
        "seeds": [7],
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(spec))
    (cell,), _ = expand(SweepSpec.read(tmp_path / "sweep.yaml", {}))
    assert [cell.settings[key] for key in [*layers, "seed"]] == [1, 2, 3, 4, 7]


def test_a_dataset_inherits_arguments_only_with_the_environment():
    made = cells(
        base={"env": "spread", "env_args": {"N": 4, "max_cycles": 5}},
        datasets={"a": {"path": "a", "env_args": {"N": 6}}, "b": {"path": "b", "env": "other"}},
    )
    assert [(cell.settings["env"], cell.settings["env_args"]) for cell in made] == [
        ("spread", {"N": 6, "max_cycles": 5}),
        ("other", {}),
    ]


def test_data_may_be_an_axis_of_names_and_paths():
    made = cells(grid={"data": ["medium", "logs.h5", ["a.h5", "b.h5"]]})
    assert [cell.dataset for cell in made] == ["medium", "logs.h5", "a.h5 + b.h5"]
    assert len({cell.method for cell in made}) == 1


@quick
@given(st.lists(st.text(), min_size=2, max_size=5, unique=True))
def test_folders_are_safe_distinct_and_unmoved_by_new_values(values):
    names = [cell.name for cell in cells(grid={"x": values})]
    assert len({name.lower() for name in names}) == len(values)
    assert all(re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII) for name in names)
    assert cells(grid={"x": values[-1:]})[0].name == names[-1]


@quick
@given(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.integers(200, 10**6))
def test_a_mixture_has_every_episode(weights, episodes):
    shares = {str(i): weight / sum(weights) for i, weight in enumerate(weights)}
    counts = episode_counts(shares, episodes)
    assert sum(counts.values()) == episodes
    assert all(abs(counts[name] - share * episodes) <= 1 for name, share in shares.items())


def test_a_mixture_holds_its_parts(tmp_path):
    spec = DatasetSpec(env="spread", behaviour={"random": 0.7, "expert": 0.3}, episodes=10, seed=4)
    source = SweepDataset(spec, tmp_path)
    source.collect()
    expert = mo.collect("spread", "expert", episodes=3, seed=4)
    random = mo.collect("spread", "random", episodes=7, seed=5)
    assert list(mo.load_dataset(source.location).returns) == [*expert.returns, *random.returns]
    assert not SweepDataset(spec, tmp_path).missing


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"grid": {f"k{i}": list(range(10)) for i in range(9)}}, "over 50,000 cells"),
        ({"seeds": 10**30}, "over 50,000 cells"),
        ({"seeds": [1, 1]}, "twice"),
        ({"steps": 5}, "Did you mean 'base.steps'"),
        ({"grid": {"steps": []}}, "'grid'"),
        ({"grid": {"steps": [5, -1]}}, "Cell 'steps=-1 on medium, seed 0': Bad value -1"),
        ({"grid": {"algo": ["qmix_cql"], "returns": ["retrace"]}}, "does not suit qmix_cql"),
        ({"grid": {"algo": ["bail"], "selection": ["ratio"]}}, "needs rewards of 0 or more"),
        ({"grid": {"seed": [1, 2]}}, "Use 'seeds'"),
        ({"grid": {"algo": ["icq", "bc"], "mixer": ["qmix"]}}, "bc has no setting 'mixer'"),
        ({"grid": {"steps": [1]}, "variants": {"a": {"steps": 2}}}, "axis and a variant"),
        ({"grid": {"env_args.N": [4]}}, "Dataset 'medium': .*agent"),
        ({"grid": {"device": ["cuda:1"]}}, "CUDA_VISIBLE_DEVICES"),
        ({"grid": {"env": [object()]}}, "plain values"),
        ({"paired": {"steps": [1, 2], "window": [1]}}, "differ in length"),
        ({"exclude": [{"variant": "typo"}]}, "matches no cell"),
        ({"exclude": [{"data": "medium"}]}, "leave no cell"),
        ({"reference": {"random": 1, "expert": 1}}, "above the random"),
        ({"datasets": {}}, "no data"),
        ({"datasets": {"d": {}}}, "either 'path' or 'behaviour'"),
        ({"datasets": {"d": {"path": "absent"}}}, "no dataset at"),
        ({"datasets": {"d": {"behaviour": "exprt"}}}, "Did you mean 'expert'"),
        ({"datasets": {"d": {"behaviour": {"random": 0.5}}}}, "add up to 1"),
        ({"base": {}}, "Collecting needs an environment"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(spec, message, tmp_path):
    with pytest.raises(mo.InputError, match=message):
        mo.sweep(**SPREAD | spec, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_planning_asks_no_more_of_the_data_than_training_does(logs, tmp_path):
    data = mo.load_dataset(logs)
    data.changed(endings=np.uint8([Ending.CUT, *data.endings[1:]])).save(tmp_path / "data")
    algos = [a["name"] for a in mo.catalogue()["algorithms"] if "discrete" in a["actions"]]
    spec = {"base": {"data": str(tmp_path / "data"), "hidden": [4]}, "grid": {"algo": algos}}
    before = torch.get_rng_state()
    assert mo.sweep(**spec, seeds=1, out=tmp_path / "out", dry_run=True)["unfinished"] == len(algos)
    assert torch.equal(before, torch.get_rng_state())


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(mo.InputError, match="holds other files"):
        mo.sweep(**SPREAD, out=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    ("own", "workers", "gpus", "expected"),
    [
        ({}, None, [], [None] * 4),
        ({"threads": 2}, None, [], [None] * 2),
        ({"threads": 9}, None, [], [None]),
        ({}, 100, [], [None] * 6),
        ({}, None, ["3", "5"], ["3", "5"]),
        ({"device": "cuda"}, 3, ["3", "5"], ["3", "5", "3"]),
        ({"device": "cpu"}, None, ["3", "5"], [None] * 4),
    ],
)
def test_workers_fit_four_cores_or_the_gpus(own, workers, gpus, expected):
    jobs = [SimpleNamespace(settings={"threads": 1} | own)] * 6
    assigned = local.assign(jobs, workers, 4, gpus)
    assert [variables.get("CUDA_VISIBLE_DEVICES") for variables in assigned] == expected


def test_gpus_keep_the_names_that_the_user_chose(monkeypatch):
    monkeypatch.setattr(local.torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,7")
    assert local.visible_gpus() == ["GPU-a", "7"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert local.visible_gpus() == ["0", "1"]
    with pytest.raises(mo.InputError, match="finds no GPU"):
        local.assign([SimpleNamespace(settings={"device": "cuda"})], None, 4, [])


def test_declared_datasets_replace_the_base_configs_data(tmp_path):
    (tmp_path / "run.yaml").write_text("data: old")
    config = str(tmp_path / "run.yaml")
    assert [cell.dataset for cell in cells(base_config=config)] == ["medium"]
    assert [cell.dataset for cell in cells(base_config=config, datasets={})] == ["old"]


def test_data_is_collected_with_the_sweeps_sides_and_cap(tmp_path):
    def source(base, **settings):
        spec = SweepSpec.read(None, {"base": {"env": "spread"} | base})
        values = {"behaviour": "expert", "episodes": 2, "settings": settings}
        return SweepDataset(spec.dataset("d", values), tmp_path)

    side = source({"team": "agent_0", "max_episode_steps": 30}, others="random")
    data = side.sample()
    assert data.team.names == ["agent_0"]
    assert (data.origin["others"], data.origin["max_episode_steps"]) == ("random", 30)
    assert side.folder != source({}).folder == source({"team": "agent_0"}).folder


@pytest.mark.parametrize("key", ["path", "behaviour"])
def test_an_empty_source_is_refused(key):
    with pytest.raises(mo.InputError, match="give either 'path' or 'behaviour'"):
        cells(datasets={"d": {key: ""}})
