from itertools import permutations

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from marl_offline_envs.navigation import AGENT_COLOUR, LANDMARK_COLOUR, Navigation, parallel_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

import marl_offline as mo

STAY, NORTH, SOUTH, WEST, EAST = range(5)
CORNER = [(6, 6), (6, 5)]


def one_step(agents, landmarks, actions, **arguments):
    task = Navigation(N=len(agents), **arguments)
    task.start_from(np.array([[*agents, *landmarks]]))
    return {key: value[0] for key, value in task.step(np.array(actions)[None, :, None]).items()}


@pytest.mark.parametrize(
    ("agents", "actions", "expected"),
    [
        ([(2, 2), (2, 4)], [NORTH, SOUTH], [1, 2, 3, 4]),
        ([(2, 2), (2, 4)], [WEST, EAST], [2, 1, 2, 5]),
        ([(2, 2), (2, 4)], [EAST, WEST], [2, 2, 2, 4]),  # both want one cell
        ([(2, 2), (2, 3)], [EAST, STAY], [2, 2, 2, 3]),
        ([(2, 2), (2, 3)], [EAST, EAST], [2, 3, 2, 4]),
        ([(2, 2), (2, 3)], [EAST, WEST], [2, 3, 2, 2]),  # they may swap
        ([(1, 1), (1, 6)], [NORTH, EAST], [1, 1, 1, 6]),  # off the grid
    ],
)
def test_moves(agents, actions, expected):
    assert one_step(agents, CORNER, actions)["state"][:4].tolist() == expected


def test_a_collision_stops_only_those_in_it():
    frame = one_step([(1, 1), (1, 3), (3, 3)], [(8, 8), (8, 7), (8, 6)], [EAST, WEST, SOUTH])
    rest = [8, 8, 8, 7, 8, 6]
    assert frame["observations"].tolist() == [
        [1, 1, 1, 3, 4, 3, *rest],
        [1, 3, 1, 1, 4, 3, *rest],
        [4, 3, 1, 1, 1, 3, *rest],
    ]
    assert frame["legal"].tolist() == [[1, 0, 1, 0, 1], [1, 0, 1, 1, 1], [1] * 5]


@pytest.mark.parametrize(
    ("agents", "landmarks", "won"),
    [
        ([(4, 4), (4, 3)], CORNER, True),
        ([(4, 4), (3, 3)], CORNER, False),  # one agent cannot hold both
        ([(1, 1), (1, 2), (7, 7)], [(2, 2), (8, 8), (8, 7)], False),  # all are near something
    ],
)
def test_each_landmark_needs_an_agent_of_its_own(agents, landmarks, won):
    frame = one_step(agents, landmarks, [STAY] * len(agents), max_cycles=1)
    assert (frame["won"], frame["terminated"], frame["truncated"]) == (won, won, not won)
    assert frame["rewards"].tolist() == [won] * len(agents)


@pytest.mark.parametrize("agents", [3, 5])
def test_wins_equal_a_search_of_every_order(agents):
    task, places = (
        Navigation(N=agents),
        np.random.default_rng(0).integers(1, 7, (300, 2, agents, 2)),
    )
    task.start_from(places)
    won = task.step(np.zeros((300, agents, 1), int))["won"]
    orders = np.array(list(permutations(range(agents))))
    gaps = abs(places[:, 0, orders] - places[:, 1, None])
    assert (won == (gaps.max((2, 3)) <= 2).any(1)).all() and 20 < won.sum() < 280


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**31), agents=st.integers(1, 12))
def test_starts_are_distinct_and_out_of_reach(seed, agents):
    task = Navigation(N=agents)
    places = task.reset(range(seed, seed + 50))["state"].reshape(50, 2 * agents, 2)
    gaps = abs(places[:, :, None] - places[:, None]).max(-1)
    assert ((gaps == 0).sum(2) == 1).all() and gaps[:, :agents, agents:].min() > 2
    assert (places.min(), places.max()) == (1, max(6, 2 * agents + 2))


@pytest.mark.parametrize("agents", [2, 5])
def test_a_batch_equals_single_copies(agents):
    task, rng = Navigation(N=agents), np.random.default_rng(0)
    starts, actions = task.reset(range(4))["state"], rng.integers(5, size=(50, 4, agents, 1))
    frames = [task.step(joint) for joint in actions]
    for copy in range(4):
        task.start_from(starts[[copy]])
        for frame, joint in zip(frames, actions, strict=True):
            own = {key: value[[copy]] for key, value in frame.items()}
            np.testing.assert_equal(task.step(joint[[copy]]), own)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("agents", [2, 4])
