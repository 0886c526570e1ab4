"""Learning from logs, against dynamic programming."""

import numpy as np
import pytest
import torch
from marl_offline_envs.baird import Baird
from marl_offline_envs.bridge import Bridge
from marl_offline_envs.chain import Chain
from marl_offline_envs.four_rooms import FourRooms
from torch.testing import assert_close

import marl_offline as mo
from marl_offline import tabular


def logged(task, behaviour="random", discount=0.8, **options):
    data = mo.collect(task, behaviour, **options)
    return tabular.Model.of(task, discount), tabular.Experience.of(data, task, discount)


@pytest.mark.parametrize(("task", "tolerance"), [(Bridge(), 1e-6), (Baird(max_cycles=30), 0.06)])
def test_the_implied_model_is_the_true_one_where_there_is_data(task, tolerance):
    model, log = logged(task, episodes=1000)
    implied, seen = log.implied_model(unlogged=7), log.counts > 0
    for name in ("transitions", "rewards"):
        assert_close(
            getattr(implied, name)[seen], getattr(model, name)[seen], atol=tolerance, rtol=0
        )
    assert_close(implied.start, model.start, atol=tolerance, rtol=0)
    assert (implied.rewards[~seen] == 7).all() and not implied.transitions[~seen].any()


@pytest.mark.parametrize("method", [tabular.monte_carlo, tabular.sarsa])
def test_on_policy_methods_find_the_behaviours_values(method):
    model, log = logged(Bridge(1, max_cycles=60), episodes=20_000)
    exact, seen = tabular.action_values(model, torch.full(log.shape, 0.25).double()), log.counts > 0
    assert_close(method(log)[seen], exact[seen], atol=0.03, rtol=0)


def test_a_time_out_is_bootstrapped_and_leaks_into_no_other_episode():
    task = Chain(1, length=1, max_cycles=2)  # pays 1 for ever
    _, log = logged(task, "expert", 0.9, episodes=3)
    for q in (
        tabular.sarsa(log),
        tabular.expected_sarsa(log, log.behaviour),
        tabular.q_learning(log),
    ):
        assert q[0].tolist() == pytest.approx([0, 10, 0])
    assert tabular.monte_carlo(log)[0, 1] == pytest.approx((1.9 + 1) / 2)


def test_off_policy_methods_are_exact_once_every_pair_is_logged():
    model, log = logged(Chain(2), episodes=200)
    assert log.counts.all()
    policy = torch.rand(log.shape, generator=torch.Generator().manual_seed(0)).double().softmax(1)
    assert_close(tabular.expected_sarsa(log, policy), tabular.action_values(model, policy))
    assert_close(tabular.q_learning(log, initial=50), tabular.value_iteration(model))


@pytest.mark.parametrize("initial", [-3, 3])
def test_q_learning_solves_the_implied_model_not_the_true_one(initial):
    model, log = logged(Bridge(), episodes=6)
    q = tabular.q_learning(log, initial)
    assert_close(q, tabular.value_iteration(log.implied_model(initial)))
    assert (q - tabular.value_iteration(model)).abs()[0].max() > 0.2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", [Bridge(max_cycles=999), Chain(6), FourRooms(max_cycles=9999)])
def test_batch_constrained_learning_has_no_extrapolation_error(task, seed):
    model, log = logged(task, episodes=5, seed=seed)
    seen = log.counts > 0
    assert (log.terminal | seen.any(1)[log.next_states]).all()  # the theorem's condition

    def error(q, policy):
        return (q - tabular.action_values(model, policy))[seen].abs().max()

    q = tabular.batch_constrained_q_learning(log, initial=10)
    assert error(q, tabular.greedy(q, log.behaviour)) < 1e-6
    if not seen[log.next_states[~log.terminal]].all():
        free = tabular.q_learning(log, initial=10)
        assert error(free, tabular.greedy(free)) > 1


def test_a_step_whose_successor_is_lost_is_left_out():
    task = Chain(1, max_cycles=4)
    data = mo.collect(task, "expert", episodes=2)
    lost = data.changed(present=data.present & data.is_step[:, None])
    log = tabular.Experience.of(lost, task, 0.9)
    assert log.states.tolist() == [0, 1, 2] * 2
    assert log.goes_on.tolist() == [True, True, False] * 2


def test_the_table_of_a_trained_team_has_its_played_return():
    task = Bridge()
    data = mo.collect(task, "expert", episodes=20)
    data = data.take(np.flatnonzero(data.actions[data.first_rows, 0, 0]))  # one convention
    policy = mo.train(algo="bc", data=data, steps=60).policy
    exact = tabular.state_values(
        tabular.Model.of(task, 1 - 1e-9), tabular.policy_table(policy, task)
    )
    assert [exact[0], mo.evaluate(policy, "bridge", episodes=1)["mean_return"]] == pytest.approx(
        [1.4] * 2
    )
    with pytest.raises(mo.InputError, match="other agents"):
        tabular.policy_table(policy, Chain(2))
    with pytest.raises(mo.InputError, match="recurrent"):
        tabular.policy_table(mo.train(algo="bc", data=data, steps=1, recurrent=True).policy, task)


def test_data_of_another_task_is_refused():
    data = mo.collect("bridge", episodes=2)
    with pytest.raises(mo.InputError, match="other agents"):
        tabular.Experience.of(data, Bridge(3), 0.9)
    with pytest.raises(mo.InputError, match="episode 0, step 0"):
        tabular.Experience.of(data.changed(observations=data.observations * 2), Bridge(), 0.9)
