import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import marl_offline as mo
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Ending


@pytest.fixture
def saved(make_data, tmp_path):
    make_data().save(tmp_path / "data")
    return tmp_path / "data"


def edit_header(folder, change):
    header = json.loads((folder / "dataset.json").read_text())
    change(header)
    (folder / "dataset.json").write_text(json.dumps(header))


def test_format_version_1_keeps_opening():
    data = mo.load_dataset(Path(__file__).parents[1] / "fixtures/dataset_v1")
    assert data.check() == []
    assert data.team.names == ["scout", "carrier"]
    assert [str(agent.action) for agent in data.team.agents] == ["Discrete(2)", "Discrete(3)"]
    assert data.lengths.tolist() == [2, 1, 3]
    assert data.endings.tolist() == list(Ending)
    assert data.agent_returns.tolist() == [[2, 4], [4, 5], [24, 27]]
    assert data.observations[1].tolist() == [[2, 3, 0], [103, 104, 105]]
    assert (data.legal.shape, data.state.shape) == ((9, 2, 3), (9, 1))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.integers(0, 99))
def test_saving_changes_nothing(make_data, tmp_path_factory, lengths, seed):
    data, path = make_data(lengths, seed), tmp_path_factory.mktemp("saved")
    data.save(path)
    loaded = mo.load_dataset(path)
    assert loaded.team == data.team
    for name, array in data.arrays().items():
        np.testing.assert_array_equal(loaded.arrays()[name], array, strict=True)


def test_arrays_are_mapped_and_a_dataset_loads_as_itself(saved):
    data = mo.load_dataset(saved)
    assert isinstance(data.observations.base, np.memmap)
    assert mo.load_dataset(data) is data
    assert mo.load_dataset([data]) is data


def test_saving_never_overwrites(saved, make_data):
    with pytest.raises(mo.InputError, match="already exists"):
        make_data(seed=1).save(saved)
    assert mo.load_dataset(saved).fingerprint == make_data().fingerprint


def test_a_failed_save_leaves_nothing(make_data, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("no space left")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError):
        make_data().save(tmp_path / "data")
    assert not list(tmp_path.iterdir())


def test_a_future_version_asks_for_an_upgrade(saved):
    edit_header(saved, lambda header: header.update(version=3))
    with pytest.raises(mo.InputError, match=r"format 3.*Upgrade"):
        mo.load_dataset(saved)


def test_any_cut_or_missing_file_is_refused(saved):
    for file in list(saved.iterdir()):
        content = file.read_bytes()
        for size in (0, 20, len(content) - 1):
            file.write_bytes(content[:size])
            with pytest.raises(mo.InputError, match="cut short"):
                mo.load_dataset(saved)
        file.unlink()
        with pytest.raises(mo.InputError):
            mo.load_dataset(saved)
        file.write_bytes(content)


@pytest.mark.parametrize(
    "use",
    [
        lambda path: mo.inspect(path),
        lambda path: mo.Learner.create("bc", path),
        lambda path: mo.load_dataset(path, time_limit=4),
        lambda path: mo.load_dataset(path, subset={"episodes": 1}),
        lambda path: mo.load_dataset([path, path]),
        lambda path: mo.load_dataset(path).save(path.with_name("copy")),
    ],
)
def test_no_step_hides_damage(saved, use):
    rewards = np.load(saved / "rewards.npy")
    rewards[0, 0] += 1
    np.save(saved / "rewards.npy", rewards)
    with pytest.raises(mo.InputError, match="recorded hash"):
        use(saved)


@pytest.mark.parametrize(
    ("name", "values", "said"),
    [
        ("lengths", np.array([2**62] * 4), "'lengths' should"),
        ("lengths", np.array([3, 1, 3]), "has shape"),
        ("endings", np.array([0, 1, 9], np.uint8), "unknown kind of ending"),
        ("rewards", np.zeros((11, 2)), "should be float32"),
        ("actions", np.zeros((11, 2, 1), np.float32), "they are discrete"),
        ("rewards", np.array([{}]), "pickled"),
    ],
)
def test_arrays_that_do_not_fit(saved, name, values, said):
    np.save(saved / f"{name}.npy", values)
    with pytest.raises(mo.InputError, match=said):
        mo.load_dataset(saved)


