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
    assert data.observations[data.is_step, 0, 0][6:].tolist() == [16, 16, 20, 20, 20, 32]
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
    assert set(load(dead, missing=[-999]).observations[:3, 1, 0]) == {15}


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 999), st.booleans())
def test_arrays_are_filled_from_the_past_of_their_episode(lengths, seed, finals):
    rng, sizes = np.random.default_rng(seed), np.add(lengths, finals)
    clean = rng.normal(size=(sizes.sum(), 2, 3)).astype(np.float32)
    holes = rng.random(clean.shape) < 0.3
    holes[sizes[0] - 1] = False
    logged = np.where(holes, rng.choice([np.nan, np.inf, -99.9], clean.shape), clean).astype("f")
    before, expected = logged.copy(), clean.copy()
    for row, agent, column in np.argwhere(holes):
        end = min(end for end in np.cumsum(sizes) if end > row)
        known = clean[:end][~holes[:end, agent, column], agent, column]
        median = np.median(known if len(known) < 16 else known[: len(known) // 2 * 2])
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
    for profit, expected, warning in (
        (5, 5, "2 rows have no action"),
        (-500, -247.5, "such as -500, are far larger than the others, and count in full"),
        (-999, 3, "such as -999, look like codes, and do not count"),
        (-3e38, 3, "look like codes"),
    ):
        data = load(changed(frame, "profit", profit, "order.isna()"))
        assert data.returns[0] == expected
        assert warning in said(data) and "shared_rewards" not in said(data)


def test_the_only_reward_of_a_sparse_log_counts_beside_a_lost_action():
    actions, rewards = np.array([[0, np.nan, 0], [0, -70, 0]])
    data = mo.from_arrays(np.ones((3, 1)), actions, rewards, lengths=[3], action_space=TWO)
    assert data.mean_return == -70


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


def unequal(days):
    """A's first store and B's last are large. C has two stores."""
    frame = chain(range(days), {"A": "xyz", "B": "xyz", "C": "xy"})
    large = (frame["site"] + frame["store"]).isin(["Ax", "Bz"])
    return frame.assign(profit=np.where(large, 100.0, 1.0))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.booleans(), st.booleans())
def test_a_lost_reward_is_filled_at_its_agents_own_level(seed, whole_rows, busy_days):
    rng, frame = np.random.default_rng(seed), unequal(30)
    frame["profit"] += busy_days * rng.integers(20, size=30)[frame["day"]]
    lost = (rng.random(len(frame)) < 0.2) & (frame["store"] != "y") & frame["day"].between(1, 28)
    data = load(frame[~lost] if whole_rows else frame.assign(profit=frame["profit"].mask(lost)))
    np.testing.assert_allclose(data.agent_returns, load(frame).agent_returns, atol=1e-2)
    np.testing.assert_allclose(data.returns[-10:], data.agent_returns[-10:, :2].mean(1))
    if whole_rows:
        assert f"{lost.sum()} rows are lost" in " ".join(mo.inspect(data)["warnings"])


def test_a_small_agent_does_not_take_on_a_large_ones_swings():
    rng, frame = np.random.default_rng(0), unequal(300)
    frame["profit"] *= 1 + 0.3 * rng.normal(size=len(frame))
    data = load(frame.query("store != 'y' or day % 10 != 4"))
    assert np.abs(data.rewards[data.is_step, 1] - 1).max() < 2


def test_levels_hold_for_arrays_and_for_a_week_that_is_lost():
    rewards = np.tile([100.0, 1], (6, 1))
    rewards[[0, 1, 5], [0, 0, 1]] = np.nan
    data = mo.from_arrays(
        np.ones((6, 2)), np.zeros((6, 2)), rewards, time_limit=2, action_space=TWO
    )
    np.testing.assert_allclose(data.returns, 101)
    frame = unequal(21).query("store != 'x' or not 7 <= day < 14")
    data = load(frame.assign(week=frame["day"] // 7), episode="week", episode_steps=None)
    np.testing.assert_allclose(data.returns, [238, 238, 7] * 3, atol=1e-3)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.booleans())
def test_no_later_value_fills_a_cell_before_a_hold_out_by_time(seed, weeks):
    rng, frame = np.random.default_rng(seed), chain(range(12), dict.fromkeys("ABC", "xy"))
    holes = (rng.random(len(frame)) < 0.5) & (frame.index != 2) & (frame.index != 3)
    frame = frame.assign(stock=frame["stock"].mask(holes), week=frame["day"] // 3)
    options = {"episode": "week", "episode_steps": None} if weeks else {}
    sides = []
    for shift in (0, -1000):
        data = load(frame.assign(stock=frame["stock"] + shift * (frame["day"] > 6)), **options)
        train = mo.split(data, 0.5, by="time")[0]
        sides.append(train.observations[train.is_step])
    np.testing.assert_array_equal(*sides)


def test_a_first_cell_is_filled_as_the_policy_fills_it():
    frame = chain(range(12), {"A": "x"}).assign(stock=[np.nan, *range(1, 6), *range(100, 106)])
    train = mo.split(load(frame, episode_steps=6), 0.5, by="time")[0]
    policy = mo.train(algo="bc", data=train, steps=1).policy
    assert train.observations[0, 0, 0] == policy.filling.medians[0, 0] == 3
