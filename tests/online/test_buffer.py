"""The buffer holds what it should, in place, and samples it as a dataset would be sampled."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import awkward, episodes_of

import marl_offline as mo
from marl_offline.data.batching.buffer import Buffer
from marl_offline.data.batching.sampling import Sampler, Windows
from marl_offline.data.batching.scaling import Scaling
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Discrete

WINDOWS = Windows(count=40, length=3, burn_in=1, discount=0.9, team_reward=True, last_action=True)


def unscaled(data):
    return Scaling(data.team, data.state_width, standardise=False)


@pytest.mark.parametrize("seed", range(4))
def test_it_holds_the_logs_and_the_newest_episodes_in_place(seed):
    rng, logged, pool = np.random.default_rng(seed), awkward("discrete"), awkward("discrete", 1, 60)
    buffer = Buffer(logged, pool.take(np.arange(2)), unscaled(pool), WINDOWS, 50, 0.25)
    places, added = [tensor.data_ptr() for tensor in buffer.tensors.values()], 2
    while added < pool.episodes:
        new = np.arange(added, min(added + rng.integers(1, 6), pool.episodes))
        buffer.add(pool.take(new))
        added += len(new)
        expected = mo.load_dataset([logged, pool.take(np.arange(buffer.dropped, added))])
        assert buffer.data.fingerprint == expected.fingerprint
        assert expected.rows - logged.rows <= 50

        batch = buffer.draw()
        rows = batch.rows[..., 0] // 3
        assert rows[:10].max() < logged.rows <= rows[10:].min() <= rows[10:].max() < expected.rows
        assert torch.equal(buffer.demonstrated(batch)[:10], batch.valid[:10])
        assert not buffer.demonstrated(batch)[10:].any()
        inside = (rows.diff() == 1).all(1) & (rows[:, 0] > 0) & (rows[:, -1] < logged.rows - 1)
        inside |= (rows[:, 0] > logged.rows) & (rows[:, 0] < expected.rows - 3)
        plain = Sampler(expected, buffer.scaling, WINDOWS).starting_at(rows[inside, 0])
        for name in ("observations", "actions", "legal", "state", "acted", "continues"):
            assert torch.equal(getattr(batch.window, name)[inside], getattr(plain.window, name))
        assert torch.equal(batch.reward[inside], plain.reward)
    assert buffer.dropped > 30
    assert places == [tensor.data_ptr() for tensor in buffer.tensors.values()]


def test_without_a_share_all_rows_are_equally_likely():
    logged, new = awkward("continuous", episodes=18), awkward("continuous", 1, 6)
    buffer = Buffer(logged, new, unscaled(new), replace(WINDOWS, count=4000), 100)
    torch.manual_seed(0)
    assert (buffer.draw().rows < 3 * logged.rows).float().mean() == pytest.approx(0.75, abs=0.02)


def test_a_terminal_under_centred_rewards_leaves_the_values_as_they_were():
    """Centred values are the raw ones less mean / (1 - γ), at every step."""
    data = episodes_of([([(0, 0, 3.0), (1, 0, 7.0)], 1)], Discrete(n=1), 2, Ending.TERMINAL)
    scaling = unscaled(data)
    scaling.reward.set(5.0, 2.0)
    batch = Buffer(None, data, scaling, WINDOWS, 10).starting_at(torch.arange(1))
    first, second = batch.reward[0, :2, 0].tolist()
    assert 2 * (first + 0.9 * second) + 5 / (1 - 0.9) == pytest.approx(3 + 0.9 * 7)
    with pytest.raises(mo.InputError, match="discount=1"):
        Buffer(None, data, scaling, replace(WINDOWS, discount=1), 10)
