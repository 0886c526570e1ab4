"""Vaults whose agents differ in width, which OG-MARL pads with -inf."""

import json

import numpy as np
import pytest

import marl_offline as mo
from marl_offline.data.io.public import lookalike_warnings

tensorstore = pytest.importorskip("tensorstore")
STEPS = 6  # two episodes of three


def padded(widths, rng):
    values = rng.uniform(-1, 1, (STEPS, len(widths), max(widths))).astype(np.float32)
    values[:, np.arange(max(widths)) >= np.array(widths)[:, None]] = -np.inf
    return values


def write_vault(folder, observations, actions, rewards, state=None, **infos):
    agents = observations.shape[1]
    leaves = {
        "observations": observations,
        "actions": actions,
        "rewards": np.tile(np.float32(rewards), (STEPS, 1)),
        "terminals": np.zeros((STEPS, agents), bool),
        "truncations": np.repeat(np.arange(STEPS)[:, None] % 3 == 2, agents, 1),
    }
    infos |= {} if state is None else {"state": state}
    structure = dict.fromkeys(leaves) | {"infos": list(infos)}
    leaves |= {f"infos.{name}": values for name, values in infos.items()}
    stored = {f"{name}.": values[None] for name, values in leaves.items()}
    for leaf, values in (stored | {"vault_index": np.array([STEPS])}).items():
        store = {"driver": "ocdbt", "path": leaf, "base": f"file://{folder}/"}
        spec = {"driver": "zarr", "kvstore": store}
        array = tensorstore.open(spec, create=True, dtype=values.dtype, shape=values.shape).result()
        array.write(values).result()
    metadata = {"version": 1.2, "structure_shape": structure}
    (folder / "metadata.json").write_text(json.dumps(metadata))
    return folder


@pytest.mark.parametrize("seed", range(5))
def test_padding_gives_each_agent_its_own_widths(tmp_path, seed):
    rng = np.random.default_rng(seed)
    widths, columns = rng.integers(1, 6, (2, 4)).tolist()
    seen, taken = padded(widths, rng), padded(columns, rng)
    state = seen.reshape(STEPS, -1)
    data = mo.load_dataset(write_vault(tmp_path / "Good", seen, taken, [1, 2, 3, 6], state))
    assert [agent.observation.width for agent in data.team.agents] == widths
    assert [agent.action.width for agent in data.team.agents] == columns
    assert (data.observations[data.is_step] == np.nan_to_num(seen, neginf=0)).all()
    assert (data.actions[data.is_step] == np.nan_to_num(taken, neginf=0)).all()
    assert (data.state[0] == state[0, np.isfinite(state[0])]).all()
    assert data.mean_return == 9


def test_wins_and_costs_are_those_of_the_team(tmp_path):
    rng = np.random.default_rng(0)
    seen, taken = padded([16, 16, 16, 14], rng), padded([2] * 4, rng)
    infos = {"battle_won": np.arange(STEPS) == 2, "cost": np.tile([1.0, 2, 3, 50], (STEPS, 1))}
    data = mo.load_dataset(write_vault(tmp_path / "Good", seen, taken, [1] * 4, **infos))
    assert data.figure_summary() == {"win_rate": 0.5, "figures": {"cost": 6}}


@pytest.mark.parametrize(
    ("name", "widths"),
    [("simple_tag", [4, 4, 4, 2]), ("mine", [16, 16, 16, 14]), ("mine", [24, 24, 24, 22])],
)
def test_the_prey_is_not_of_the_team(tmp_path, name, widths):
    rng = np.random.default_rng(0)
    seen, taken = padded(widths, rng), padded([2] * 4, rng)
    data = mo.load_dataset(write_vault(tmp_path / f"{name}.vlt/Good", seen, taken, [2, 2, 2, -6]))
    assert data.mean_return == 6
    assert (data.observations[data.is_step] == seen[:, :3]).all()
    assert "prey" in " ".join(data.check())


@pytest.mark.parametrize("place", [np.s_[2, 0, 3], np.s_[:, 0, 1], np.s_[:, 1]])
def test_infinity_that_is_no_padding_is_refused(tmp_path, place):
    rng = np.random.default_rng(0)
    seen = padded([4, 2], rng)
    seen[place] = -np.inf
    with pytest.raises(mo.InputError, match="inf"):
        mo.load_dataset(write_vault(tmp_path / "Good", seen, padded([2, 2], rng), [1, 1]))


def test_the_plain_warehouse_is_not_alberdices():
    rware = "gymnasium:rware:rware-tiny-2ag-v2"
    assert "shaped" in lookalike_warnings("tiny-2ag.vlt/Expert", rware, {})[0]
    assert not lookalike_warnings("mine.vlt/Expert", rware, {})
