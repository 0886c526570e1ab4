"""Padding, illegal logged actions, the team's reward, and agents that must learn to differ."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import NEVER_LEGAL, at_row, awkward, game, learner_for, trained, whole

import marl_offline as mo
from marl_offline.data.team import Team


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("icq", {"coordinate": False, "relative_temperature": False}),
        ("icq", {"normaliser": "batch", "relative_temperature": False}),
        ("awac", {"weighting": "batch_softmax"}),
        *((algo, {}) for algo in ("a2c", "bc", "cfcql", "omiga", "td3_bc")),
    ],
)
def test_windows_of_padding_change_no_loss_or_statistic(algo, options):
    data = awkward("discrete")
    algorithm = learner_for(algo, data, window=1, **options).algorithm
    steps = torch.from_numpy(np.flatnonzero(data.is_step))
    for update in algorithm.phases()[-1].updates:
        plain = update.losses(algorithm.sampler.starting_at(steps))
        torch.testing.assert_close(update.losses(whole(algorithm)), plain)


def test_an_illegal_logged_action_is_legal_at_its_own_step_only():
    data = awkward("discrete")
    row, actions = np.flatnonzero(data.acted()[:, 0])[0], data.actions.copy()
    actions[row, 0] = NEVER_LEGAL
    bc = learner_for("bc", replace(data, actions=actions)).algorithm
    steps = whole(bc).now
    assert (steps.legal[..., NEVER_LEGAL] * steps.acted).nonzero().tolist() == [[row, 0, 0]]
    assert bc.actor(steps).log_prob(steps.actions)[row, 0, 0] > -10


def test_the_teams_reward_is_the_mean_in_data_training_and_scores():
    crowded = {"env_args": {"N": 5, "local_ratio": 1}, "episodes": 8}
    data = mo.collect("spread", **crowded)
    assert np.ptp(data.agent_returns.mean(0)) > 0
    assert data.mean_return == pytest.approx(data.agent_returns.mean())
    learner = learner_for("iql", data)
    batch = whole(learner.algorithm)
    learned = (batch.reward * batch.valid).sum((0, 1)) / data.episodes
    assert learned.tolist() == pytest.approx([data.mean_return] * 5)
    result = mo.evaluate(learner.policy(), "spread", **crowded)
    by_agent = list(result["agent_returns"].values())
    assert np.ptp(by_agent) > 0 and result["mean_return"] == pytest.approx(np.mean(by_agent))


@pytest.mark.parametrize("sharing", ["shared", "grouped", "independent"])
@pytest.mark.parametrize("algo", ["icq", "iql", "qmix_bcq"])
@pytest.mark.long
def test_agents_that_see_the_same_learn_their_own_best_actions(algo, sharing):
    data = game(itertools.product(range(3), repeat=3), lambda joint: sum(joint == [0, 1, 2]), 3)
    names = zip(data.team.agents, ["red_0", "red_1", "blue_0"], strict=True)
    team = Team(agents=tuple(agent.model_copy(update={"name": name}) for agent, name in names))
    algorithm = trained(algo, data.changed(team=team), sharing=sharing, steps=120, batch_size=64)
    assert algorithm.deployed().act(at_row(algorithm), torch.empty(0)).tolist() == [[[0, 1, 2]]]


@pytest.mark.parametrize("kind", ["discrete", "continuous"])
@pytest.mark.parametrize("normaliser", ["behaviour", "batch"])
def test_icq_weights_become_uniform_as_the_temperature_rises(normaliser, kind):
    def effective_share(temperature):
        icq = learner_for("icq", awkward(kind), normaliser=normaliser, temperature=temperature)
        return icq.update(whole(icq.algorithm))["effective_share"].item()

    assert 0 < effective_share(1e-6) < 0.7
    assert effective_share(1e6) == pytest.approx(1, abs=1e-4)
