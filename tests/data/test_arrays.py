import zipfile

import numpy as np
import pytest

import marl_offline as mo
from marl_offline.data.transforms.alignment import adopt_spaces

STEPS = np.arange(6)
TWO = {"discrete": 2}
BASE = {
    "observations": np.arange(24.0).reshape(6, 2, 2),
    "actions": np.ones((6, 2)),
    "rewards": np.ones((6, 2)),
    "terminated": STEPS == 1,
    "truncated": STEPS == 4,
    "action_space": {"discrete": 3},
}


def load(**changes):
    return mo.from_arrays(**BASE | changes)


def test_flags_end_episodes_and_inputs_are_left_alone():
    data = load(present=np.arange(12).reshape(6, 2) != 1)
    assert (data.lengths.tolist(), data.endings.tolist()) == ([2, 3, 1], [0, 1, 2])
    assert data.transitions == 4
    assert not data.observations[0, 1].any()
    assert BASE["observations"][0, 1].all()


def test_with_both_flags_the_terminal_wins():
    data = load(truncated=np.isin(STEPS, [1, 4]))
    assert data.endings.tolist() == [0, 1, 2]
    assert data.terminals[1].all()


def test_the_declared_space_decides_the_type():
    assert load().team.agents[0].action.n == 3
    assert load(action_space={"low": 0, "high": 9}).actions.dtype == np.float32
    assert load(action_space={"discrete": 2, "start": 1}).actions.max() == 0
    multi = load(
        actions=np.ones((6, 2, 2)), action_space={"discrete": [2, 3]}, legal=np.ones((6, 2, 5))
    )
    assert multi.legal[0, 0].tolist() == [True, True, False, True, True, True]


def test_final_observations_come_either_way():
    rows = np.arange(36.0).reshape(9, 2, 2)
    steps = np.array([0, 1, 3, 4, 5, 7])
    extra_rows = load(observations=rows)
    successors = load(observations=rows[steps], next_observations=rows[steps + 1])
    np.testing.assert_array_equal(extra_rows.observations, rows)
    assert extra_rows.fingerprint == successors.fingerprint
    assert extra_rows.transitions == 6


def test_a_successor_without_its_state_gives_no_target():
    data = load(observations=np.ones((9, 2, 2)), state=np.ones((6, 3)))
    assert data.transitions == 4
    assert "state after them is missing" in data.notes[0]


def test_unequal_agents_by_name():
    data = load(
        observations={"b": np.ones((6, 3)), "a": np.ones((6, 1))},
        actions={"a": np.zeros(6), "b": np.full(6, 4)},
        rewards=np.ones(6),
        action_spaces={"b": {"discrete": 5}},
    )
    assert data.team.names == ["b", "a"]
    assert data.actions[0].ravel().tolist() == [4, 0]
    assert data.observations[0].tolist() == [[1, 1, 1], [1, 0, 0]]


def test_one_agent_needs_no_agent_axis():
    frames = np.zeros((6, 4, 4, 3), np.uint8)
    data = load(observations=frames, actions=np.ones(6), rewards=np.ones(6))
    assert (len(data.team), data.observations.dtype) == (1, np.uint8)
    assert data.team.images == [(0, (4, 4, 3))]


def test_episode_labels_without_flags_are_time_outs():
    data = load(terminated=None, truncated=None, episode=list("bbaaac"))
    assert (data.lengths.tolist(), data.endings.tolist()) == ([2, 3, 1], [1, 1, 1])
    assert "taken as time-outs" in data.notes[0]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"action_space": None}, "never guessed"),
        ({"action_space": {"discrete": 3, "low": 0}}, "either 'discrete'"),
        ({"action_space": {"low": 1, "high": 0}}, "should not exceed"),
        ({"action_space": {"low": [0, 0], "high": 1}}, "have 1 values"),
        ({"action_space": {"discrete": 2, "start": 5}}, "holds 1 at episode 0, step 0"),
        ({"action_space": {"discrete": 10**12}}, "the limit is"),
        ({"actions": np.full((6, 2), 0.5)}, "outside Discrete"),
        ({"terminated": None, "truncated": None}, "Nothing says where episodes end"),
        ({"rewards": np.ones(6)}, "agents=2 or agents=1"),
        ({"rewards": np.ones((5, 2))}, "'rewards' should have"),
        ({"observations": np.ones((7, 2, 2))}, "6, or 9"),
        ({"observations": [[1], [1, 2]]}, "differ in length"),
        ({"observations": np.full((6, 2, 2), np.nan)}, "Every value of 'observations' is missing"),
        ({"lengths": [2, 2]}, "add up to 6"),
        ({"episode": [0, 0, 1, 1, 0, 0]}, "together"),
        ({"legal": np.ones((6, 2, 2))}, "'legal' has 2 flags"),
        ({"terminals": STEPS == 1}, "Did you mean 'terminated'"),
        ({"time_limit": -1}, "time_limit"),
    ],
)
def test_bad_arrays(changes, said):
    with pytest.raises(mo.InputError, match=said):
        load(**changes)


def test_npz_equals_arrays(tmp_path):
    arrays = {name: values for name, values in BASE.items() if name != "action_space"}
    np.savez_compressed(tmp_path / "log.npz", **arrays, done=STEPS == 2)
    data = mo.load_dataset(tmp_path / "log.npz", mapping={"action_space": {"discrete": 3}})
    assert data.fingerprint == load().fingerprint
    assert data.notes == ("These arrays are not used: done.",)


def test_an_npz_that_declares_an_absurd_size(tmp_path):
    np.savez(tmp_path / "log.npz", actions=STEPS, rewards=STEPS)
    with (
        zipfile.ZipFile(tmp_path / "log.npz", "a") as zip_,
        zip_.open("observations.npy", "w") as f,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**13,)}
        np.lib.format.write_array_header_1_0(f, header)
    with pytest.raises(mo.InputError, match="declares"):
        mo.load_dataset(tmp_path / "log.npz", mapping={"agents": 1})


def test_actions_beyond_their_bounds_are_clipped_on_request(tmp_path):
    actions, space = np.linspace(-2, 2, 12).reshape(6, 2), {"low": -1, "high": 1}
    with pytest.raises(mo.InputError, match="set clip_actions"):
        load(actions=actions, action_space=space)
    data = load(actions=actions, action_space=space, clip_actions=True)
    np.testing.assert_allclose(data.actions[data.is_step, :, 0], actions.clip(-1, 1), 1e-6)
    assert data.notes == ("6 actions were beyond their bounds, and are clipped to them.",)
    wider = load(actions=actions, action_space={"low": -2, "high": 2})
    assert adopt_spaces(wider, data.team, clip_actions=True).identity == data.identity


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("shift", "said"), [(0, None), (1, "late"), (-1, "early")])
@pytest.mark.parametrize("kind", ["walk", "clock"])
def test_flags_that_are_one_row_off_are_named(seed, shift, said, kind):
    rng = np.random.default_rng(seed)
    seen = rng.normal(size=(12, 20, 4))
    if kind == "walk":
        seen = 0.05 * seen.cumsum(1) + rng.normal(size=(12, 1, 4))
    else:
        seen[..., 0] = np.arange(20)
    flags = np.roll(np.arange(240) % 20 == 19, shift)
    data = mo.from_arrays(seen.reshape(240, 4), 0 * flags, truncated=flags, action_space=TWO)
    assert [f"one row {said}" in note for note in data.notes] == [True] * bool(said)
