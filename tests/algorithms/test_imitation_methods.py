"""Closed forms for the methods that weigh or select logged actions."""

import math

import numpy as np
import pytest
import torch
from toys import (
    BANDIT,
    LARGE,
    MU,
    REWARDS,
    at_row,
    awkward,
    bandit,
    episodes_of,
    learner_for,
    normalised,
    policy_of,
    trained,
    whole,
)

import marl_offline as mo
from marl_offline.algorithms.imitation.awr import standardised
from marl_offline.algorithms.imitation.bail import with_borrowed_tail
from marl_offline.algorithms.parts.whole_data import lambda_returns
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Box, Discrete
from marl_offline.maths.distributions import choices


def chain(rewards, ending):
    steps = [(state, 0, reward) for state, reward in enumerate(rewards)]
    return episodes_of([(steps, len(steps))] * 2, Discrete(n=2), len(steps) + 1, ending)


def test_cloning_gives_each_action_its_share_and_keeps_an_unlogged_slot():
    policy = policy_of(trained("bc", bandit([6, 3, 1, 0], [0] * 4), **LARGE))
    np.testing.assert_allclose(policy, [*MU, 0], atol=0.02)


@pytest.mark.parametrize("action", [70.0, 100.0])
def test_cloning_returns_actions_in_their_own_range(action):
    data = episodes_of([([(0, action, 0)], 0)], Box(shape=(1,), low=(0,), high=(100,)), 1)
    policy = mo.train(algo="bc", data=data, steps=300, hidden=[8], learning_rate=0.02).policy
    assert policy.act({"agent_0": [1]})[0]["agent_0"] == pytest.approx([action], abs=1)


@pytest.mark.parametrize("bound", [1e3, 3.4e38, math.inf])
def test_loose_action_bounds_cost_no_precision(bound):
    space = Box(shape=(1,), low=(-bound,), high=(bound,))
    data = episodes_of([([(s, 0.5 - s, 0)], 0) for s in (0, 1)], space, 2)
    policy = mo.train(algo="bc", data=data, steps=200, hidden=[8], learning_rate=0.02).policy
    assert policy.act({"agent_0": [1, 0]})[0]["agent_0"] == pytest.approx([0.5], abs=0.02)


def test_top_percent_cloning_keeps_the_best_whole_episodes():
    policy = policy_of(trained("bc", bandit([1] * 10, np.arange(1, 11)), top=0.25))
    np.testing.assert_allclose(policy, [0] * 8 + [0.5, 0.5], atol=0.04)


def test_marwil_without_beta_has_the_cloning_gradient():
    def gradient(algo, **options):
        algorithm = learner_for(algo, awkward("continuous"), **options).algorithm
        loss = algorithm.losses(whole(algorithm))["actor_loss"]
        return torch.autograd.grad(loss, [*algorithm.actor.parameters()])

    torch.testing.assert_close(gradient("marwil", beta=0), gradient("bc"))


def test_marwil_tilts_the_behaviour():
    marwil = trained("marwil", BANDIT, scale_start=4, scale_rate=0, beta=2, **LARGE)
    np.testing.assert_allclose(policy_of(marwil), normalised(MU * np.exp(REWARDS)), atol=0.03)


@pytest.mark.parametrize(
    ("trace", "ending", "expected"),
    [
        (1, Ending.TERMINAL, [3, 4, 4]),
        (1, Ending.TIMEOUT, [4, 6, 8]),
        (0, Ending.TERMINAL, [5, 6, 4]),
        (0.5, Ending.TERMINAL, [4.25, 5, 4]),
    ],
)
def test_lambda_returns_over_the_data(trace, ending, expected):
    sampler = learner_for("awr", chain([1, 2, 4], ending), discount=0.5).sampler
    returns = lambda_returns(sampler, lambda steps: torch.full_like(steps.present, 8), trace)
    assert returns.flatten().tolist() == [*expected, 0] * 2


def test_awr_weights_ignore_the_scale_and_offset_of_advantages():
    advantages, mask = torch.randn(50, 2), (torch.rand(50, 2) < 0.8).float()
    scores = [standardised(values, mask) for values in (advantages, 7 * advantages - 3)]
    torch.testing.assert_close(*scores, rtol=1e-4, atol=1e-4)


def test_awr_tilts_by_standardised_advantages():
    deviation = math.sqrt(MU @ (REWARDS - MU @ REWARDS) ** 2)
    expected = normalised(MU * np.exp(REWARDS / deviation))
    np.testing.assert_allclose(
        policy_of(trained("awr", BANDIT, temperature=1, **LARGE)), expected, atol=0.03
    )


