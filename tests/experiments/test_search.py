"""Searches, mostly with a stand-in for training whose score has a known peak."""

import math
from collections import Counter

import numpy as np
import pytest

import marl_offline as mo
from marl_offline.experiments import sweep as sweeping
from marl_offline.experiments.folder import Record, SweepFolder
from marl_offline.experiments.plan.space import Range
from marl_offline.experiments.report.results import Results

RATES = {"learning_rate": {"low": 1e-5, "high": 1e-1, "log": True}}
PEAKS = {"near": 1e-2, "far": 1e-4}


@pytest.fixture
def trained(monkeypatch):
    """The settings of every run so far. Its return falls with the distance from a peak."""
    runs = []

    def run(jobs, spec):
        for job in jobs:
            runs.append(settings := job.settings)
            if settings.get("activation") == "silu":
                job.fail("It broke.")
                continue
            peak = PEAKS["far" if " on far," in job.title else "near"]
            value = -abs(math.log10(settings.get("learning_rate", 1) / peak))
            evaluation = {"mean_return": value - settings["seed"] / 1000, "episodes": 2}
            result = {"evaluation": evaluation, "steps": settings["steps"]}
            job.folder.write(Record(identity=job.identity, status="done", result=result))

    monkeypatch.setattr(sweeping, "_run", run)
    return runs


@pytest.fixture
def spec(logs, tiny, tmp_path):
    datasets = {"near": {"path": logs}}
    return {"base": tiny | {"env": "spread"}, "datasets": datasets, "seeds": 2, "out": tmp_path}


def winners(summary):
    return {cell["dataset"]: cell["tuned"].get("learning_rate") for cell in summary["cells"]}


def test_the_best_trial_is_rerun_on_other_seeds_and_reported_against_the_budget(spec, trained):
    summary = mo.sweep(**spec, search={"space": RATES, "trials": 6, "seeds": 2})
    assert Counter(run["seed"] for run in trained) == {1000: 6, 1001: 6, 0: 1, 1: 1}
    assert "learning_rate" not in trained[0]
    tried = [run.get("learning_rate", 1) for run in trained if run["seed"] == 1000]
    gaps = np.abs(np.log10(tried) + 2)
    assert winners(summary) == {"near": tried[gaps.argmin()]}

    report = mo.report(spec["out"])
    expected = -np.minimum.accumulate(gaps) - 1.0005
    assert [row["best_so_far"] for row in report["trials"]] == pytest.approx(expected)
    assert report["summary"][0]["mean_return"] == pytest.approx(-gaps.min() - 0.0005)
    assert "| 1 trial | 2 trials | 4 trials | 6 trials | Fresh seeds |" in report["markdown"]
    assert "| 240 |" in report["markdown"]
    assert (spec["out"] / "report/tuning.png").exists()


@pytest.mark.parametrize("sampler", ["random", "optuna"])
def test_a_repeated_search_runs_only_what_is_new(spec, trained, sampler):
    pytest.importorskip("optuna")
    search = {"space": RATES | {"hidden": [[8], [4, 4]]}, "sampler": sampler, "at_once": 2}
    mo.sweep(**spec, search=search | {"trials": 6})
    assert mo.sweep(**spec, search=search | {"trials": 6})["ran"] == 0
    mo.sweep(**spec, search=search | {"trials": 9})
    assert sum(run["seed"] == 1000 for run in trained) == 9


def test_optuna_gathers_its_trials_near_the_peak(spec, trained):
    pytest.importorskip("optuna")
    mo.sweep(**spec, search={"space": RATES, "trials": 41, "sampler": "optuna", "at_once": 8})
    scores = [row["score"] + 1 for row in mo.report(spec["out"], figures=False)["trials"]]
    assert np.mean(scores[-16:]) > -0.8  # even draws lie 1.25 from it on average


def test_datasets_are_tuned_apart_or_together(spec, trained, logs):
    spec["datasets"]["far"] = {"path": logs, "settings": {"subset": {"episodes": 4}}}
    search = {"space": {"learning_rate": [1e-2, 1e-4]}, "trials": 6}
    assert winners(mo.sweep(**spec, search=search)) == PEAKS
    with pytest.raises(mo.InputError, match="near has no 'reference'"):
        mo.sweep(**spec, search=search | {"together": True})
    spec["reference"] = {"random": -1, "expert": 0}
    spec["datasets"]["near"]["reference"] = {"random": -9, "expert": 0}
    together = mo.sweep(**spec, search=search | {"together": True})
    assert winners(together) == {"near": 1e-4, "far": 1e-4}


