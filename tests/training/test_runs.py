"""Run folders: what they hold, resuming, and what is refused."""

import json
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import awkward

import marl_offline as mo
from marl_offline.algorithms.imitation.bc import BC
from marl_offline.training.loop import Loop
from marl_offline.training.runs.folder import LOCK, RunFolder
from marl_offline.training.schedule import phase_ends

SMALL = {"algo": "bc", "hidden": [8], "steps": 10, "batch_size": 8}


@pytest.fixture(scope="module")
def data():
    return mo.collect("spread", "medium", episodes=8)


def saved(folder):
    return RunFolder(folder).read_checkpoint()[1]


def same_weights(first, second):
    pairs = zip(first.policy.parameters(), second.policy.parameters(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def test_a_run_folder_holds_its_config_versions_and_logs(data, tmp_path):
    data.save(tmp_path / "data")
    run = mo.train(
        **SMALL,
        data=tmp_path / "data",
        log_every=4,
        env="spread",
        eval_episodes=2,
        out=tmp_path / "a",
    )
    assert json.loads((run.path / "versions.json").read_text())["torch"].startswith(
        torch.__version__[:4]
    )
    assert json.loads((run.path / "result.json").read_text()) == run.result
    assert yaml.safe_load((run.path / "config.yaml").read_text())["learning_rate"] > 0
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("actor_loss")] == [4, 8, 10]
    assert board.Scalars("mean_return")[0].value == pytest.approx(run.history[-1]["mean_return"])
    assert same_weights(run, mo.train(run.path / "config.yaml"))


def test_a_seed_repeats_a_run_however_often_it_is_evaluated(data):
    torch.manual_seed(5)
    random_state = torch.get_rng_state()
    plain = mo.train(**SMALL, data=data, seed=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert same_weights(
        plain, mo.train(**SMALL, data=data, seed=0, env="spread", eval_every=3, eval_episodes=2)
    )
    assert not same_weights(plain, mo.train(**SMALL, data=data, seed=1))


@pytest.mark.long
def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(data, tmp_path):
    data.save(tmp_path / "data")
    settings = {"algo": "icq", "data": tmp_path / "data", "hidden": [8], "batch_size": 8}
    settings |= {"steps": 300, "checkpoint_every": 3, "log_every": 7, "threads": 1}
    words = [f"{key}={value}" for key, value in settings.items()]
    out, checkpoint = tmp_path / "killed", tmp_path / "killed/checkpoint.safetensors"
    for delay in (0.0, 0.31):
        before = checkpoint.stat().st_mtime_ns if checkpoint.exists() else None
        process = subprocess.Popen(
            [sys.executable, "-m", "marl_offline", "train", *words, f"out={out}"]
        )
        while process.poll() is None and not (
            checkpoint.exists() and checkpoint.stat().st_mtime_ns != before
        ):
            time.sleep(0.005)
        time.sleep(delay)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    resumed = mo.train(**settings | {"checkpoint_every": 100}, out=out)
    unbroken = mo.train(**settings | {"checkpoint_every": 100}, out=tmp_path / "unbroken")
    assert resumed.history == unbroken.history
    torch.testing.assert_close(saved(out), saved(unbroken.path), rtol=0, atol=0)
    board = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [e.step for e in board.Scalars("actor_loss")] == [row["step"] for row in resumed.history]


def test_repeating_a_finished_run_changes_nothing_and_more_steps_extend_it(data, tmp_path):
    first = mo.train(**SMALL, data=data, out=tmp_path)
    again = mo.train(**SMALL, data=data, out=tmp_path)
    assert (first.result["resumed_from"], again.result["resumed_from"]) == (0, 10)
    assert same_weights(first, again)
    longer = mo.train(**SMALL | {"steps": 150}, data=data, out=tmp_path)
    assert (longer.result["resumed_from"], longer.result["steps"]) == (10, 150)
    assert longer.result["engine"] == first.result["engine"]


def test_more_steps_repeat_no_finished_phase(data, tmp_path):
    settings = SMALL | {"algo": "emaq", "data": data, "out": tmp_path, "pretraining": 0.5}
    before = mo.train(**settings).policy.actor.behaviour.state_dict()
    after = mo.train(**settings | {"steps": 40})
    torch.testing.assert_close(after.policy.actor.behaviour.state_dict(), before, rtol=0, atol=0)
    assert "behaviour_loss" not in after.history[-1]


def test_a_learning_rate_falls_over_the_phases_of_its_own_network(data):
    learner = mo.Learner.create("emaq", data, steps=8, pretraining=0.5)
    factors = []
    for step in range(8):
        network = learner.algorithm.q.online if step >= 4 else learner.algorithm.behaviour
        learner.advance(step // 4)
        factors.append(learner.optimisers[network].factor.item())
    assert factors == pytest.approx([1, 0.854, 0.5, 0.146] * 2, abs=1e-3)


def test_phases_share_the_steps_and_the_last_always_gets_one():
    assert phase_ends([0.2, 0.3, 0.5], 100, []) == [20, 50, 100]
    assert phase_ends([0.2, 0.3, 0.5], 100, [4]) == [4, 40, 100]
    assert phase_ends([0.999, 0.001], 1, []) == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"algo": "iql"}, "algo was 'bc' and is now 'iql'"),
        ({"steps": 5}, "steps was 10 and is now 5, but it cannot fall"),
        ({"engine": "replay"}, "engine was 'eager'"),
        ({"data": awkward("discrete")}, "content of the data differs"),
    ],
)
def test_other_settings_on_a_folder_are_refused(data, tmp_path, change, message):
    mo.train(**SMALL, data=data, out=tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(mo.InputError, match=message):
        mo.train(**SMALL | {"data": data, "out": tmp_path} | change)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_folder_in_use_or_with_other_files_is_refused(data, tmp_path):
    with FileLock(tmp_path / LOCK), pytest.raises(mo.InputError, match="Another process"):
        mo.train(**SMALL, data=data, out=tmp_path)
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(mo.InputError, match="holds other files"):
        mo.train(**SMALL, data=data, out=tmp_path)
    assert (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.parametrize("name", ["checkpoint", "policy"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-9],
        lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:],
        lambda b: b.replace(b'"F32"', b'"I32"', 1),
    ],
)
def test_a_damaged_file_is_named(data, tmp_path, name, damage):
    mo.train(**SMALL, data=data, out=tmp_path)
    path = tmp_path / f"{name}.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(mo.InputError, match=f"{name}.safetensors is damaged"):
        mo.load_policy(tmp_path)
        mo.train(**SMALL, data=data, out=tmp_path)


