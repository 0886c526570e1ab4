import ast
import inspect
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args, get_type_hints, is_typeddict

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import marl_offline as mo
from marl_offline import keywords
from marl_offline.algorithms import registered
from marl_offline.data.inspection.summary import InspectOptions
from marl_offline.data.io.conversion import ConvertOptions
from marl_offline.data.io.loading import LoadOptions
from marl_offline.data.logs.arrays import ARRAY_FIELDS
from marl_offline.data.logs.mapping import LogMapping
from marl_offline.estimation.config import EstimateConfig
from marl_offline.experiments.plan.spec import SweepSpec
from marl_offline.experiments.report.writing import ReportConfig
from marl_offline.exporting.export import ExportConfig
from marl_offline.foreign_names import FOREIGN_NAMES
from marl_offline.improvement.config import ImproveConfig
from marl_offline.online.config import FinetuneConfig
from marl_offline.rollout.collection import CollectConfig
from marl_offline.rollout.evaluation import EvaluateConfig

FUNCTIONS = [name for name in mo.__all__ if name.islower()]
CLASSES = [name for name in mo.__all__ if not name.islower()]
OPEN_ENDED = {"train", "train_online", "finetune", "dagger"}  # each algorithm adds its options
SETTINGS = {
    "collect": CollectConfig,
    "convert": ConvertOptions,
    "estimate": EstimateConfig,
    "evaluate": EvaluateConfig,
    "export": ExportConfig,
    "improve": ImproveConfig,
    "inspect": InspectOptions,
    "load_dataset": LoadOptions,
    "recover_rewards": LoadOptions,
    "report": ReportConfig,
    "sweep": SweepSpec,
}
SMALL = {"algo": "bc", "steps": 2, "hidden": [8], "eval_episodes": 2}


def typed_keywords(function):
    rest = inspect.getfullargspec(function).varkw
    (typed,) = get_args(function.__annotations__[rest])
    assert is_typeddict(typed)
    return set(get_type_hints(typed))


@pytest.fixture(scope="module")
def data():
    return mo.collect("spread", episodes=12, env_args={"max_cycles": 3})


@pytest.fixture(scope="module")
def run(data):
    return mo.train(SMALL, data=data, env="spread", env_args={"max_cycles": 3})


@pytest.mark.parametrize("name", SETTINGS)
def test_typed_keywords_are_the_fields_of_the_settings(name):
    function = getattr(mo, name)
    fields = SETTINGS[name].model_fields.keys() - inspect.signature(function).parameters.keys()
    assert typed_keywords(function) - {"modules"} == fields, f"update {keywords.__file__}"


def test_the_keywords_of_from_arrays_are_arrays_or_keys_of_a_mapping():
    typed, named = typed_keywords(mo.from_arrays), inspect.signature(mo.from_arrays).parameters
    assert set(ARRAY_FIELDS) - named.keys() <= typed, f"update {keywords.__file__}"
    assert typed <= {*ARRAY_FIELDS, *LogMapping.model_fields}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_is_typed_and_documented(name):
    function = getattr(mo, name)
    signature = inspect.signature(function)
    assert function.__doc__
    assert signature.return_annotation not in (Any, signature.empty)
    for parameter in signature.parameters.values():
        if parameter.kind is not parameter.VAR_KEYWORD:
            assert parameter.annotation not in (Any, parameter.empty), parameter.name
        elif name not in OPEN_ENDED:
            assert typed_keywords(function)


@pytest.mark.parametrize("name", CLASSES)
def test_a_public_class_and_its_methods_are_documented(name):
    kind = getattr(mo, name)
    assert kind.__doc__ and not kind.__doc__.startswith(f"{name}(")  # a dataclass's stand-in
    methods = [key for key in vars(kind) if key[0] != "_" and inspect.isroutine(getattr(kind, key))]
    assert [key for key in methods if not getattr(kind, key).__doc__] == []


def test_every_built_in_algorithm_is_documented_and_types_its_config():
    ours = [one for one in registered().values() if one.__module__.startswith("marl_offline.")]
    assert len(ours) > 20
    assert [one.name for one in ours if not one.__doc__] == []
    assert [one.name for one in ours if get_type_hints(one)["config"] is not one.Config] == []


def test_type_checkers_see_every_lazy_name():
    tree = ast.parse(Path(mo.__file__).read_text())
    block = next(node for node in tree.body if isinstance(node, ast.If))
    homes = {alias.asname: node.module for node in block.body for alias in node.names}
    assert homes == {name: getattr(mo, name).__module__ for name in mo.__all__}


