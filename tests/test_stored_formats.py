"""Files that a release wrote must open in every later one. Never regenerate these fixtures."""

import json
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


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    header, tensors = read_tensors(next(FIXTURES.glob("policies_v1/*.safetensors")), "policy", 1)
    write_tensors(tmp_path / "later", "policy", 2, header, tensors)
    with pytest.raises(mo.InputError, match=r"policy format 2.*Upgrade"):
        mo.load_policy(tmp_path / "later")
