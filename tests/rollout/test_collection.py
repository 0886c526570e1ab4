import json
import os
import random
import signal
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from filelock import FileLock
from toy_tasks import Coins

import marl_offline as mo
from marl_offline.data.dataset import Ending
from marl_offline.rollout import journal
from marl_offline.rollout.environments import copies
from marl_offline.rollout.environments.opening import open_environment, version_warnings
from marl_offline.rollout.environments.options import EnvOptions

COINS, FRAGILE = "pymarl:toy_tasks.Coins", "pymarl:toy_tasks.Fragile"


@pytest.mark.parametrize("env", ["spread", COINS, "gymnasium:CartPole-v1"])
def test_a_seed_repeats_and_episodes_differ(env):
    first, again, other = (mo.collect(env, episodes=6, seed=seed) for seed in (0, 0, 1))
    assert first.fingerprint == again.fingerprint
    starts = [data.observations[data.first_rows].reshape(6, -1) for data in (first, other)]
    assert len(np.unique(np.concatenate(starts), axis=0)) == 12


def test_the_callers_generators_are_left_alone():
    def draws(work):
        np.random.seed(3)
        random.seed(3)
        work()
        return np.random.rand(), random.random()

    assert draws(lambda: mo.collect(COINS, episodes=2)) == draws(lambda: None)


def test_rows_hold_what_the_task_did():
    from marl_offline_envs.spread import parallel_env

    data, env = mo.collect("spread", episodes=3), parallel_env()
    env.reset()
    first = data.first_rows[2]
    start = data.observations[first].astype(float)
    env.task.position = start[:, 2:4].T[..., None]
    env.task.landmark = (start[0, 2:4] + start[0, 4:10].reshape(3, 2)).T[..., None]
    env.task._observe()
    for row in range(first, first + 25):
        seen, rewards, *_ = env.step(dict(zip(env.agents, data.actions[row, :, 0], strict=True)))
        np.testing.assert_allclose(data.observations[row + 1], [*seen.values()], atol=1e-3)
        np.testing.assert_allclose(data.rewards[row], [*rewards.values()], atol=1e-3)
    assert (data.endings == Ending.TIMEOUT).all() and not data.terminals.any()


def test_workers_change_no_result():
    alone, apart = (mo.collect(COINS, episodes=11, env_workers=count) for count in (1, 3))
    assert alone.fingerprint == apart.fingerprint


@pytest.mark.parametrize(("seconds", "groups"), [(1e-5, 1), (1e-2, 2)])
def test_only_a_slow_environment_gets_processes(seconds, groups, monkeypatch):
    monkeypatch.setattr(copies, "step_seconds", lambda adapter: seconds)
    monkeypatch.setattr(copies, "usable_cores", lambda: 2)
    monkeypatch.setattr(copies, "Worker", copies.Group)
    with open_environment(COINS, {}) as environment:
        environment.reset([1, 2, 3])
        assert len(environment.groups) == groups


def test_a_workers_death_is_reported_and_the_others_end():
    arguments = {"stop_at": 1, "fault": "SIGKILL"}
    with (
        pytest.raises(ChildProcessError, match="code -9"),
        open_environment(COINS, arguments, EnvOptions(env_workers=2)) as environment,
    ):
        environment.reset([1, 2])
    assert all(worker.process.returncode is not None for worker in environment.groups)


def test_a_factory_must_make_new_environments():
    env = Coins()
    with pytest.raises(mo.InputError, match="new environment every time"):
        mo.collect(lambda: env, episodes=2)
    with pytest.raises(mo.InputError, match="need the name of an environment"):
        mo.collect(env, env_workers=2)


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """A collection of 20 episodes that Ctrl-C stopped in its third wave of four."""
    monkeypatch.setenv("FAULT", "SIGINT")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), pytest.warns(mo.DataWarning, match="the 8 finished"):
        mo.collect(FRAGILE, episodes=20, env_workers=1, out=tmp_path / "data")
    signal.signal(signal.SIGINT, before)
    monkeypatch.delenv("FAULT")
    return tmp_path / "data"


def test_ctrl_c_leaves_a_dataset_that_the_same_call_finishes(interrupted):
    kept = mo.load_dataset(interrupted)
    assert kept.episodes == 8 and journal.UNFINISHED in kept.check()
    mo.collect(FRAGILE, episodes=20, out=interrupted)
    data = mo.load_dataset(interrupted)
    assert data.identity == mo.collect(FRAGILE, episodes=20).identity and data.figures
    assert not data.notes and list(interrupted.parent.iterdir()) == [interrupted]


def test_a_collection_that_began_without_figures_ends_without_them(interrupted, tmp_path):
    kept = mo.load_dataset(interrupted)
    origin = {key: value for key, value in kept.origin.items() if key != "env_figures"}
    kept.changed(figures={}, origin=origin).save(tmp_path / "old")
    data = mo.collect(FRAGILE, episodes=20, out=tmp_path / "old")
    assert (data.episodes, data.figures) == (20, {})


