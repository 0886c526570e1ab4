"""Readers on small files that are written here, with awkward and damaged ones."""

import json
import shutil
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest

import marl_offline as mo
from marl_offline.data.dataset import Ending

TERMINAL, TIMEOUT, CUT = Ending


def test_d4rl_endings_and_lost_successors(d4rl, write_hdf5):
    data = mo.load_dataset(write_hdf5(d4rl, "no_suffix"))
    assert data.lengths.tolist() == [3, 4, 3]
    assert data.endings.tolist() == [TERMINAL, TIMEOUT, CUT]
    assert data.transitions == 8
    assert data.mean_return == 3.5
    assert not data.observations[data.final_rows].any()


def test_the_limit_wins_in_d4rl(d4rl, write_hdf5):
    data = mo.load_dataset(write_hdf5(d4rl | {"terminals": d4rl["timeouts"]}))
    assert data.endings.tolist() == [TIMEOUT, CUT]
    assert not data.terminals.any()


def test_counting_restarts_after_a_terminal(d4rl, write_hdf5):
    data = mo.load_dataset(write_hdf5(d4rl | {"timeouts": None}), time_limit=3)
    assert data.lengths.tolist() == [3, 3, 3, 1]
    assert data.endings.tolist() == [TERMINAL, TIMEOUT, TIMEOUT, CUT]


def test_a_limit_below_flagged_episodes_is_refused(d4rl, write_hdf5):
    with pytest.raises(mo.InputError, match="an episode lasts 4 steps"):
        mo.load_dataset(write_hdf5(d4rl), time_limit=3)


def test_a_successor_that_is_not_the_next_row_ends_the_episode(d4rl, write_hdf5):
    following = d4rl["observations"] + [1, -1]
    following[4] = 99
    data = mo.load_dataset(write_hdf5(d4rl | {"next_observations": following}))
    assert data.lengths.tolist() == [3, 2, 2, 3]
    assert data.observations[data.final_rows, 0, 0].tolist() == [3, 99, 7, 10]
    assert "not the next row, first at row 4" in data.check()[0]


@pytest.mark.parametrize(
    ("terminals", "timeouts", "lengths"),
    [
        ([2, 3, 4, 8, 9], [4, 9], [5, 5]),  # goal runs
        ([2, 6], [4, 9], [5, 5]),  # single goal flags
        ([0, 1, 5, 6], [4, 9], [1, 1, 3, 1, 1, 3]),  # real resets restart the step counter
    ],
)
def test_goal_flags_are_told_from_resets(d4rl, write_hdf5, terminals, timeouts, lengths):
    terminal, timeout = (np.isin(np.arange(10), rows) for rows in (terminals, timeouts))
    flags = {"terminals": terminal, "timeouts": timeout, "rewards": terminal.astype(float)}
    data = mo.load_dataset(write_hdf5(d4rl | flags))
    assert data.lengths.tolist() == lengths
    assert data.terminals.sum() == len(terminals)


def test_blocks_do_not_change_the_result(d4rl, write_hdf5, monkeypatch):
    path = write_hdf5(d4rl | {"next_observations": d4rl["observations"] + [1, -1]})
    whole = mo.load_dataset(path)
    monkeypatch.setattr("marl_offline.data.building.steps.BLOCK_VALUES", 6)
    assert mo.load_dataset(path).fingerprint == whole.fingerprint


def test_d4rl_is_never_held_twice(write_hdf5):
    walk, flags = np.ones((400_000, 17), np.float32), np.arange(400_000) % 1000 == 999
    arrays = {"observations": walk, "next_observations": walk, "actions": walk[:, :6]}
    path = write_hdf5(arrays | {"rewards": walk[:, 0], "terminals": flags})
    load = mo.load_dataset
    tracemalloc.start()
    try:
        size = sum(array.nbytes for array in load(path).arrays().values())
        assert tracemalloc.get_traced_memory()[1] < 1.5 * size
    finally:
        tracemalloc.stop()


def test_whole_numbers_stay_continuous(d4rl, write_hdf5):
    summary = mo.inspect(write_hdf5(d4rl | {"actions": np.arange(10.0) % 2}))
    assert summary["spaces"]["agent_0"]["action"].startswith("Box")
    assert any("whole numbers" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"rewards": np.ones(9)}, "'rewards' has shape"),
        ({"rewards": np.ones((10, 2))}, "'rewards' has shape"),
        ({"rewards": np.array([b"a"] * 10)}, "should hold numbers"),
        ({"terminals": np.full(10, 0.5)}, "'terminals' should hold 0 or 1"),
        ({"timeouts": np.zeros(3)}, "different lengths"),
        ({"actions": np.full(10, 2**40)}, "the limit is 65,536"),
        ({"rewards": np.r_[np.ones(4), 1e300, np.ones(5)]}, "inf at episode 1, step 1"),
    ],
)
def test_bad_d4rl(d4rl, write_hdf5, change, said):
    with pytest.raises(mo.InputError, match=said):
        mo.load_dataset(write_hdf5(d4rl | change))


