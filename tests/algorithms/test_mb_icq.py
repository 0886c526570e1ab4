"""`mb_icq` on tasks whose best return is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import awkward

import marl_offline as mo
from marl_offline.algorithms.parts.model_error import unlearned_endings
from marl_offline.algorithms.team import mb_icq
from marl_offline.cli.common import as_text
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Box, Discrete
from marl_offline.data.team import Team
from marl_offline.networks.dynamics.trust import Trust

LENGTH = 30
TINY = {"algo": "mb_icq", "steps": 20, "hidden": [8], "batch_size": 16}


def heat(warmth, heating, rng):
    """Heating costs 1. A room under 10 degrees costs 20, but the logger never lets it get there."""
    following = warmth + np.where(heating, 1, -0.5) + rng.normal(0, 0.2, warmth.shape)
    return following, -heating - 20.0 * (following < 10)


def room(rng, choose, episodes):
    warmth, rows = rng.uniform(19, 21, (episodes, 1)), []
    for _ in range(LENGTH + 1):
        heating = choose(warmth)
        following, reward = heat(warmth, heating, rng)
        rows.append((warmth, heating, reward))
        warmth = following
    return (np.stack(column, 1) for column in zip(*rows, strict=True))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.long
def test_a_policy_does_not_save_by_leaving_what_the_logs_show(seed):
    rng = np.random.default_rng(seed)
    seen, actions, rewards = room(rng, lambda w: 1 * (w < rng.normal(20, 1, w.shape)), 300)
    data = build_dataset(
        Team.unnamed([(Box(shape=(1,)), Discrete(n=2))]),
        lengths=np.full(300, LENGTH),
        endings=np.full(300, Ending.TIMEOUT),
        observations=seen.reshape(-1, 1, 1),
        actions=actions.reshape(-1, 1, 1),
        rewards=rewards.reshape(-1, 1),
    )
    policy = mo.train(algo="mb_icq", data=data, steps=2000, seed=seed).policy

    def choose(warmth):
        present = np.ones(warmth.shape, bool)
        inputs = (warmth[..., None].astype("f"), present[..., None].repeat(2, -1), present)
        return policy.act_on_arrays(*inputs, None, rng)[0][..., 0]

    warmth, _, earned = room(rng, choose, 300)
    assert warmth.min() > seen.min() - 2
    assert earned.mean() > rewards.mean()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("task", "behaviour", "best"), [("xor", "ab_ba", 1), ("bridge", "medium", 1.4)]
)
@pytest.mark.long
def test_a_team_stays_coordinated(task, behaviour, best, seed):
    data = mo.collect(task, behaviour, episodes=300)
    run = mo.train(algo="mb_icq", data=data, env=task, steps=1500, seed=seed)
    assert run.result["evaluation"]["mean_return"] == pytest.approx(best)


def test_a_run_reports_its_model_and_can_be_fine_tuned(tmp_path):
    task = {"env": "inventory", "env_args": {"max_cycles": 10}}
    data = mo.collect(behaviour="logger", episodes=20, **task)
    data.save(tmp_path / "data")
    run = mo.train(data=tmp_path / "data", out=tmp_path / "run", eval_episodes=2, **TINY, **task)
    model = json.loads((run.path / "result.json").read_text())["model"]
    assert model == run.result["model"]
    assert {"reward", "cost"} <= {column["name"] for column in model["columns"]}
    assert "\n    name reward; agents ST-north, " in as_text(run.result)

    tuned = mo.finetune(run, "inventory", steps=2, opening_steps=10, eval_episodes=2)
    assert tuned.result["start_return"] == run.result["evaluation"]["mean_return"]
    assert "model" not in tuned.result


@pytest.mark.parametrize(
    ("ended", "timed_out", "anchoring"), [(0, 20, 0), (10, 10, 4.5), (2, 198, 0.098), (150, 0, 0)]
)
def test_few_endings_hold_the_policy_still_as_far_as_they_matter(ended, timed_out, anchoring):
    data = awkward("discrete", episodes=ended + timed_out)
    endings = np.repeat([Ending.TERMINAL, Ending.TIMEOUT], [ended, timed_out])
    assert unlearned_endings(replace(data, endings=endings)) == pytest.approx(anchoring)


@pytest.mark.parametrize(("distrust", "anchoring"), [(0.05, 0), (0.15, 5), (0.5, 10)])
def test_a_model_that_loses_the_first_policy_holds_it_still(distrust, anchoring, monkeypatch):
    monkeypatch.setattr(mb_icq, "lasting_error", lambda *_: torch.zeros(()))
    monkeypatch.setattr(Trust, "distrust", lambda _, by_agent, *__: 0 * by_agent[:, 0] + distrust)
    data = mo.collect("inventory", "logger", episodes=20, env_args={"max_cycles": 10})
    model = mo.train(data=data, anchoring=0, **TINY).result["model"]
    assert model["anchoring"] == pytest.approx(anchoring, abs=1e-3)
