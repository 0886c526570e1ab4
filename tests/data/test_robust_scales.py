"""No single value or episode sets a scale, and no value is lost to one."""

import numpy as np
import pytest
import torch

import marl_offline as mo
from marl_offline.data.batching.rare_rewards import pool_rare_rewards
from marl_offline.data.batching.scaling import LINEAR, Scaling, squash
from marl_offline.data.robust import usual_length

pytestmark = pytest.mark.filterwarnings("ignore::marl_offline.errors.DataWarning")
STEPS, TWO = 6000, {"discrete": 2}
COLUMNS = {
    "normal": lambda rng, size: rng.normal(50, 3, size),
    "skewed": lambda rng, size: rng.exponential(1e-3, size),
    "counts": lambda rng, size: rng.poisson(4, size),
    "rare flag": lambda rng, size: rng.random(size) < 0.03,
}


def arrays(seed, kind="normal", steps=STEPS):
    rng = np.random.default_rng(seed)
    return {
        "observations": COLUMNS[kind](rng, (steps, 2)).astype(float),
        "actions": rng.uniform(-1, 1, (steps, 1)),
        "rewards": COLUMNS[kind](rng, steps).astype(float),
    }


def fitted(data):
    learner = mo.Learner.create("icq", data, hidden=[4])
    scaling, icq = learner.scaling, learner.algorithm
    found = [learner.sampler.windows.stretch, icq.target_rate, icq.early_focus.strength]
    for part in (scaling.observation, scaling.reward, scaling.action):
        found += [*part.scale.flatten(), *(part.shift.abs() + part.scale).flatten()]
    return np.array(found)


def logged(values, **ends):
    return mo.from_arrays(**values, action_space={"low": -np.inf, "high": np.inf}, **ends)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("field", ["observations", "actions", "rewards"])
def test_one_changed_cell_barely_moves_a_fitted_setting(field, kind, seed):
    rng, values = np.random.default_rng([seed, 1]), arrays(seed, kind)
    before = fitted(logged(values, time_limit=60))
    values[field].flat[rng.integers(STEPS)] = rng.choice([-1, 1]) * 10 ** rng.uniform(3, 15)
    np.testing.assert_allclose(fitted(logged(values, time_limit=60)), before, rtol=0.03)


@pytest.mark.parametrize("extra", [1, 61, 119, 500, 20_000])
@pytest.mark.parametrize("seed", range(2))
def test_one_more_episode_barely_moves_a_fitted_setting(seed, extra):
    values, lengths = arrays(seed, steps=STEPS + extra), [60] * 100
    before = fitted(logged({k: v[:STEPS] for k, v in values.items()}, lengths=lengths))
    np.testing.assert_allclose(fitted(logged(values, lengths=[*lengths, extra])), before, rtol=0.05)


@pytest.mark.parametrize("kind", ["normal", "counts"])
def test_without_outliers_the_scales_are_the_mean_and_deviation(kind):
    values = arrays(0, kind)
    scaling = Scaling.of_inputs(logged(values, time_limit=60), [0]).observation
    np.testing.assert_allclose(scaling.shift[0], values["observations"].mean(0), rtol=1e-5)
    np.testing.assert_allclose(scaling.scale[0], values["observations"].std(0), rtol=1e-5)


def test_a_common_code_for_missing_values_sets_no_scale():
    values = arrays(0)
    values["observations"][::4] = -999
    scaling = Scaling.of_inputs(logged(values, time_limit=60), [0]).observation
    np.testing.assert_allclose(scaling.scale, 3, rtol=0.05)


def test_a_rare_but_recurring_large_action_stays_in_range():
    values = arrays(0)
    values["actions"][::200] = 500
    data = logged(values, time_limit=60)
    scaling = Scaling.of_inputs(data, [0])
    assert scaling.decode(scaling.encode(torch.tensor([[500.0]]))).item() == pytest.approx(500)


def test_squashing_keeps_order_and_can_be_undone():
    sizes = torch.logspace(-3, 18, 300)
    values = torch.cat([-sizes.flip(0), sizes])
    assert (squash(values).diff() > 0).all() and squash(values).abs().max() < 50
    inner = squash(values).clamp(-LINEAR, LINEAR)
    restored = inner + inner.sign() * (squash(values) - inner).abs().expm1()
    torch.testing.assert_close(restored, values, rtol=1e-4, atol=0)


