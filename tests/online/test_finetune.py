"""`finetune` continues any method with a critic, and leaves the first run as it is."""

import json
import shutil

import pytest
import torch
from online_tasks import Ragged, Signal

import marl_offline as mo
from marl_offline.algorithms import registered
from marl_offline.algorithms.config import CriticConfig
from marl_offline.training.runs.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*(made for train-online|was set up with)")
TINY = {"hidden": [8], "steps": 2, "batch_size": 6}
BRIEF = {"steps": 2, "opening_steps": 5, "eval_episodes": 2, "buffer_rows": 200}
WITH_CRITIC = [
    (name, kind)
    for name, algorithm in registered().items()
    if issubclass(algorithm.Config, CriticConfig) and name != "bail"
    for kind in algorithm.actions
    if algorithm.__module__.startswith("marl_offline.")
]


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    for kind in ("discrete", "continuous", "multi_discrete"):
        mo.collect(Ragged, episodes=8, env_args={"kind": kind}, out=folder / kind)
    return folder


@pytest.fixture(scope="module")
def start(logs, tmp_path_factory):
    return mo.train(algo="icq", data=logs / "discrete", out=tmp_path_factory.mktemp("run"), **TINY)


@pytest.mark.parametrize(("algo", "kind"), WITH_CRITIC)
@pytest.mark.long
def test_every_method_with_a_critic_goes_on_from_its_networks(algo, kind, logs, tmp_path):
    rounds = {"rounds": 1} if "rounds" in registered()[algo].Config.model_fields else {}
    first = mo.train(algo=algo, data=logs / kind, out=tmp_path, **TINY | rounds)
    settings = BRIEF | {"env_args": {"kind": kind}, "learning_rate": 1e-5}
    tuned = mo.finetune(tmp_path, Ragged, **settings, env_steps_per_update=15)
    assert tuned.result["env_steps"] >= 5 + 2 * 15
    before, after = first.policy.actor.state_dict(), tuned.policy.actor.state_dict()
    torch.testing.assert_close(after, before, rtol=0, atol=2e-3)
    assert any(not torch.equal(after[name], before[name]) for name in before)
    losses = {name for row in tuned.history for name in row if name.endswith("loss")}
    offline = {name for row in first.history for name in row if name.endswith("loss")}
    in_the_model = {"model_loss", "legal_loss", "value_loss", "improvement_loss"}
    assert losses == offline - in_the_model if algo == "mb_icq" else losses == offline


@pytest.mark.parametrize("algo", ["icq", "awr"])
@pytest.mark.long
def test_it_finds_an_action_that_the_logs_lack(algo, tmp_path):
    logs = [mo.collect(Signal, "timid", episodes=100)]
    small = {"hidden": [16], "batch_size": 64}
    mo.train(algo=algo, data=logs, steps=60, out=tmp_path, **small)
    settings = {"opening_steps": 100, "random_actions": 0.3, "learning_rate": 0.02}
    settings |= {"logged_share": 0.1, "buffer_rows": 2000, "round_episodes": 16}
    result = mo.finetune(tmp_path, Signal, data=logs, steps=400, **settings).result
    assert result["start_return"] < 0.5
    assert result["evaluation"]["mean_return"] == 1


def test_the_command_makes_a_run_like_any_other(cli, tmp_path):
    data, first, second = (tmp_path / name for name in ("data", "first", "second"))
    mo.collect("pettingzoo:mpe2.simple_spread_v4", episodes=2, out=data)  # with a state
    mo.train(data=data, out=first, **TINY)
    before = files_of(first)
    words = ("finetune", first, "env=spread", f"out={second}", "eval_episodes=3", "--json")
    result, longer = (json.loads(cli(*words, f"steps={n}")[1]) for n in (3, 5))
    assert (result["resumed_from"], longer["resumed_from"], longer["steps"]) == (0, 3, 5)
    assert files_of(first) == before
    assert result["start_return"] == mo.evaluate(first, "spread", episodes=3)["mean_return"]
    again = json.loads(cli("evaluate", second, "episodes=3", "--json")[1])
    assert again["mean_return"] == longer["evaluation"]["mean_return"]
    assert mo.finetune(second, "spread", **BRIEF | {"buffer_rows": None}).result["data_return"] < 0


