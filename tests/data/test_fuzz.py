"""A damaged file loads or is refused with a message, whichever reader takes it."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from damage import damage

import marl_offline as mo

SAMPLES = [
    "d3rlpy/hopper_tuple_obs.h5",
    "minari/samples/hopper/random-v0",
    "minari/samples/pointmaze/scripted-v0",
    "omar/HalfCheetah/random/seed_0_data",
    "omiga/Hopper-3x1-random.hdf5",
    "vault/3hopper.zip",
    "vault/kaz.vlt/Random",
]


def outcomes(path, trials, **options):
    """The fingerprint of each damaged version that loads, and None for each that is refused."""
    found = {mo.load_dataset(path, **options).fingerprint}
    for seed in range(trials):
        file, content = damage(path, random.Random(seed))
        try:
            data = mo.load_dataset(path, **options)
            mo.inspect(data)
            found.add(data.fingerprint)
        except mo.InputError as error:
            assert "\n" not in str(error)
            found.add(None)
        file.write_bytes(content)
    return found


@pytest.mark.parametrize("name", ["dataset_v1", "dataset_v2"])
def test_our_own_format_never_gives_other_numbers(tmp_path, name):
    path = shutil.copytree(Path(__file__).parents[1] / "fixtures" / name, tmp_path / "data")
    assert outcomes(path, 150) == {None, mo.load_dataset(path).fingerprint}


@pytest.mark.parametrize("kind", ["d4rl", "pymarl"])
def test_hdf5(kind, request, write_hdf5):
    assert None in outcomes(write_hdf5(request.getfixturevalue(kind)), 50)


def test_mapped_files(d4rl, tmp_path):
    mapping = {"terminated": "terminals", "action_space": {"low": 0, "high": 1}}
    np.savez(tmp_path / "log.npz", **d4rl)
    rows = [f"{step // 3},{step},0.{step},0.5,1,{step % 3 == 2}" for step in range(9)]
    names = "episode,step,observations,actions,rewards,terminals"
    (tmp_path / "log.csv").write_text("\n".join([names, *rows, ""]))
    for name in ("log.npz", "log.csv"):
        assert None in outcomes(tmp_path / name, 40, mapping=mapping)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.long
def test_samples(samples, name, tmp_path):
    source = samples / "generated" / name
    copy = (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / source.name)
    assert None in outcomes(copy, 12)


def test_minari(make_data, tmp_path):
    mo.convert(make_data(agents=["solo"]), tmp_path / "solo-v0", format="minari")
    assert None in outcomes(tmp_path / "solo-v0", 80)


@pytest.mark.parametrize("bug", [TypeError, AttributeError])
def test_a_readers_own_bug_is_not_blamed_on_the_file(bug, d4rl, write_hdf5, monkeypatch):
    def broken(*arguments):
        raise bug("ours")

    monkeypatch.setattr("marl_offline.data.formats.d4rl.assemble", broken)
    with pytest.raises(bug, match="ours") as caught:
        mo.load_dataset(write_hdf5(d4rl))
    assert "data.h5" in caught.value.__notes__[0]
