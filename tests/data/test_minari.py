"""Minari in both directions, against the minari package itself."""

import json

import h5py
import numpy as np
import pytest
from gymnasium import spaces

import marl_offline as mo

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NESTED = spaces.Dict(
    {
        "zone": spaces.Discrete(3, start=1),
        "pair": spaces.Tuple([spaces.Box(-np.inf, np.inf, (2, 2)), spaces.MultiDiscrete([2, 3])]),
    }
)


def create(storage, observation_space, action_space, observations, actions, infos=None):
    """Eleven copies of a two-step episode, where episode `i` earns `i` a step."""
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=observations,
            actions=actions,
            rewards=[float(index)] * 2,
            terminations=[False, index % 2 == 0],
            truncations=[False, True],
            infos=infos,
        )
        for index in range(11)
    ]
    minari.create_dataset_from_buffers(
        "made-v0",
        episodes,
        observation_space=observation_space,
        action_space=action_space,
        data_format=storage,
    )
    return mo.load_dataset("made-v0")


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_infos_give_figures_without_those_of_the_reset(storage, tmp_path):
    space, values = spaces.Discrete(3), np.arange(3)
    data = create(storage, space, space, values, values[:2], {"cost": np.array([9.0, 1, 2])})
    assert data.figure_summary() == {"figures": {"cost": 3}}
    made = mo.convert(data, tmp_path / "out-v0", format="minari")
    assert "These figures were left out: cost." in made["warnings"]


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_nested_spaces_in_and_out(storage, tmp_path):
    boxes = np.arange(12, dtype=np.float32).reshape(3, 2, 2) / 16
    observations = {
        "zone": np.array([1, 3, 2]),
        "pair": (boxes, np.array([[0, 2], [1, 0], [1, 1]])),
    }
    data = create(storage, NESTED, spaces.Discrete(3, start=-1), observations, np.array([-1, 1]))
    assert data.returns.tolist() == list(range(0, 22, 2))
    assert data.endings.tolist() == [0, 1] * 5 + [0]
    assert data.actions[:2].ravel().tolist() == [0, 2]
    assert data.observations[2, 0].tolist() == [*boxes[2].ravel(), 0, 1, 0, 1, 0, 0, 1, 0]

    mo.convert(data, tmp_path / "minari/back-v0", format="minari")
    theirs = minari.load_dataset("back-v0")
    assert theirs.observation_space == NESTED
    assert theirs.action_space == spaces.Discrete(3, start=-1)
    np.testing.assert_equal(theirs[10].observations, observations)
    assert theirs[10].actions.tolist() == [-1, 1]
    assert mo.load_dataset("back-v0").fingerprint == data.fingerprint


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.parametrize("noise", [1, 50])
def test_jpeg_frames(storage, noise, tmp_path):
    frames = np.random.default_rng(0).integers(noise, size=(3, 32, 32, 3), dtype=np.uint8)
    pixels = spaces.Box(0, 255, (32, 32, 3), np.uint8)
    data = create(storage, pixels, spaces.Discrete(2), frames, np.array([0, 1]))
    decoded = minari.load_dataset("made-v0")[0].observations
    np.testing.assert_array_equal(data.observations[:3].reshape(frames.shape), decoded, strict=True)
    mo.convert(data, tmp_path / "minari/raw-v0", format="minari")
    np.testing.assert_array_equal(minari.load_dataset("raw-v0")[0].observations, decoded)


def test_steps_without_a_successor_are_left_out_and_reported(d4rl, write_hdf5, tmp_path, cli):
    out = tmp_path / "minari/mine/walk-v0"
    code, printed, _ = cli("convert", write_hdf5(d4rl), f"out={out}", "format=minari", "--json")
    result = json.loads(printed)
    assert (code, result["steps"]) == (0, 8)
    assert "2 episodes have no final observation" in result["warnings"][0]
    theirs = minari.load_dataset("mine/walk-v0")
    assert (theirs.spec.dataset_id, theirs.total_steps) == ("mine/walk-v0", 8)
    seen = [episode.observations[:, 0].tolist() for episode in theirs]
    assert seen == [[0, 1, 2, 2], [3, 4, 5, 6], [7, 8, 9]]
    ends = [(episode.terminations[-1], episode.truncations[-1]) for episode in theirs]
    assert ends == [(True, False), (False, True), (False, False)]


def test_masks_survive_and_old_metadata_is_read(make_data, tmp_path):
    data = make_data(agents=["one"], legal=np.random.default_rng(0).integers(2, size=(11, 4)))
    mo.convert(data, tmp_path / "old-v0", format="minari")
    header = tmp_path / "old-v0/data/metadata.json"
    with h5py.File(header.with_name("main_data.hdf5"), "a") as file:
        file.attrs.update(json.loads(header.read_text()))
    header.unlink()
    assert mo.load_dataset(tmp_path / "old-v0").fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"total_steps": 10**13}, "declares"),
        ({"total_steps": 5}, "more than the 5 steps"),
        ({"total_steps": 9}, "fewer than the 9 steps"),
        ({"total_episodes": 4}, "Episode 3 has no"),
        ({"observation_space": '{"type": "Text"}'}, "Text are not supported"),
    ],
)
def test_metadata_that_does_not_fit(make_data, tmp_path, change, said):
    mo.convert(make_data(agents=["one"]), tmp_path / "bad-v0", format="minari")
    header = tmp_path / "bad-v0/data/metadata.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | change))
    with pytest.raises(mo.InputError, match=said):
        mo.load_dataset(tmp_path / "bad-v0")


def test_a_team_is_refused(make_data, tmp_path):
    with pytest.raises(mo.InputError, match="2 agents"):
        mo.convert(make_data(), tmp_path / "out", format="minari")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("offset", "dtype"), [(0.1, "float32"), (1.7e9, "float64")])
def test_unclipped_actions_and_float64_observations(offset, dtype):
    seen, actions = offset + np.arange(3.0)[:, None], np.array([[0.5], [-3]], np.float32)
    data = create("hdf5", spaces.Box(0, 2e9, (1,), float), spaces.Box(-1, 1), seen, actions)
    np.testing.assert_array_equal(data.observations[:3, 0], seen.astype(dtype), strict=True)
    assert data.actions[:2].ravel().tolist() == [0.5, -1]
    assert data.notes == ("11 actions were beyond their bounds, and are clipped to them.",)
    with pytest.raises(mo.InputError, match=r"holds -3 .* set clip_actions"):
        mo.load_dataset("made-v0", clip_actions=False)
