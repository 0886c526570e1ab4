"""A critic's estimate, logged beside the discounted return obtained."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import marl_offline as mo
from marl_offline.algorithms import Algorithm, find_algorithm

SMALL = {"hidden": [16], "batch_size": 32, "eval_episodes": 3, "log_values": True}


class Ring:
    """Two agents walk round three cells, and earn `PAY` whatever they do."""

    PAY = np.array([[10.0, 30.0], [50.0, 70.0], [20.0, 20.0]])
    possible_agents = ("a", "b")

    def __init__(self, length=4, end="truncated", state=False):
        self.length, self.end, self.state = length, end, state

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def _seen(self):
        cells = np.tile(np.eye(3, dtype="f")[self.t % 3], (self.copies, 2, 1))
        return {"observations": cells} | ({"state": cells[:, 0, :2]} if self.state else {})

    def reset(self, seeds):
        self.copies, self.t = len(seeds), 0
        return self._seen()

    def step(self, actions):
        rewards, self.t = np.tile(self.PAY[self.t % 3], (self.copies, 1)), self.t + 1
        ended = np.full(self.copies, self.t == self.length)
        return self._seen() | {"rewards": rewards, self.end: ended}


def exact(length, discount):
    return sum(discount**t * Ring.PAY[t % 3].mean() for t in range(length))


def ring_run(task, **options):
    data = mo.collect(Ring, episodes=20, env_args=task)
    return mo.train(data=data, env=Ring, env_args=task, **SMALL | options)


@pytest.mark.parametrize(
    ("options", "task"),
    [
        ({"algo": "icq"}, {}),
        (
            {"algo": "icq", "discount": 0.5, "recurrent": True, "window": 2, "steps": 150},
            {"state": True},
        ),
        ({"algo": "iql", "reward": "own"}, {"length": 3, "end": "terminated"}),
        ({"algo": "qmix_cql", "penalty": 0, "reward_scale": 0.02, "mixer": "vdn"}, {}),
        ({"algo": "marwil", "centre_rewards": False, "weight_decay": 0}, {}),
    ],
)
@pytest.mark.long
def test_a_fitted_critic_agrees_with_the_return_in_raw_units(options, task):
    options = {"discount": 0.8, "steps": 300, "learning_rate": 0.02} | options
    options |= {} if options["algo"] == "marwil" else {"target_rate": 0.3}
    scores = ring_run(task, **options).result["evaluation"]
    expected = exact(task.get("length", 4), options["discount"])
    assert scores["discounted_return"] == pytest.approx(expected, rel=1e-5)
    assert scores["critic_estimate"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("end", "share"), [("truncated", 1 - 0.8**4), ("terminated", 1)])
def test_an_inflated_critic_shows_by_the_share_of_its_value_that_was_played(
    end, share, monkeypatch
):
    def estimate(level):
        monkeypatch.setattr(find_algorithm("iql"), "team_value", lambda _, s: s.present * level)
        run = ring_run({"end": end}, algo="iql", steps=1, discount=0.8, reward_scale=0.1)
        return run.result["evaluation"]["critic_estimate"]

    assert estimate(3) - estimate(0) == pytest.approx(30 * share, rel=1e-4)


def test_values_reach_every_log_and_change_no_training(tmp_path):
    data = mo.collect("spread", episodes=4, env_args={"continuous_actions": True})
    settings = SMALL | {"algo": "bcq", "data": data, "steps": 4, "eval_every": 2, "env": "spread"}
    settings["env_args"] = {"continuous_actions": True}
    plain = mo.train(**settings | {"log_values": False}, out=tmp_path / "plain")
    run = mo.train(**settings, out=tmp_path / "logged")
    torch.testing.assert_close(run.policy.state_dict(), plain.policy.state_dict(), rtol=0, atol=0)
    assert plain.result["evaluation"].items() < run.result["evaluation"].items()
    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    for name in ("critic_estimate", "discounted_return"):
        logged = [row[name] for row in run.history]
        assert [event.value for event in board.Scalars(name)] == pytest.approx(logged)
        assert (len(logged), logged[-1]) == (2, run.result["evaluation"][name])
    afterwards = mo.train(**settings, out=plain.path)
    assert afterwards.result["evaluation"] == run.result["evaluation"]


def test_a_state_of_joined_observations_is_rebuilt():
    data = mo.collect("pettingzoo:mpe2.simple_spread_v4", episodes=2)
    assert data.state is not None
    scores = mo.train(data=data, env="spread", steps=1, **SMALL).result["evaluation"]
    assert scores["critic_estimate"] < 0


def test_what_is_missing_is_refused_before_training(tmp_path):
    data = mo.collect(Ring, episodes=2, env_args={"state": True})
    settings = SMALL | {"data": data, "env": Ring, "steps": 1, "out": tmp_path}
    with pytest.raises(mo.InputError, match="log_values needs a critic, and bc has none"):
        mo.train(**settings, algo="bc")
    with pytest.raises(mo.InputError, match="needs a critic of rewards"):
        mo.train(**settings, algo="inverse_soft_q")
    with pytest.raises(mo.InputError, match=r"global state of 2 values.*gives none"):
        mo.train(**settings, algo="icq")
    with pytest.raises(mo.InputError, match="log_values need an environment"):
        mo.train(**settings | {"env": None})
    assert "critic_estimate" in mo.train(**settings, algo="iql").history[-1]  # reads no state


class Doubling(nn.Module):
    def __init__(self, agents, state_width):
        super().__init__()
        self.factor = nn.Parameter(torch.tensor(2.0))

    def forward(self, values, state):
        return self.factor * values.sum(1, keepdim=True)


@pytest.mark.parametrize("mixer", ["pooled", Doubling])
def test_the_default_team_value_goes_through_any_configured_mixer(mixer):
    data = mo.collect(Ring, episodes=3)
    learner = mo.Learner.create("qmix_cql", data, mixer=mixer, hidden=[8], batch_size=4)
    algorithm, steps = learner.algorithm, learner.sampler.draw().now
    mixed = algorithm.mixer(steps)(algorithm.critic(steps).logged).mean(0)
    torch.testing.assert_close(Algorithm.team_value(algorithm, steps), mixed)
