"""A repeated sweep never pools runs of other code or other data."""

import json
import shutil
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import numpy as np
import pytest
import yaml

import marl_offline as mo
from marl_offline.algorithms import find_algorithm
from marl_offline.algorithms.base import ALGORITHMS
from marl_offline.data.team import Team
from marl_offline.experiments.folder import SweepFolder
from marl_offline.experiments.plan import code
from marl_offline.experiments.plan.planning import Planner
from marl_offline.experiments.plan.spec import SweepSpec
from marl_offline.experiments.run.worker import Worker

PLUGIN = {
    "lab/__init__.py": "",
    "lab/method.py": "from .base import Base\nclass Method(Base):\n    name = 'lab_method'\n",
    "lab/base.py": (
        "import os, sys\n"
        "from marl_offline.algorithms.imitation.bc import BC\n"
        "class Base(BC):\n"
        "    def phases(self):\n"
        "        from . import late\n"
        "        assert os.path.samestat(os.fstat(0), os.stat(os.devnull)), 'a piped input'\n"
        "        return super().phases()\n"
    ),
    "lab/late.py": "import lab_helper\n",
    "lab/plots.py": "",
    "lab_helper.py": "",
    "lab-1.dist-info/METADATA": "Name: lab\nVersion: 1\n",
    "lab-1.dist-info/top_level.txt": "lab\nlab_helper\n",
    "lab-1.dist-info/entry_points.txt": "[marl_offline.algorithms]\nlab_method = lab.method\n",
}


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    home = tmp_path / "plugin"
    for name, text in PLUGIN.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    monkeypatch.syspath_prepend(home)
    invalidate_caches()
    yield home, import_module("lab.method").Method
    del ALGORITHMS.named["lab_method"]
    for name in [name for name in sys.modules if name.split(".")[0] in ("lab", "lab_helper")]:
        del sys.modules[name]


def append(file, text):
    file.write_text(file.read_text() + text)


def jobs_of(out, **spec):
    planner = Planner(SweepSpec.read(None, spec), SweepFolder(out))
    return planner.jobs(planner.plan())


@pytest.mark.parametrize("installed", [False, True])
def test_the_hash_follows_base_classes_and_helpers(plugin, installed, monkeypatch):
    home, algorithm = plugin
    if installed:
        monkeypatch.setattr(code.site, "getusersitepackages", lambda: str(home))
        monkeypatch.setattr(code, "packages_distributions", lambda: {"lab": "l", "lab_helper": "l"})
    hashes = [code.own_code(algorithm)]
    append(home / "lab/plots.py", "unused = 1\n")
    append(home / "lab/base.py", "\n# a comment\n")
    assert code.own_code(algorithm) == hashes[0]
    for name in ("lab/method.py", "lab/base.py", "lab/late.py", "lab_helper.py"):
        append(home / name, "rate = 2\n")
        hashes.append(code.own_code(algorithm))
    assert len(set(hashes)) == 5
    assert code.own_code(find_algorithm("bc")) is None


@pytest.mark.long
def test_seeds_of_an_edited_algorithm_are_not_pooled(plugin, tiny, logs, tmp_path):
    spec = {"base": tiny | {"algo": "lab_method", "data": logs}, "estimate": False, "seeds": 1}
    out, helper = tmp_path / "out", plugin[0] / "lab_helper.py"
    (job,) = jobs_of(out, **spec)
    append(helper, "rate = 1\n")
    worker = Worker({})
    try:
        assert "edited while the sweep ran" in worker.run(job).error
    finally:
        worker.close()

    job.folder.run.mkdir()  # as a bug in the first update leaves it
    (job.folder.run / "checkpoint.safetensors").touch()
    (out / "sweep.json").write_text(
        json.dumps({"version": 1, "title": "", "datasets": {}, "cells": []})
    )
    assert mo.sweep(**spec, out=out)["done"] == 1
    append(helper, "rate = 2\n")
    with pytest.raises(mo.InputError, match="the algorithm's code was edited"):
        mo.sweep(**spec | {"seeds": 2}, out=out)


@pytest.mark.long
def test_a_mapping_and_its_files_must_stay_as_they_were(tiny, tmp_path):
    mapping, out = tmp_path / "map.yaml", tmp_path / "out"

    def write(seed, high):
        seen = np.random.default_rng(seed).normal(size=(40, 2))
        steps = {"actions": np.full((40, 1), 0.5), "rewards": np.ones(40)}
        np.savez(tmp_path / "log.npz", observations=seen, **steps, truncated=np.arange(40) % 4 == 3)
        mapping.write_text(f"action_space: {{low: 0, high: {high}}}")

    write(0, 1)
    base = tiny | {"data": str(tmp_path / "log.npz"), "mapping": str(mapping)}
    spec = {"base": base, "estimate": False, "seeds": 1}
    assert mo.sweep(**spec, out=out)["done"] == 1
    moved = {"base.mapping": shutil.copy(mapping, tmp_path / "moved.yaml")}
    assert mo.sweep(**spec, **moved, out=out)["ran"] == 0
    (job,) = jobs_of(out, **spec | {"seeds": 2})
    write(0, 8)
    with pytest.raises(mo.InputError, match="spaces, names or missing values differ"):
        mo.sweep(**spec, out=out)
    write(1, 1)
    worker = Worker({})
    try:
        assert "data changed while the sweep ran" in worker.run(job).error
    finally:
        worker.close()


def test_a_first_release_cell_keeps_its_defaults_and_spaces(tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures"
    spec = yaml.safe_load((fixtures / "sweep_v1.yaml").read_text())
    del spec["base"]["target_rate"]  # whose default has changed
    spec |= {"out": str(fixtures / "sweep_v1"), "dry_run": True}
    assert mo.sweep(**spec)["done"] == mo.sweep(**spec, **{"base.robust": False})["done"] == 1
    with pytest.raises(mo.InputError, match="robust was False and is now True"):
        mo.sweep(**spec, **{"base.robust": True})

    data = mo.load_dataset(fixtures / "sweep_v1/datasets")
    data.changed(team=Team(agents=data.team.agents[::-1])).save(tmp_path / "swapped")
    with pytest.raises(mo.InputError, match="spaces, names or missing values differ"):
        mo.sweep(**spec | {"datasets": {"medium": {"path": str(tmp_path / "swapped")}}})


def test_cells_are_judged_on_the_other_side_of_their_own_split(tiny, logs, tmp_path):
    subset = {"holdout": 0.25, "by": "time", "fraction": 0.5}
    (job,) = jobs_of(tmp_path, base=tiny | {"data": logs, "subset": subset}, seeds=1)
    judged = mo.load_dataset(logs, subset=job.identity["estimate"]["subset"])
    assert judged.returns.tolist() == mo.load_dataset(logs).returns[-2:].tolist()
