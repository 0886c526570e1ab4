import csv
import gzip
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from marl_offline_envs.kitchen import Kitchen, parallel_env
from marl_offline_envs.kitchen_layouts import LAYOUTS
from marl_offline_envs.kitchen_rules import DISH, NOTHING, ONION, SOUP, Scene
from marl_offline_envs.kitchen_views import COOK_COLOURS
from pettingzoo.test import parallel_api_test, parallel_seed_test

import marl_offline as mo

CONVERTER = Path(__file__).parents[2] / "benchmarks" / "kitchen_data.py"
KEYS = "nsew.i"  # north, south, east, west, stay, interact
# In cramped_room, while the second cook stands aside:
THREE_ONIONS = "n" + "wieni" * 3
DISH_TO_POT = "wssinen"
SERVE = "sesi"
SHARED_COUNTER = ["XOXOX", "D1X2S", "XPXXX"]


@pytest.fixture(scope="module")
def converter():
    return SimpleNamespace(**runpy.run_path(str(CONVERTER)))


def played(first, second="", **arguments):
    """The task after each cook's keys, and its frames."""
    task, length = Kitchen(**arguments), max(len(first), len(second))
    keys = zip(first.ljust(length, "."), second.ljust(length, "."), strict=True)
    frames = [task.reset([0])]
    frames += [task.step(np.array([[[KEYS.index(key)] for key in both]])) for both in keys]
    return task, frames


