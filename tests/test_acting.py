"""Greedy play, sampling and what lies between, and inputs that are missing."""

import numpy as np
import pytest
import torch
from toys import BANDIT, MU, awkward, fit, learner_for

import marl_offline as mo
from marl_offline.networks.acting import LONGEST_LOOP, REPEATS, LoopWatch

pytestmark = pytest.mark.filterwarnings("ignore::marl_offline.errors.DataWarning")
LENGTH, STEPS = 6, 40


def corridor(seed, extra, episodes=60):
    """A logger that waits at 65% of its steps. Reaching the far end pays 1, and starts again."""
    rng = np.random.default_rng(seed)
    moves = (rng.random((episodes, STEPS)) < 0.35) * 1
    places = (moves.cumsum(1) - moves) % LENGTH
    times = np.tile(np.arange(STEPS), episodes)
    seen = np.c_[places.ravel(), extra(times, rng)]
    rewards = (moves * (places == LENGTH - 1)).ravel()
    return mo.from_arrays(
        seen, moves.ravel(), rewards, time_limit=STEPS, action_space={"discrete": 2}
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "extra",
    [lambda t, rng: 0 * t, lambda t, rng: t, lambda t, rng: rng.normal(size=np.shape(t))],
    ids=["nothing", "a clock", "noise"],
)
def test_a_clone_of_a_logger_that_mostly_waits_does_not_freeze(extra, seed):
    policy = mo.train(algo="bc", data=corridor(seed, extra), steps=200, seed=seed).policy
    moved, memory, rng = 0, None, np.random.default_rng(0)
    for step in range(400):
        seen = [moved % LENGTH, extra(step % STEPS, rng)]
        actions, memory = policy.act({"agent_0": seen}, memory if step % STEPS else None)
        moved += actions["agent_0"]
    assert moved / 400 == pytest.approx(0.35, abs=0.08)


@pytest.mark.parametrize("seed", range(2))
def test_on_a_grid_the_default_leaves_the_loops_of_greedy_play(seed):
    data = mo.collect("navigation", "random", episodes=200, seed=seed)
    policy = mo.train(algo="bc", data=data, steps=200, seed=seed).policy
    default, greedy = (
        mo.evaluate(policy, acting=acting)["win_rate"] for acting in (None, "greedy")
    )
    assert default > data.mean_return - 0.1 > greedy


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("task", "algo"), [("spread", "bc"), ("chain", "iql")])
@pytest.mark.long
def test_play_stays_greedy_where_nothing_repeats_or_staying_put_pays(task, algo, seed):
    data = mo.collect(task, "medium", episodes=60, seed=seed)
    assert mo.train(algo=algo, data=data, steps=300, seed=seed).policy.acting == "greedy"


@pytest.fixture(scope="module")
def cloned():
    learner = learner_for("bc", BANDIT, batch_size=1024)
    fit(learner)
    return learner.policy()


def draws(policy, count=4000):
    inputs = np.ones((count, 1, 1), "f"), np.ones((count, 1, 3), bool), np.ones((count, 1), bool)
    return policy.act_on_arrays(*inputs, None, policy.rng)[0].ravel()


@pytest.mark.parametrize(("acting", "power"), [("sample", 1), (0.5, 2), ("greedy", 99), (0, 99)])
def test_a_temperature_sharpens_the_policy(cloned, acting, power):
    shares = np.bincount(draws(cloned.with_acting(acting)), minlength=3) / 4000
    np.testing.assert_allclose(shares, MU**power / (MU**power).sum(), atol=0.03)


def test_sampling_is_seeded_and_stored(cloned, tmp_path):
    cloned.with_acting("sample").save(tmp_path / "policy")
    first, again, other = (draws(mo.load_policy(tmp_path / "policy", seed=s)) for s in (3, 3, 4))
    assert (first == again).all() and (first != other).any()
    assert not draws(mo.load_policy(tmp_path / "policy", acting="greedy")).any()