def test_bail_gives_every_step_a_full_length_return():
    bail = learner_for("bail", chain([1] * 6, Ending.TIMEOUT), discount=0.8).algorithm
    bail.compute_returns()
    np.testing.assert_allclose(bail.returns[:6, 0], (1 - 0.8**6) / 0.2, rtol=1e-5)


def test_bail_borrows_from_the_first_nearest_step():
    rng, length, discount = np.random.default_rng(0), 7, 0.9
    returns, distances = rng.normal(size=(5, length)), rng.integers(3, size=(5, length))
    found = with_borrowed_tail(
        *(torch.tensor(x)[..., None] for x in (returns, distances)), discount
    )
    for own, distance, result in zip(
        np.pad(returns, ((0, 0), (0, 1))), distances, found, strict=True
    ):
        for t in range(1, length):
            k = distance[: length - t + 1].argmin()
            tail = discount ** (length - t) * own[k] - discount**length * own[k + t]
            assert result[t].item() == pytest.approx(own[t] + tail, abs=1e-5)


def test_bail_envelope_reaches_its_optimum():
    bail = trained(
        "bail", bandit([500, 500], [0, 1]), penalty=9, decay=0, pretraining=0.95, **LARGE
    )
    assert bail.bound(whole(bail))[0].item() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("selection", ["difference", "ratio"])
def test_bail_clones_the_best_action_of_each_state(selection):
    pulls = [([(s, a, 1 + a + 10 * s)], s) for s in (0, 1) for a in (0, 0, 0, 1)] * 10
    data = episodes_of(pulls, Discrete(n=2), 2)
    bail = trained("bail", data, selection=selection, top=0.25, decay=0, steps=1000)
    batch = whole(bail)
    assert torch.equal(batch.lookup(bail.kept), batch.valid * batch.now.actions)
    assert (bail.actor(batch.now).mode == 1).all()


def test_bail_refuses_a_ratio_of_negative_returns():
    with pytest.raises(mo.InputError, match="selection=ratio needs rewards of 0 or more"):
        learner_for("bail", bandit([1, 1], [-1, 0]), selection="ratio")


def test_abm_dual_gradient_is_the_budget_minus_the_kl():
    abm = learner_for("abm", BANDIT, budget=0.3, window=1).algorithm
    steps = at_row(abm)
    prior, values = abm.target_prior(steps), abm.q.target(steps)
    (slope,) = torch.autograd.grad(abm.mpo(abm.actor(steps), prior, values).sum(), abm.eta.value)
    tilted = (prior.log_probs + values(choices(steps.legal))[0]).softmax(0)
    kl = (tilted * (tilted.log() - prior.log_probs)).sum()
    assert slope.item() == pytest.approx(0.3 - kl.item(), abs=1e-5)  # η = 1, so dη/dℓ = 1


@pytest.mark.parametrize("reward", [100, -100])
def test_abm_prior_learns_only_from_steps_that_beat_the_policy(reward):
    def prior_loss(prior):
        abm = learner_for("abm", bandit([2, 1], [reward] * 2), prior=prior).algorithm
        return abm.critic_and_prior_losses(whole(abm))["prior_loss"]

    assert prior_loss("abm") == (prior_loss("bm") if reward > 0 else 0)


@pytest.mark.parametrize("improvement", ["mpo", "svg"])
@pytest.mark.long
def test_abm_policy_improves_until_its_kl_meets_the_budget(improvement):
    abm = trained("abm", BANDIT, prior="bm", improvement=improvement, budget=0.2, steps=1500)
    policy = policy_of(abm)
    assert policy @ np.log(policy / MU) == pytest.approx(0.2, abs=0.04)
    assert policy @ REWARDS > 0.9


def test_coil_picks_each_episode_at_most_once_and_ends():
    coil = learner_for("coil", bandit([4] * 5, [5] * 5), stages=5).algorithm
    seen = []
    for _ in range(5):
        coil.pick()
        seen += coil.focus.rows[: coil.focus.sizes[0], 0].tolist()
    assert sorted(seen) == list(range(40))
    assert not coil.pool.any()


def test_coil_picks_its_nearest_episodes_and_filters_by_return():
    options = {"stages": 4, "filter_memory": 0.9, "filter_quantile": 0}
    coil = learner_for("coil", bandit([1, 1, 1, 1], [5, 100, 9, 11]), **options).algorithm
    coil.actor.network.mlp.layers[-1].bias.data[..., 1] += 10
    coil.pick()
    assert coil.filter.item() == pytest.approx(10)
    assert coil.pool.flatten().tolist() == [False, False, False, True]
