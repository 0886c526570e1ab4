"""What `inventory`, `batteries` and `signals` all promise."""

from itertools import pairwise

import numpy as np
import pytest
from marl_offline_envs import batteries, inventory, signals
from pettingzoo.test import parallel_api_test, parallel_seed_test

import marl_offline as mo

FACES = {
    "inventory": inventory.parallel_env,
    "batteries": batteries.parallel_env,
    "signals": signals.parallel_env,
}


@pytest.fixture(params=FACES)
def name(request):
    return request.param


def play(task, script, seed=0, copies=4):
    rng, frames = np.random.default_rng(0), [task.reset([seed] * copies)]
    for _ in range(task.max_cycles):
        actions = script(frames[-1]["observations"], rng)
        frames.append(task.step(actions) | {"actions": actions})
    return frames


@pytest.mark.filterwarnings("error")
def test_face_passes_pettingzoo_checks(name, capsys):
    parallel_api_test(FACES[name](max_cycles=20), num_cycles=30)
    parallel_seed_test(lambda: FACES[name](max_cycles=20))
    assert "Passed Parallel API test" in capsys.readouterr().out


def test_face_plays_as_the_batch_and_gives_the_cost(name):
    env = FACES[name](max_cycles=40, render_mode="rgb_array")
    frames = play(env.task, env.task.logger, seed=3, copies=1)
    env.reset(seed=3)
    for frame in frames[1:]:
        actions = frame["actions"][0] if name == "batteries" else frame["actions"][0, :, 0]
        seen, rewards, ended, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
        np.testing.assert_equal(np.array([*seen.values()]), frame["observations"][0])
        assert [*rewards.values()] == frame["rewards"][0].tolist() and not any(ended.values())
        assert [info["cost"] for info in infos.values()] == frame["figures"]["cost"][0].tolist()
    assert not env.agents and env.render().dtype == np.uint8


def test_a_seed_fixes_the_play_and_copies_differ(name):
    task = FACES[name](max_cycles=10).task
    first, again, other = (play(task, task.logger, seed) for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    last = first[-1]["observations"]
    assert (last != other[-1]["observations"]).any() and (last[0] != last[1]).any()


def test_the_outside_world_ignores_actions(name):
    task, draws = FACES[name](max_cycles=30).task, []
    for script in (task.logger, task.expert):
        play(task, script)
        draws.append(task.rng.random())
    assert draws[0] == draws[1]


@pytest.mark.parametrize("behaviour", ["logger", "medium", "expert"])
def test_scripts_are_legal_and_episodes_time_out(name, behaviour):
    task = FACES[name](max_cycles=40).task
    frames = play(task, task.behaviour(behaviour))
    assert [frame["truncated"].all() for frame in frames[1:]] == [False] * 39 + [True]
    for before, frame in pairwise(frames):
        assert "terminated" not in frame and (frame["figures"]["cost"] >= 0).all()
        if "legal" in before:
            assert np.take_along_axis(before["legal"], frame["actions"], -1).all()
        else:
            assert abs(frame["actions"]).max() <= 1


def test_the_expert_needs_only_its_own_observation(name):
    task, rng = FACES[name](max_cycles=30).task, np.random.default_rng(0)
    seen = np.concatenate([frame["observations"] for frame in play(task, task.medium)])
    mixed = seen[rng.permutation(len(seen))]
    mixed[:, 1] = seen[:, 1]
    fresh = FACES[name]().task  # has no state to read
    np.testing.assert_equal(fresh.expert(mixed, None)[:, 1], task.expert(seen, rng)[:, 1])


@pytest.mark.parametrize(
    ("name", "behaviour", "earned", "cost"),  # each a mean and a deviation
    [
        ("inventory", "random", (1028, 60), (121, 43)),
        ("inventory", "logger", (1100, 60), (171, 38)),
        ("inventory", "medium", (1260, 63), (82, 28)),
        ("inventory", "expert", (1342, 64), (69, 23)),
        ("batteries", "random", (-87.2, 8.9), (19, 10)),
        ("batteries", "logger", (10.8, 7.1), (0, 0.05)),
        ("batteries", "medium", (27.1, 16.4), (53, 23)),
        ("batteries", "expert", (73.9, 20), (117, 37)),
        ("signals", "random", (-1644, 520), (359, 97)),
        ("signals", "logger", (-512, 151), (67, 14)),
        ("signals", "medium", (-392, 110), (78, 24)),
        ("signals", "expert", (-303, 78), (57, 21)),
    ],
)
def test_reference_returns_and_costs(name, behaviour, earned, cost):
    data = mo.collect(name, behaviour, episodes=64)
    measured = (data.mean_return, data.episode_figures["cost"].mean())
    for value, (mean, deviation) in zip(measured, (earned, cost), strict=True):
        assert value == pytest.approx(mean, abs=4 * deviation / 64**0.5)


@pytest.mark.parametrize("env", ["signals", "pettingzoo:marl_offline_envs.signals"])
def test_each_agents_cost_reaches_the_dataset(env):
    data = mo.collect(env, "random", episodes=1, env_args={"max_cycles": 30})
    seen = data.observations[1:]
    long_waits = (seen[..., :8] * np.tile(seen[..., 24:28] > 60, 2)).sum(-1) / 6
    assert long_waits.std(1).any()
    np.testing.assert_allclose(data.figures["cost"][:-1], long_waits, rtol=1e-5)


@pytest.mark.parametrize("action", [np.nan, [0.1, 0.2], "x", None])
def test_face_refuses_what_is_no_action(name, action):
    env = FACES[name]()
    env.reset(seed=0)
    with pytest.raises(ValueError, match=f"of {env.agents[0]} is not in"):
        env.step(dict.fromkeys(env.agents, action))


@pytest.mark.parametrize(
    "arguments", [{"max_cycles": 0}, {"warm_up": -1}, {"warm_up": 1.5}, {"render_mode": "x"}]
)
def test_bad_arguments_are_named(name, arguments):
    with pytest.raises(mo.InputError, match=f"}}: .*{next(iter(arguments))}"):
        mo.collect(name, env_args=arguments)
