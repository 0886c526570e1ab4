import pytest
import torch
from marl_offline_envs.baird import Baird
from marl_offline_envs.chain import Chain
from marl_offline_envs.two_state import TwoState
from torch.testing import assert_close

import marl_offline as mo
from marl_offline import tabular

ONE = torch.ones(1).double()


def problem(task, behaviour, discount):
    log = tabular.Experience.of(mo.collect(task, behaviour, episodes=6), task, discount)
    tables = (task.observations[:, 0], task.scripts["target"][0, :, 0])
    return log, *(torch.from_numpy(table).double() for table in tables)


@pytest.mark.parametrize("discount", [0.7, 0.99])
def test_td_on_two_states_grows_at_the_derived_rate(discount):
    log, features, policy = problem(TwoState(), "exploring", discount)
    first, second = log.counts.sum(1) / len(log.states)
    rate = 1 + 0.1 * (first * (2 * discount - 1) + second * 4 * (discount - 1))
    path = tabular.semi_gradient_td(log, features, policy, ONE, 0.1, 20)
    assert_close(path[:, 0], rate ** torch.arange(21))
    assert (rate > 1) == (discount > 5 / 6)


@pytest.mark.parametrize(
    ("task", "first_weights"), [(TwoState(), [1]), (Baird(), [1] * 6 + [10, 1])]
)
def test_only_off_policy_semi_gradient_td_diverges(task, first_weights):
    def growth(method, behaviour):
        log, features, policy = problem(task, behaviour, 0.95)
        weights = torch.tensor(first_weights).double()
        values = method(log, features, policy, weights, 0.05, 1000) @ features[-1]
        return abs(values[-1] / values[0])

    assert growth(tabular.semi_gradient_td, "exploring") > 100
    assert growth(tabular.semi_gradient_td, "target") < 0.01
    assert growth(tabular.tdc, "exploring") < 0.25


def test_longer_returns_stop_the_divergence():
    path = tabular.semi_gradient_td(*problem(TwoState(), "exploring", 0.9), ONE, 0.1, 200, steps=4)
    assert abs(path[-1]) < 0.01


@pytest.fixture(scope="module")
def chain():
    task = Chain(1, length=2, max_cycles=6)
    log = tabular.Experience.of(mo.collect(task, "random", episodes=40), task, 0.5)
    policy = torch.tensor([[0.3, 0.7, 0], [0.1, 0.5, 0.4]], dtype=torch.float64)
    return tabular.Model.of(task, 0.5), log, policy


@pytest.mark.parametrize("method", [tabular.semi_gradient_td, tabular.tdc])
def test_one_step_methods_on_one_hot_features_are_exact(chain, method):
    model, log, policy = chain
    path = method(log, torch.eye(2).double(), policy, torch.zeros(2).double(), 0.2, 1500)
    assert_close(path[-1], tabular.state_values(model, policy), atol=1e-5, rtol=0)


@pytest.mark.parametrize("steps", [1, 3, 10])
def test_tree_backup_on_one_hot_features_is_exact(chain, steps):
    model, log, policy = chain
    features = torch.eye(6).double().view(2, 3, 6)
    path = tabular.tree_backup(log, features, policy, torch.zeros(6).double(), 2, 400, steps)
    assert_close(features @ path[-1], tabular.action_values(model, policy))


@pytest.mark.parametrize("steps", [2, 9])
def test_n_step_updates_equal_their_recursive_definitions(chain, steps):
    _, log, policy = chain
    generator = torch.Generator().manual_seed(steps)
    features, weights = (torch.randn(s, generator=generator).double() for s in ((2, 3, 4), (4,)))
    q, v, pairs = (
        features @ weights,
        features[:, 0] @ weights,
        list(zip(log.states, log.actions, strict=True)),
    )

    def sampled(t, n):
        ahead = sampled(t + 1, n - 1) if n > 1 and log.goes_on[t] else v[log.next_states[t]]
        ratio = policy[pairs[t]] / log.behaviour[pairs[t]]
        return ratio * (log.rewards[t] + 0.5 * ahead) + (1 - ratio) * v[log.states[t]]

    def tree(t, n):
        leaves = q[log.next_states[t]].clone()
        if n > 1 and log.goes_on[t]:
            leaves[log.actions[t + 1]] = tree(t + 1, n - 1)
        return log.rewards[t] + 0.5 * policy[log.next_states[t]] @ leaves

    for method, table, target, seen in [
        (tabular.semi_gradient_td, features[:, 0], sampled, features[log.states, 0]),
        (tabular.tree_backup, features, tree, features[log.states, log.actions]),
    ]:
        errors = torch.stack([target(t, steps) for t in range(len(pairs))]) - seen @ weights
        assert_close(
            method(log, table, policy, weights, 1, 1, steps)[1], weights + errors @ seen / len(seen)
        )