def test_face_passes_pettingzoo_checks(agents, capsys):
    parallel_api_test(parallel_env(N=agents), num_cycles=60)
    parallel_seed_test(lambda: parallel_env(N=agents))
    assert "Passed Parallel API test" in capsys.readouterr().out


def test_face_gives_the_masks_state_and_win():
    env, frame = parallel_env(), Navigation().reset([3])
    _, infos = env.reset(seed=3)
    np.testing.assert_equal([info["action_mask"] for info in infos.values()], frame["legal"][0])
    np.testing.assert_equal(env.state(), frame["state"][0])
    env.task.start_from(np.array([[(4, 4), (4, 3), *CORNER]]))
    assert env.step(dict.fromkeys(env.agents, STAY))[4]["agent_0"]["won"] and not env.agents


@pytest.mark.parametrize(
    ("agents", "behaviour", "expected"),
    [
        (2, "random", 0.79),
        (2, "medium", 0.96),
        (2, "expert", 1.0),
        (4, "random", 0.07),
        (4, "medium", 0.37),
        (4, "expert", 1.0),
    ],
)
def test_scripted_win_rates(agents, behaviour, expected):
    data = mo.collect("navigation", behaviour, episodes=3000, env_args={"N": agents})
    assert data.mean_return == pytest.approx(expected, abs=0.03)


def test_evaluate_gives_the_win_rate_and_a_picture(tmp_path):
    data = mo.collect("navigation", "random", episodes=20)
    run = mo.train(algo="bc", data=data, steps=2, out=tmp_path / "run")
    result = mo.evaluate(run.policy, episodes=300, gif=tmp_path / "play.gif")
    assert 0 < result["win_rate"] == result["mean_return"] < 1
    assert (tmp_path / "play.gif").exists()


def test_picture_shows_agents_and_landmarks():
    task = Navigation()
    task.start_from(np.array([[(1, 2), (3, 1), *CORNER]]))
    middles = task.render()[20::40, 20::40]
    assert np.argwhere((middles == AGENT_COLOUR).all(-1)).tolist() == [[0, 1], [2, 0]]
    assert np.argwhere((middles == LANDMARK_COLOUR).all(-1)).tolist() == [[5, 4], [5, 5]]


@pytest.mark.parametrize(
    "arguments", [{"N": 0}, {"size": 3}, {"size": 6.5}, {"size": 2, "N": 9}, {"render_mode": "x"}]
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(mo.InputError, match=f"}}: .*{next(iter(arguments))}"):
        mo.collect("navigation", env_args=arguments)


@pytest.fixture(
    params=[("real", "navigation/cn2_expert.h5"), ("samples", "public/pymarl/cn2_medium.h5")],
    ids=["expert", "medium"],
)
def odis_file(request):
    return request.getfixturevalue(request.param[0]) / request.param[1]


def test_logged_episodes_replay(odis_file):
    with h5py.File(odis_file) as file:
        log = {key: file[key][:].swapaxes(0, 1) for key in file}
    task, filled = Navigation(), log["filled"][..., 0] > 0
    frames = [task.start_from(log["state"][0]), *map(task.step, log["actions"][:-1])]
    for ours, theirs in (("observations", "obs"), ("state", "state"), ("legal", "avail_actions")):
        assert (np.array([frame[ours] for frame in frames]) == log[theirs])[filled].all()
    rewards = np.array([frame["rewards"] for frame in frames[1:]])
    ended = np.array([frame["terminated"] | frame["truncated"] for frame in frames[1:]])
    assert (rewards == log["reward"][:-1])[filled[1:]].all()
    assert (ended == log["terminated"][:-1, :, 0])[filled[1:]].all()


def test_a_clone_of_the_logged_expert_wins(real, tmp_path):
    run = mo.train(algo="bc", data=real / "navigation/cn2_expert.h5", steps=500, out=tmp_path / "r")
    result = mo.evaluate(run.policy, "navigation")
    assert result["win_rate"] > 0.9 and result["mean_length"] < 8  # random play takes 26 steps
