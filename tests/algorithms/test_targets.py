"""Episode ends and return estimators, against dynamic programming."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from toys import at_row, awkward, episodes_of, learner_for, trained, whole

import marl_offline as mo
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Box, Discrete
from marl_offline.maths.distributions import Categorical, choices

SPACES = {"discrete": Discrete(n=1), "continuous": Box(shape=(1,), low=(-1,), high=(1,))}
PLAIN_CRITICS = {  # settings under which a method's critic has no bonus or penalty
    "icq": {},
    "iql": {},
    "awac": {},
    "inac": {"temperature": 1e-3},
    "td3_bc": {},
    "rebrac": {"critic_penalty": 0},
    "sac_n": {"critics": 1},
    "cql": {"penalty": 0},
    "bcq": {},
    "bear": {},
    "brac": {},
    "emaq": {},
    "abm": {},
    "qmix_bcq": {},
    "qmix_cql": {"penalty": 0},
    "maddpg_cql": {},
    "cfcql": {},
    "omar": {},
    "omiga": {},
}


def logged_value(algorithm, row):
    steps = at_row(algorithm, row)
    if algorithm.name == "icq":
        return algorithm.team_value(steps).item()
    return algorithm.q.online(steps).logged[:, 0, 0].mean().item()


@pytest.mark.parametrize("algo", PLAIN_CRITICS)
@pytest.mark.long
def test_a_time_out_keeps_the_bootstrap(algo):
    data = episodes_of([([(0, 0, 1)] * 5, 0)], SPACES["discrete"], 1, Ending.TIMEOUT)
    options = {
        "discount": 0.9,
        "target_rate": 1,
        "steps": 300,
        "batch_size": 12,
        "learning_rate": 0.05,
    }
    assert logged_value(trained(algo, data, **options, **PLAIN_CRITICS[algo]), 0) == pytest.approx(
        10, abs=0.5
    )


@pytest.mark.parametrize("discount", [0.5, 0.9])
@pytest.mark.parametrize("kind", SPACES)
@pytest.mark.parametrize("algo", ["icq", "iql"])
def test_values_on_a_chain_that_terminates(algo, kind, discount):
    data = episodes_of([([(0, 0, 1), (1, 0, 0), (2, 0, 4)], 0)], SPACES[kind], 3)
    algorithm = trained(algo, data, discount=discount, batch_size=16, steps=300)
    values = [logged_value(algorithm, row) for row in range(3)]
    np.testing.assert_allclose(values, [1 + 4 * discount**2, 4 * discount, 4], atol=0.1)


@pytest.mark.parametrize("algo", PLAIN_CRITICS)
def test_the_reward_of_a_step_without_a_successor_counts_and_is_no_terminal(algo):
    # Only the last of two steps pays. What follows it is the value of the usual successor: its own.
    seen, last = np.tile(np.eye(2), (4, 1)), np.tile([False, True], 4)
    data = mo.from_arrays(seen, 0 * last, 1.0 * last, truncated=last, action_space={"discrete": 1})
    options = {"discount": 0.5, "target_rate": 1, "steps": 200, "batch_size": 24}
    algorithm = trained(algo, data, **options, **PLAIN_CRITICS[algo])
    assert [logged_value(algorithm, row) for row in (0, 1)] == pytest.approx([1, 2], abs=0.1)


def test_only_steps_that_are_terminal_or_have_a_successor_are_transitions():
    data = awkward("discrete")
    batch = whole(learner_for("iql", data).algorithm)
    assert batch.has_target.amax(-1).sum() == data.transitions < data.steps


ESTIMATORS = ["one_step", "n_step", "lambda", "importance", "tree_backup", "retrace"]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_one_episode_changes_no_target_in_another(estimator):
    def targets(data):
        iql = learner_for(
            "iql", data, returns=estimator, window=data.rows, standardise=False
        ).algorithm
        batch = iql.sampler.starting_at(torch.tensor([0]))
        found = iql.q.returns(batch, iql.value(batch.next)[0], None, iql.actor(batch.next))
        return (found * batch.has_target)[0]

    data = awkward("discrete")
    present = data.present.copy()
    present[data.final_rows] = True  # a step without a successor borrows the others' mean value
    data = replace(data, present=present)
    inside = np.isin(np.arange(data.rows), data.rows_of(np.array([4])))
    changed = replace(
        data,
        rewards=data.rewards + (inside & data.is_step)[:, None],
        observations=data.observations + inside[:, None, None],
    )
    before, after = targets(data), targets(changed)
    assert torch.equal(before[~inside], after[~inside])
    assert not torch.equal(before[inside], after[inside])


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        ("one_step", 0),  # the critic's own, wrong, answer
        ("n_step", 0.25),  # the behaviour's value
        ("lambda", 0.8 * 0.25),
        ("importance", 0.8 * 0.9),  # the policy's value
        ("tree_backup", 0.8 * 0.25 * 0.9),
        ("retrace", 0.8 * 0.25),
    ],
)
def test_estimators_on_a_two_step_task_with_a_critic_of_zero(estimator, expected):
    # In the second state, action 1 pays 1. It has probability 0.25 in the data, 0.9 in the policy.
    episodes = [([(0, 0, 0), (1, action, action)], 0) for action in (0, 0, 0, 1)]
    data = episodes_of(episodes, Discrete(n=2), 2)
    q = learner_for("awac", data, returns=estimator, trace=0.8, discount=1, window=2).algorithm
    batch, q = q.sampler.starting_at(torch.tensor(data.first_rows)), q.q
    for weight in q.target.parameters():
        weight.zero_()

    def policy(share):
        logits = torch.tensor([1 - share, share]).log().expand(4, 2, 1, 2)
        return Categorical(logits, batch.next.legal)

    if q.behaviour is not None:
        q.behaviour.forward = lambda steps: policy(0.25)
    returns = q.returns(batch, torch.zeros(4, 2, 1), None, policy(0.9))
    assert returns[:, 0].mean().item() == pytest.approx(expected)


@pytest.mark.parametrize("estimator", ["importance", "tree_backup", "retrace"])
def test_off_policy_estimators_learn_the_value_of_the_policy(estimator):
    episodes = [([(0, 0, 0), (1, action, action)], 0) for action in (0, 0, 0, 1)]
    data = episodes_of(episodes, Discrete(n=2), 2)
    sac = trained("sac_n", data, returns=estimator, discount=1, critics=1, temperature=0.01)
    steps = at_row(sac)
    assert sac.q.online(steps)(choices(steps.legal))[0, 0, 0, 0].item() == pytest.approx(
        1, abs=0.05
    )


def test_a_team_reward_passes_through_agents_that_wait():
    data = awkward("discrete")
    batch = whole(learner_for("iql", data, discount=0.5).algorithm)
    values = torch.where(batch.next.present > 0, 6.0, 99.0)
    expected = data.rewards.mean(1) + 3 * ~data.terminals.all(1)
    errors = (batch.target(values) - torch.tensor(expected)[:, None, None]) * batch.has_target
    assert errors.abs().max() < 1e-6
    assert (batch.has_target * (1 - batch.next.present) * batch.discount).any()
