"""Reports on another metric than the return."""

import shutil
from pathlib import Path

import pytest

import marl_offline as mo
from marl_offline.experiments.folder import Record, SweepFolder
from marl_offline.experiments.plan.planning import Planner
from marl_offline.experiments.plan.spec import SweepSpec


@pytest.fixture(scope="module")
def folder(tmp_path_factory, logs):
    """B has the higher return, win rate, cost and delay. The dataset `plain` has only returns."""
    folder = SweepFolder(tmp_path_factory.mktemp("sweep"))
    datasets = {"d": {"path": logs}, "plain": {"path": logs}}
    spec = {"datasets": datasets, "variants": {"A": None, "B": None}, "seeds": 3}
    plan = Planner(SweepSpec.read(None, spec), folder).plan()
    folder.write_plan(plan)
    for cell in plan.cells:
        value = cell.seed + 10 * (cell.variant == "B")
        figures = {"win_rate": value / 20, "figures": {"cost": 2 * value, "delay": 3 * value}}
        evaluation = {"mean_return": value} | (figures if cell.dataset == "d" else {})
        record = Record(identity=cell.identity, status="done", result={"evaluation": evaluation})
        folder.cell(cell.name).write(record)
    return folder.path


@pytest.mark.parametrize(
    ("options", "means", "best"),
    [
        ({"metric": "win_rate"}, [0.05, 0.55], "B"),
        ({"metric": "cost"}, [2, 22], "A"),
        ({"metric": "delay"}, [3, 33], "B"),
        ({"metric": "delay", "better": "lower"}, [3, 33], "A"),
    ],
)
def test_methods_are_compared_in_the_metrics_direction(options, means, best, folder):
    made = mo.report(folder, figures=False, **options)
    assert [row["mean_value"] for row in made["summary"]] == pytest.approx(means)
    assert made["ranking"][0]["method"] == best
    assert made["aggregate"][1]["improvement"] == (best == "B")
    text = (folder / "report/report.md").read_text("utf-8")
    assert ("better=lower" in text) == (options == {"metric": "delay"})
    assert "Left out, for lack of a" in text


def test_a_report_on_returns_lists_each_runs_figures_and_replaces_the_metrics_table(folder):
    mo.report(folder, figures=False, metric="cost")
    runs = mo.report(folder, figures=False)["runs"]
    assert {run["figures/cost"] for run in runs} == {None, 0, 2, 4, 20, 22, 24}
    assert not (folder / "report/metric.tex").exists()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("metric=costs", "Choose from: return, cost, delay, win_rate."),
        ("better=lower", "A higher return is always better."),
        ("better=less", "'higher' or 'lower'"),
    ],
)
def test_bad_options_are_refused(word, message, folder, cli):
    code, _, error = cli("report", folder, word)
    assert code and message in error


def test_a_run_without_the_metric_is_counted_apart(folder, tmp_path):
    copy = SweepFolder(shutil.copytree(folder, tmp_path / "sweep"))
    cell = next(cell for cell in copy.read_plan().cells if cell.dataset == "d")
    result = {"evaluation": {"mean_return": 0}}
    copy.cell(cell.name).write(Record(identity=cell.identity, status="done", result=result))
    made = mo.report(copy.path, metric="cost", figures=False)
    assert [(row["n"], row["mean_value"]) for row in made["summary"]] == [(2, 3), (3, 22)]
    assert "1 of 6 runs recorded no cost" in (copy.path / "report/report.md").read_text("utf-8")


def test_a_version_1_sweep_has_only_returns(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "fixtures/sweep_v1", tmp_path / "sweep")
    with pytest.raises(mo.InputError, match=r"Choose from: return\.$"):
        mo.report(old, metric="win_rate", figures=False)


@pytest.mark.long
def test_a_sweep_carries_wins_from_its_data_and_evaluations_to_curves(tmp_path, tiny):
    datasets = {"d": {"behaviour": "random", "episodes": 12}}
    base = tiny | {"env": "navigation", "eval_every": 10, "eval_episodes": 8, "acting": "sample"}
    mo.sweep(base=base, datasets=datasets, seeds=1, workers=1, out=tmp_path)
    folder = SweepFolder(tmp_path)
    plan = folder.read_plan()
    assert plan.datasets["d"].metrics == {"win_rate": plan.datasets["d"].mean_return}
    record = folder.cell(plan.cells[0].name).current(plan.cells[0].identity)
    assert record.metrics == {step: {"win_rate": record.curve[step]} for step in (10, 20)}
    assert mo.report(tmp_path, metric="win_rate")["summary"][0]["mean_value"] == record.curve[20]
    assert (tmp_path / "report/curves.png").exists()
