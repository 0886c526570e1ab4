"""Behaviour policies from scratch, and the tiers of data that `collect` makes from them."""

import json

import numpy as np
import pytest
from online_tasks import Signal

import marl_offline as mo
from marl_offline.rollout.journal import Log

SMALL = {"hidden": [16], "opening_steps": 100, "learning_rate": 0.02, "steps": 150}
SMALL |= {"buffer_rows": 2000, "batch_size": 32, "round_episodes": 16}


@pytest.mark.parametrize(
    ("options", "continuous"),
    [
        ({"algo": "dqn"}, False),
        ({"algo": "dqn", "mixer": "none"}, False),
        ({"algo": "sac_n", "env_steps_per_update": 8}, True),
        ({"algo": "a2c", "window": 2, "steps": 60}, True),
        ({"algo": "mappo", "window": 2}, False),
        ({"algo": "mappo", "window": 2}, True),
    ],
)
def test_each_method_solves_a_small_task(options, continuous):
    run = mo.train_online(env=Signal, env_args={"continuous": continuous}, **SMALL | options)
    assert run.result["evaluation"]["mean_return"] > 0.8  # random play earns 0, and the best 1


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = SMALL | {"learning_rate": 0.006, "window": 2, "snapshot_episodes": 500}
    settings |= {"round_episodes": 32, "steps": 120}
    return mo.train_online(algo="a2c", env=Signal, **settings, out=tmp_path_factory.mktemp("a2c"))


def test_tiers_rise_from_random_play_to_the_best_snapshot(run):
    tiers = ("random", "medium-replay", "medium", "medium-expert", "expert")
    data = {tier: mo.collect(Signal, run.path, tier=tier) for tier in tiers}
    returns = [data[tier].mean_return for tier in tiers]
    assert returns == sorted(returns)
    assert returns[-1] > 0.7
    halves = data["medium-expert"].returns.reshape(2, -1).mean(1)
    assert halves == pytest.approx([returns[2], returns[4]], abs=0.1)
    assert mo.collect(Signal, run.path, tier="medium", medium_level=0.7).mean_return > returns[2]

    (medium,) = data["medium"].origin["snapshots"]
    scored = json.loads((run.path / "snapshots.json").read_text())["snapshots"]
    low, high = data["medium"].origin["tier_returns"].values()
    assert medium == min(scored, key=lambda one: abs(one["mean_return"] - (2 * low + high) / 3))
    assert returns[2] == pytest.approx(medium["mean_return"], abs=0.1)
    replay = data["medium-replay"]
    assert replay.episodes == medium["played"] < run.result["env_episodes"]
    fewer = mo.collect(Signal, run.path, tier="medium-replay", episodes=2)
    assert fewer.fingerprint == replay.take(np.array([0, replay.episodes - 1])).fingerprint


def test_an_interrupted_mixture_is_finished_as_an_unbroken_one(run, tmp_path, monkeypatch):
    settings = {"tier": "medium-expert", "episodes": 10, "env_copies": 3}
    unbroken, add = mo.collect(Signal, run.path, **settings), Log.add

    def interrupting(log, rows):
        if log.episodes == 8:
            raise KeyboardInterrupt
        add(log, rows)

    with monkeypatch.context() as patch, pytest.warns(mo.DataWarning):
        patch.setattr(Log, "add", interrupting)
        with pytest.raises(KeyboardInterrupt):
            mo.collect(Signal, run.path, tmp_path / "data", **settings)
    with pytest.raises(mo.InputError, match="another episodes"):
        mo.collect(Signal, run.path, tmp_path / "data", **settings | {"episodes": 20})
    finished = mo.collect(Signal, run.path, tmp_path / "data", **settings)
    assert finished.fingerprint == unbroken.fingerprint


@pytest.mark.filterwarnings("ignore:The snapshot nearest")
@pytest.mark.parametrize(
    "env", ["gymnasium:CartPole-v1", "pettingzoo:mpe2.simple_speaker_listener_v4"]
)
def test_the_commands_make_a_tier_in_a_real_package(env, cli, tmp_path):
    brief = ["steps=20", "hidden=[8]", "opening_steps=20", "snapshot_episodes=1", "eval_episodes=1"]
    assert cli("train-online", "algo=dqn", f"env={env}", f"out={tmp_path}/run", *brief)[0] == 0
    index = json.loads((tmp_path / "run/snapshots.json").read_text())
    assert [snapshot["step"] for snapshot in index["snapshots"]] == [0, 10, 20]
    index["snapshots"][-1]["mean_return"] += 1000  # so short a run may not beat random play
    (tmp_path / "run/snapshots.json").write_text(json.dumps(index))
    for tier in ("medium-replay", "medium-expert"):
        words = (f"env={env}", f"behaviour={tmp_path}/run", f"out={tmp_path / tier}", "episodes=2")
        assert cli("collect", *words, f"tier={tier}")[0] == 0
        summary = mo.inspect(tmp_path / tier)
        assert (summary["episodes"], summary["origin"]["env"]) == (2, env)
    for kept in (True, False):
        replay = mo.collect(env, tmp_path / "run", tier="medium-replay", store_state=kept)
        assert (replay.state is not None) == (kept and env.startswith("pettingzoo"))
    assert mo.evaluate(tmp_path / "run/snapshots/step-10.safetensors", env, episodes=1)["episodes"]


def test_bad_requests_are_refused(run, tmp_path):
    for settings, message in [
        ({}, "'algo' is required"),
        ({"algo": "bc"}, "needs a critic of rewards, and bc has none"),
        ({"algo": "dqn", "data": "logs"}, "reads no data"),
        ({"algo": "dqn", "env": None}, "'env' is required"),
        ({"algo": "dqn", "env_args": {"continuous": True}}, "dqn does not take continuous"),
    ]:
        with pytest.raises(mo.InputError, match=message):
            mo.train_online(**{"env": Signal} | settings)
    with pytest.raises(mo.InputError, match="a folder of train-online, not random"):
        mo.collect(Signal, tier="medium")
    with pytest.raises(mo.InputError, match="a folder of train-online, not a Policy"):
        mo.collect(Signal, run.policy, tier="medium")
    with pytest.raises(mo.InputError, match="medium_level needs a tier"):
        mo.collect(Signal, run.path, medium_level=0.5)
    with pytest.raises(mo.InputError, match="run has 2 agents, but the environment has 3"):
        mo.collect("spread", run.path, tier="medium-replay")

    class Unpaid(Signal):
        def step(self, actions):
            return super().step(actions) | {"rewards": np.zeros((len(actions), 2))}

    mo.train_online(algo="dqn", env=Unpaid, **SMALL | {"steps": 1}, out=tmp_path)
    with pytest.raises(mo.InputError, match="beats random play"):
        mo.collect(Unpaid, tmp_path, tier="expert")


@pytest.mark.filterwarnings("error:.*has not finished")
def test_random_play_from_an_unfinished_run_does_not_warn_of_its_policy(tmp_path):
    task = {"env": "bridge", "env_args": {"max_cycles": 6}}
    mo.train_online(algo="dqn", **task, steps=2, opening_steps=20, hidden=[4], out=tmp_path)
    (tmp_path / "result.json").unlink()
    assert mo.collect(**task, behaviour=tmp_path, tier="random", episodes=2).episodes == 2
