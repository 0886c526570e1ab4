import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from marl_offline_envs.inventory import DUE_COLOURS, Inventory
from marl_offline_envs.pictures import BLUE


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**31), stores=st.integers(1, 12))
def test_units_and_money_are_accounted_for(seed, stores):
    task, rng = Inventory(N=stores), np.random.default_rng(seed)
    frame = task.reset([seed] * 30)
    for _ in range(30):
        before, orders = frame, rng.integers(5, size=(30, stores, 1))
        frame = task.step(orders)
        stock, tomorrow, later = np.moveaxis(before["observations"][..., :3], -1, 0).astype(float)
        new_stock, new_tomorrow, sent = np.moveaxis(frame["observations"][..., :3], -1, 0)
        asked = 10 * np.minimum(orders[..., 0], before["legal"].sum(-1) - 1)
        sold = np.minimum(task.demand, stock)
        left, lost = stock - sold, task.demand - sold
        spoilt = left + tomorrow - new_stock
        assert (abs(spoilt - 0.02 * left) < 1).all() and (new_tomorrow == later).all()
        assert (sent <= asked).all() and (sent.sum(1) <= 32 * stores).all()
        assert (sent == asked)[asked.sum(1) <= 18 * stores].all()
        assert (new_stock + new_tomorrow + sent <= task.space).all()
        profit = 2 * sold - lost - 0.08 * left - 3 * spoilt - 7 * (asked > 0)
        np.testing.assert_allclose(frame["rewards"], profit, atol=1e-9)
        np.testing.assert_allclose(frame["figures"]["cost"], lost)


def test_empty_stores_lose_the_demand_of_the_closed_form():
    task = Inventory(warm_up=0)
    task.reset([0] * 3000)
    lost = np.array([-task.step(np.zeros((3000, 4, 1), int))["rewards"] for _ in range(49)])[-7:]
    promoted = 0.03 / (0.03 + 0.2)  # the share of days, in the long run
    rates = np.outer([0.8, 0.8, 0.85, 0.95, 1.3, 1.6, 0.7], [7, 10, 13, 9])
    mean, square = rates * (1 + 1.2 * promoted), rates**2 * (1 + (2.2**2 - 1) * promoted)
    np.testing.assert_allclose(lost.mean(1), mean, rtol=0.05)
    variance = mean + square * (1 + 1 / 8) - mean**2
    assert (lost.var(1) / variance).mean() == pytest.approx(1, abs=0.05)


def test_promotions_come_as_announced_and_sundays_take_no_orders():
    task = Inventory()
    frames = [task.reset([0] * 50), *(task.step(np.zeros((50, 4, 1), int)) for _ in range(20))]
    seen = np.array([frame["observations"] for frame in frames])
    assert (seen[2:, ..., 4:6] == seen[:-2, ..., 5:7]).all() and seen[..., 4].any()
    closed = [day for day, frame in enumerate(frames) if not frame["legal"][..., 1:].any()]
    assert closed == [6, 13, 20]


def test_stores_have_names():
    assert Inventory().possible_agents == ["ST-north", "ST-east", "ST-south", "ST-west"]
    assert Inventory(N=7).possible_agents[4:] == ["ST-mall", "ST-north-2", "ST-east-2"]


def test_picture_shows_stock_and_orders():
    task = Inventory()
    task.reset([0])
    task.step(np.ones((1, 4, 1), int))
    seen, picture = task.frame["observations"][0], task.render()
    for column, colour in enumerate((BLUE, *DUE_COLOURS)):
        assert ((picture[:, 40::80] == colour).all(-1).sum(0) == 2 * seen[:, column]).all()