def poses(task):
    return [(*task.layout.places[pose // 4], KEYS[pose % 4]) for pose in task.scene.poses[0]]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (".", "i", [(2, 1, "n"), (1, 3, "n")]),
        ("w", "s", [(2, 1, "w"), (2, 3, "s")]),  # a counter only turns the cook
        ("ne", ".w", [(1, 1, "e"), (1, 3, "w")]),  # both want one cell
        ("nee", "..w", [(1, 2, "e"), (1, 3, "w")]),  # no swap
        ("nee", "", [(1, 2, "e"), (1, 3, "n")]),
        ("nee", "..s", [(1, 3, "e"), (2, 3, "s")]),  # one may follow the other
    ],
)
def test_moves(first, second, expected):
    assert poses(played(first, second)[0]) == expected


@pytest.mark.parametrize(("wait", "held"), [(11, DISH), (12, SOUP)])
def test_a_soup_is_ready_20_steps_after_its_third_onion(wait, held):
    assert len(DISH_TO_POT) + 12 + 1 == 20
    task, _ = played(THREE_ONIONS + DISH_TO_POT + "." * wait + "i")
    assert (task.scene.held[0, 0], task.scene.onions.sum()) == (held, 3 * (held == DISH))


def test_a_served_soup_pays_20_to_both():
    keys = THREE_ONIONS + DISH_TO_POT + "." * 12 + "i" + SERVE
    task, frames = played(keys, max_cycles=len(keys))
    assert [frame["rewards"].tolist() for frame in frames[1:]] == [[[0, 0]]] * 39 + [[[20, 20]]]
    assert [frame["truncated"][0] for frame in frames[-2:]] == [False, True]
    assert not any(part.any() for part in task.scene[1:])


@pytest.mark.parametrize(
    ("keys", "held", "in_pot", "on_counters"),
    [
        (THREE_ONIONS + "wieni", ONION, 3, 0),  # the pot is full
        ("nwieni" + "." * 30 + "i", NOTHING, 1, 0),  # and gives nothing back
        ("nwissi", ONION, 0, 0),  # full hands take no dish
        ("sieesi", DISH, 0, 0),  # only soup is served
        ("nwini", NOTHING, 0, 1),
        ("nwinii", ONION, 0, 0),
        ("nwiniwini", ONION, 0, 1),  # a counter holds one item
    ],
)
def test_interactions(keys, held, in_pot, on_counters):
    task, frames = played(keys)
    scene = task.scene
    assert (scene.held[0, 0], scene.onions.sum(), scene.items.sum()) == (held, in_pot, on_counters)
    assert not any(frame["rewards"].any() for frame in frames[1:])


def test_the_first_cook_interacts_first():
    assert played("iei", ".wi", layout=SHARED_COUNTER)[0].scene.held.tolist() == [[NOTHING, ONION]]
    assert played(".ei", "iwi", layout=SHARED_COUNTER)[0].scene.held.tolist() == [[NOTHING] * 2]


def test_flat_observation_by_hand():
    seen = played("nwieniwi")[1][-1]["observations"][0, 0]
    none, pot = [0] * 6, [0, 0, 1, 0, 0, 1 / 3]  # a way is 4 moves, whether faced, and nearness
    expected = [
        *(1 / 4, 1 / 5, 0, 0, 0, 1, 1, 0, 0),  # at (1, 1), facing west, with an onion
        *(0, 1, 1, 0),  # floor to the south and east
        *(0, 1, 0, 0, 0, 0, 0, 0),  # it faces the onions
        *(0, 0, 0, 0, 1, 1),
        *(0, 1, 0, 0, 0, 1 / 2),  # dishes
        *(0, 0, 1, 0, 0, 1 / 4),  # serving
        *(none * 3 + pot + none + pot),
        *(1, 0, 0, 0, 0, 0, 0, 0, 0, 0),  # one pot, with one onion
        *(1 / 4, 3 / 5, 1, 0, 0, 0, 0, 0, 0),  # the other cook
        *(0, 2 / 5, 0, 0, 0, 0),
    ]
    np.testing.assert_allclose(seen, expected)


def test_grid_observation_by_hand():
    task, frames = played("nwieniwini" + "wi", observation="grid")
    seen = frames[-1]["observations"].reshape(2, 4, 5, 27)
    assert task.observation_space("agent_0").shape == (4, 5, 27)
    assert np.argwhere(seen[0, ..., :14]).tolist() == [[1, 1, 3], [1, 1, 4], [1, 3, 7]]
    assert seen[0, ..., 14:19].sum((0, 1)).tolist() == [9, 2, 1, 1, 1]
    assert np.argwhere(seen[0, ..., 19:]).tolist() == [[0, 1, 0], [0, 2, 3]]


@pytest.mark.parametrize("observation", ["flat", "grid"])
def test_observations_hold_no_clock_and_no_identity(observation):
    task, frames = played(THREE_ONIONS + "." * 25, "ei", observation=observation)
    for key in ("observations", "state"):
        np.testing.assert_equal(frames[-1][key], frames[-5][key])
    swapped = task.scene._replace(poses=task.scene.poses[:, ::-1], held=task.scene.held[:, ::-1])
    seen = task.observe(swapped)["observations"]
    np.testing.assert_equal(seen[:, ::-1], frames[-1]["observations"])


@st.composite
def layouts(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**31)))
    shape = (draw(st.integers(3, 7)), draw(st.integers(4, 9)))
    cells = rng.choice(list("XXXODPS"), shape)
    cells[1:-1, 1:-1][rng.random(shape)[1:-1, 1:-1] < 0.8] = " "
    cells[1, 1], cells[-2, -2], cells[0, 1], cells[1, 0], cells[-1, -2], cells[-2, -1] = "12ODPS"
    return ["".join(row) for row in cells]


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(layout=layouts(), observation=st.sampled_from(["flat", "grid"]))
def test_a_batch_equals_single_copies_on_any_layout(layout, observation):
    task, rng = Kitchen(layout, observation=observation), np.random.default_rng(0)
    faces = [parallel_env(layout=layout, observation=observation) for _ in range(2)]
    frame, act = task.reset([0, 1]), task.behaviour("expert")
    assert observation == "grid" or task.shape == (100,)
    for face in faces:
        face.reset()
    for _ in range(50):
        actions = act(frame["observations"], rng)
        actions[1, 1] = rng.integers(6)
        frame = task.step(actions)
        assert (task.scene.poses[:, 0] // 4 != task.scene.poses[:, 1] // 4).all()
        for copy, face in enumerate(faces):
            seen, rewards, *_ = face.step(dict(zip(face.agents, actions[copy, :, 0], strict=True)))
            assert all(face.observation_space(a).contains(own) for a, own in seen.items())
            assert (np.reshape([*seen.values()], (2, -1)) == frame["observations"][copy]).all()
            assert [*rewards.values()] == frame["rewards"][copy].tolist()
            assert (face.state() == frame["state"][copy]).all()


def test_the_state_tells_all_scenes_apart():
    task, rng, scenes, states = Kitchen(), np.random.default_rng(0), [], []
    task.reset(range(50))
    for _ in range(200):
        states.append(task.step(rng.integers(6, size=(50, 2, 1)))["state"])
        scenes.append(np.concatenate(task.scene, 1))
    distinct = [len({row.tobytes() for row in np.concatenate(rows)}) for rows in (scenes, states)]
    assert distinct[0] == distinct[1] > 1000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("observation", ["flat", "grid"])
def test_face_passes_pettingzoo_checks(observation, capsys):
    parallel_api_test(parallel_env(max_cycles=30, observation=observation), num_cycles=60)
    parallel_seed_test(lambda: parallel_env(max_cycles=30, observation=observation))
    assert "Passed Parallel API test" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("layout", "medium", "expert"),
    [
        ("cramped_room", 118, 207),
        ("asymmetric_advantages", 163, 301),
        ("coordination_ring", 109, 208),
        ("forced_coordination", 114, 240),
        ("counter_circuit", 78, 186),
    ],
)
@pytest.mark.long
def test_scripted_returns(layout, medium, expert):
    for behaviour, expected in (("medium", medium), ("expert", expert)):
        data = mo.collect("kitchen", behaviour, episodes=20, env_args={"layout": layout})
        assert data.mean_return == pytest.approx(expected, abs=10)