def test_the_environments_order_of_agents_does_not_matter(start, monkeypatch):
    step = Ragged.step

    def step_in_one_order(task, actions):
        outcome = step(task, actions[:, task.order])
        return outcome | {"rewards": outcome["rewards"][:, task.order]}

    monkeypatch.setattr(Ragged, "step", step_in_one_order)
    runs = [
        mo.finetune(start, Ragged, env_args={"names": names}, log_values=True, **BRIEF)
        for names in (["left", "right"], ["right", "left"])
    ]
    assert runs[0].history == runs[1].history


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": [9]}, "need another 'actor'"),
        ({"reward": "own"}, "reward is 'team' in the run"),
        ({"algo": "iql"}, "algo is 'icq' in the run"),
        ({"relative_temperature": False}, "relative_temperature is True in the run"),
        ({"logged_shar": 1}, "Did you mean 'logged_share'"),
        ({"buffer_rows": 3}, "buffer_rows is 3"),
        ({"env_args": {"kind": "continuous"}}, "The actions of left"),
        ({"store_state": False}, "global state of 4 values"),
    ],
)
def test_what_does_not_fit_the_run_is_refused(start, change, message, tmp_path):
    with pytest.raises(mo.InputError, match=message):
        mo.finetune(start.path, Ragged, **BRIEF | change, out=tmp_path)
    assert mo.finetune(start.path, Ragged, **BRIEF, out=tmp_path).result["resumed_from"] == 0


def test_other_runs_and_folders_are_refused(start, logs, tmp_path):
    for out in (start.path, start.path / "inside"):
        with pytest.raises(mo.InputError, match="as it is"):
            mo.finetune(start.path, Ragged, out=out)
    with pytest.raises(mo.InputError, match="no run folder"):
        mo.finetune(tmp_path, Ragged)
    for algo in ("bc", "bail"):
        mo.train(algo=algo, data=logs / "discrete", out=tmp_path / algo, **TINY)
        with pytest.raises(mo.InputError, match=f"needs a critic, and {algo} has none"):
            mo.finetune(tmp_path / algo, Ragged, **BRIEF)
    shutil.copytree(start.path, tmp_path / "copy")
    mo.finetune(tmp_path / "copy", Ragged, **BRIEF, out=tmp_path / "tuned")
    mo.train(algo="icq", data=logs / "discrete", out=tmp_path / "copy", **TINY | {"steps": 3})
    with pytest.raises(mo.InputError, match="the run that it starts from differs"):
        mo.finetune(tmp_path / "copy", Ragged, **BRIEF, out=tmp_path / "tuned")


def test_an_unfinished_run_is_refused_until_it_is_finished(logs, tmp_path, monkeypatch):
    settings = TINY | {"data": logs / "discrete", "out": tmp_path}
    mo.train(**settings)
    for failing, sign in (("_train_until", "step 2 of 4"), ("policy", "not of its last step")):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Trainer, failing, lambda *_: 1 / 0)
            mo.train(**settings | {"steps": 4})
        with pytest.raises(mo.InputError, match=f"is unfinished: .*{sign}"):
            mo.finetune(tmp_path, Ragged, **BRIEF)
    assert mo.finetune(mo.train(**settings | {"steps": 4}), Ragged, **BRIEF).result["env_steps"]


def test_data_that_is_gone_is_named_and_can_be_done_without(logs, tmp_path):
    shutil.copytree(logs / "discrete", tmp_path / "data")
    moved = mo.train(data=tmp_path / "data", out=tmp_path / "moved", **TINY)
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(mo.InputError, match=r"no longer at .*logged_share=0"):
        mo.finetune(moved, Ragged, **BRIEF)
    assert mo.finetune(moved, Ragged, logged_share=0, **BRIEF).result["data_return"] is None
    assert mo.finetune(moved, Ragged, data=logs / "discrete", **BRIEF).result["data_return"] > 0

    held = mo.train(data=mo.load_dataset(logs / "discrete"), out=tmp_path / "held", **TINY)
    with pytest.warns(mo.DataWarning, match="new episodes alone"):
        mo.finetune(held, Ragged, **BRIEF)
