"""Collection, training and evaluation in the environments that people use."""

import numpy as np
import pytest

import marl_offline as mo
from marl_offline.data.dataset import Ending

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

FORAGING = "gymnasium:lbforaging:Foraging-5x5-2p-1f-v3"
KNIGHTS = "pettingzoo:pettingzoo.butterfly.knights_archers_zombies_v11"
TAG = "pettingzoo:mpe2.simple_tag_v4"
TICTACTOE = "pettingzoo:pettingzoo.classic.tictactoe_v3"
SHORT = {"max_cycles": 4}
# Name: arguments, observation widths, state width
TASKS = {
    "pettingzoo:mpe2.simple_spread_v4": (SHORT | {"continuous_actions": True}, [18] * 3, 54),
    "pettingzoo:mpe2.simple_speaker_listener_v4": (SHORT, [3, 11], 14),
    TAG: (SHORT, [16, 16, 16, 14], 62),
    KNIGHTS: (SHORT, [135] * 4, 104),
    "pettingzoo:pettingzoo.sisl.pursuit_v6": (SHORT | {"n_pursuers": 2}, [147] * 2, 768),
    TICTACTOE: ({}, [18, 18], None),
    "pettingzoo:gymnasium_robotics.mamujoco_v1": (
        {"scenario": "Hopper", "agent_conf": "3x1"},
        [8, 9, 8],
        11,
    ),
    "gymnasium:Hopper-v5": ({}, [11], None),
    FORAGING: ({}, [9, 9], None),
}


@pytest.fixture(autouse=True)
def packages(tmp_path, monkeypatch):
    for name in ("mpe2", "pygame", "gymnasium_robotics", "lbforaging"):
        pytest.importorskip(name)
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its log to the working directory


@pytest.mark.parametrize("env", TASKS)
def test_collect_train_and_evaluate(env, fit):
    arguments, widths, state_width = TASKS[env]
    options = {"env": env, "env_args": arguments, "env_workers": 1}
    data = mo.collect(episodes=2, **options)
    assert [agent.observation.width for agent in data.team.agents] == widths
    assert (None if data.state is None else data.state.shape[1]) == state_width
    assert data.origin["env_version"] and data.check() == []
    assert mo.collect(episodes=2, **options).fingerprint == data.fingerprint
    for algo in ("bc", "icq"):
        result = fit(data, algo, **options).result["evaluation"]
        assert np.isfinite(result["mean_return"]) and result["capped"] == 0


def test_knights_leave_and_the_team_plays_on():
    arguments = {"line_death": True, "max_cycles": 30}
    data = mo.collect(KNIGHTS, episodes=4, env_args=arguments, env_workers=1)
    acted = data.acted()
    left = acted[:-1] & ~acted[1:] & data.is_step[1:, None]
    assert left.any()
    assert data.terminals[:-1][left].all()
    assert not data.terminals[:-1][acted[1:]].any()


def test_turns_alternate_and_the_loser_is_told():
    data = mo.collect(TICTACTOE, episodes=30)
    for first, length, returns in zip(
        data.first_rows, data.lengths, data.agent_returns, strict=True
    ):
        rows = slice(first, first + length)
        assert (data.present[rows] == np.eye(2)[np.arange(length) % 2]).all()
        assert data.legal[rows].sum((1, 2)).tolist() == list(range(9, 9 - length, -1))
        winner = [1, -1] if length % 2 else [-1, 1]
        assert returns.tolist() == winner or (length == 9 and not returns.any())
    assert (data.endings == Ending.TERMINAL).all()


def test_one_player_learns_to_beat_a_random_one(fit):
    side = {"env": TICTACTOE, "team": "player_2", "others": "random"}
    data = mo.collect(episodes=300, **side)
    assert data.present[data.is_step].all() and data.lengths.max() == 4
    assert data.mean_return == pytest.approx(-0.3, abs=0.15)
    wins = data.take(data.returns > 0)
    run = fit(wins, steps=150, batch_size=64, learning_rate=3e-3, eval_episodes=100, **side)
    assert run.result["evaluation"]["mean_return"] > data.mean_return + 0.2


