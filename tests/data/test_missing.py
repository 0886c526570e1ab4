"""Missing cells are filled from an agent's past, and absent agents leave returns true."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stores import chain, load, said

import marl_offline as mo

TWO = {"discrete": 2}


def changed(frame, column, value, where):
    frame = frame.astype({column: object})
    frame.loc[frame.eval(where), column] = value
    return frame


@pytest.mark.parametrize("hole", ["", "NaN", "n/a", "#N/A", "NULL", "-inf", "-999", "-999.0", "?"])
def test_a_hole_takes_the_agents_last_value_or_else_the_median(hole, tmp_path):
    frame = changed(chain(), "stock", hole, "store == 'x' and site == 'B' and day in [0, 3, 4]")
    frame.to_csv(tmp_path / "log.csv", index=False)
    data = load(tmp_path / "log.csv", missing=[-999, "?"])
    assert data.observations[data.is_step, 0, 0][6:].tolist() == [20, 16, 20, 20, 20, 32]
    assert (data.filled, data.sentinels) == ({"stock": 3}, (-999,))
    assert data.take(np.array([3])).filled == {"stock": 2}
    assert data.take(np.array([0])).filled == {}


def test_sentinels_are_none_only_if_nothing_is_filled_or_declared():
    holed = changed(chain(), "stock", None, "day == 1")
    found = [load(chain()), load(holed), load(chain(), missing=-1)]
    assert [data.sentinels for data in found] == [None, (), (-1,)]
    assert mo.load_dataset(found).sentinels == (-1,)
    assert mo.load_dataset(found).filled == {"stock": 4}


def test_an_empty_column_is_a_narrower_agent_and_a_dead_sensor_is_not():
    narrow, dead = (changed(chain(), "stock", hole, "store == 'y'") for hole in (None, -999))
    assert [a.observation.width for a in load(narrow).team.agents] == [2, 1]
    assert set(load(dead, missing=[-999]).observations[:3, 1, 0]) == {21}


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 999), st.booleans())
def test_arrays_are_filled_from_the_past_of_their_episode(lengths, seed, finals):
    rng, sizes = np.random.default_rng(seed), np.add(lengths, finals)
    clean = rng.normal(size=(sizes.sum(), 2, 3)).astype(np.float32)
    holes = rng.random(clean.shape) < 0.3
    holes[-1] = False
    logged = np.where(holes, rng.choice([np.nan, np.inf, -99.9], clean.shape), clean).astype("f")
    before, expected = logged.copy(), clean.copy()
    for row, agent, column in np.argwhere(holes):
        median = np.median(clean[~holes[:, agent, column], agent, column])
        first = row in np.cumsum([0, *sizes])
        expected[row, agent, column] = median if first else expected[row - 1, agent, column]
    actions = np.zeros((sum(lengths), 2))
    options = {"lengths": lengths, "action_space": TWO, "missing": [-99.9]}
    data = mo.from_arrays(logged, actions, actions, state=logged[:, 0], **options)
    rows = data.present[:, 0]
    np.testing.assert_array_equal(data.observations[rows], expected)
    np.testing.assert_array_equal(data.state[rows], expected[:, 0])
    assert data.filled.get("observations", 0) == holes.sum()
    np.testing.assert_array_equal(logged, before)


def test_a_filled_cell_is_no_jump_from_its_successor():
    seen, after = np.array([[1, np.nan, 3, 4], [2, 3, np.nan, np.nan]])[..., None]
    options = {"next_observations": after, "lengths": [4], "action_space": TWO}
    data = mo.from_arrays(seen, np.zeros(4), np.ones(4), **options)
    assert data.observations.ravel().tolist() == [1, 1, 3, 4, 4]


def test_a_tables_state_is_gathered_and_filled():
    frame = changed(chain().assign(depot=lambda f: f["day"]), "depot", -999, "store=='x' or day==2")
    data = load(frame, state="depot", missing=[-999])
    assert data.state[:4, 0].tolist() == [0, 1, 1, 3]


@pytest.mark.parametrize("hole", [None, -999, np.inf])
@pytest.mark.parametrize("where", ["store == 'x' and day == 0", "day == 2 and site == 'A'"])
@pytest.mark.parametrize("columns", [["profit"], ["order"]])
def test_a_missing_reward_or_action_keeps_the_return(hole, where, columns):
    frame = changed(chain(), columns[0], hole, where)
    data = load(frame, missing=[-999])
    assert data.returns.tolist() == [3] * 4
    assert data.acted().sum() == 24 - frame.eval(where).sum() * (columns == ["order"])


def test_a_reward_beside_a_lost_action_counts_unless_it_is_filler():
    frame = changed(chain(), "order", None, "store == 'x' and day == 1")
    for profit, expected in ((5, 5), (-999, 3)):
        assert load(changed(frame, "profit", profit, "order.isna()")).returns[0] == expected


def test_a_sentinel_that_is_a_valid_action_stays_one():
    assert load(chain(), missing=[0]).acted().sum() == 24


def test_rewards_in_the_wrong_place_are_refused():
    with pytest.raises(mo.InputError, match="'profit' is missing after most actions"):
        load(changed(chain(), "profit", None, "day != 5"))
    with pytest.raises(mo.InputError, match="row 20, 'order' is empty beside a reward"):
        load(changed(chain(), "order", None, "day == 5"))


def test_an_empty_legal_cell_forbids_only_where_that_is_the_logs_way():
    frame = chain().assign(may_0=1, may_1=lambda f: f["order"])
    data = load(changed(frame, "may_1", None, "day == 1"), legal="may_*")
    assert data.legal[:2, 0].tolist() == [[True, False], [True, True]]
    assert data.filled == {"legal": 4}
    blanks = load(changed(frame, "may_1", None, "may_1 == 0"), legal="may_*")
    assert blanks.fingerprint == load(frame, legal="may_*").fingerprint
    assert "empty cells are taken as false" in said(blanks)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 999))
def test_lost_rows_and_small_sites_do_not_dilute_returns(seed):
    rng = np.random.default_rng(seed)
    frame = chain(sites={"A": "xyz", "B": "xy", "C": "z"})
    frame["profit"] = frame["day"] + 1.0
    kept = frame[
        (rng.random(len(frame)) < 0.6) | ~frame.duplicated(["site", "day"]) | (frame["day"] == 1)
    ]
    np.testing.assert_allclose(load(kept).returns, [6, 15] * 3)


def test_the_tiniest_log_with_a_lost_row():
    for lost in range(6):
        assert load(chain(range(3), {"A": "xy"}).drop(lost)).mean_return == 3


def test_an_agent_that_has_left_earns_nothing_and_a_small_site_shares_that():
    frame = chain(range(3), {"A": "xyz", "B": "xy"}).query("store != 'x' or day == 0")
    data = load(frame.assign(terminated=frame["store"] == "x"))
    assert data.agent_returns[:, :2].tolist() == [[1, 3], [1, 3]]
    np.testing.assert_allclose(data.returns, [7 / 3, 2])
    assert load(frame, absent_rewards="zero").returns.tolist() == [7 / 3, 4 / 3]


@pytest.mark.parametrize("filler", [0, -999, np.nan])
def test_padding_in_arrays_never_counts(filler):
    present = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1], [1, 1, 0], [0, 0, 0]], bool)
    arrays = [np.where(present, value, filler) for value in (1.0, 0, 2.0)]
    for shared in (False, True):
        options = {"present": present, "action_space": TWO, "shared_rewards": shared}
        data = mo.from_arrays(*arrays, lengths=[2, 3], **options)
        assert (data.returns.tolist(), data.sentinels) == ([4, 4], None)


def test_agents_that_take_turns_keep_their_own_returns():
    present = np.eye(2, dtype=bool)[[0, 1, 0, 1]]
    options = {"present": present, "action_space": TWO, "lengths": [4]}
    data = mo.from_arrays(np.ones((4, 2)), 0 * present, present * [1, -1], **options)
    assert data.agent_returns.tolist() == [[2, -2]]
