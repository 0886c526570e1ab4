"""What every kind of online run shares: engines, resuming and exploration."""

import contextlib
import signal

import numpy as np
import pytest
import torch
from online_tasks import MASKED, Drift, Ragged, to_the_middle
from toys import BANDIT, awkward, learner_for, policy_of

import marl_offline as mo
from marl_offline.data.batching.buffer import Buffer
from marl_offline.online.scratch import Scratch
from marl_offline.rollout.exploring import exploring
from marl_offline.training.engines.compiler import choice
from marl_offline.training.runs.folder import RunFolder

BRIEF = {"steps": 9, "opening_steps": 5, "eval_episodes": 2, "log_every": 2, "round_episodes": 2}
SMALL = BRIEF | {"hidden": [8], "batch_size": 6, "env_steps_per_update": 8}
SCRATCH = SMALL | {"env": Ragged, "snapshot_episodes": 2, "buffer_rows": 40}


@pytest.fixture(scope="module")
def verbs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("start")
    mo.collect(Ragged, episodes=8, out=folder / "data")
    mo.train(algo="awr", data=folder / "data", steps=2, hidden=[8], rounds=2, out=folder / "run")
    return {
        "dqn": lambda **more: mo.train_online(algo="dqn", **SCRATCH | more),
        "mappo": lambda **more: mo.train_online(algo="mappo", **SCRATCH | more),
        "a2c": lambda **more: mo.train_online(algo="a2c", **SCRATCH | more),
        "awr": lambda **more: mo.finetune(folder / "run", Ragged, buffer_rows=60, **SMALL | more),
        "dagger": lambda **more: mo.dagger(env=Drift, expert=to_the_middle, **SMALL | more),
    }


def contents(folder):
    paths = [*folder.glob("policy*"), *folder.glob("snapshots.json"), *folder.glob("experience/*")]
    return {path.name: path.stat().st_size for path in paths}


@pytest.mark.parametrize("verb", ["dqn", "a2c", "mappo", "awr", "dagger"])
def test_a_run_that_dies_before_any_checkpoint_resumes_exactly(verb, verbs, tmp_path, monkeypatch):
    settings = {"checkpoint_every": 3, "engine": "replay" if verb == "dqn" else "eager"}
    unbroken = verbs[verb](**settings, out=tmp_path / "unbroken")
    write = RunFolder.write_checkpoint
    for fatal in (0, 9):  # by then, the experience is one part ahead

        def die(folder, header, tensors, fatal=fatal):
            if header["step"] == fatal:
                raise KeyboardInterrupt
            write(folder, header, tensors)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(RunFolder, "write_checkpoint", die)
            verbs[verb](**settings, out=tmp_path / "broken")
    resumed = verbs[verb](**settings, out=tmp_path / "broken")

    assert resumed.result["resumed_from"] == 6
    assert resumed.history == unbroken.history
    saved = [RunFolder(run.path).read_checkpoint()[1] for run in (resumed, unbroken)]
    torch.testing.assert_close(*saved, rtol=0, atol=0)
    assert contents(resumed.path) == contents(unbroken.path)


def test_ctrl_c_during_a_snapshot_saves_the_work_done(verbs, tmp_path, monkeypatch):
    snapshot = Scratch._snapshot

    def interrupting(trainer, folder):
        if trainer.learner.step:
            signal.raise_signal(signal.SIGINT)
        snapshot(trainer, folder)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Scratch, "_snapshot", interrupting)
        verbs["dqn"](steps=12, out=tmp_path)
    resumed = verbs["dqn"](steps=12, out=tmp_path)
    assert (resumed.result["resumed_from"], resumed.history) == (10, verbs["dqn"](steps=12).history)


@pytest.mark.parametrize("verb", ["dqn", "awr"])
def test_a_replayed_update_sees_the_episodes_that_arrive(verb, verbs, monkeypatch):
    monkeypatch.setattr(choice, "_fastest", lambda: "torch")
    eager, replayed = (verbs[verb](engine=engine) for engine in ("eager", "replay"))
    for ours, theirs in zip(replayed.history, eager.history, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)


def test_a_seed_repeats_a_run_however_it_is_evaluated_and_saved(verbs, tmp_path):
    plain, watched = verbs["dqn"](), verbs["dqn"](eval_every=2, log_values=True, out=tmp_path)
    torch.testing.assert_close(plain.policy.state_dict(), watched.policy.state_dict())
    assert plain.history != verbs["dqn"](seed=1).history


def test_an_on_policy_method_sees_only_its_latest_episodes(verbs, monkeypatch):
    held, draw = [], Buffer.draw

    def counting(buffer):
        held.append((buffer.dropped, buffer.data.episodes))
        return draw(buffer)

    monkeypatch.setattr(Buffer, "draw", counting)
    result = verbs["a2c"](env_steps_per_update=20, buffer_rows=None).result
    assert held[0][0] > 0  # not the random opening either
    assert np.diff([dropped for dropped, _ in held]).tolist() == [count for _, count in held[:-1]]
    assert sum(held[-1]) == result["env_episodes"]


def test_a_missing_part_or_another_verb_is_refused(verbs, tmp_path):
    verbs["dqn"](out=tmp_path, checkpoint_every=3)
    with pytest.raises(mo.InputError, match="holds a run with other settings"):
        verbs["dagger"](out=tmp_path)
    (tmp_path / "experience/part-00002.safetensors").unlink()
    with pytest.raises(mo.InputError, match=r"part-00002\.safetensors is missing"):
        verbs["dqn"](out=tmp_path)


def sampled(policy, data, count=6000):
    inputs = (np.repeat(x[:1], count, 0) for x in (data.observations, data.legal, data.present))
    return policy.act_on_arrays(*inputs, None, np.random.default_rng(0))[0]


@pytest.mark.parametrize(
    ("algo", "chance", "boost"), [("bc", 0, 1), ("bc", 0.3, 0), ("cql", None, 0.5)]
)
def test_exploration_mixes_the_policy_with_uniform_actions(algo, chance, boost):
    learner = learner_for(algo, BANDIT)
    data = BANDIT.changed(legal=np.ones((BANDIT.rows, 1, 3), bool))
    own = np.eye(3)[sampled(learner.policy(), data, 1).item()]
    if algo == "bc":
        [*learner.algorithm.actor.parameters()][-1].data += torch.tensor([2.0, 0, 1])
        own = policy_of(learner.algorithm)
    share = 0.05 + 0.95 * boost if chance is None else chance
    policy = exploring(learner.policy(), chance)
    policy.actor.boost = boost
    actions = sampled(policy, data)
    expected = (1 - share) * own + share / 3
    assert np.bincount(actions.ravel(), minlength=3) / len(actions) == pytest.approx(
        expected, abs=0.02
    )


@pytest.mark.parametrize("kind", ["discrete", "multi_discrete"])
def test_exploration_tries_every_legal_action_and_no_other(kind):
    data = awkward(kind)
    actions = sampled(exploring(learner_for("bc", data).policy(), 0.5), data, 200)
    choices = data.team.agents[0].action.counts[0]
    assert set(actions[:, 0, 0]) == set(np.flatnonzero(data.legal[0, 0, :choices]))
    assert MASKED not in actions[:, 0, 0]
