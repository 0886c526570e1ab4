"""Filtering, subsampling, splitting and merging."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marl_offline as mo


@pytest.fixture(scope="module")
def graded(make_data):
    """Ten one-step episodes with returns 0 to 9, and an unfinished one with 10."""
    return make_data([1] * 11, rewards=np.arange(11.0), truncated=np.zeros(11))


@pytest.mark.parametrize(
    ("subset", "returns"),
    [
        ({"min_return": 7}, [7, 8, 9]),
        ({"min_return": 0, "max_return": 1}, [0, 1]),
        ({"best": 0.2}, [8, 9]),
        ({"max_return": 3, "best": 0.5}, [2, 3]),
        ({"episodes": 3}, [2, 4, 9]),  # a run can resume only while these never change
    ],
)
def test_subsets(graded, subset, returns):
    assert mo.load_dataset(graded, subset=subset).returns.tolist() == returns


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 4), min_size=5, max_size=20), st.floats(0.01, 0.8), st.integers(0, 9)
)
def test_a_split_divides_whole_episodes(make_data, lengths, share, seed):
    data = make_data(lengths)
    train, held = mo.split(data, share, seed)
    assert held.episodes == max(1, round(share * len(lengths)))
    assert sorted([*train.returns, *held.returns]) == sorted(data.returns)
    assert train.transitions + held.transitions == data.transitions
    filtered = mo.load_dataset(data, subset={"holdout": share, "seed": seed, "fraction": 0.5})
    assert set(filtered.returns) <= set(train.returns)


def test_the_seed_chooses(graded):
    chosen = [mo.load_dataset(graded, subset={"fraction": 0.5, "seed": s}) for s in (1, 1, 2)]
    assert chosen[0].fingerprint == chosen[1].fingerprint != chosen[2].fingerprint


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"subset.min_return": 50}, "returns run from 0 to 10"),
        ({"subset.episodes": 12}, "only 11"),
        ({"subset.part": "holdout"}, "needs a holdout"),
        ({"subset.holdout": 0.99}, "too few"),
        ({"subset.bets": 0.1}, "Did you mean 'subset.best'"),
        ({"mapping": {"rewards": "r"}}, "describes itself"),
    ],
)
def test_bad_options(graded, options, said):
    with pytest.raises(mo.InputError, match=said):
        mo.load_dataset(graded, **options)


def test_a_merge_matches_agents_by_name(make_data):
    first, second = make_data(), make_data([2, 2], seed=1, agents=("blue", "red"))
    merged = mo.load_dataset([first, second])
    assert merged.lengths.tolist() == [3, 1, 4, 2, 2]
    np.testing.assert_array_equal(merged.observations[first.rows :], second.observations[:, ::-1])
    np.testing.assert_array_equal(merged.agent_returns[3:], second.agent_returns[:, ::-1])
    assert merged.check() == []


def test_a_duplicate_in_a_merge_warns(make_data, tmp_path):
    make_data().save(tmp_path / "copy")
    with pytest.warns(mo.DataWarning, match="Dataset 2 of the merge is a duplicate of dataset 1"):
        mo.train(algo="bc", data=[make_data(), tmp_path / "copy"], steps=1, engine="eager")


@pytest.mark.parametrize(("low", "high", "space"), [(1, 5, "Discrete(6)"), (1.0, 5.0, "[1, 5]")])
def test_inferred_spaces_widen(d4rl, write_hdf5, low, high, space):
    paths = [write_hdf5(d4rl | {"actions": np.full(10, v)}, f"{v}.h5") for v in (low, high)]
    assert str(mo.load_dataset(paths).team.agents[0].action).endswith(space)


def test_masks_are_filled_in_and_a_partial_state_is_dropped(make_data):
    rich = make_data(legal=np.tile([1, 0, 1, 1], (11, 2, 1)), state=np.ones((11, 2)))
    merged = mo.load_dataset([make_data(seed=1), rich])
    assert merged.legal[[0, 11], 0, 1].tolist() == [True, False]
    assert merged.state is None and "left out" in merged.notes[0]
    assert mo.load_dataset([rich, rich]).state.shape == (22, 2)


@pytest.mark.parametrize(
    "other",
    [
        {"agents": ("red", "green")},
        {"observations": np.ones((8, 2, 5))},
        {"action_space": {"discrete": 5}},
        {"action_space": {"low": 0, "high": 4}},
    ],
)
def test_other_teams_do_not_merge(make_data, other):
    with pytest.raises(mo.InputError, match="Cannot merge"):
        mo.load_dataset([make_data(), make_data(**other)])


def test_split_refuses_a_path():
    with pytest.raises(mo.InputError, match="load_dataset"):
        mo.split("logs.h5")