def test_other_settings_do_not_continue_a_collection(interrupted):
    with pytest.raises(mo.InputError, match="another seed: 0"):
        mo.collect(FRAGILE, episodes=20, seed=1, out=interrupted)
    assert mo.load_dataset(interrupted).episodes == 8


def test_a_killed_collection_keeps_its_episodes(tmp_path):
    out = tmp_path / "data"
    script = (
        "import sys, marl_offline as mo, marl_offline.rollout.journal as j; j.SAVE_SECONDS = 0;"
        f"mo.collect({FRAGILE!r}, episodes=20, env_workers=1, out=sys.argv[1])"
    )
    variables = os.environ | {"FAULT": "SIGKILL", "PYTHONPATH": str(Path(__file__).parent)}
    killed = subprocess.run([sys.executable, "-c", script, out], env=variables, check=False)
    assert killed.returncode == -signal.SIGKILL
    data = mo.collect(FRAGILE, episodes=1, out=out)  # asks for no more than was saved
    assert data.fingerprint == mo.collect(FRAGILE, episodes=8).fingerprint
    assert list(tmp_path.iterdir()) == [out]


def test_parts_that_outlive_a_finished_collection_are_removed(tmp_path):
    data = mo.collect("spread", episodes=1, out=tmp_path / "data")
    for name in ("part-0", ".part-1"):
        data.save(tmp_path / "data.collecting" / name)
    with pytest.raises(mo.InputError, match="already exists"):
        mo.collect("spread", episodes=1, out=tmp_path / "data")
    assert list(tmp_path.iterdir()) == [tmp_path / "data"]


def test_a_path_in_use_is_refused(tmp_path):
    mo.collect("spread", episodes=1, out=tmp_path / "done")
    with pytest.raises(mo.InputError, match="already exists"):
        mo.collect("spread", episodes=1, out=tmp_path / "done")
    assert list(tmp_path.iterdir()) == [tmp_path / "done"]
    with (
        FileLock(tmp_path / "busy.collecting" / ".lock"),
        pytest.raises(mo.InputError, match="Another process"),
    ):
        mo.collect("spread", episodes=1, out=tmp_path / "busy")


def test_the_step_cap_cuts_episodes_and_says_so():
    with pytest.warns(mo.DataWarning, match="2 of 2 episodes were cut off"):
        data = mo.collect("spread", episodes=2, max_episode_steps=7)
    assert (data.endings == Ending.CUT).all() and data.transitions == 14


def test_origin_is_recorded_and_compared(cli, spread_run, tmp_path):
    words = ["env=spread", f"behaviour={spread_run.path}", "env_args.max_cycles=5", "episodes=2"]
    code, printed, _ = cli("collect", *words, f"out={tmp_path / 'data'}", "--json")
    assert code == 0 and json.loads(printed)["steps"] == 10
    data = mo.load_dataset(tmp_path / "data")
    origin = data.origin
    recorded = [origin[key] for key in ("env", "env_version", "env_args", "sha256")]
    assert recorded == ["spread", version("marl-offline"), {"max_cycles": 5}, data.fingerprint]
    assert origin["behaviour"] == str(spread_run.path) and len(origin["behaviour_sha256"]) == 64
    assert version_warnings(origin, open_environment("spread", {"max_cycles": 5})) == []
    changed = version_warnings(origin | {"env_version": "0"}, open_environment("spread", {}))
    assert "env_version 0" in changed[0] and "env_args" in changed[1]


class Clock(gymnasium.Env):
    """Shows `reading(step)`, in a space of some type."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, dtype, reading):
        self.observation_space, self.reading = gymnasium.spaces.Box(0, 255, (1,), dtype), reading

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.array([self.reading(0)]), {}

    def step(self, action):
        self.time += 1
        return (
            np.array([self.reading(self.time)]),
            float(action == self.time % 2),
            False,
            self.time == 4,
            {},
        )


def test_an_environments_large_offset_reaches_the_data_and_the_policy(tmp_path):
    env = partial(Clock, np.float64, lambda step: 1.7e9 + step)
    data = mo.collect(env, episodes=50, out=tmp_path / "data")
    assert (data.observations[:5, 0, 0] - 1.7e9).tolist() == [0, 1, 2, 3, 4]
    assert mo.train(data=data, env=env, steps=300).result["evaluation"]["mean_return"] > 3.9
    assert mo.collect(partial(Clock, np.float64, float), episodes=2).observations.dtype == "f"


def test_a_fraction_for_a_declared_uint8_is_refused():
    with pytest.raises(mo.InputError, match=r"0.5 is no whole number"):
        mo.collect(partial(Clock, np.uint8, lambda step: step / 2), episodes=1)
