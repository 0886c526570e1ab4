import json
import subprocess
import sys

import numpy as np
import pytest

import marl_offline as mo
from marl_offline.data.spaces import Box
from marl_offline.data.team import Team


def test_distributions_and_coverage(make_data):
    actions = np.array([[0, 0, 0, 1, 1, 3, 3, 3], [2] * 8]).T
    summary = mo.inspect(make_data(actions=actions, rewards=np.tile([1.0, 3.0], (8, 1))))
    assert summary["returns"]["by_agent"] == pytest.approx({"red": 8 / 3, "blue": 8})
    assert [summary["returns"][key] for key in ("min", "median", "max")] == [2, 6, 8]
    assert sum(summary["returns"]["histogram"]["counts"]) == 3
    red = summary["action_coverage"]["red"]
    assert red == {"actions": 8, "tried": 0.75, "counts": [[3, 2, 0, 3]]}
    assert summary["warnings"] == []


def test_continuous_coverage_counts_bins(make_data):
    actions = np.tile([[-1.0], [1.0]], (4, 2))
    summary = mo.inspect(make_data(actions=actions, action_space={"low": -1, "high": 1}))
    assert summary["action_coverage"]["red"]["counts"] == [[4, *[0] * 18, 4]]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"legal": np.tile([0, 1, 1, 1], (11, 2, 1)), "actions": np.zeros((8, 2))}, "16 logged"),
        ({"observations": np.arange(22).reshape(11, 2, 1) * [1, 0]}, "columns 1 of red, blue"),
        ({"rewards": np.zeros(8)}, "Every reward is zero"),
        ({"present": np.tile([1, 0], (8, 1))}, "never act: blue"),
        ({"terminated": np.zeros(8), "truncated": np.zeros(8)}, "No episode is finished"),
    ],
)
def test_suspicious_data(make_data, changes, said):
    assert said in " ".join(mo.inspect(make_data(**changes))["warnings"])


def test_duplicate_episodes(make_data):
    (warning,) = mo.inspect(make_data().take(np.array([0, 1, 2, 1])))["warnings"]
    assert "episode 3, which repeats episode 1" in warning


def test_names_stay_text_in_the_terminal_and_the_plot(make_data, cli, tmp_path):
    pytest.importorskip("matplotlib")
    make_data(agents=("\x1b[2J\n[bold]", r"$\frac{a$<b>")).save(tmp_path / "data")
    code, out, _ = cli("inspect", tmp_path / "data", f"plot={tmp_path / 'plot.svg'}")
    assert code == 0 and r"\x1b[2J\n[bold]" in out and "\x1b" not in out
    assert "#" * 40 in out
    assert r"$\frac{a$&lt;b&gt;" in (tmp_path / "plot.svg").read_text()
    assert "ends in .png" in cli("inspect", tmp_path / "data", "plot=log.csv")[2]


def test_inspect_runs_without_torch(make_data, tmp_path):
    make_data().save(tmp_path / "data")
    script = "import sys; sys.modules['torch'] = None; from marl_offline.cli import main; main()"
    command = [sys.executable, "-c", script, "inspect", tmp_path / "data", "--json"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["steps"] == 8


def log(observations=None, actions=None, rewards=None, steps=2000, **options):
    rng = np.random.default_rng(0)
    return mo.from_arrays(
        rng.normal(size=(steps, 3)) if observations is None else observations,
        rng.integers(3, size=steps) if actions is None else actions,
        rng.normal(size=steps) if rewards is None else rewards,
        **{"time_limit": 20, "action_space": {"discrete": 3}} | options,
    )


def test_columns_are_described_by_name(cli, tmp_path):
    stock = np.arange(101.0)
    stock[45] = -99999
    data = log(np.c_[stock, stock > 90], steps=101)
    origin = data.origin | {"columns": {"agent_0": ["stock", "full"]}}
    data.changed(origin=origin, fills={"full": np.arange(6)}).save(tmp_path / "data")
    summary = json.loads(cli("inspect", tmp_path / "data", "--json")[1])
    keys = ("name", "min", "median", "max", "outliers", "filled")
    stock, full, reward = ([column[key] for key in keys] for column in summary["columns"])
    assert (stock, full) == (["stock", -99999, 50, 100, 1, 0], ["full", 0, 0, 1, 0, 15])
    assert reward[0] == "rewards"
    lines = [" ".join(line.split()) for line in cli("inspect", tmp_path / "data")[1].splitlines()]
    assert "stock -99999 50 100 0 1 (worst -99999 at episode 2, step 5, agent agent_0)" in lines
    assert "filled 15 cells (full: 15)" in lines


@pytest.mark.parametrize("count", [1, 600, 1500])
@pytest.mark.parametrize(("field", "value"), [("observations", -99999), ("rewards", -9999)])
def test_sentinels_are_suggested_however_common(field, value, count):
    values = np.random.default_rng(1).normal(size=(2000, 3) if field == "observations" else 2000)
    values[:count] = value
    said = " ".join(mo.inspect(log(**{field: values}))["warnings"])
    assert f"missing: [{value}]" in said
    assert (f"Some {field} lie far from all others" in said) == (count < 1000)


def test_the_suggested_key_mends_a_table():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"step": range(40), "stock": range(40), "order": 0, "profit": 1.5})
    table.loc[7, "profit"] = -9999
    mapping = {"observations": ["stock"], "actions": "order", "rewards": "profit"}
    mapping |= {"episode": None, "agent": None, "action_space": {"discrete": 2}}
    said = " ".join(mo.inspect(table, mapping=mapping)["warnings"])
    assert "-9999 in 'profit' may stand for a missing value" in said
    _, profit = mo.inspect(table, mapping=mapping | {"missing": [-9999]})["columns"]
    assert (profit["name"], profit["filled"], profit["min"] >= 0) == ("profit", 1, True)


