import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from marl_offline_envs.batteries import Batteries, within_limit
from marl_offline_envs.batteries_control import cheapest_power
from marl_offline_envs.batteries_sites import CHARGE, LOAD, PRICES, SOLAR
from marl_offline_envs.operations import Drift
from marl_offline_envs.pictures import GREEN
from scipy.optimize import linprog


def paid(drawn, price):
    return np.where(drawn > 0, price + 0.08, price) * drawn


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**31), sites=st.integers(1, 9))
def test_energy_and_money_are_accounted_for(seed, sites):
    task, rng = Batteries(N=sites), np.random.default_rng(seed)
    frame = task.reset([seed] * 30)
    for _ in range(30):
        seen, actions = frame["observations"].astype(float), rng.uniform(-2, 2, (30, sites, 1))
        frame = task.step(actions)
        charge = frame["observations"][..., CHARGE]
        change = charge - seen[..., CHARGE]
        power = np.where(change > 0, change / 0.95, change * 0.95)
        asked = actions[..., 0].clip(-1, 1) * task.sites.power
        assert (charge >= 0).all() and (charge <= task.sites.capacity).all()
        assert (power * asked >= -1e-3).all() and (abs(power) <= abs(asked) + 1e-3).all()

        needs, price = seen[..., LOAD] - seen[..., SOLAR], seen[..., PRICES]
        saved = paid(needs, price) - paid(needs + power, price) - 0.02 * (-power).clip(0)
        np.testing.assert_allclose(frame["rewards"], saved, atol=1e-4)
        draw = abs((needs + power).mean(1))
        assert (draw <= 40 + 1e-3)[abs(needs.mean(1)) <= 40].all()
        overload = (draw[:, None] - 32).clip(0).repeat(sites, 1)
        np.testing.assert_allclose(frame["figures"]["cost"], overload, atol=1e-3)


@pytest.mark.parametrize(
    ("wanted", "draw", "given"),
    [
        ([30, 10], 20, [30, 10]),
        ([30, 10], 30, [15, 5]),
        ([40, -10], 30, [30, -10]),  # a battery that relieves the connection is left alone
        ([-40, -20], -25, [-20, -10]),
        ([30, -10], 60, [0, -10]),  # the loads alone pass the limit
    ],
)
def test_the_connection_trims_those_that_overload_it(wanted, draw, given):
    np.testing.assert_allclose(within_limit(np.array([wanted]), np.array([[draw]])), [given])


def test_prices_come_as_published_and_the_sun_sets():
    task = Batteries()
    frames = [task.reset([0] * 20), *(task.step(np.zeros((20, 4, 1))) for _ in range(24))]
    seen = np.array([frame["observations"] for frame in frames])
    assert (seen[1:, ..., PRICES:-1] == seen[:-1, ..., PRICES + 1 :]).all()
    assert seen[:24, ..., PRICES].mean((1, 2)).argmax() == 19
    assert np.flatnonzero(seen[..., SOLAR].any((1, 2))).tolist() == [*range(6, 19)]
    assert not any(frame["rewards"].any() for frame in frames[1:])  # idle batteries earn 0


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**31))
def test_the_plan_equals_a_linear_programme(seed):
    rng, hours, capacity = np.random.default_rng(seed), 12, np.array([60.0])
    needs, prices = rng.uniform(-30, 30, (hours, 1)), rng.uniform(-0.05, 0.3, (hours, 1))
    most_in, most_out = rng.uniform(0, 30, (2, hours, 1))
    start = charge = rng.uniform(0, capacity)
    total = 0
    for hour in range(hours):
        ahead = (values[hour:] for values in (needs, prices, most_in, most_out))
        power = cheapest_power(charge, capacity, *ahead)
        charge = charge + np.where(power > 0, 0.95 * power, power / 0.95)
        total += paid(needs[hour] + power, prices[hour]) + 0.02 * (-power).clip(0)

    # The variables are each hour's charging, delivery and import.
    one, so_far = np.eye(hours), np.tri(hours)
    stored = np.hstack([0.95 * so_far, -so_far / 0.95, 0 * one])
    best = linprog(
        np.concatenate([prices, 0.02 - prices, np.full((hours, 1), 0.08)]).ravel(),
        np.vstack([stored, -stored, np.hstack([one, -one, -one])]),
        np.concatenate([(capacity - start).repeat(hours), start.repeat(hours), -needs.ravel()]),
        bounds=[(0, most) for most in (*most_in.ravel(), *most_out.ravel(), *[None] * hours)],
    )
    assert total.item() == pytest.approx(best.fun + (prices * needs).sum(), abs=1e-6)


def test_the_logger_is_nearly_deterministic():
    task = Batteries()
    seen = task.reset([0])["observations"].repeat(2000, 0)
    deviations = task.logger(seen, np.random.default_rng(0)).std(0)
    assert (deviations > 0.02).all() and (deviations < 0.055).all()


def test_drift_has_its_deviation_memory_and_mean():
    drift = Drift(np.random.default_rng(0), (50_000,), deviation=0.4, steps=5)
    draws = [drift.draw() for _ in range(6)]
    assert draws[-1].std() == pytest.approx(0.4, rel=0.02)
    assert np.corrcoef(draws[0], draws[5])[0, 1] == pytest.approx(1 / np.e, abs=0.02)
    assert drift.factor().mean() == pytest.approx(1, abs=0.01)


def test_picture_shows_the_charge():
    task = Batteries()
    task.reset([0])
    charge = task.step(np.full((1, 4, 1), 0.5))["observations"][0, :, CHARGE]
    heights = (task.render()[:, 20::80] == GREEN).all(-1).sum(0)
    assert charge.min() > 5
    np.testing.assert_allclose(heights, 1.3 * charge, atol=0.51)
