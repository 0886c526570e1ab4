"""Every sample gives the values that were counted without our readers."""

import json
import shutil

import numpy as np
import pytest

import marl_offline as mo
from marl_offline.data.dataset import Ending

COUNTS = ("episodes", "steps", "transitions", "agents", "terminated", "truncated", "unfinished")
NEEDS_LIMIT = ("no_timeouts", "omar/", "omiga/")


@pytest.fixture(scope="module")
def expected(samples):
    return json.loads((samples / "expected.json").read_text())["files"]


def assert_matches(data, values, name):
    summary = mo.inspect(data)
    assert {key: summary[key] for key in COUNTS} == {key: values[key] for key in COUNTS}, name
    assert summary["mean_return"] == pytest.approx(values["mean_return"], abs=1e-3), name
    follows = np.roll(data.is_step, 1)
    follows[data.final_rows[data.endings == Ending.TERMINAL]] = False
    sums = {
        "obs_sum": data.observations[data.is_step],
        "action_sum": data.actions[data.is_step],
        "next_obs_sum": data.observations[follows],
    }
    for key, rows in sums.items():
        assert rows.sum(dtype=float) == pytest.approx(values[key], abs=0.05, rel=1e-6), (name, key)
    found = {
        "mean_return_per_agent": list(summary["returns"]["by_agent"].values()),
        "active_agent_steps": data.acted().sum(),
        "terminal_rows": data.terminals.sum(),
    }
    for key in found.keys() & values.keys():
        assert found[key] == pytest.approx(values[key], abs=1e-3), (name, key)


@pytest.mark.parametrize("kind", ["d4rl", "minari", "d3rlpy", "vault", "pymarl", "omar", "omiga"])
def test_samples_give_their_values(samples, expected, kind):
    files = {name: values for name, values in expected.items() if kind in values["format"]}
    assert files
    for name, values in files.items():
        limit = values["time_limit"] if any(part in name for part in NEEDS_LIMIT) else None
        data = mo.load_dataset(samples / name, time_limit=limit)
        assert_matches(data, values, name)
        assert data.origin["format"].lower() == kind
        assert not any("not the next row" in note for note in data.notes), name


def test_imitation_rollouts_load_through_the_arrays_api(samples, expected):
    name = "public/imitation/pendulum_expert.npz"
    file = np.load(samples / name)
    lengths = np.diff([0, *file["indices"], len(file["acts"])])
    bounds = {"low": -2, "high": 2}
    data = mo.from_arrays(
        file["obs"], file["acts"], file["rews"], lengths=lengths, action_space=bounds
    )
    assert_matches(data, expected[name], name)
    mapping = {"observations": "obs", "actions": "acts", "rewards": "rews", "action_space": bounds}
    assert mo.load_dataset(samples / name, mapping=mapping, time_limit=200).fingerprint == (
        data.fingerprint
    )
    with pytest.raises(mo.InputError, match="pickled"):
        mo.load_dataset(samples / name, mapping=mapping | {"state": "infos"})


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("generated/omar/simple_spread/medium/seed_0_data", "time_limit=25"),
        ("generated/omar/simple_tag/random/seed_0_data", "after exactly 25 steps"),
        ("generated/omiga/Hopper-3x1-random.hdf5", "time_limit=30"),
        ("generated/d4rl/halfcheetah_no_timeouts.hdf5", "marks no time-outs"),
        ("generated/d4rl/pointmaze_goal_runs.hdf5", "reached goals"),
    ],
)
def test_assumptions_are_told(samples, name, said):
    assert said in " ".join(mo.load_dataset(samples / name).check())


def test_a_limit_makes_time_outs_of_smac_episodes(samples):
    data = mo.load_dataset(samples / "public/pymarl/smac_3m_medium.h5")
    assert "time_limit=60" in " ".join(data.check())
    limited = mo.load_dataset(data, time_limit=60)
    assert np.bincount(limited.endings).tolist() == [1953, 47]
    assert limited.terminals.all(1).sum() == 1953
    assert limited.check() == []


def test_a_vault_of_several_qualities_asks_for_one(samples, tmp_path):
    folder = samples / "generated/vault"
    zipped = shutil.make_archive(tmp_path / "spread", "zip", folder, "simple_spread.vlt")
    for path in (folder / "simple_spread.vlt", zipped):
        with pytest.raises(mo.InputError, match="Good, Poor"):
            mo.load_dataset(path)
        assert mo.load_dataset(f"{path}/Poor").episodes == 12


def test_minari_by_id(samples, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(samples / "generated/minari"))
    for name in ("samples/hopper/random-v0", "minari:samples/hopper/random-v0"):
        assert mo.load_dataset(name).steps == 217
