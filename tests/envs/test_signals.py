from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from marl_offline_envs.pictures import BLUE, GREEN
from marl_offline_envs.signals import Signals
from marl_offline_envs.signals_control import fixed_plan, look_ahead
from marl_offline_envs.signals_roads import (
    AHEAD,
    ARRIVING,
    AVENUE,
    EASTBOUND,
    EXITS,
    FOLLOWING,
    GREEN_PHASE,
    GREEN_SECONDS,
    LEFT,
    NORTHBOUND,
    QUEUES,
    RED_SECONDS,
    STREET,
)

import marl_offline as mo


def vehicles(seen):
    """`[copy, junction, approach]`"""
    return seen[..., 0:8:2] + seen[..., 1:8:2] + seen[..., ARRIVING] + seen[..., FOLLOWING]


def empty_roads(phase, **arguments):
    """A grid that nobody enters, whose lights have shown `phase` for a while."""
    task = Signals(warm_up=0, **arguments)
    task.reset([0])
    task.entry_rates[:], task.phase[:], task.green_steps[:] = 0, phase, 5
    task.frame = task._observe()
    return task


def show(task, phase):
    return task.step(np.full((1, len(task.possible_agents), 1), phase))


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**31), rows=st.integers(1, 4), columns=st.integers(1, 4))
def test_vehicles_are_accounted_for_and_lights_keep_the_rules(seed, rows, columns):
    task, rng = Signals(rows, columns), np.random.default_rng(seed)
    frame, roads = task.reset([seed] * 10), task.roads
    for _ in range(60):
        before, actions = frame, rng.choice(4, (10, rows * columns, 1), p=[0.1, 0.7, 0.1, 0.1])
        frame = task.step(actions)
        old, new = before["observations"], frame["observations"]
        entered, left = task.moving[-1][:, roads.enters], task.departed[:, roads.leaves]
        assert ((vehicles(new) - vehicles(old)).sum((1, 2)) == entered.sum(1) - left.sum(1)).all()
        assert new.min() >= 0 and (vehicles(new)[:, ~roads.enters] <= 40).all()

        shown = new[..., GREEN_PHASE].argmax(-1)[..., None]
        assert np.take_along_axis(before["legal"], shown, -1).all()
        assert (shown == actions)[np.take_along_axis(before["legal"], actions, -1)].all()
        walking = old[..., GREEN_PHASE][..., [AVENUE, STREET]].any(-1)
        assert (new[..., GREEN_SECONDS] == 20)[walking & (old[..., GREEN_SECONDS] == 10)].all()

        queues = new[..., QUEUES]
        np.testing.assert_allclose(frame["rewards"], -queues.sum(-1) / 6, rtol=1e-6)
        long_waits = (queues * np.tile(new[..., RED_SECONDS] > 60, 2)).sum(-1) / 6
        np.testing.assert_allclose(frame["figures"]["cost"], long_waits, rtol=1e-5)


def test_a_queue_starts_slowly_and_then_flows_fully():
    task = empty_roads(STREET, rows=1, columns=1)
    task.queues[0, 0, EASTBOUND, AHEAD] = 15
    queued = [-6 * show(task, AVENUE)["rewards"].item() for _ in range(4)]
    assert queued == pytest.approx([12, 7, 2, 0])


def test_a_left_turn_reaches_the_next_junction_after_30_seconds():
    task = empty_roads(AVENUE + LEFT, rows=2, columns=1)
    task.queues[0, 1, EASTBOUND, LEFT] = 4
    frames = [show(task, AVENUE + LEFT) for _ in range(4)]
    assert [6 * frame["rewards"][0, 0] for frame in frames] == pytest.approx([0, 0, 0, -4])
    assert task.queues[0, 0, NORTHBOUND].sum() == 4


def test_a_full_block_holds_back_the_junction_before_it():
    task = empty_roads(AVENUE + LEFT, rows=2, columns=1)
    task.queues[0, 1, EASTBOUND, LEFT], task.queues[0, 0, NORTHBOUND, AHEAD] = 4, 39
    assert 6 * show(task, AVENUE + LEFT)["rewards"][0] == pytest.approx([-39, -3])


