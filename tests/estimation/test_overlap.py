"""Whether a policy was trained on the episodes that judge it."""

import json
import warnings

import numpy as np
import pytest
from toys import awkward

import marl_offline as mo
from marl_offline.data.transforms.digests import recognises, training_digests
from marl_offline.estimation.overlap import was_trained_on

TINY = {"algo": "bc", "steps": 2, "hidden": [8], "threads": 1}
MAPPING = {"action_space": {"discrete": 2}}
HELD = {"holdout": 0.5, "part": "holdout"}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    path = tmp_path_factory.mktemp("overlap") / "logs"
    mo.collect("spread", "medium", episodes=40, out=path)
    return path


def month(path, seed, episode_steps=20):
    """A log of 400 steps, in a file whose name says nothing of its content."""
    rng = np.random.default_rng(seed)
    path.parent.mkdir(exist_ok=True)
    steps = {"observations": rng.normal(size=(400, 2)), "actions": rng.integers(2, size=400)}
    ends = np.arange(1, 401) % episode_steps == 0
    np.savez(path, **steps, rewards=rng.normal(size=400), truncated=ends)
    return mo.load_dataset(path, mapping=MAPPING)


def trained(data, subset, out, digests):
    """A policy with digests, or as the first release stored it."""
    policy = mo.train(**TINY, data=data, subset=subset, out=out).policy
    if digests:
        policy.origin["digests"] = training_digests(mo.load_dataset(data, subset=subset))
    else:
        policy.origin.pop("digests", None)
        for step in policy.origin["data"].get("subsets", ()):
            del step["of_sha256"]
    return policy


@pytest.mark.parametrize(
    ("trained", "judged", "overlap"),
    [
        ({}, {}, True),
        ({}, {"holdout": 0.5, "part": "holdout"}, True),
        ({"holdout": 0.5}, {}, True),
        ({"holdout": 0.5, "best": 0.5}, {"holdout": 0.5, "part": "holdout"}, False),
        ({"holdout": 0.5}, {"holdout": 0.25, "part": "holdout"}, False),
        ({"holdout": 0.25}, {"holdout": 0.5, "part": "holdout"}, True),
        ({"holdout": 0.5}, {"holdout": 0.5, "part": "holdout", "seed": 1}, True),
    ],
)
def test_training_episodes_are_recognised(logs, trained, judged, overlap):
    policy = mo.train(**TINY, data=logs, subset=trained).policy
    assert was_trained_on(mo.load_dataset(logs, subset=judged), policy, policy) == overlap
    other = mo.collect("spread", "medium", episodes=2, seed=1)
    assert not was_trained_on(other, policy, policy)
    assert was_trained_on(mo.load_dataset([other, logs]), policy, policy)


def test_a_run_knows_data_without_an_origin_by_its_content(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        policy = mo.train(**TINY, data=awkward("discrete"), out=tmp_path).policy
    assert was_trained_on(awkward("discrete"), policy, tmp_path)
    assert not was_trained_on(awkward("discrete", seed=1), policy, tmp_path)


def test_a_fine_tuned_run_knows_the_file_that_it_mixed_in(logs, tmp_path):
    data = mo.load_dataset(logs).changed(origin={"file": "logs.h5"})
    first = mo.train(**TINY | {"algo": "iql"}, data=data, out=tmp_path / "first")
    brief = {"steps": 1, "opening_steps": 1, "eval_episodes": 1, "buffer_rows": 300}
    tuned = mo.finetune(first, "spread", data=data, **brief, out=tmp_path / "tuned")
    assert was_trained_on(data, tuned.policy, tuned.path)
    assert not was_trained_on(data.changed(rewards=data.rewards + 1), tuned.policy, tuned.path)


@pytest.mark.parametrize("digests", [True, False])
@pytest.mark.parametrize("subset", [{}, {"holdout": 0.5}])
def test_files_are_told_apart_by_content_and_not_by_name(tmp_path, subset, digests):
    january, february = (month(tmp_path / name / "log.npz", i) for i, name in enumerate("ab"))
    renamed, run = month(tmp_path / "renamed.npz", 0), tmp_path / "run"
    policy = trained(january, subset, run, digests)
    for judged in ({}, HELD, HELD | {"seed": 1}):
        for source in (policy, run):
            assert not was_trained_on(mo.load_dataset(february, subset=judged), policy, source)
    assert was_trained_on(renamed, policy, run)
    assert was_trained_on(mo.load_dataset(renamed, subset=HELD), policy, run) == (not subset)


def test_one_shared_episode_is_found_however_the_log_is_cut(tmp_path):
    data, other = month(tmp_path / "a.npz", 0), month(tmp_path / "b.npz", 1)
    policy = trained(data, {}, None, digests=True)
    assert was_trained_on(mo.load_dataset([other, data.take(np.array([7]))]), policy, policy)
    assert was_trained_on(month(tmp_path / "c.npz", 0, episode_steps=50), policy, policy)


@pytest.mark.parametrize(("env", "behaviour"), [("xor", "aa_ab_ba"), ("bridge", "medium")])
def test_episodes_that_recur_by_chance_are_no_leak(env, behaviour):
    data, fresh = (mo.collect(env, behaviour, episodes=300, seed=seed) for seed in (0, 1))
    policy = trained(data, {"holdout": 0.5}, None, digests=True)
    assert not was_trained_on(fresh, policy, policy)
    assert not was_trained_on(mo.load_dataset(data, subset=HELD), policy, policy)
    assert was_trained_on(data.changed(origin={}), policy, policy)


def test_digests_stay_small_and_keep_their_meaning():
    steps = np.arange(100_000)
    data = mo.from_arrays(steps[:, None] / 7, steps % 2, steps / 4, time_limit=10, **MAPPING)
    digests = training_digests(data)
    assert len(json.dumps(digests)) < 23_000
    assert recognises(digests, data.take(np.arange(100)))
    assert digests["episodes"][:16] == "kAXLbtf6AQDJ4i/y"  # stored policies hold these