def test_failed_trials_and_untuned_methods_are_told(spec, trained):
    variants = {"tuned": {"space": {"activation": ["silu"]}}, "plain": {}}
    summary = mo.sweep(**spec, variants=variants, search={"trials": 3})
    assert (summary["done"], summary["failed"]) == (4, 0)
    notes = " ".join(mo.report(spec["out"], figures=False)["notes"])
    assert "2 of 3 trials failed" in notes
    assert "not tuned, while the others were: plain" in notes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"search": {"space": RATES, "seeds": [1]}}, "seed 1 would both tune and report"),
        ({"search": {"trials": 3}}, "nothing to tune"),
        ({"search": {"space": {"lerning_rate": [1]}}}, "Did you mean 'learning_rate'"),
        ({"search": {"space": {"top": {"low": 0.5, "high": 2}}}}, "Bad value 2.0 for 'top'"),
        ({"search": {"space": {"top": {"low": 1, "high": 0.5}}}}, "'high' should be above"),
        ({"search": {"space": {"top": [1]}}, "grid": {"top": [0.5]}}, "cannot be tuned"),
        ({"search": {"space": {"seed": [1]}}}, "cannot be tuned"),
        ({"search": {"space": {"batch_size": {"low": 32, "high": 256}}}}, "valid integer"),
        ({"variants": {"a": {"space": RATES}}}, "needs 'search'"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(spec, changes, message):
    with pytest.raises(mo.InputError, match=message):
        mo.sweep(**spec | changes)
    assert not list(spec["out"].iterdir())


def test_values_that_clash_lose_and_repeats_cost_nothing(spec, trained):
    spec["base"]["algo"] = "icq"
    search = {"space": {"mixer": ["auto", "qmix"], "reward": ["team", "own"]}, "trials": 9}
    assert mo.sweep(**spec, search=search, dry_run=True)["most_tuning_runs"] == 9
    assert mo.sweep(**spec, search=search)["done"] == 2
    assert mo.sweep(**spec, search=search, dry_run=True)["done"] == 2
    trials = mo.report(spec["out"], figures=False)["trials"]
    assert sum("needs reward=team" in trial["error"] for trial in trials[:5]) == 1
    assert sum(trial["updates"] for trial in trials) == 4 * 20


def test_a_range_of_whole_numbers_gives_each_the_same_chance():
    drawn = Counter(map(Range(low=1, high=4, integer=True).at, (np.arange(400) + 0.5) / 400))
    assert drawn == {1: 100, 2: 100, 3: 100, 4: 100}


def test_reports_mark_joint_execution(spec, trained):
    mo.sweep(**spec, grid={"algo": ["bc", "oryx"]})
    report = mo.report(spec["out"], figures=False)
    assert [row["execution"] for row in report["summary"]] == ["decentralised", "joint"]
    latex = (spec["out"] / "report/returns.tex").read_text()
    assert "oryx (joint) &" in latex and "sees its teammates" in latex
    assert "bc (joint)" not in report["markdown"]
    figures = pytest.importorskip("marl_offline.experiments.report.figures")
    (drawing,) = figures.drawings(Results(SweepFolder(spec["out"])), [])
    ticks = [tick.get_text() for tick in drawing.figure.axes[0].get_xticklabels()]
    assert ticks == ["bc", "oryx (joint)"]


@pytest.mark.long
def test_a_search_with_real_training_prefers_the_rate_that_learns(spec):
    spec["base"] |= {"steps": 300, "learning_rate": 1e-9, "eval_episodes": 300}
    spec["datasets"] = {"near": {"behaviour": "expert", "episodes": 200}}
    search = {"space": {"learning_rate": [0.03]}, "trials": 2}
    summary = mo.sweep(**spec, search=search, workers=1)
    assert (summary["done"], winners(summary)) == (2, {"near": 0.03})
