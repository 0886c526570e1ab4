import h5py
import numpy as np
import pytest

import marl_offline as mo


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """No test sees the user's caches, and a download that no test set up finds an empty folder."""
    monkeypatch.setenv("MARL_OFFLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MARL_OFFLINE_MIRROR", (tmp_path / "no_mirror").as_uri())
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.fixture(scope="session")
def make_data():
    """Random episodes of two agents. The last one times out, and the others are terminal."""

    def make(lengths=(3, 1, 4), seed=0, agents=("red", "blue"), **changes):
        rng, steps = np.random.default_rng(seed), sum(lengths)
        arrays = {
            "observations": rng.normal(size=(steps + len(lengths), len(agents), 3)),
            "actions": rng.integers(4, size=(steps, len(agents))),
            "rewards": rng.normal(size=(steps, len(agents))),
            "terminated": np.isin(np.arange(1, steps + 1), np.cumsum(lengths)[:-1]),
            "truncated": np.arange(steps) == steps - 1,
            "action_space": {"discrete": 4},
        }
        return mo.from_arrays(**arrays | changes, lengths=lengths, agents=list(agents))

    return make


@pytest.fixture
def write_hdf5(tmp_path):
    def write(arrays, name="data.h5"):
        with h5py.File(tmp_path / name, "w") as file:
            for key, values in arrays.items():
                if values is not None:
                    file[key] = values
        return tmp_path / name

    return write


@pytest.fixture
def d4rl():
    """Ten steps that count up: a fall after three, a time-out after four more, then a cut."""
    rows = np.arange(10, dtype=np.float32)
    return {
        "observations": np.stack([rows, -rows], 1),
        "actions": rows[:, None] / 10,
        "rewards": np.ones(10, np.float32),
        "terminals": rows == 2,
        "timeouts": rows == 6,
    }


@pytest.fixture
def pymarl():
    """Two episodes of two agents in four slots: two steps to a terminal, and three without."""
    rng = np.random.default_rng(0)
    return {
        "obs": rng.normal(size=(2, 4, 2, 3)).astype(np.float32),
        "state": rng.normal(size=(2, 4, 5)).astype(np.float32),
        "actions": rng.integers(3, size=(2, 4, 2, 1)),
        "avail_actions": np.ones((2, 4, 2, 3), np.int32),
        "reward": np.ones((2, 4, 1), np.float32),
        "terminated": np.array([[0, 1, 0, 0], [0, 0, 0, 0]], np.uint8)[..., None],
        "filled": np.array([[1, 1, 1, 0], [1, 1, 1, 1]])[..., None],
    }