def test_an_image_has_one_scale_that_a_glitch_leaves_alone():
    pixels = np.random.default_rng(0).random((400, 3, 4, 4))
    pixels[7, 0, 0, 0] = 1e9
    data = mo.from_arrays(pixels, np.zeros(400, int), agents=1, time_limit=20, action_space=TWO)
    np.testing.assert_allclose(Scaling.of_inputs(data, [0]).observation.scale, 12**-0.5, rtol=0.02)


def pooled(seed, rewards_of):
    rng = np.random.default_rng(seed)
    seen, risky = rng.normal(size=(20_000, 3)), rng.random(20_000) < 0.6
    rewards = rewards_of(seen, risky, rng.random(20_000)) + rng.normal(0, 0.1, 20_000)
    data = mo.from_arrays(seen, risky * 1, rewards, time_limit=20, action_space=TWO)
    learned, notes = pool_rare_rewards(data)
    return seen, risky, rewards, learned.rewards[data.is_step, 0], notes


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "rewards_of",
    [
        lambda seen, risky, luck: -1000.0 * risky * (luck < 0.003),
        lambda seen, risky, luck: -(100.0 + 400 * risky) * (luck < 0.005),
    ],
    ids=["in how often", "in how much"],
)
def test_each_action_keeps_its_rare_losses_in_full(rewards_of, seed):
    _, risky, rewards, learned, notes = pooled(seed, rewards_of)
    for taken in (risky, ~risky):
        assert learned[taken].mean() == pytest.approx(rewards[taken].mean(), abs=1e-3)
    assert learned.std() < rewards.std() / 5 and not notes


@pytest.mark.parametrize("seed", range(3))
def test_a_risk_stays_with_the_states_that_run_it(seed):
    seen, risky, rewards, learned, _ = pooled(
        seed, lambda seen, risky, luck: -1000.0 * risky * (seen[:, 0] > 0.5) * (luck < 0.02)
    )
    assert learned.sum() == pytest.approx(rewards.sum(), rel=1e-4)
    assert learned[risky & (seen[:, 0] > 0.8)].mean() < -10 < -1 < learned[seen[:, 0] < 0].mean()


@pytest.mark.parametrize("seed", range(3))
def test_a_bonus_that_the_state_decides_stays_where_it_is(seed):
    *_, rewards, learned, _ = pooled(
        seed, lambda seen, *_: 200.0 * (np.abs(np.diff(seen)).sum(1) < 0.15)
    )
    assert (learned[rewards > 100] > 100).mean() > 0.9


def test_a_lone_unexplained_reward_is_named_and_left_out():
    *_, rewards, learned, notes = pooled(0, lambda *_: -9999.0 * (np.arange(20_000) == 45))
    assert np.abs(learned).max() < 1 and "at episode 2, step 5" in notes[0]
    np.testing.assert_allclose(np.delete(learned, 45), np.delete(rewards, 45), atol=1e-6)


def test_the_only_reward_of_a_sparse_task_is_kept():
    rewards = 1.0 * (np.arange(500) == 45)
    data = mo.from_arrays(
        np.ones((500, 1)), np.zeros(500), rewards, time_limit=20, action_space=TWO
    )
    assert pool_rare_rewards(data) == (data, [])


def test_a_glitch_among_equal_step_costs_is_left_out():
    rewards = np.where(np.arange(500) == 45, -9999, -1.0)
    data = mo.from_arrays(
        np.ones((500, 1)), np.zeros(500), rewards, time_limit=20, action_space=TWO
    )
    assert (pool_rare_rewards(data)[0].rewards[data.is_step] == -1).all()


def test_scattered_glitches_do_not_set_the_scale_of_a_rare_flag():
    values = arrays(0, "rare flag")
    before = Scaling.of_inputs(logged(values, time_limit=60), [0]).observation.scale
    values["observations"][::150] = np.random.default_rng(0).uniform(1e8, 1e9, (40, 2))
    after = Scaling.of_inputs(logged(values, time_limit=60), [0]).observation.scale
    np.testing.assert_allclose(after, before, rtol=0.05)


@pytest.mark.parametrize(
    ("lengths", "usual"), [([25] * 19 + [200] * 2, 25), ([10] * 500 + [400] * 20, 400), ([7], 7)]
)
def test_the_usual_length_follows_most_of_the_data_but_not_two_episodes(lengths, usual):
    assert usual_length(np.array(lengths)) == usual