def test_pymarl_drops_padding_and_the_unexecuted_action(pymarl, write_hdf5):
    clean = mo.load_dataset(write_hdf5(pymarl))
    assert clean.lengths.tolist() == [2, 3]
    assert clean.endings.tolist() == [TERMINAL, TIMEOUT]
    assert clean.returns.tolist() == [2, 3]
    np.testing.assert_array_equal(clean.observations[3:], pymarl["obs"][1])
    pymarl["obs"][0, 3] = pymarl["state"][0, 3] = np.inf
    pymarl["reward"][0, 2:] = np.nan
    pymarl["actions"][0, 2:] = 99
    assert mo.load_dataset(write_hdf5(pymarl)).fingerprint == clean.fingerprint
    unmasked = mo.load_dataset(write_hdf5(pymarl | {"avail_actions": None}))
    assert unmasked.team.agents[0].action.n == 3


def test_pymarl_one_step_and_empty_episodes(pymarl, write_hdf5):
    pymarl["filled"][:] = np.array([[1, 1, 0, 0], [0, 0, 0, 0]])[..., None]
    pymarl["terminated"][0] = [[1], [0], [0], [0]]
    data = mo.load_dataset(write_hdf5(pymarl))
    assert (data.steps, data.transitions) == (1, 1)
    assert "1 episodes without a step were dropped" in data.check()[0]


@pytest.mark.parametrize(
    ("key", "index", "value", "said"),
    [
        (
            "obs",
            (1, 2, 1, 0),
            np.nan,
            "'observations' holds nan at episode 1, step 2, agent agent_1",
        ),
        ("state", (0, 1, 0), np.inf, "'state' holds inf at episode 0, step 1"),
        ("reward", (1, 0), -np.inf, "'rewards' holds -inf at episode 1, step 0"),
        ("actions", (0, 1, 1), 7, "holds 7 at episode 0, step 1, agent agent_1, outside Discrete"),
        ("filled", (1, 1), 0, "gap in episode 1"),
    ],
)
def test_bad_pymarl_values_are_named(pymarl, write_hdf5, key, index, value, said):
    pymarl[key][index] = value
    with pytest.raises(mo.InputError, match=said):
        mo.load_dataset(write_hdf5(pymarl))


@pytest.fixture(params=["d4rl", "pymarl", "omiga", "d3rlpy 1", "d3rlpy 2", "minari"])
def hdf5_case(request, d4rl, pymarl, write_hdf5, make_data, tmp_path):
    """A good file of each HDF5 format, and the key of its observations."""
    seen, done, paid, flags, _ = d4rl.values()
    episode = {"observations_0": seen, "actions_0": done, "rewards_0": paid, "terminated_0": True}
    if request.param == "minari":
        mo.convert(make_data(agents=["one"]), tmp_path / "one-v0", format="minari")
        return tmp_path / "one-v0/data/main_data.hdf5", "episode_0/observations"
    arrays, key = {
        "d4rl": (d4rl, "observations"),
        "pymarl": (pymarl, "obs"),
        "omiga": ({"o": seen[..., None], "a": seen[..., None], "r": paid, "d": flags}, "o"),
        "d3rlpy 1": (d4rl | {"discrete_action": False, "episode_terminals": flags}, "observations"),
        "d3rlpy 2": (
            episode | {"num_episodes": 1, "columns": 0, "version": "2.1"},
            "observations_0",
        ),
    }[request.param]
    return write_hdf5(arrays), key