def test_an_absurd_action_count_is_refused(saved):
    edit_header(saved, lambda header: header["team"]["agents"][0]["action"].update(n=10**12))
    with pytest.raises(mo.InputError, match="the limit is"):
        mo.load_dataset(saved)


def test_a_state_without_columns_is_refused(make_data):
    data = make_data()
    with pytest.raises(mo.InputError, match="'state' is empty"):
        build_dataset(data.team, **data.arrays(), state=np.zeros((data.rows, 0)))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e19])
@pytest.mark.parametrize("name", ["observations", "rewards"])
def test_a_bad_number_is_located(make_data, name, value):
    data = make_data()
    values = getattr(data, name).copy()
    values[8, 1] = value
    with pytest.raises(mo.InputError, match=f"'{name}' holds .* at episode 2, step 2, agent blue"):
        data.changed(**{name: values}).check()


def test_infinite_filler_becomes_zero(make_data):
    data = make_data()
    arrays = {name: array.astype(float) for name, array in data.arrays().items()}
    arrays["present"][1, 0] = False
    arrays["observations"][1, 0] = arrays["actions"][1, 0] = arrays["rewards"][1, 0] = -np.inf
    arrays["rewards"][data.final_rows] = arrays["actions"][data.final_rows] = np.nan
    rebuilt = build_dataset(data.team, **arrays)
    assert not rebuilt.observations[1, 0].any()
    assert rebuilt.agent_returns[0, 0] == pytest.approx(data.rewards[[0, 2], 0].sum())


def test_building_refuses_shapes_that_disagree(make_data):
    data = make_data()
    with pytest.raises(mo.InputError, match="'observations' has shape"):
        build_dataset(data.team, **data.arrays() | {"observations": data.observations[1:]})


def test_format_version_2_keeps_opening():
    data = mo.load_dataset(Path(__file__).parents[1] / "fixtures/dataset_v2")
    assert data.check() == ["Logged by two depots."]
    assert (data.observations[:3, 0, 0] - 1.7e9).tolist() == [0, 0, 2]
    assert [data.origin["site_names"][site] for site in data.sites] == ["east", "west"]
    assert data.times.tolist() == [[5, 6], [7, 7]]
    assert (data.sentinels, data.filled) == ((-999,), {"clock": 1})
    assert data.origin["aliases"] == {"e1": "agent_0", "w1": "agent_0"}
    assert data.identity.startswith("47e55a79179e087a")


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header["team"]["agents"][0].update(name="green"),
        lambda header: header["team"]["agents"][0]["action"].update(start=1),
        lambda header: header.update(sentinels=[0]),
        lambda header: header.update(version=1),
        lambda header: header["origin"].pop("sha256"),
        lambda header: header.pop("header_sha256"),
    ],
)
def test_an_edited_header_is_refused(saved, change):
    edit_header(saved, lambda header: None)
    mo.load_dataset(saved)  # its spacing does not matter
    edit_header(saved, change)
    with pytest.raises(mo.InputError, match=r"dataset\.json does not match"):
        mo.load_dataset(saved)


def test_identity_covers_meaning_but_no_file_name(make_data, saved):
    data = make_data()
    others = [
        make_data(agents=("red", "green")),
        make_data(action_space={"discrete": 5}),
        make_data(missing=[]),
        make_data(missing=[-999]),
        *(data.changed(origin={key: {"red": "x"}}) for key in ("columns", "choices", "aliases")),
    ]
    assert {other.fingerprint for other in others} == {data.fingerprint}
    assert len({other.identity for other in (data, *others)}) == len(others) + 1
    assert mo.load_dataset(saved).identity == data.identity
    assert data.changed(origin={"file": "a.csv"}, notes=("odd",)).identity == data.identity
