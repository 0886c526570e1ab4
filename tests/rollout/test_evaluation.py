import json
import re
import sys
from copy import deepcopy

import numpy as np
import pytest
from gymnasium import spaces
from marl_offline_envs.spread import AGENT_COLOUR, parallel_env
from toy_tasks import Sampled, line

import marl_offline as mo
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.spaces import Box, Discrete
from marl_offline.data.team import Team
from marl_offline.rollout.environments.opening import open_environment, version_warnings


def anonymous(data, action):
    """The data as a file without names, bounds or unpadded widths would give it."""
    seen = Box(shape=(data.team.observation_width,), inferred=True)
    arrays = {name: array.copy() for name, array in data.arrays().items()}
    return build_dataset(Team.unnamed([(seen, action)] * len(data.team)), **arrays)


def test_a_seed_repeats_and_avoids_the_starts_of_collection(spread_run):
    first, again, other = (mo.evaluate(spread_run.path, episodes=5, seed=s) for s in (0, 0, 1))
    assert first == again and first["mean_return"] != other["mean_return"]
    logged = mo.collect("spread", spread_run.policy, episodes=5, seed=0)
    assert logged.mean_return != pytest.approx(first["mean_return"])


@pytest.mark.parametrize("recurrent", [False, True])
def test_rollouts_act_as_policy_act_does(recurrent, fit):
    policy = fit(mo.collect("spread", episodes=4), recurrent=recurrent).policy
    data = mo.collect("spread", policy, episodes=3, env_copies=2)
    for first in data.first_rows:
        memory = None
        for row in range(first, first + 25):
            seen = dict(zip(data.team.names, data.observations[row], strict=True))
            actions, memory = policy.act(seen, memory)
            assert list(actions.values()) == data.actions[row, :, 0].tolist()


def test_agents_are_matched_by_name(spread_run):
    def backwards():
        env = parallel_env()
        env.possible_agents = env.possible_agents[::-1]
        env._by_agent = lambda values: dict(zip(env.task.possible_agents, values, strict=True))
        step = env.step
        env.step = lambda actions: (env.agents.sort(), step(actions))[1]
        return env

    ours, theirs = (mo.evaluate(spread_run.path, e, episodes=2) for e in (parallel_env, backwards))
    assert ours["agent_returns"] == pytest.approx(theirs["agent_returns"])


def test_the_step_cap_is_reported(spread_run, fit):
    with pytest.warns(mo.DataWarning, match="3 of 3 episodes were cut off at max_episode_steps=4"):
        result = mo.evaluate(spread_run.path, episodes=3, max_episode_steps=4)
    assert (result["capped"], result["mean_length"]) == (3, 4)
    with pytest.warns(mo.DataWarning, match="cut off"):
        run = fit(mo.collect("spread", episodes=2), env="spread", max_episode_steps=4)
    assert run.result["evaluation"]["capped"] == 2


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("env_args.N=4", "data has 3 agents, but the environment has 4"),
        ("env_args.continuous_actions=true", r"actions of agent_0 are Discrete\(5\) in the data"),
        ("env=gymnasium:CartPole-v1", "data has 3 agents, but the environment has 1"),
        ("gif=movie.mp4", "should end in .gif"),
    ],
)
def test_a_mismatch_is_refused_without_a_traceback(word, message, cli, spread_run):
    code, _, error = cli("evaluate", spread_run.path, word)
    assert code == 2 and re.search(message, error)


def test_a_mismatch_is_refused_before_training(fit, tmp_path):
    data = mo.collect(Sampled([line(2)], [line()]), episodes=2)
    with pytest.raises(mo.InputError, match=r"observations of 0 are Box\[2\]"):
        fit(data, env=Sampled([line(3)], [line()]), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("actions", "logged"),
    [
        ([spaces.Box(50, 90, (1,)), spaces.Box(-2, -1, (3,))], Box(shape=(3,), inferred=True)),
        ([spaces.Discrete(2), spaces.Discrete(6)], Discrete(n=6, inferred=True)),
    ],
)
def test_padded_data_without_bounds_evaluates(actions, logged, fit):
    env = Sampled([line(4), line(2)], deepcopy(actions))
    data = anonymous(mo.collect(env, episodes=5), logged)
    assert mo.evaluate(fit(data).policy, env, episodes=4)["mean_length"] == 3
    assert fit(data, env=env).policy.team.agents[0].action.width == (1 if logged.width == 3 else 2)


@pytest.mark.parametrize(
    ("played", "logged", "other"),
    [
        (spaces.Box(0, 9, (1,)), Box(shape=(1,), inferred=True), spaces.Box(0, 1, (1,))),
        (spaces.Discrete(4), Discrete(n=4, inferred=True), spaces.Discrete(3)),
        (spaces.Discrete(4), Discrete(n=4, inferred=True), spaces.Discrete(4, start=1)),
    ],
)
def test_actions_outside_the_environments_are_refused(played, logged, other, fit):
    policy = fit(anonymous(mo.collect(Sampled([line()], [played]), episodes=5), logged)).policy
    with pytest.raises(mo.InputError, match="The actions of 0 are"):
        mo.evaluate(policy, Sampled([line()], [other]))


def test_a_recorded_module_is_never_imported(fit):
    data = mo.collect("spread", episodes=1)
    policy = fit(data.changed(origin={"env": "pettingzoo:this", "env_args": {"N": 3}})).policy
    with pytest.raises(mo.InputError, match="This run recorded: env=pettingzoo:this"):
        mo.evaluate(policy)
    assert "this" not in sys.modules


def test_a_merge_of_different_set_ups_is_not_scored_in_the_default_one(fit):
    parts = [mo.collect("spread", episodes=1, env_args={"max_cycles": n}) for n in (3, 4)]
    data = mo.load_dataset(parts)
    with pytest.raises(mo.InputError, match="different env_args"):
        mo.evaluate(fit(data).policy)
    with open_environment("spread", {"max_cycles": 3}) as environment:
        (warning,) = version_warnings(data.origin, environment)
    assert "collected with env_args {'max_cycles': 4}" in warning


def test_gif_shows_the_agents_and_changes_no_score(cli, spread_run, tmp_path):
    image = pytest.importorskip("PIL.Image")
    path = tmp_path / "spread.gif"
    _, printed, _ = cli("evaluate", spread_run.path, "episodes=2", f"gif={path}", "--json")
    assert json.loads(printed) == mo.evaluate(spread_run.path, episodes=2)
    with image.open(path) as gif:
        assert gif.n_frames > 10
        assert (np.asarray(gif.convert("RGB")) == AGENT_COLOUR).all(-1).sum() > 800
    assert "already exists" in cli("evaluate", spread_run.path, f"gif={path}")[2]
    with pytest.raises(mo.InputError, match="draws no picture"):
        mo.evaluate(spread_run.path, parallel_env, gif=tmp_path / "blank.gif")