def test_the_version_is_the_installed_one_and_needs_no_torch():
    code = "import sys, marl_offline as mo; print(mo.__version__, 'torch' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [version("marl-offline"), "False"]


def test_a_run_stands_for_its_policy(run, data):
    assert mo.evaluate(run, episodes=2) == mo.evaluate(run.policy, episodes=2)
    by_run, by_policy = (mo.collect("spread", one, episodes=2) for one in (run, run.policy))
    assert by_run.fingerprint == by_policy.fingerprint
    with pytest.warns(mo.DataWarning):
        rows = mo.estimate([run, run.policy], data, steps=2, model=False, hidden=[4], batch_size=8)
    assert [row["run"] for row in rows] == ["policy 0", "policy 1"]


def test_reprs_are_one_short_line(run, data):
    learner = mo.Learner.create("bc", data, hidden=[8])
    for thing in (run, run.policy, data, data[0], data.team, learner):
        assert re.fullmatch(rf"{type(thing).__name__}\(.{{5,90}}\)", repr(thing))
    assert repr(run).startswith("Run(bc, 2 steps, return ")


def test_keywords_override_a_dict_which_is_left_as_it_is(data):
    config = SMALL | {"seed": 5, "subset": {"episodes": 4}}
    origin = mo.train(config, data=data, steps=1, **{"subset.seed": 1}).policy.origin
    assert (origin["algo"], origin["step"]) == ("bc", 1)
    assert config == SMALL | {"seed": 5, "subset": {"episodes": 4}}
    with pytest.raises(mo.InputError, match="by keyword, as in data="):
        mo.train(data)


def test_a_dict_plans_the_sweep_of_its_file(data, tmp_path):
    data.save(tmp_path / "data")
    config = {"base": SMALL | {"data": tmp_path / "data"}, "grid": {"algo": ["bc", "iql"]}}
    (tmp_path / "s.yaml").write_text(str(config | {"base": SMALL | {"data": f"{tmp_path}/data"}}))
    by_dict, by_file = (
        mo.sweep(source, out=tmp_path / "out", seeds=2, dry_run=True)
        for source in (config, tmp_path / "s.yaml")
    )
    assert by_dict == by_file and len(by_dict["cells"]) == 4


@pytest.mark.parametrize(
    ("call", "ours"),
    [
        (lambda: mo.train(lr=1), "'learning_rate'?"),
        (lambda: mo.train(gamma=1), "'discount'?"),
        (lambda: mo.train(algo="iql", tau=1), "'target_rate' or 'expectile'?"),
        (lambda: mo.train(dataset="a"), "'data'?"),
        (lambda: mo.sweep(lr=1), "'base.learning_rate'?"),
        (lambda: mo.estimate("a", "b", model={"lr": 1}), "'model.learning_rate'?"),
        (lambda: mo.evaluate("a", n_episodes=1), "'episodes'?"),
    ],
)
def test_another_librarys_name_is_answered_with_ours(call, ours):
    with pytest.raises(mo.InputError, match=re.escape(f"Did you mean {ours}")):
        call()


@pytest.mark.parametrize(
    ("call", "answer"),
    [
        (lambda data: mo.train("icq", data=data), "as in algo=icq"),
        (lambda data: mo.train(data=data, backbone=nn.Sequential(nn.ReLU())), "not an instance"),
        (lambda data: mo.sweep(base={"data": data}), "data.save(PATH)"),
    ],
)
def test_a_likely_slip_is_answered_in_one_line(call, answer, data):
    with pytest.raises(mo.InputError, match=re.escape(answer)) as caught:
        call(data)
    assert "\n" not in str(caught.value)


def test_a_lost_policy_comes_back_as_its_error_says(data, tmp_path):
    mo.train(SMALL, data=data, out=tmp_path)
    written = load_file(file := tmp_path / "policy.safetensors")
    file.unlink()
    with pytest.raises(mo.InputError, match="Repeat the run's command"):
        mo.load_policy(tmp_path)
    mo.train(SMALL, data=data, out=tmp_path)
    torch.testing.assert_close(load_file(file), written, rtol=0, atol=0)


def test_the_python_page_names_everything_public():
    page = (Path(__file__).parents[1] / "docs/python.md").read_text("utf-8")
    assert [name for name in mo.__all__ if not re.search(rf"`{name}[`(]", page)] == []


def test_foreign_names_lead_to_settings_that_exist():
    kinds = [*SETTINGS.values(), FinetuneConfig, *(one.Config for one in registered().values())]
    known = {"data", "env", "out", "behaviour"}.union(*(kind.model_fields for kind in kinds))
    assert {ours for meanings in FOREIGN_NAMES.values() for ours in meanings} <= known
