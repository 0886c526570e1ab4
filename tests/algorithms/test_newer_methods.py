"""What sets ComaDICE, B3C, FQL, TD3-AWR and Cal-QL apart, against closed forms."""

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from toys import (
    BANDIT,
    LARGE,
    MU,
    REWARDS,
    at_row,
    continuous_bandit,
    episodes_of,
    first,
    fit,
    game,
    learner_for,
    normalised,
    policy_of,
    trained,
    whole,
)

from marl_offline.data.spaces import Discrete
from marl_offline.maths.distributions import choices
from marl_offline.networks.mixers import make_mixer

EXACT = LARGE | {"weight_decay": 0, "optimiser": "adam"}


def soft_chi_squared_policy(alpha):
    def ratios(value):
        y = (REWARDS - value) / alpha
        return np.where(y < 0, np.exp(y), y + 1)

    return MU * ratios(brentq(lambda value: MU @ ratios(value) - 1, -9, 9))


@pytest.mark.parametrize("alpha", [0.5, 3])
def test_comadice_clones_by_the_soft_chi_squared_ratio(alpha):
    found = policy_of(trained("comadice", BANDIT, temperature=alpha, **EXACT))
    assert found == pytest.approx(soft_chi_squared_policy(alpha), abs=0.02)


def test_comadice_weighs_the_start_of_an_episode_like_the_rest():
    """The choice pays a step later, so its divergence counts at two steps."""
    pulls = np.repeat([0, 1, 2], [6, 3, 1])
    delayed = episodes_of(
        [([(0, a, 0), (1 + a, 0, REWARDS[a])], 0) for a in pulls], Discrete(n=3), 4
    )
    found = policy_of(trained("comadice", delayed, temperature=1, discount=0.99, **EXACT))
    assert found == pytest.approx(soft_chi_squared_policy(2), abs=0.02)


@pytest.mark.parametrize(("ceiling", "value"), [(1, 1.9), (100, 10)])
def test_b3c_caps_a_target_at_the_best_logged_return(ceiling, value):
    """Staying pays 1 at every step. The logger left after one such step, and earned 1 + 0.9."""
    stay = episodes_of([([(0, 0, 1), (0, 1, 1)], 0)] * 2, Discrete(n=2), 2)
    b3c = trained("b3c", stay, discount=0.9, ceiling=ceiling, alpha=50, steps=800, **EXACT)
    expected = 1 + 0.9 * value
    assert b3c.team_value(at_row(b3c)).item() == pytest.approx(expected, rel=0.05)


def test_a_nonmonotonic_mixer_can_count_an_agent_against_the_team():
    learner = learner_for("b3c", game([(0, 0), (1, 1)], sum, choices=2))
    steps, slopes = at_row(learner.algorithm), {}
    for name in ("qmix", "nonmonotonic"):
        mixer = make_mixer(name, learner.layout, 8, 4, bias=True)
        mixer.second.start_at(-0.5)
        mixing = mixer(steps)
        slopes[name] = (mixing(torch.full((1, 1, 2), 0.1)) - mixing(torch.zeros(1, 1, 2))).item()
    assert slopes == pytest.approx({"qmix": 0.2, "nonmonotonic": -0.2})


def test_fql_keeps_both_modes_that_cloning_would_average():
    rng = np.random.default_rng(0)
    actions = rng.choice([-0.6, 0.6], 2000, p=[0.3, 0.7]) + rng.normal(0, 0.05, 2000)
    data = continuous_bandit(actions, lambda action: abs(action[0]))
    fql = trained("fql", data, alpha=10, hidden=[32, 32], steps=600, learning_rate=0.01)
    steps = whole(fql).now
    taken = fql.policy.act(steps, torch.randn_like(steps.actions)).numpy()
    assert (abs(abs(taken) - 0.6) < 0.25).mean() > 0.85
    assert (taken > 0).mean() == pytest.approx(0.7, abs=0.07)


def test_td3_awr_clones_by_advantage():
    options = EXACT | {"actor_penalty": 1000, "expectile": 0.5}
    found = policy_of(trained("rebrac", BANDIT, advantage_weighting=1, **options))
    assert found == pytest.approx(normalised(MU * np.exp(REWARDS)), abs=0.03)


def test_cal_ql_does_not_push_an_action_below_the_behaviours_value():
    data = episodes_of([([(0, a, 1.0 + a)], 0) for a in (0, 1)], Discrete(n=3), 1)

    def unlogged_value(calibrate):
        learner = learner_for("cql", data, calibrate=calibrate, **EXACT)
        *_, layer = learner.algorithm.q.online.network.mlp.layers
        layer.bias.data[..., 2] = 4
        fit(learner)
        steps = at_row(learner.algorithm)
        return first(learner.algorithm.q.online(steps)(choices(steps.legal))[0])[2]

    plain, calibrated = map(unlogged_value, (False, True))
    assert plain < -1 < 0 < calibrated < 1.6  # the behaviour's value is 1.5
