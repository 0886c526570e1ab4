import json
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import marl_offline as mo

ROOT = Path(__file__).parents[1]


def python(code, *words):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_from_collection_to_evaluation(cli, tmp_path):
    data, run = tmp_path / "my data", tmp_path / "run"
    assert cli("collect", "env=spread", "behaviour=medium", "episodes=20", f"out={data}")[0] == 0
    assert json.loads(cli("inspect", data, "--json")[1])["steps"] == 500
    (tmp_path / "small.yaml").write_text("steps: 50\nhidden: [8]")
    train = ("train", tmp_path / "small.yaml", f"data={data}", "steps=5", f"out={run}", "--json")
    first, again = (json.loads(cli(*train)[1]) for _ in range(2))
    assert (first["algo"], first["resumed_from"], again["resumed_from"]) == ("icq", 0, 5)
    ours, real = (
        json.loads(cli("evaluate", run, *env, "episodes=4", "--json")[1])["mean_return"]
        for env in ([], ["env=pettingzoo:mpe2.simple_spread_v4"])
    )
    assert max(ours, real) < 0


def test_list_names_algorithms_and_their_actions(cli):
    algorithms = {
        a["name"]: a["actions"] for a in json.loads(cli("list", "--json")[1])["algorithms"]
    }
    assert (algorithms["icq"], algorithms["edac"]) == (["discrete", "continuous"], ["continuous"])
    assert "icq" in cli("list")[1]
    sources = {a["name"]: a["learns_from"] for a in mo.catalogue()["algorithms"]}
    assert (sources["icq"], sources["dqn"], sources["a2c"]) == ("logs", "replay", "latest_play")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "data=missing.h5", "out=run"], "missing.h5"),
        (["train", "data=x"], "'out' is required"),
        (["train", "data=x", "out=run", "stepz=3"], "Did you mean 'steps'?"),
        (["train", "missing.yaml"], "no settings file at missing.yaml"),
        (["train", "data=x", "steps"], "Expected key=value"),
        (["finetune", "nowhere", "env=spread", "out=run"], "no run folder with a checkpoint"),
        (["finetune", "nowhere", "out=run"], "'env' is required"),
        (["train-online", "algo=dqn", "env=sprad", "out=run"], "Did you mean 'spread'?"),
        (["dagger", "env=spread", "expert=exprt", "out=run"], "Did you mean 'expert'?"),
        (["recover-rewards", "nowhere", "out=data"], "no run folder with a checkpoint"),
        (["collect", "env=spread", "tier=best", "out=data"], "'medium-replay'"),
        (["evaluate", "nowhere"], "no trained policy at nowhere"),
        (["evaluate", "~runs/a"], "no trained policy at ~runs/a"),
        (["collect", "env=pettingzoo:task.py", "out=data"], "without .py"),
        (["collect", "env=gymnasium:CartPole-v1", "behaviour=medium", "out=data"], "train-online"),
    ],
)
def test_bad_input_gets_one_line(cli, words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, error = cli(*words, "--json")
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert message in error
    assert not list(tmp_path.iterdir())


def test_a_task_in_the_current_folder_is_told_how_to_be_found(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place])
    Path("my_task.py").touch()
    assert "set PYTHONPATH=." in cli("collect", "env=pettingzoo:my_task", "out=data")[2]


def test_the_version_is_printed(cli):
    assert cli("--version") == (0, f"marl-offline {version('marl-offline')}\n", "")


def test_sigterm_acts_as_ctrl_c(cli, monkeypatch):
    outer = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    monkeypatch.setitem(vars(mo), "sweep", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    code, _, error = cli("sweep", "sweep.yaml")
    assert signal.signal(signal.SIGTERM, outer) == signal.SIG_IGN
    assert code == 130 and "Repeat the command" in error


def test_help_imports_nothing_heavy():
    code = """if True:
        import runpy, sys
        sys.argv = [sys.argv[1], "--help"]
        try:
            runpy.run_path(sys.argv[0], run_name="__main__")
        except SystemExit:
            print(sorted({"torch", "numpy", "pydantic"} & set(sys.modules)))"""
    output = python(code, ROOT / "run.py")
    assert "Usage: marl-offline" in output
    assert output.endswith("[]\n")


@pytest.mark.long
def test_starcraft_logs_train_without_a_simulator_and_a_fresh_process_acts_legally(
    samples, tmp_path
):
    header = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["pettingzoo", "gymnasium", "mpe2", "marl_offline_envs"]))
        import marl_offline as mo
        path, out = sys.argv[1:]
        """
    train = "mo.train(algo='icq', data=path, steps=30, recurrent=True, hidden=[16], out=out)"
    act = """import h5py
        policy, file, checked = mo.load_policy(out), h5py.File(path), 0
        for seen, masks in zip(file["obs"][:10], file["avail_actions"][:10]):
            memory = None
            for row, mask in zip(seen, masks[masks.any((1, 2))]):
                legal = dict(zip(policy.team.names, mask))
                actions, memory = policy.act(dict(zip(legal, row)), memory, legal=legal)
                assert all(legal[name][action] for name, action in actions.items())
                checked += 1
        print(checked)"""
    words = (samples / "public/pymarl/smac_3m_medium.h5", tmp_path / "run")
    python(header + train, *words)
    assert int(python(header + act, *words)) > 100