def test_predators_train_against_a_trained_prey(fit, tmp_path):
    task = {"env": TAG, "env_args": SHORT}
    everyone = mo.collect(episodes=2, **task)
    prey = fit(everyone, team="agent_0", out=tmp_path / "prey")
    assert prey.policy.team.names == ["agent_0"] and prey.policy.team.observation_width == 14
    side = task | {"team": "adversary", "others": prey.path}
    data = mo.collect(episodes=2, **side)
    assert data.team.names == data.origin["team"] == [f"adversary_{i}" for i in range(3)]
    assert data.fingerprint != mo.collect(episodes=2, **side | {"others": "random"}).fingerprint
    run = fit(data, **side)
    assert run.result["evaluation"] == mo.evaluate(run.policy, episodes=2, **side) | {"step": 2}
    assert list(run.result["evaluation"]["agent_returns"]) == data.team.names


def test_hopper_has_a_d4rl_score(fit):
    run = fit(mo.collect("gymnasium:Hopper-v5", episodes=1), env="gymnasium:Hopper-v5")
    result = run.result["evaluation"]
    assert result["normalised_score"] == pytest.approx(
        (result["mean_return"] + 20.272305) / 32.5457
    )
    assert result["reference_returns"]["source"] == "D4RL hopper"


def test_d4rls_ant_has_contact_forces_of_zero(fit):
    forces = {"use_contact_forces": True}
    task = {"env": "gymnasium:Ant-v4", "max_episode_steps": 20, "env_workers": 1}
    with pytest.warns(mo.DataWarning):
        data = mo.collect(**task, env_args=forces | {"contact_force_range": [0, 0]}, episodes=1)
    assert data.observations.shape[-1] == 111 and not data.observations[..., 27:].any()
    for plain in ("gymnasium:Ant-v4", "gymnasium:Ant-v5"):
        with pytest.raises(mo.InputError, match=r"Ant-v4 env_args\.use_contact_forces=true"):
            fit(data, env=plain)
    with pytest.warns(mo.DataWarning) as told:
        logged = data.changed(origin={"file": "ant-medium-v2.hdf5"})
        fit(logged, **task, env_args=forces, eval_episodes=1)
    assert any("contact_force_range=[0,0]" in str(warning.message) for warning in told)


@pytest.mark.filterwarnings("ignore::marl_offline.DataWarning")
def test_d4rl_file_without_bounds_evaluates(samples, fit):
    policy = fit(samples / "generated/d4rl/hopper_full.hdf5").policy
    assert mo.evaluate(policy, "gymnasium:Hopper-v5", episodes=1)["mean_length"] > 1


def test_foraging_limit_is_a_time_out_and_starts_follow_the_seed_alone():
    data = mo.collect(FORAGING, episodes=24, env_copies=2)
    eaten = data.returns > 0
    assert eaten.any() and not eaten.all()
    assert (data.endings == np.where(eaten, Ending.TERMINAL, Ending.TIMEOUT)).all()
    assert data.legal is not None and (data.lengths[~eaten] == 50).all()
    fresh = mo.collect(FORAGING, episodes=24)
    assert (fresh.observations[fresh.first_rows] == data.observations[data.first_rows]).all()


def test_policy_acts_on_raw_turn_based_observations(fit):
    from pettingzoo.classic import tictactoe_v3

    policy, env, memory = fit(mo.collect(TICTACTOE, episodes=3)).policy, tictactoe_v3.env(), None
    env.reset()
    while not any(env.terminations.values()):
        seen = env.observe(env.agent_selection)
        actions, memory = policy.act({env.agent_selection: seen}, memory)
        (action,) = actions.values()
        assert seen["action_mask"][action]
        env.step(action)


def test_spread_policy_scores_alike_in_mpe2(spread_run):
    options = {"episodes": 3, "env_copies": 1}
    ours = mo.evaluate(spread_run.policy, "spread", **options)
    theirs = mo.evaluate(spread_run.policy, "pettingzoo:mpe2.simple_spread_v4", **options)
    assert ours["agent_returns"] == pytest.approx(theirs["agent_returns"], abs=1e-4)


def test_gif_of_a_pettingzoo_task(spread_run, tmp_path):
    image = pytest.importorskip("PIL.Image")
    task = {"env": "pettingzoo:mpe2.simple_spread_v4", "env_args": SHORT}
    mo.evaluate(spread_run.policy, episodes=1, gif=tmp_path / "a.gif", **task)
    with image.open(tmp_path / "a.gif") as gif:
        assert gif.size == (400, 400) and gif.n_frames > 1
