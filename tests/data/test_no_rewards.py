"""Logs without rewards load, inspect and save, and whatever needs rewards refuses them."""

import h5py
import numpy as np
import pandas as pd
import pytest

import marl_offline as mo
from marl_offline.algorithms import registered

ARRAYS = {"observations": np.arange(12.0).reshape(6, 2), "actions": np.arange(6) % 2}
ENDS = np.array([0, 0, 1, 0, 0, 1])
MAPPING = {"action_space": {"discrete": 2}, "rewards": None}
DATA = mo.from_arrays(**ARRAYS, terminated=ENDS, action_space={"discrete": 2})


def test_every_way_in_gives_the_same_data(cli, tmp_path):
    np.savez(tmp_path / "log.npz", **ARRAYS, terminated=ENDS)
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(ARRAYS | {"terminals": ENDS})
    columns = {name: values.tolist() for name, values in ARRAYS.items()}
    table = pd.DataFrame(columns | {"terminated": ENDS, "episode": np.arange(6) // 3})
    table["step"] = np.arange(6) % 3
    DATA.save(tmp_path / "saved")
    for data in (
        mo.load_dataset(tmp_path / "log.npz", mapping=MAPPING),
        mo.load_dataset(tmp_path / "log.h5"),
        mo.from_table(table, MAPPING),
        mo.load_dataset(tmp_path / "saved"),
    ):
        assert (data.has_rewards, data.fingerprint) == (False, DATA.fingerprint)
    summary = mo.inspect(tmp_path / "saved", plot=tmp_path / "plot.svg")
    assert (summary["rewards"], summary["mean_return"], summary["warnings"]) == (False, None, [])
    assert "rewards      none" in cli("inspect", tmp_path / "saved")[1]
    with pytest.raises(mo.InputError, match="set rewards: null"):
        mo.from_table(table, {"action_space": {"discrete": 2}})


def test_derived_data_has_no_rewards_either():
    paid = mo.from_arrays(**ARRAYS, rewards=ENDS, terminated=ENDS, action_space={"discrete": 2})
    merged = mo.load_dataset([paid, DATA])
    assert "do not all have rewards" in merged.notes[0]
    derived = [merged, *mo.split(DATA, 0.5), mo.load_dataset(DATA, time_limit=3)]
    assert not any(data.has_rewards for data in derived)
    pair = mo.collect("spread", episodes=2).changed(has_rewards=False)
    assert mo.train(algo="bc", data=pair, team="agent_0", steps=1).result["data_return"] is None


@pytest.mark.filterwarnings("ignore::marl_offline.errors.DataWarning")
def test_methods_that_need_rewards_refuse_by_name(tmp_path):
    data = mo.collect("spread", episodes=2).changed(has_rewards=False)
    for name, algorithm in registered().items():
        if name in ("bc", "inverse_soft_q"):
            assert mo.train(algo=name, data=data, steps=1, hidden=[8]).history
        elif "discrete" in algorithm.actions and algorithm.__module__.startswith("marl_offline."):
            with pytest.raises(mo.InputError, match=f"{name} needs rewards, and the data has none"):
                mo.train(algo=name, data=data)
    with pytest.raises(mo.InputError, match="bc needs rewards"):
        mo.train(algo="bc", top=0.5, data=data)
    with pytest.raises(mo.InputError, match="A subset by return needs rewards"):
        mo.load_dataset(DATA, subset={"best": 0.5})
    with pytest.raises(mo.InputError, match="Minari needs rewards"):
        mo.convert(DATA, tmp_path / "minari", format="minari")