def test_a_queue_gets_green_after_two_minutes():
    task = empty_roads(AVENUE, rows=1, columns=1)
    task.queues[0, 0, NORTHBOUND, AHEAD] = 1
    frames = [show(task, AVENUE) for _ in range(13)]
    assert [frame["legal"].sum() for frame in frames[:12]] == [4] * 11 + [1]
    assert [frame["rewards"].item() < 0 for frame in frames] == [True] * 12 + [False]


def test_every_block_carries_the_traffic_that_enters():
    task, rng, flows = Signals(3, 3, warm_up=90), np.random.default_rng(0), 0
    frame = task.reset([0] * 150)
    for _ in range(120):
        frame = task.step(task.logger(frame["observations"], rng))
        flows += task.departed.mean(0) * 3  # 120 steps are a third of an hour
    np.testing.assert_allclose(flows, [[600, 300, 600, 300]] * 9, rtol=0.08)


def test_the_fixed_plan_has_a_cycle_of_80_seconds():
    task, shown = empty_roads(3, rows=1, columns=1), []
    for _ in range(16):
        shown.append(fixed_plan(task.frame["observations"]).argmax())
        show(task, shown[-1])
    runs = [(phase, 10 * len([*steps])) for phase, steps in groupby(shown)]
    assert runs == [(0, 40), (1, 10), (2, 20), (3, 10)] * 2


def forecast_wait(seen, schedule):
    """The expert's model of one junction, lane by lane."""
    phases = [seen[GREEN_PHASE].argmax(), *schedule]
    runs = [(phase, len([*steps])) for phase, steps in groupby(phases)]
    if any(phase in (AVENUE, STREET) and steps < 2 for phase, steps in runs[1:-1]):
        return np.inf
    total = 0
    for approach, lane in product(range(4), range(2)):
        turning, own = (0.1, 0.2)[approach % 2], 2 * (approach % 2) + lane
        share, room = (1 - turning, turning)[lane], 40 - seen[EXITS][approach - lane]
        queue = seen[2 * approach + lane] + share * seen[ARRIVING][approach]
        for step, weight in enumerate((1, 1, 1, 4)):
            if phases[step + 1] == own:
                queue -= min(queue, room, 5 if phases[step] == own else 3)
            total += weight * queue
            queue += share * seen[FOLLOWING][approach] / 2
    return total


def test_looking_ahead_equals_trying_every_schedule():
    task, rng = Signals(), np.random.default_rng(0)
    task.reset([0] * 2)
    for _ in range(60):  # jams the roads
        seen = task.step(rng.integers(4, size=(2, 4, 1)))["observations"]
    for own, scores in zip(seen.reshape(8, -1), look_ahead(seen).reshape(8, -1), strict=True):
        waits = [forecast_wait(own, schedule) for schedule in product(range(4), repeat=4)]
        np.testing.assert_allclose(-scores, np.reshape(waits, (4, -1)).min(1), rtol=1e-5)


def test_up_to_100_junctions():
    arguments = {"rows": 10, "columns": 10, "max_cycles": 3}
    data = mo.collect("signals", "expert", episodes=2, env_args=arguments)
    assert data.observations.shape[1:] == (100, 29) and data.mean_return < 0
    with pytest.raises(mo.InputError, match="at most 100"):
        mo.collect("signals", env_args=arguments | {"rows": 11})


def test_picture_shows_queues_and_lights():
    task = empty_roads(AVENUE, rows=1, columns=1)
    task.queues[0, 0, EASTBOUND, AHEAD] = 7
    rows, columns = np.nonzero((task.render() == BLUE).all(-1))
    assert len(rows) == 7 * 2 * 6 and rows.min() > 64 and columns.max() < 64  # keeps to the right
    assert (task.render() == GREEN).all(-1).sum() == 2 * 4 * 6
