"""The solvers and the limits of the operators, on random models."""

from itertools import pairwise, product

import pytest
import torch
from marl_offline_envs.bridge import Bridge
from marl_offline_envs.chain import Chain
from marl_offline_envs.four_rooms import FourRooms
from torch.testing import assert_close

import marl_offline as mo
from marl_offline import tabular

STATES, ACTIONS, DISCOUNT = 4, 3, 0.8


@pytest.fixture(params=range(4))
def case(request):
    """A stochastic model that can end, and a behaviour that leaves out one action in each state."""
    generator = torch.Generator().manual_seed(request.param)

    def uniform(*shape):
        return torch.rand(shape, generator=generator, dtype=torch.float64)

    transitions = (3 * uniform(STATES, ACTIONS, STATES + 1)).softmax(-1)[..., 1:]
    model = tabular.Model(
        transitions, uniform(STATES, ACTIONS) - 0.7, torch.eye(STATES)[0], DISCOUNT
    )
    weights = (0.5 + uniform(STATES, ACTIONS)) * (1 - tabular.greedy(uniform(STATES, ACTIONS)))
    return model, weights / weights.sum(1, keepdim=True)


def best_by_trying_all(model, allowed):
    plans = product(*(row.nonzero()[:, 0].tolist() for row in allowed))
    tables = (torch.eye(ACTIONS).double()[list(plan)] for plan in plans)
    return torch.stack([tabular.action_values(model, table) for table in tables]).amax(0)


def test_planners_find_the_best_of_all_policies(case):
    model, behaviour = case
    best = best_by_trying_all(model, torch.ones_like(behaviour))
    assert_close(tabular.value_iteration(model), best)
    assert_close(tabular.policy_iteration(model), best)


def test_the_in_sample_max_finds_the_best_policy_inside_the_data(case):
    model, behaviour = case
    q = tabular.value_iteration(model, tabular.in_sample_max(behaviour))
    assert_close(q, best_by_trying_all(model, behaviour))
    assert_close(q, tabular.action_values(model, tabular.greedy(q, behaviour)))


@pytest.mark.parametrize(
    ("operator", "path"),
    [(tabular.icq, [1e9, 1, 0.1, 1e-9]), (tabular.expected_max, [1, 2, 8, 10_000])],
)
def test_operators_lead_from_the_behaviour_to_the_in_sample_optimum(case, operator, path):
    model, behaviour = case
    values = [tabular.value_iteration(model, operator(behaviour, setting)) for setting in path]
    assert_close(values[0], tabular.action_values(model, behaviour))
    assert_close(values[-1], best_by_trying_all(model, behaviour))
    assert all((later > earlier).all() for earlier, later in pairwise(values))


@pytest.mark.parametrize("temperature", [1, 0.1, 1e-6])
def test_the_in_sample_softmax_exceeds_the_optimum_by_its_entropy_at_most(case, temperature):
    model, behaviour = case
    soft = tabular.value_iteration(model, tabular.in_sample_softmax(behaviour, temperature))
    excess = soft - best_by_trying_all(model, behaviour)
    most = DISCOUNT * temperature * torch.tensor(ACTIONS - 1).log() / (1 - DISCOUNT)
    assert -1e-9 < excess.min() <= excess.max() < most


@pytest.mark.parametrize("share", [0.1, 0.7])
def test_operators_on_a_bandit_ignore_the_unlogged_action(share):
    q = torch.tensor([[1, 1e6, 0], [5, 5, 5]]).double()
    behaviour = torch.tensor([[share, 0, 1 - share], [0, 0, 0]], dtype=torch.float64)
    boost = torch.e**2
    for operator, expected in [
        (tabular.in_sample_max(behaviour), 1),
        (tabular.in_sample_softmax(behaviour, 0.5), 0.5 * torch.tensor(boost + 1).log().item()),
        (tabular.expected_max(behaviour, 3), 1 - (1 - share) ** 3),
        (tabular.icq(behaviour, 0.5), share * boost / (share * boost + 1 - share)),
    ]:
        assert operator(q).tolist() == pytest.approx([expected, 0])


@pytest.mark.parametrize("discount", [0.5, 0.95])
@pytest.mark.parametrize("solve", [tabular.value_iteration, tabular.policy_iteration])
def test_optimal_values_have_their_closed_forms(solve, discount):
    for task, expected in [
        (Chain(4), discount**2 / (1 - discount)),
        (FourRooms(), discount**19),
        (Bridge(), discount**2 + discount**5 - 0.1 * (1 - discount**6) / (1 - discount)),
    ]:
        model = tabular.Model.of(task, discount)
        assert model.start @ solve(model).amax(1) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tabular.Model.of(Chain(), 1), "discount"),
        (lambda: tabular.Model.of(Chain(50), 0.9), "too many"),
        (lambda: tabular.Model.of("spread", 0.9), "no exact model"),
        (lambda: tabular.icq(torch.ones(1, 1), 0), "temperature"),
        (lambda: tabular.state_values(tabular.Model.of(Chain(), 0.9), torch.ones(3)), "3, 27"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mo.InputError, match=message):
        call()