@pytest.mark.parametrize(
    "layout",
    [
        ["XXXXX", "O1X2S", "XDXPX"],  # onions and dishes cross one counter
        ["XXXXX", "O1X2S", "P XXX", "XDXXX"],  # soups do
        ["SPSPS", "O1S2O", "SDSDS"],  # two kitchens, and no counter
        ["XXPXPXPXX", "O1      S", "X  X X  X", "X      2D", "XXXXXXXXX"],
    ],
)
def test_the_expert_cooks_on_other_layouts(layout):
    assert (
        mo.collect("kitchen", "expert", episodes=5, env_args={"layout": layout}).returns.min() > 120
    )


def test_picture_shows_the_cooks():
    env = parallel_env(render_mode="rgb_array")
    env.reset()
    middles = env.render()[20::40, 20::40]
    assert [np.argwhere((middles == c).all(-1)).tolist() for c in COOK_COLOURS] == [
        [[2, 1]],
        [[1, 3]],
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"layout": "cramped"}, "one of cramped_room"),
        ({"layout": [["X"]]}, "list of rows"),
        ({"layout": []}, "one length"),
        ({"layout": ["XPXX", "O12S", "XDX"]}, "one length"),
        ({"layout": ["XPTX", "O12S", "XDXX"]}, "has 'T'"),
        ({"layout": ["XPXX", "O11S", "XDXX"]}, "starts 1 and 2"),
        ({"layout": ["XXXX", "O12S", "XDXX"]}, "has no P"),
        ({"layout": ["XP X", "O12S", "XDXX"]}, "floor on its edge"),
        ({"observation": ["grid"]}, "flat or grid"),
        ({"max_cycles": 0}, "max_cycles must"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(mo.InputError, match=cause):
        mo.collect("kitchen", env_args=arguments)


@pytest.mark.parametrize("observation", ["flat", "grid"])
def test_converted_games_train_and_find_their_task(converter, observation, tmp_path):
    def state(facing, **held):
        first = {"position": [1, 1], "orientation": facing, **held}
        return {"players": [first, {"position": [3, 1], "orientation": [0, -1]}], "objects": {}}

    onion = {"name": "onion", "position": [1, 1]}
    states = [state([0, -1]), state([0, -1], held_object=onion), state([1, 0], held_object=onion)]
    with gzip.open(path := tmp_path / "own.csv.gz", "wt", newline="") as file:
        csv.writer(file).writerows(
            [
                ["game", "step", "layout", "state", "joint_action", "reward", "next_state"],
                [7, 1, SHARED_COUNTER, states[1], [[1, 0], [0, 0]], 5.0, states[2]],
                [7, 0, SHARED_COUNTER, states[0], ["INTERACT", [0, 0]], 0.0, states[1]],
            ]
        )
    data = converter.dataset(path, observation)
    frames = played("ie", layout=SHARED_COUNTER, observation=observation)[1]
    np.testing.assert_equal(data.observations, [frame["observations"][0] for frame in frames])
    np.testing.assert_equal(data.state, [frame["state"][0] for frame in frames])
    assert data.actions[:2, :, 0].tolist() == [[5, 4], [2, 4]]
    assert (data.mean_return, data.transitions, mo.inspect(data)["truncated"]) == (20, 2, 1)
    assert data.origin["env_args"]["layout"] == SHARED_COUNTER
    run = mo.train(algo="bc", data=data, steps=2, out=tmp_path / "run")
    result = mo.evaluate(run.policy, episodes=1)
    assert result["mean_length"] == 400 and "win_rate" not in result


@pytest.mark.parametrize(
    ("name", "pace"),
    [
        ("cramped_room", 118),
        pytest.param("asymmetric_advantages", 176, marks=pytest.mark.long),
        pytest.param("coordination_ring", 102, marks=pytest.mark.long),
    ],
)
def test_human_games_replay_state_for_state(real, converter, name, pace):
    layout, games = converter.read_games(real / "kitchen" / f"{name}.csv.gz")
    assert layout == name in LAYOUTS
    task, longest = Kitchen(layout), max(map(len, games))
    actions = [np.pad(converter.actions(g), [(0, longest - len(g)), (0, 0)]) for g in games]
    task.reset(range(len(games)))
    scenes, rewards = [task.scene], []
    for joint in np.stack(actions, 1):
        rewards.append(task.step(joint[..., None])["rewards"][:, 0])
        scenes.append(task.scene)
    replayed = Scene(*(np.stack(part, 1) for part in zip(*scenes, strict=True)))
    for copy, game in enumerate(games):
        for ours, logged in zip(replayed, converter.scenes(task.layout, game), strict=True):
            np.testing.assert_equal(ours[copy, : len(logged)], logged)
        np.testing.assert_equal(np.array(rewards)[: len(game), copy], converter.rewards(game))
    assert round(400 * np.concatenate([*map(converter.rewards, games)]).mean()) == pace
