from importlib import import_module

import numpy as np
import pytest
from marl_offline_envs.bridge import Bridge
from marl_offline_envs.chain import Chain
from marl_offline_envs.four_rooms import DOWN, FourRooms
from marl_offline_envs.xor import Xor
from pettingzoo.test import parallel_api_test, parallel_seed_test

import marl_offline as mo
from marl_offline.rollout.environments.names import find_factory

NAMES = ["baird", "bridge", "chain", "four_rooms", "two_state", "xor"]
SCRIPTED = [(name, script) for name in NAMES for script in find_factory(name)().behaviours]


def exact_return(task, choose):
    """Backward induction over the time limit. `choose` turns action values into state values."""
    model, values = task.model(), np.zeros(len(task.start))
    for _ in range(task.max_cycles):
        values = choose(model.rewards + model.transitions @ values)
    return model.start @ values


def return_of(task, own):
    return exact_return(task, lambda q: (task.joint_policy(own) * q).sum(1))


def best_return(task):
    return exact_return(task, lambda q: q.max(1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_face_passes_pettingzoo_checks(name, capsys):
    make = import_module(f"marl_offline_envs.{name}").parallel_env
    parallel_api_test(make(), num_cycles=120)
    parallel_seed_test(make)
    assert "Passed Parallel API test" in capsys.readouterr().out


@pytest.mark.parametrize("name", NAMES)
def test_observations_tell_the_state(name):
    seen = find_factory(name)().observations
    assert len(np.unique(seen, axis=0)) == len(seen)


@pytest.mark.parametrize(("name", "script"), SCRIPTED)
def test_played_returns_are_those_of_the_model(name, script):
    task, data = find_factory(name)(), mo.collect(name, script, episodes=1000)
    expected = np.mean([return_of(task, own) for own in task.scripts[script]])
    error = data.returns.std() / data.episodes**0.5
    assert data.mean_return == pytest.approx(expected, abs=4 * error + 1e-6)


@pytest.mark.parametrize(
    ("behaviour", "shares", "cloned"),
    [
        ("ab", [0, 1, 0, 0], 1),
        ("ab_ba", [0, 1 / 2, 1 / 2, 0], 0),
        ("aa_ab_ba", [1 / 3, 1 / 3, 1 / 3, 0], 2 / 9),
        ("random", [1 / 4] * 4, 0),
    ],
)
def test_xor_datasets_and_what_independent_cloning_earns(behaviour, shares, cloned):
    data = mo.collect("xor", behaviour, episodes=20_000)
    actions = data.actions[data.is_step, :, 0]
    counts = np.bincount(actions @ [2, 1], minlength=4)
    np.testing.assert_allclose(counts / data.steps, shares, rtol=0.04)
    marginals = np.eye(2)[actions].mean(0)[None]
    assert return_of(Xor(), marginals) == pytest.approx(cloned, abs=0.03)
    assert (data.observations == 1).all()


@pytest.mark.parametrize("length", [1, 2, 4])
def test_both_bridge_conventions_are_optimal_and_their_mixture_is_not(length):
    task, optimum = Bridge(length), 2 - 0.2 * (length + 1)
    first, second = task.scripts["expert"]
    assert [best_return(task), return_of(task, first), return_of(task, second)] == pytest.approx(
        [optimum] * 3
    )
    assert return_of(task, (first + second) / 2) < optimum - 0.8
    for one, other in ((first, second), (second, first)):  # both go, or both wait
        assert return_of(task, np.stack([one[:, 0], other[:, 1]], 1)) <= -2


def test_the_first_step_on_the_bridge_gives_nothing_away():
    data = mo.collect("bridge", "expert", episodes=400)
    assert len(np.unique(data.observations[data.first_rows].reshape(800, -1), axis=0)) == 1
    assert data.actions[data.first_rows, 0].mean() == pytest.approx(0.5, abs=0.1)
    assert (Bridge().model().rewards[0] == -0.1).all()


@pytest.mark.parametrize("agents", [1, 2, 5])
def test_the_best_return_on_the_chain_is_the_same_for_any_team(agents):
    assert best_return(Chain(agents, length=4)) == 25 - 3


def test_a_chain_too_large_for_tables_still_plays():
    assert mo.collect("chain", "expert", episodes=2, env_args={"N": 100}).mean_return == 23


def test_four_rooms_has_104_cells_and_a_path_of_20_steps():
    data = mo.collect("four_rooms", "expert", episodes=1)
    assert (data.observations.shape[-1], data.steps, data.mean_return) == (104, 20, 1)


def test_only_going_down_in_the_upper_left_room_is_missing():
    task = FourRooms()
    states, actions = np.nonzero(task.scripts["missing_action"][0, :, 0] == 0)
    assert (actions == DOWN).all()
    assert np.argwhere(task.floor)[states].tolist() == [
        [y, x] for y in range(1, 6) for x in range(1, 6)
    ]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("bridge", {"length": 0}),
        ("chain", {"N": 1.5}),
        ("baird", {"max_cycles": True}),
        ("four_rooms", {"random_start": 1}),
    ],
)
def test_bad_arguments_are_named(name, arguments):
    with pytest.raises(mo.InputError, match=f"{next(iter(arguments))} must be"):
        mo.collect(name, env_args=arguments)