def test_a_cut_file_is_refused(hdf5_case, cli):
    path, _ = hdf5_case
    assert cli("inspect", path)[0] == 0
    content = path.read_bytes()
    for size in (0, 5, 100, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        code, _, error = cli("inspect", path)
        assert code == 2 and "cut short" in error, error


def test_an_absurd_declared_size_is_refused(hdf5_case):
    path, key = hdf5_case
    with h5py.File(path, "a") as file:
        shape = file.pop(key).shape
        file.create_dataset(key, (10**12, *shape[1:]), "f4", chunks=(1, *shape[1:]))
    with pytest.raises(mo.InputError, match="declares"):
        mo.load_dataset(path)


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_never_reads_other_files(hdf5_case, write_hdf5, way):
    path, key = hdf5_case
    with h5py.File(path, "a") as file:
        values = file.pop(key)[...]
        other = write_hdf5({"x": values}, "other.h5")
        if way == "link":
            file["detour"] = h5py.ExternalLink(str(other), "x")
            file[key] = h5py.SoftLink("/detour")
        elif way == "storage":
            file.create_dataset(key, values.shape, "f4", external=[(str(other), 0, values.nbytes)])
        else:
            layout = h5py.VirtualLayout(values.shape, "f4")
            layout[:] = h5py.VirtualSource(other, "x", values.shape)
            file.create_virtual_dataset(key, layout)
    with pytest.raises(mo.InputError, match="another file"):
        mo.load_dataset(path)


@pytest.mark.parametrize("member", ["../escaped", "a/../../escaped", "..\\escaped", "C:/escaped"])
def test_a_zip_cannot_escape(tmp_path, member):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr(member, "x")
    with pytest.raises(mo.InputError, match="escapes its folder"):
        mo.load_dataset(tmp_path / "data.zip")


def test_a_zip_that_declares_an_absurd_size(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("a/b", "x")
        archive.filelist[0].file_size = 10**13
    with pytest.raises(mo.InputError, match="declares"):
        mo.load_dataset(tmp_path / "data.zip")


@pytest.fixture
def omar(tmp_path):
    (folder := tmp_path / "omar").mkdir()
    for agent, width in enumerate((2, 3)):
        rows = np.arange(7.0)[:, None] + np.zeros(width)
        arrays = {"obs": rows[:-1], "next_obs": rows[1:], "acs": rows[1:] / 9, "rews": rows[1:, 0]}
        for name, values in (arrays | {"dones": np.zeros(6)}).items():
            np.save(folder / f"{name}_{agent}.npy", values)
    return folder


def test_omar_from_a_folder_or_zip(omar):
    for path in (omar, shutil.make_archive(omar, "zip", omar)):
        data = mo.load_dataset(path, time_limit=3)
        assert data.returns.tolist() == [6, 15]
        assert [agent.observation.width for agent in data.team.agents] == [2, 3]


def test_bad_omar_files(omar):
    with (omar / "obs_1.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**13, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(mo.InputError, match=r"obs_1\.npy is damaged"):
        mo.load_dataset(omar)
    (omar / "obs_1.npy").write_bytes((omar / "obs_0.npy").read_bytes().replace(b"}", b" ", 1))
    with pytest.raises(mo.InputError, match="damaged"):
        mo.load_dataset(omar)
    np.save(omar / "obs_1.npy", np.array([{}] * 6))
    with pytest.raises(mo.InputError, match="pickled"):
        mo.load_dataset(omar)
    (omar / "obs_1.npy").unlink()
    with pytest.raises(mo.InputError, match=r"lacks obs_1\.npy"):
        mo.load_dataset(omar)


def write_vault(folder, length):
    """Two streams of three steps, where agent 1 leaves after the first."""
    tensorstore = pytest.importorskip("tensorstore")
    terminals = np.array([[[0, 1], [0, 1], [1, 1]], [[0, 0]] * 3], bool)
    leaves = {
        "observations.": np.ones((2, 3, 2, 4), np.float32),
        "actions.": np.ones((2, 3, 2), np.int32),
        "rewards.": np.ones((2, 3, 2), np.float32),
        "terminals.": terminals,
        "truncations.": np.zeros_like(terminals),
        "vault_index": np.array([length]),
    }
    for leaf, values in leaves.items():
        store = {"driver": "ocdbt", "path": leaf, "base": f"file://{folder}/"}
        spec = {"driver": "zarr", "kvstore": store}
        array = tensorstore.open(spec, create=True, dtype=values.dtype, shape=values.shape).result()
        array.write(values).result()
    structure = dict.fromkeys(leaf.rstrip(".") for leaf in leaves)
    (folder / "metadata.json").write_text(
        json.dumps({"version": 1.2, "structure_shape": structure})
    )
    return folder


def test_vault_streams_and_leaving_agents(tmp_path):
    data = mo.load_dataset(write_vault(tmp_path / "Good", 3))
    assert data.endings.tolist() == [TERMINAL, CUT]
    assert data.acted().sum(0).tolist() == [6, 4]


def test_an_absurd_vault_index(tmp_path):
    with pytest.raises(mo.InputError, match="declares"):
        mo.load_dataset(write_vault(tmp_path / "Good", 10**12))


def test_missing_and_unknown_data(tmp_path, cli):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "empty").mkdir()
    for name, said in (("absent", "no dataset"), ("notes.txt", "mapping="), ("empty", "is empty")):
        code, out, error = cli("inspect", tmp_path / name)
        assert (code, out) == (2, "") and said in error
