"""Figures from environments into datasets, scores and a run's metrics."""

import json

import numpy as np
import pytest
from marl_offline_envs.inventory import Inventory
from pettingzoo.utils import parallel_to_aec
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_tasks import Coins, Scheduled

import marl_offline as mo


class Metered(Scheduled):
    """Three steps, at which `a` costs the time and `b` ten times that."""

    metadata, render_mode = {}, None

    def __init__(self):
        super().__init__(dict.fromkeys("ab", (0, 3, "truncated")))

    def reset(self, seed=None, options=None):
        return super().reset()[0], {agent: {} for agent in "ab"}

    def step(self, actions):
        *rest, _ = super().step(actions)
        common = {"queue": -self.t, "won": self.t == 3, "mood": "calm"}
        infos = {
            agent: common | {"cost": scale * self.t, "figures": {"wear": scale}}
            for agent, scale in (("a", 1), ("b", 10))
        }
        return *rest, infos


@pytest.mark.parametrize("env", [Metered, lambda: parallel_to_aec(Metered())])
def test_infos_are_counted_once_for_the_agent_that_has_them(env):
    data = mo.collect(env, episodes=2, env_figures={"queue": "max"})
    expected = {"win_rate": 1, "figures": {"cost": 33, "queue": -1, "wear": 16.5}}
    assert data.figure_summary() == expected
    assert data[1].figures["cost"].sum(0).tolist() == [6, 60]


def test_a_team_has_its_own_agents_figures(fit):
    options = {"team": "b", "others": "random"}
    data = mo.collect(Metered, episodes=2, **options)
    assert data[0].figures["cost"].tolist() == [[10], [20], [30]]
    scores = mo.evaluate(fit(data).policy, Metered, episodes=2, **options)
    assert (scores["win_rate"], scores["figures"]) == (1, {"cost": 60, "wear": 30})


def test_a_named_figure_must_be_there_and_be_a_number():
    with pytest.warns(mo.DataWarning, match="'delay', which the environment never reported"):
        mo.collect(Metered, episodes=1, env_figures="queue,delay")
    with pytest.raises(mo.InputError, match="'mood' should be a number, not 'calm'"):
        mo.collect(Metered, episodes=1, env_figures="mood")


@pytest.mark.parametrize("env", [Coins, "navigation", "pettingzoo:marl_offline_envs.navigation"])
def test_wins_are_the_episodes_that_were_paid(env, tmp_path):
    mo.collect(env, episodes=24, out=tmp_path / "data")
    data = mo.load_dataset(tmp_path / "data")
    assert data.episode_figures["won"].tolist() == data.returns.tolist()
    assert 0 < data.mean_return < 1


def charging(cost):
    """The inventory task, with `cost(rewards)` for its cost."""

    class Charging(Inventory):
        def step(self, actions):
            frame = super().step(actions)
            return frame | {"figures": {"cost": cost(frame["rewards"])}}

    return Charging


@pytest.mark.parametrize("cost", [np.abs, lambda rewards: rewards[:, 1]])
def test_a_batched_tasks_cost_is_stored_at_every_step(cost):
    data = mo.collect(charging(cost), episodes=3)
    assert (data.figures["cost"] == cost(data.rewards).reshape(data.rows, -1)).all()
    assert data.figures["cost"].any()


def test_a_batched_tasks_figure_needs_a_value_for_each_copy():
    with pytest.raises(mo.InputError, match=r"'cost' has shape \(\)"):
        mo.collect(charging(np.sum), episodes=3)


def test_curves_and_tensorboard_have_the_figures(fit, tmp_path):
    run = fit(mo.collect(Metered, episodes=2), env=Metered, eval_every=1, out=tmp_path / "run")
    curve = [(row["step"], row["figures/cost"]) for row in run.history if "win_rate" in row]
    assert curve == [(1, 33), (2, 33)]
    board = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload()
    assert [(event.step, event.value) for event in board.Scalars("figures/cost")] == curve
    assert [event.value for event in board.Scalars("win_rate")] == [1, 1]


def test_evaluate_gives_each_episode(fit, tmp_path, cli):
    fit(mo.collect("navigation", episodes=4), out=tmp_path / "run")
    words = ("evaluate", tmp_path / "run", "episodes=30", "acting=sample", "per_episode=true")
    scores = json.loads(cli(*words, "--json")[1])
    episodes = scores["per_episode"]
    assert {(one["return"], one["ending"], one["figures"]["won"]) for one in episodes} == {
        (1, "terminal", 1),
        (0, "timeout", 0),
    }
    assert scores["win_rate"] == pytest.approx(np.mean([one["return"] for one in episodes]))
    assert cli(*words)[1].count(", won ") == len(episodes) == 30
