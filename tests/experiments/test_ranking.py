"""Sweeps without an environment, and critics' values in reports."""

import json
from pathlib import Path

import pytest
import yaml

import marl_offline as mo
from marl_offline.experiments.folder import SweepFolder
from marl_offline.experiments.report.results import Results

BRIEF = {"steps": 10, "hidden": [8], "ensemble": 2}
BRIEF |= {"model": {"steps": 2, "hidden": [8], "play": 100}}


@pytest.mark.long
def test_cells_without_an_environment_are_ranked_on_held_out_episodes(tiny, tmp_path, cli):
    data, out = tmp_path / "data", tmp_path / "out"
    mo.collect("spread", "medium", episodes=24, out=data)
    mo.collect("spread", "medium", episodes=2, out=tmp_path / "few")
    spec = {
        "base": tiny | {"subset": {"holdout": 0.5}},
        "datasets": {"enough": {"path": str(data)}, "few": {"path": str(tmp_path / "few")}},
        "grid": {"subset.best": [0.5, 1]},
        "estimate": BRIEF,
        "seeds": 1,
        "workers": 1,
        "out": str(out),
    }
    summary = mo.sweep(**spec)
    runs = [cell["run"] for cell in summary["cells"] if cell["dataset"] == "enough"]
    direct = mo.estimate(runs, data, subset={"holdout": 0.5, "part": "holdout"}, **BRIEF)
    direct.sort(key=lambda row: row["rank"])
    assert summary["done"] == 4
    assert [str(out / row["best_run"]) for row in summary["ranking"]] == [r["run"] for r in direct]
    estimates = [row["estimate"] for row in summary["ranking"]]
    assert estimates == pytest.approx([row["value"] for row in direct], rel=1e-5)

    made = mo.report(out, figures=False)
    assert made["ranking"] == summary["ranking"]
    assert f"| enough | 1 | {estimates[0]:.2f} | {direct[0]['low']:.2f} | 1 |" in made["markdown"]
    assert "| model |" in made["markdown"]
    assert "## Returns" not in made["markdown"]
    assert "2 of 4 runs could not be estimated" in made["markdown"]
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(spec))
    text = cli("sweep", tmp_path / "s.yaml")[1]
    assert f"1. {summary['ranking'][0]['method']} on enough: estimate" in text
    assert "needs 2 episodes" in text
    assert mo.sweep(**spec, **{"estimate.seed": 1}, dry_run=True)["unfinished"] == 4
    unasked = mo.sweep(**spec | {"estimate": False})
    assert (unasked["ran"], unasked["ranking"]) == (0, [])


def test_a_critics_estimate_stands_beside_the_return(tiny, logs, tmp_path):
    pytest.importorskip("matplotlib")
    from marl_offline.experiments.report.figures import drawings

    base = tiny | {"algo": "iql", "data": logs, "env": "spread", "eval_every": 10}
    summary = mo.sweep(base=base | {"log_values": True}, seeds=1, workers=1, out=tmp_path)
    final = json.loads(Path(summary["cells"][0]["run"], "result.json").read_text())["evaluation"]
    expected, obtained = final["critic_estimate"], final["discounted_return"]
    entries = f"| 1 | {expected:.2f} | {obtained:.2f} | {expected - obtained:.2f} |"
    assert entries in mo.report(tmp_path, figures=False)["markdown"]
    (figure,) = (
        d.figure for d in drawings(Results(SweepFolder(tmp_path)), []) if d.name == "values"
    )
    curves = [line.get_xydata().tolist() for line in figure.axes[0].lines]
    assert [(len(curve), curve[-1]) for curve in curves] == [
        (2, [20, expected]),
        (2, [20, obtained]),
    ]
