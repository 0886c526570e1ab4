"""`limits`, on a task whose best policy under a limit is known.

Each step offers each agent a job that pays 1, and burns fuel that is uniform from 0 to 2. Taking
the jobs under a threshold x pays x/2 a step and burns x²/4, and nothing does better.
"""

import numpy as np
import pytest
import torch
from toys import learner_for, whole

import marl_offline as mo

LENGTH = 10


def jobs(seed, episodes=600):
    rng = np.random.default_rng(seed)
    fuel = rng.uniform(0, 2, (episodes * LENGTH, 2))
    taken = rng.integers(2, size=fuel.shape)
    return mo.from_arrays(
        fuel[..., None],
        taken,
        1.0 * taken,
        lengths=[LENGTH] * episodes,
        truncated=np.arange(len(fuel)) % LENGTH == LENGTH - 1,
        action_space={"discrete": 2},
        figures={"noise": rng.random(fuel.shape), "fuel": fuel * taken},
    )


def pay_and_fuel(policy):
    fuel = np.linspace(0, 2, 2000, dtype=np.float32)[:, None].repeat(2, 1)
    inputs = (fuel[..., None], np.ones((2000, 2, 2), bool), np.ones((2000, 2), bool))
    taken = policy.act_on_arrays(*inputs, None, policy.rng)[0][..., 0]
    return LENGTH * taken.mean(), LENGTH * (taken * fuel).mean()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("algo", ["icq", "mb_icq"])
@pytest.mark.long
def test_training_finds_the_best_policy_within_a_limit(algo, seed):
    policy = mo.train(algo=algo, data=jobs(seed), limits={"fuel": 2.5}, seed=seed).policy
    assert pay_and_fuel(policy) == pytest.approx((5, 2.5), rel=0.15)


def test_a_step_is_charged_for_what_exceeds_its_share():
    data = jobs(0, 20)
    icq = learner_for("icq", data, limits={"fuel": 3}, discount=0.9).algorithm
    batch, fuel = whole(icq), data.figures["fuel"].mean(1)
    charge = batch.reward - icq.limits.priced(batch, icq.limits.in_logs(batch)).reward
    expected = icq.limits.prices().item() * (fuel - 3 / LENGTH) / fuel[data.is_step].std()
    np.testing.assert_allclose(charge[:, 0], expected[:, None].repeat(2, 1), atol=1e-6)


@pytest.mark.parametrize("algo", ["icq", "mb_icq"])
def test_a_price_rises_only_while_its_limit_is_broken(algo):
    learner = learner_for(algo, jobs(0, 20), limits={"fuel": -50, "noise": 50}, steps=30)
    before = learner.algorithm.limits.prices().detach()
    for _ in range(30):
        learner.update(learner.sampler.draw())
    assert torch.sign(learner.algorithm.limits.prices() - before).tolist() == [1, -1]


def test_a_limit_needs_its_figure():
    data = jobs(0, 4)
    with pytest.raises(mo.InputError, match=r"Unknown figure 'fule'\. Did you mean 'fuel'"):
        mo.train(data=data, limits={"fule": 1}, steps=1)
    with pytest.raises(mo.InputError, match="List its column under 'figures'"):
        mo.train(data=data.changed(figures={}), limits={"fuel": 1}, steps=1)
