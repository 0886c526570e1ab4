"""Files that a release wrote must open in every later one. Never regenerate these fixtures."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import marl_offline as mo
from marl_offline.tensorfile import read_tensors, write_tensors

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("policies_v1/*.safetensors")), ids=lambda p: p.stem
)
def test_a_version_1_policy_gives_its_recorded_actions(path):
    policy, memory = mo.load_policy(path), None
    for step in json.loads(path.with_suffix(".json").read_text()):
        actions, memory = policy.act(step["observations"], memory)
        for name, expected in step["actions"].items():
            np.testing.assert_allclose(actions[name], expected, atol=1e-3)


def test_a_version_1_checkpoint_resumes(tmp_path):
    run = shutil.copytree(FIXTURES / "run_v1", tmp_path / "run")
    resumed = mo.train(run / "config.yaml", data=FIXTURES / "dataset_v1", steps=6, out=run)
    assert (resumed.result["resumed_from"], [row["step"] for row in resumed.history]) == (3, [3, 6])


def test_a_version_1_online_run_continues_from_its_experience(tmp_path):
    run = shutil.copytree(FIXTURES / "online_v1", tmp_path / "run")
    result = mo.train_online(run / "config.yaml", steps=31, out=run).result
    assert (result["resumed_from"], result["env_episodes"], result["env_steps"]) == (30, 14, 61)
    snapshots = map(mo.load_policy, sorted(run.glob("snapshots/*")))
    assert [policy.origin["step"] for policy in snapshots] == [10, 20, 30, 31]


@pytest.mark.filterwarnings("ignore::marl_offline.errors.DataWarning")
def test_a_version_1_online_run_gives_tiers_and_is_fine_tuned():
    run, task = FIXTURES / "online_v1", {"env": "bridge", "env_args": {"max_cycles": 6}}
    replay = mo.collect(**task, behaviour=run, tier="medium-replay")
    assert (replay.episodes, replay.steps) == (10, 37)
    assert replay.fingerprint.startswith("c0260c44c8af0fc6")
    expert = mo.collect(**task, behaviour=run, tier="expert", episodes=2)
    assert expert.origin["snapshots"] == [{"step": 10, "played": 10, "mean_return": -0.6}]
    tuned = mo.finetune(run, **task, steps=1, opening_steps=1, eval_episodes=2, buffer_rows=99)
    assert tuned.result["start_return"] == pytest.approx(-0.6)


def test_a_version_1_sweep_is_reported_and_continued(tmp_path):
    folder = shutil.copytree(FIXTURES / "sweep_v1", tmp_path / "sweep")
    done, stopped = mo.report(folder, figures=False)["runs"]
    assert (done["status"], stopped["status"]) == ("done", "unfinished")
    found = [done[key] for key in ("return", "score", "discounted_return")]
    assert found == pytest.approx([-0.6, 35, -0.4686], abs=1e-4)

    summary = mo.sweep(FIXTURES / "sweep_v1.yaml", out=str(folder), workers=1)
    assert (summary["ran"], summary["done"]) == (1, 2)
    result = json.loads((folder / stopped["folder"] / "run/result.json").read_text())
    assert (result["resumed_from"], result["steps"]) == (2, 4)


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    header, tensors = read_tensors(next(FIXTURES.glob("policies_v1/*.safetensors")), "policy", 1)
    write_tensors(tmp_path / "later", "policy", 3, header, tensors)
    with pytest.raises(mo.InputError, match=r"policy format 3.*Upgrade"):
        mo.load_policy(tmp_path / "later")


@pytest.mark.parametrize(
    "newer", [{"robust": True}, {"acting": "sample"}, {"optimiser_epsilon": 0.1}]
)
def test_a_version_1_run_refuses_another_value_of_a_setting_that_it_predates(newer, tmp_path):
    run = shutil.copytree(FIXTURES / "run_v1", tmp_path / "run")
    with pytest.raises(mo.InputError, match=f"{min(newer)} was"):
        mo.train(run / "config.yaml", data=FIXTURES / "dataset_v1", out=run, **newer)


def test_a_version_1_run_keeps_its_scaling_and_acting_however_often_it_goes_on(tmp_path):
    run = shutil.copytree(FIXTURES / "run_v1", tmp_path / "run")
    command = shutil.copy(run / "config.yaml", tmp_path)
    for steps in (4, 5):
        policy = mo.train(command, data=FIXTURES / "dataset_v1", steps=steps, out=run).policy
        assert (policy.acting, policy.scaling.robust) == ("greedy", False)


def test_a_version_2_policy_gives_its_recorded_actions():
    path, memory = FIXTURES / "run_v2", None
    policy = mo.load_policy(path / "policy.safetensors")
    for step in json.loads((path.with_suffix(".json")).read_text()):
        actions, memory = policy.act(step["observations"], memory)
        assert actions == step["actions"]


def test_a_version_2_checkpoint_resumes(tmp_path):
    run = shutil.copytree(FIXTURES / "run_v2", tmp_path / "run")
    resumed = mo.train(run / "config.yaml", data=FIXTURES / "dataset_v2", steps=6, out=run)
    assert (resumed.result["resumed_from"], resumed.policy.acting) == (3, "break_loops")


def write_project(folder, high=1):
    folder.mkdir(exist_ok=True)
    rows = "".join(f"{step // 4},{step % 4},0.{step},0.5,1\n" for step in range(12))
    (folder / "log.csv").write_text("episode,step,observations,actions,rewards\n" + rows)
    (folder / "map.yaml").write_text(f"action_space: {{low: 0, high: {high}}}")
    return {"data": folder / "log.csv", "mapping": folder / "map.yaml", "out": folder / "run"}


SMALL = {"algo": "bc", "steps": 2, "hidden": [4], "time_limit": 4}
BOUNDS = {"action_space": {"low": 0, "high": 1}}


def test_a_moved_project_continues_its_run_unless_the_mapping_means_something_else(tmp_path):
    mo.train(**SMALL, **write_project(tmp_path / "old"))
    moved = (tmp_path / "old").rename(tmp_path / "new")
    assert mo.train(**SMALL, **write_project(moved)).result["resumed_from"] == 2
    with pytest.raises(mo.InputError, match="spaces, names or missing values differ"):
        mo.train(**SMALL, **write_project(moved, high=8))


def as_version_1_without_policy(run):
    header, tensors = read_tensors(run / "checkpoint.safetensors", "checkpoint", 2)
    del header["identity"], header["began_in"]
    write_tensors(run / "checkpoint.safetensors", "checkpoint", 1, header, tensors)
    (run / "policy.safetensors").unlink()


def test_a_version_1_run_without_its_policy_is_judged_by_its_recorded_mapping(tmp_path):
    def train(high):
        mapping = {"action_space": {"low": 0, "high": high}}
        return mo.train(**SMALL, **write_project(tmp_path) | {"mapping": mapping})

    as_version_1_without_policy(train(1).path)
    with pytest.raises(mo.InputError, match="mapping was"):
        train(8)
    assert train(1).policy.team.agents[0].action.high == (1,)


def test_a_version_1_run_that_recorded_no_spaces_says_so(tmp_path):
    project = write_project(tmp_path)
    as_version_1_without_policy(mo.train(**SMALL, **project).path)
    with pytest.warns(mo.DataWarning, match="records its spaces nowhere else"):
        assert mo.train(**SMALL, **project).policy.team.agents[0].action.high == (1,)


def test_a_version_1_run_that_recorded_no_spaces_refuses_an_edited_mapping(tmp_path):
    run = mo.train(**SMALL, **write_project(tmp_path)).path
    as_version_1_without_policy(run)
    os.utime(run / "checkpoint.safetensors", (0, 0))
    project = write_project(tmp_path, high=8)
    with pytest.raises(mo.InputError, match="was written after the run"):
        mo.train(**SMALL, **project)
    assert not (run / "policy.safetensors").exists()
    with pytest.warns(mo.DataWarning, match="records its spaces nowhere else"):
        stated = mo.train(**SMALL, **project | {"mapping": BOUNDS})
    assert stated.policy.team.agents[0].action.high == (1,)


@pytest.mark.parametrize("first_release", [False, True])
def test_a_mapping_may_move_from_the_settings_to_a_file(first_release, tmp_path):
    run = mo.train(**SMALL, **write_project(tmp_path) | {"mapping": BOUNDS}).path
    if first_release:
        as_version_1_without_policy(run)
    with pytest.raises(mo.InputError, match="other settings"):
        mo.train(**SMALL, **write_project(tmp_path, high=8))
    assert mo.train(**SMALL, **write_project(tmp_path)).result["resumed_from"] == 2