@pytest.mark.parametrize(
    ("algo", "kind"),
    [("bc", kind) for kind in ("discrete", "continuous", "multi_discrete")]
    + [(algo, "discrete") for algo in ("cql", "bcq", "emaq")],
)
def test_samples_are_legal_and_become_greedy_as_the_temperature_falls(algo, kind):
    data = awkward(kind)
    policy = learner_for(algo, data).policy()
    legal = np.stack([data.team.action_slots()] * data.rows) if data.legal is None else data.legal
    inputs = (data.observations, legal, data.present, None, np.random.default_rng(0))
    greedy, cold, warm = (policy.with_acting(t).act_on_arrays(*inputs)[0] for t in (0, 1e-7, 1))
    np.testing.assert_allclose(cold, greedy, atol=1e-4)
    assert (warm != greedy).mean() > 0.1
    assert not data.changed(actions=warm.astype(data.actions.dtype)).check()


def test_a_way_of_acting_that_does_not_exist_is_refused(cloned):
    with pytest.raises(mo.InputError, match="Bad value 'softly' for 'acting'"):
        cloned.with_acting("softly")
    with pytest.raises(mo.InputError, match="acting=sample needs a distribution"):
        mo.Learner.create("bcq", awkward("continuous"), acting="sample")


@pytest.mark.parametrize("period", [1, 2, LONGEST_LOOP, LONGEST_LOOP + 1])
def test_a_loop_is_noticed_once_it_repeats_and_is_not_forgotten(period):
    watch, seen = LoopWatch(3), torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    memory, flags = torch.zeros(watch.memory_width), []
    for step in range(40):
        looped, memory = watch(seen[step % period if step < 25 else step], memory)
        flags.append(bool(looped))
    first = period + REPEATS - 1 if period <= LONGEST_LOOP else 40
    assert flags == [step >= first for step in range(40)]


def test_act_fills_missing_values_as_loading_did():
    rng = np.random.default_rng(0)
    seen = rng.normal(5, 2, (200, 2, 3))
    seen[rng.random(seen.shape) < 0.2], seen[rng.random(seen.shape) < 0.1] = np.nan, -999
    seen[0] = 1
    space = {"low": -1, "high": 1}
    data = mo.from_arrays(
        seen, np.zeros((200, 2)), agents=2, time_limit=200, missing=[-999], action_space=space
    )
    policy, memory = learner_for("bc", data).policy(), None

    def act(values, memory=None):
        actions, memory = policy.act(dict(zip(data.team.names, values, strict=True)), memory)
        return np.stack(list(actions.values())), memory

    for logged, filled in zip(seen, data.observations, strict=False):
        actions, memory = act(logged, memory)
        np.testing.assert_allclose(actions, act(filled)[0], atol=1e-5)
    medians = np.median(data.observations[data.is_step], 0)
    np.testing.assert_allclose(act(np.full((2, 3), np.nan))[0], act(medians)[0], atol=0.01)


def test_act_takes_the_ids_of_any_logged_site():
    pandas = pytest.importorskip("pandas")
    rows = [(site, t, f"{site}{k}", t + k, k, 1) for site in "AB" for t in range(3) for k in (0, 1)]
    columns = ["episode", "step", "agent", "observations", "actions", "rewards"]
    data = mo.from_table(pandas.DataFrame(rows, columns=columns), {"action_space": {"discrete": 2}})
    policy = mo.train(algo="bc", data=data, steps=100).policy
    assert policy.act({"B0": [1], "B1": [1]})[0] == {"B0": 0, "B1": 1}
    with pytest.raises(mo.InputError, match="different sites"):
        policy.act({"A0": [1], "B0": [1]})


@pytest.mark.parametrize("seed", range(2))
def test_one_frozen_teammate_is_enough_even_if_moving_costs(seed):
    rng = np.random.default_rng(seed)
    moves = (rng.random((100, 20, 3)) < [0.3, 0.9, 0.9]) * 1
    places = moves.cumsum(1) - moves + rng.normal(0, 0.05, moves.shape)
    rewards = (np.arange(20) == 19)[:, None] * 5 * moves.sum(1, keepdims=True) - moves
    columns = (part.reshape(-1, 3, 1) for part in (places, moves))
    data = mo.from_arrays(
        *columns, rewards.reshape(-1, 3), time_limit=20, action_space={"discrete": 2}
    )
    assert mo.train(algo="bc", data=data, steps=200, seed=seed).policy.acting == "sample"