def test_a_glitch_is_found_outside_the_sample():
    rewards = np.random.default_rng(1).random(300_000)
    rewards[-7] = 12345.5
    summary = mo.inspect(log(rewards=rewards, steps=300_000))
    assert summary["columns"][-1]["outliers"] == 1
    (warning,) = summary["warnings"]
    assert "12345.5 at episode 14999, step 13" in warning


def test_ordinary_columns_are_no_glitches():
    rng = np.random.default_rng(1)
    rare = rng.random(2000) < 0.005
    columns = [
        rare,
        np.arange(2000) % 1000,
        rng.lognormal(size=2000),
        1.7e9 + 1e5 * rng.random(2000),
    ]
    summary = mo.inspect(log(np.transpose(columns), rewards=100.0 * rare))
    assert summary["warnings"] == []
    assert [summary["columns"][i]["outliers"] for i in (0, 1, 3, 4)] == [0] * 4


def test_wide_observations_and_images_stay_short(cli, tmp_path):
    wide = np.random.default_rng(1).normal(size=(100, 500))
    wide[3, 499] = 1e6
    log(wide, steps=100).save(tmp_path / "wide")
    out = cli("inspect", tmp_path / "wide")[1]
    assert len(out.splitlines()) < 70 and "and 477 more" in out
    assert "\n  observation 499 " in out and "\n  rewards " in out
    pixels = Box(shape=(10, 10, 5), dtype="uint8")
    data = log(wide, steps=100)
    team = Team.unnamed([(pixels, data.team.agents[0].action)])
    data = data.changed(team=team, observations=(data.observations > 0).astype(np.uint8) * 255)
    image, _ = mo.inspect(data)["columns"]
    assert (image["name"], image["max"], image["outliers"]) == ("image 0 to 499", 255, 0)


@pytest.mark.parametrize("explore", [0, 0.1])
@pytest.mark.parametrize("kind", ["discrete", "masked", "continuous"])
def test_a_logger_that_never_explores_is_named(kind, explore):
    rng, options = np.random.default_rng(1), {}
    seen = rng.normal(size=(8000, 4))
    scores = np.c_[seen[:, 0] + seen[:, 1], -seen[:, 1], np.full(8000, 0.5)]
    scores = np.where(rng.random((8000, 1)) < explore, rng.normal(size=scores.shape), scores)
    if kind == "masked":  # most steps leave no choice, which says nothing of the logger
        options["legal"] = (rng.random(scores.shape) < 0.8) & (rng.random((8000, 1)) < 0.4)
        options["legal"][:, 0] = True
        scores = np.where(options["legal"], scores, -np.inf)
    if kind == "continuous":
        options["action_space"] = {"low": -1, "high": 1}
    actions = np.tanh(scores[:, :2]) if kind == "continuous" else scores.argmax(1)
    seen[5] = 1e9
    said = " ".join(mo.inspect(log(seen, actions, steps=8000, **options))["warnings"])
    assert ("explored too little" in said) == (not explore)


def test_noisy_play_is_not_taken_for_a_rule():
    summary = mo.inspect(mo.collect("spread", "medium", episodes=50))
    assert summary["exploration"][0]["unpredicted"] > 0.24  # the script's own share
    assert "explored too little" not in " ".join(summary["warnings"])