def test_a_full_disk_leaves_the_previous_checkpoint(data, tmp_path, monkeypatch):
    mo.train(**SMALL, data=data, out=tmp_path)

    def write_half(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*checkpoint"):
        patch.setattr("pathlib.Path.write_bytes", write_half)
        mo.train(**SMALL | {"steps": 20}, data=data, out=tmp_path)
    assert not list(tmp_path.glob("*.partial"))
    assert mo.train(**SMALL | {"steps": 20}, data=data, out=tmp_path).result["resumed_from"] == 10


def test_a_non_finite_loss_stops_the_run_and_spares_the_checkpoint(data, tmp_path, monkeypatch):
    calls, losses = iter(range(99)), BC.losses

    def poisoned(algorithm, batch):
        return {
            "actor_loss": losses(algorithm, batch)["actor_loss"]
            * (np.nan if next(calls) == 6 else 1)
        }

    monkeypatch.setattr(BC, "losses", poisoned)
    with pytest.raises(mo.TrainingError, match=r"actor_loss is not finite.*step 4 is kept"):
        mo.train(**SMALL, data=data, checkpoint_every=4, out=tmp_path)
    assert all(tensor.isfinite().all() for tensor in saved(tmp_path).values())
    assert mo.load_policy(tmp_path).origin["step"] == 4


def test_a_failing_evaluation_loses_no_training(data, tmp_path, monkeypatch):
    settings = SMALL | {"data": data, "env": "spread", "eval_episodes": 2, "out": tmp_path}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("marl_offline_envs.spread.Spread.step", lambda *_: 1 / 0)
        mo.train(**settings)
    assert mo.load_policy(tmp_path).origin["step"] == 10
    result = mo.train(**settings).result
    assert (result["resumed_from"], result["evaluation"]["step"]) == (10, 10)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_sigterm_saves_the_work_done(data, tmp_path, monkeypatch, request, number):
    before = signal.signal(number, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(number, before))
    calls, losses = iter(range(999)), BC.losses

    def interrupting(algorithm, batch):
        if next(calls) == 2:
            signal.raise_signal(number)
        return losses(algorithm, batch)

    monkeypatch.setattr(BC, "losses", interrupting)
    with pytest.raises(KeyboardInterrupt):
        mo.train(**SMALL, data=data, log_every=4, out=tmp_path)
    resumed = mo.train(**SMALL, data=data, log_every=4, out=tmp_path)
    assert resumed.result["resumed_from"] == 4
    assert same_weights(resumed, mo.train(**SMALL, data=data))


def test_own_rewards_are_refused_where_agents_take_turns(data):
    turns = replace(data, present=np.arange(data.rows)[:, None] % 3 == np.arange(3))
    with pytest.raises(mo.InputError, match="agent_0 is absent after most of its moves"):
        mo.train(data=turns, reward="own", steps=1)
    assert mo.train(data=turns, steps=1).history[-1]["critic_loss"] > 0


def test_bad_data_or_another_environment_is_refused_before_a_folder_is_made(data, tmp_path):
    rewards = data.rewards.copy()
    rewards[28, 1] = np.inf
    with pytest.raises(
        mo.InputError, match="'rewards' holds inf at episode 1, step 2, agent agent_1"
    ):
        mo.train(**SMALL, data=replace(data, rewards=rewards), out=tmp_path / "run")
    with pytest.raises(mo.InputError, match="has 3 agents, but the environment has 4"):
        mo.train(**SMALL, data=data, env="spread", env_args={"N": 4}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_that_cannot_start_leaves_its_folder_free(data, tmp_path):
    with pytest.raises(mo.InputError, match="ratio"):
        mo.train(**SMALL | {"algo": "bail"}, selection="ratio", data=data, out=tmp_path)
    assert mo.train(**SMALL, data=data, out=tmp_path).result["resumed_from"] == 0


def test_training_ignores_the_scale_and_offset_of_inputs_and_rewards(data):
    rewards = (data.rewards * 300 + 50) * data.is_step[:, None]
    scaled = replace(data, rewards=rewards, observations=data.observations * 20 - 7)
    runs = [mo.train(**SMALL | {"algo": "icq"}, data=d) for d in (data, scaled)]
    assert runs[1].history[-1] == pytest.approx(runs[0].history[-1], rel=1e-3)
    assert runs[1].result["data_return"] == pytest.approx(
        data.mean_return * 300 + 50 * 25, rel=1e-4
    )


@pytest.mark.filterwarnings("ignore::marl_offline.errors.DataWarning")
@pytest.mark.parametrize("env", [None, "spread"])
def test_a_run_is_evaluated_again_as_it_was_set_up(data, env):
    place = {"env": "spread", "env_args": {"local_ratio": 0.1}, "max_episode_steps": 5}
    run = mo.train(**SMALL, **place, data=data, eval_episodes=4)
    again = mo.evaluate(run.policy, env, episodes=4)
    assert again["mean_return"] == run.result["evaluation"]["mean_return"]


def pushes(**space):
    seen = np.random.default_rng(0).normal(size=(60, 2))
    return mo.from_arrays(seen, np.full((60, 1), 0.5), np.ones(60), time_limit=10, **space)


@pytest.mark.parametrize(
    "change", [{"action_space": {"low": 0, "high": 8}}, {"agents": ["pump"]}, {"missing": [-9]}]
)
def test_the_same_arrays_with_another_meaning_are_other_data(change, tmp_path):
    meaning = {"action_space": {"low": -1, "high": 1}}
    mo.train(algo="bc", data=pushes(**meaning), steps=2, out=tmp_path)
    saved = (tmp_path / "policy.safetensors").read_bytes()
    with pytest.raises(mo.InputError, match="spaces, names or missing values differ"):
        mo.train(algo="bc", data=pushes(**meaning | change), steps=2, out=tmp_path)
    assert (tmp_path / "policy.safetensors").read_bytes() == saved


def test_a_finished_policy_is_not_written_again_even_if_scaling_would_now_differ(
    tmp_path, monkeypatch
):
    settings = {"algo": "bc", "data": pushes(action_space={"low": -1, "high": 1}), "steps": 2}
    first, file = mo.train(**settings, out=tmp_path), tmp_path / "policy.safetensors"
    written = file.stat().st_mtime_ns
    monkeypatch.setattr("marl_offline.data.robust.FENCE", 0.5)
    mo.train(**settings, out=tmp_path)
    assert file.stat().st_mtime_ns == written
    file.unlink()
    restored = mo.train(**settings, out=tmp_path).policy
    torch.testing.assert_close(restored.state_dict(), first.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("algo", ["bail", "awr", "coil"])
def test_a_loop_of_ones_own_goes_through_the_phases_as_train_does(algo):
    data, learners = awkward("discrete"), []
    for _ in range(2):
        torch.manual_seed(0)
        learners.append(mo.Learner.create(algo, data, steps=60, hidden=[8]))
    torch.manual_seed(1)
    Loop(learners[0], "eager").run_until(60)
    torch.manual_seed(1)
    for _ in range(60):
        learners[1].enter()  # so that its random draws come before the batch's, as in the loop
        learners[1].update(learners[1].sampler.draw())
    torch.testing.assert_close(learners[1].state(), learners[0].state())
    with pytest.raises(mo.InputError, match="would train nothing"):
        learners[1].update(learners[1].sampler.draw())


def test_an_update_of_a_named_phase_prepares_it():
    learner = mo.Learner.create("bail", awkward("discrete"), hidden=[8])
    assert learner.update(learner.sampler.draw(), phase=-1)["actor_loss"] > 0
