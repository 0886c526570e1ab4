import json
import subprocess
import sys

import numpy as np
import pytest

import marl_offline as mo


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
