import json

import numpy as np
import pytest
import torch

import marl_offline as mo
from marl_offline.data.dataset import Ending
from marl_offline.rollout.environments.opening import open_environment
from marl_offline.rollout.episodes import start_seeds

vmas = pytest.importorskip("vmas")
COUNTDOWN = {"env": "vmas:vmas_scenarios.Countdown", "env_args": {"max_steps": 3}}
DISCRETE = {"continuous_actions": False}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("balance", {"n_agents": 2}),
        ("wheel", DISCRETE),
        ("simple_speaker_listener", {}),
        ("simple_reference", DISCRETE | {"multidiscrete_actions": True}),
    ],
)
def test_a_log_replays_in_the_package(name, arguments, fit):
    task = {"env": f"vmas:{name}", "env_args": arguments | {"max_steps": 4}}
    data, env = mo.collect(**task, episodes=3), vmas.make_env(name, 3, **task["env_args"])
    assert data.team.names == [agent.name for agent in env.agents]
    assert data.origin["env_version"] == vmas.__version__ and (data.lengths == 4).all()
    seen = env.reset(seed=start_seeds([0], 1)[0])
    for rows in data.first_rows + np.arange(4)[:, None]:
        for agent, own in enumerate(seen):
            assert (data.observations[rows, agent, : own.shape[1]] == own.numpy()).all()
        widths = enumerate(map(env.get_agent_action_size, env.agents))
        seen, rewards, *_ = env.step([data.actions[rows, agent, :width] for agent, width in widths])
        assert (data.rewards[rows] == np.column_stack(rewards)).all()
    assert fit(data, "icq", **task).result["evaluation"]["mean_length"] == 4


def test_copies_end_on_their_own_and_report_figures():
    data = mo.collect(**COUNTDOWN, episodes=30, env_copies=20, env_figures="fuel")
    needed = data.observations[data.first_rows, 0, 0]
    assert set(needed) == {1, 2, 3, 4, 5} and (data.lengths == needed.clip(max=3)).all()
    assert (data.endings == np.where(needed <= 3, Ending.TERMINAL, Ending.TIMEOUT)).all()
    assert (data.returns == data.lengths).all()
    assert (data.figures["won"][data.final_rows - 1, 0] == (needed <= 3)).all()
    assert (data.figures["fuel"][data.is_step] == [2, 4]).all() and len(data.figures) == 2
    with pytest.raises(mo.InputError, match="'position' is not one number"):
        mo.collect(**COUNTDOWN, episodes=2, env_figures="position")


@pytest.mark.parametrize(("name", "limit"), [("simple", 100), ("football", 500)])
def test_scenarios_get_a_step_limit(name, limit):
    with open_environment(f"vmas:{name}", {}) as environment:
        assert environment.unwrapped.max_steps == limit


def test_only_the_seed_decides(monkeypatch):
    first = mo.collect(**COUNTDOWN, episodes=4)
    vmas.make_env("simple", 1, seed=5)
    monkeypatch.delattr(torch, "manual_seed")  # which would reach every GPU
    before = torch.get_rng_state()

    def meddle(observations):
        mo.collect(**COUNTDOWN, episodes=1, seed=7)
        return {name: [0, 0] for name in observations}

    again = mo.collect(**COUNTDOWN, behaviour=meddle, episodes=4)
    assert (again.observations == first.observations).all()
    assert mo.collect(**COUNTDOWN, episodes=4, seed=1).fingerprint != first.fingerprint
    assert torch.equal(torch.get_rng_state(), before)


def test_one_team_among_others():
    side = {"team": "adversary", "others": "random", "env_args": {"max_steps": 2}}
    data = mo.collect("vmas:simple_tag", episodes=2, **side)
    assert data.team.names == [f"adversary_{i}" for i in range(3)] and data.steps == 4


def test_the_command_line(cli, tmp_path):
    task = "env=vmas:transport", "env_args.max_steps=3"
    assert cli("collect", *task, "episodes=4", f"out={tmp_path}/data")[0] == 0
    small = "algo=bc", "steps=2", "engine=eager", "eval_episodes=2"
    assert cli("train", *task, *small, f"data={tmp_path}/data", f"out={tmp_path}/run")[0] == 0
    _, out, _ = cli("evaluate", tmp_path / "run", *task, "episodes=5", "--json")
    assert json.loads(out)["mean_length"] == 3


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        ("vmas:balanse", {}, "Did you mean 'balance'"),
        ("vmas:json.JSONDecoder", {}, "BaseScenario"),
        ("vmas:balance", {"agents": 2}, "'agents': 2} passed but not used"),
        ("vmas:balance", {"n_agents": 1}, "assert self.n_agents > 1"),
        ("vmas:balance", {"num_envs": 2}, "Set env_copies"),
        ("vmas:balance", {"seed": 2}, "Set seed"),
        ("vmas:balance", {"device": "cuda"}, "device=cpu"),
        ("vmas:balance", {"max_steps": -1}, "max_steps should be a whole number"),
        (lambda: vmas.make_env("simple", 2), {}, "vmas:NAME"),
    ],
)
def test_mistakes_are_named(env, arguments, message):
    with pytest.raises(mo.InputError, match=message):
        mo.collect(env, episodes=1, env_args=arguments)
