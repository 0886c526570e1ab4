"""Large offsets survive loading, and ordinary numbers are stored as float32."""

import numpy as np
import pytest
from stores import chain, load

import marl_offline as mo
from marl_offline.data.building.precision import with_dtype
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.spaces import Box, Discrete
from marl_offline.data.team import Team
from marl_offline.data.transforms.alignment import adopt_spaces

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=6000)
OFFSETS = [
    1.7e9 + RNG.integers(60, size=6000),
    1.7e9 + 3e7 * RNG.random(6000),
    RNG.integers(10**12, size=6000),
    52.52 + 1e-4 * NOISE,
    np.r_[0, 1e12, 1e6 + 0.01 * NOISE[2:]],
]
ORDINARY = [
    *(NOISE * scale for scale in (1e-9, 1, 1e9)),
    300 + NOISE,
    1 + 1e-15 * NOISE,
    np.full(6000, 0.1),
    np.arange(6000),
    np.r_[1e9 + 1, np.arange(5999)],
]


def arrays(column, **more):
    seen = np.stack([column, 0 * column], 1)
    return mo.from_arrays(seen, np.zeros(6000), time_limit=50, action_space={"discrete": 2}, **more)


@pytest.mark.parametrize("column", OFFSETS)
def test_offsets_are_kept_exactly(column):
    data = arrays(column, state=column)
    assert data.team.observation_dtype == "float64"
    np.testing.assert_array_equal(data.observations[data.is_step, 0, 0], column)
    np.testing.assert_array_equal(data.state[data.is_step, 0], column)


@pytest.mark.parametrize("column", ORDINARY)
def test_ordinary_numbers_are_float32(column):
    data = arrays(column, state=column)
    assert data.team.observation_dtype == data.observations.dtype == data.state.dtype == "float32"


def test_tables_and_public_files_keep_offsets(d4rl, write_hdf5):
    table = load(chain().eval("stock = stock + 1.7e9"))
    public = mo.load_dataset(write_hdf5(d4rl | {"observations": 1.7e9 + np.arange(10.0)[:, None]}))
    assert (table.observations[:2, 0, 0] - 1.7e9).tolist() == [10, 14]
    assert (public.observations[:2, 0, 0] - 1.7e9).tolist() == [0, 1]


def test_merging_saving_and_an_environment_do_not_undo_it(tmp_path):
    wide, plain = arrays(OFFSETS[3]), arrays(NOISE)
    mo.load_dataset([plain, wide, plain]).save(tmp_path / "data")
    data = adopt_spaces(mo.load_dataset(tmp_path / "data"), plain.team)
    assert data.team.observation_dtype == "float64"
    np.testing.assert_array_equal(data.observations[plain.rows :][: wide.rows], wide.observations)
    assert adopt_spaces(plain, wide.team).team == plain.team


def test_a_float64_team_is_narrowed_where_nothing_is_lost():
    data = arrays(NOISE)
    rows = data.arrays() | {"observations": data.observations.astype(float), "rewards": None}
    assert build_dataset(with_dtype(data.team, float), **rows).identity == data.identity


@pytest.mark.parametrize("value", [0.5, 256, -1])
def test_what_uint8_would_change_is_refused(value):
    pixels = Team.unnamed([(Box(shape=(2,), dtype="uint8"), Discrete(n=2))])
    data = arrays(np.full(6000, value))
    with pytest.raises(mo.InputError, match="as uint8 needs"):
        build_dataset(pixels, **data.arrays())
    with pytest.raises(mo.InputError, match="as uint8 needs"):
        adopt_spaces(data, pixels)
    frames = {"next_observations": np.full((6000, 2), value)}
    with pytest.raises(mo.InputError, match="as uint8 needs"):
        arrays(np.zeros(6000, np.uint8), **frames)


def test_unix_times_in_nanoseconds_stay_apart():
    late = np.arange(200) % 2
    times = (1_700_000_000 + late[:, None]) * 10**9
    data = mo.from_arrays(times, late, 0.0 * late, time_limit=10, action_space={"discrete": 2})
    assert data.observations[:2].ravel().tolist() == times[:2, 0].tolist()
    policy = mo.train(algo="bc", data=data, steps=60, hidden=[16], learning_rate=0.02).policy
    greedy = policy.with_acting("greedy")
    assert [greedy.act({"agent_0": time})[0]["agent_0"] for time in times[:2]] == [0, 1]
