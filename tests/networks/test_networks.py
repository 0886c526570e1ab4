import numpy as np
import pytest
import torch
from toys import awkward, learner_for, whole

from marl_offline.errors import TrainingError
from marl_offline.networks.backbones.gru import GRU
from marl_offline.networks.layers import MLP
from marl_offline.networks.mixers import make_mixer
from marl_offline.networks.specs import NetworkSpec
from marl_offline.training.optimisers import Optimiser, clip_by_weight_set


def test_gru_matches_pytorch_forwards_and_backwards():
    torch.manual_seed(0)
    ours, reference = GRU([0], 1, 4), torch.nn.GRU(4, 4)
    pairs = [
        (ours.inputs.weight, reference.weight_ih_l0),
        (ours.weight, reference.weight_hh_l0),
        (ours.inputs.bias, reference.bias_ih_l0),
        (ours.bias, reference.bias_hh_l0),
    ]
    for own, theirs in pairs:
        theirs.data = own.data[0, 0].T.reshape(theirs.shape).clone()
    inputs, start = torch.randn(6, 5, 4, requires_grad=True), torch.randn(1, 5, 4)
    ones, probe = torch.ones(1, 1, 30, 1), torch.randn(6, 5, 4)
    states = ours(inputs.reshape(1, 1, 30, 4), ones, ones, start[None], 6).reshape(6, 5, 4)
    expected = reference(inputs, start)[0]
    torch.testing.assert_close(states, expected)

    found = torch.autograd.grad((states * probe).sum(), [inputs, *(own for own, _ in pairs)])
    wanted = torch.autograd.grad((expected * probe).sum(), [inputs, *(ref for _, ref in pairs)])
    torch.testing.assert_close(found[0], wanted[0])
    for own, theirs in zip(found[1:], wanted[1:], strict=True):
        torch.testing.assert_close(own[0, 0].T.reshape(theirs.shape), theirs)


def test_gru_gradient_respects_resets_and_absences():
    torch.manual_seed(0)
    gru = GRU([0, 1], 2, 3).double()
    continues, present = (torch.rand(2, 1, 2, 8, 1) < 0.7).double()
    inputs, memory = (torch.randn(n, 2, rows, 3).double() for n, rows in ((1, 8), (2, 2)))
    assert torch.autograd.gradcheck(
        lambda x: gru(x, continues, present, memory, 4), [inputs.requires_grad_()]
    )


def test_gru_refuses_a_second_derivative():
    x, ones = torch.ones(1, 1, 2, 3, requires_grad=True), torch.ones(1, 1, 2, 1)
    states = GRU([0], 1, 3)(x, ones, ones, torch.zeros(1, 1, 2, 3), 1)
    with pytest.raises(TrainingError, match="second derivative"):
        torch.autograd.grad(states.sum(), x, create_graph=True)


@pytest.mark.parametrize("sharing", ["shared", "grouped", "independent"])
def test_stepwise_acting_equals_the_training_unroll(sharing):
    data = awkward("continuous")
    options = {"recurrent": True, "window": data.rows, "burn_in": 3, "sharing": sharing}
    learner = learner_for("bc", data, **options)
    steps = learner.sampler.starting_at(torch.tensor([0])).now
    unrolled = learner.scaling.decode(learner.algorithm.actor(steps).mode)[0].detach()
    policy = learner.policy()
    for first, final in zip(data.first_rows, data.final_rows, strict=True):
        memory = None
        for row in range(first, final):
            agents = [(i, a) for i, a in enumerate(data.team.agents) if data.present[row, i]]
            seen = {
                a.name: data.observations[row, i, : a.observation.width] for i, a in agents[::-1]
            }
            actions, memory = policy.act(seen, memory)
            for i, agent in agents:
                expected = unrolled[row, i, : agent.action_columns]
                np.testing.assert_allclose(actions[agent.name], expected, atol=1e-4)


def test_last_action_is_alike_in_training_and_acting():
    data = awkward("discrete")
    learner = learner_for("bc", data, last_action=True)
    seen = whole(learner.algorithm).now.observations[:, 0, :, 4:]
    followed = np.roll(data.acted(), 1, 0)[..., None]
    np.testing.assert_array_equal(seen, np.eye(5)[np.roll(data.actions[..., 0], 1, 0)] * followed)
    actions, memory = learner.policy().act({"scout_1": np.zeros(4)})
    np.testing.assert_array_equal(memory[0], np.outer([0, 1, 0], np.eye(5)[actions["scout_1"]]))


def test_burn_in_warms_the_memory_and_adds_no_loss():
    def at_row(burn_in):
        learner = learner_for("bc", awkward("discrete"), recurrent=True, window=1, burn_in=burn_in)
        batch = learner.sampler.starting_at(torch.tensor([23]))  # the 4th step of its episode
        assert batch.valid.shape == (1, 1, 3)
        return learner.algorithm.actor(batch.now).probs

    assert not torch.allclose(at_row(0), at_row(3))
    torch.testing.assert_close(at_row(9), at_row(3))


@pytest.mark.parametrize("sets", [[0, 0, 0], [0, 1, 0], [0, 1, 2]])
def test_stacked_layers_equal_a_loop_over_agents_and_members(sets):
    mlp, inputs = MLP(sets, 2, [4, 6, 3], NetworkSpec((6,))), torch.randn(1, 5, 7, 3, 4)
    first, _, last = mlp.layers
    for member, agent in np.ndindex(2, 3):
        own = (member, sets[agent])
        hidden = (inputs[0, :, :, agent] @ first.weight[own] + first.bias[own]).relu()
        expected = hidden @ last.weight[own] + last.bias[own]
        torch.testing.assert_close(mlp(inputs)[member, :, :, agent], expected)


@pytest.mark.parametrize(("sharing", "sets"), [("shared", 1), ("grouped", 2), ("independent", 3)])
def test_sharing_sets_the_number_of_weights(sharing, sets):
    inputs = 4 if sharing == "independent" else 4 + 3  # ids are appended once, where needed
    expected = sets * ((inputs + 1) * 16 + 17 * 5)
    assert learner_for("bc", awkward("discrete"), sharing=sharing).parameters == expected


@pytest.mark.parametrize("name", ["linear", "abs_linear", "vdn", "qmix"])
def test_mixers_are_monotonic_and_ignore_absent_agents(name):
    learner = learner_for("bc", awkward("discrete"))
    steps = whole(learner.algorithm).now
    mixing = make_mixer(name, learner.layout, 8, 4, bias=True)(steps)
    values = torch.randn_like(steps.present, requires_grad=True)
    (slopes,) = torch.autograd.grad(mixing(values).sum(), values)
    assert torch.equal(slopes > 0, steps.present > 0)
    assert torch.equal(mixing.credit > 0, steps.present > 0)
    if name != "qmix":
        torch.testing.assert_close(slopes, mixing.credit)


def test_abs_linear_weights_are_the_normalised_product_of_two_linear_maps_of_the_state():
    learner = learner_for("bc", awkward("discrete"))
    steps = whole(learner.algorithm).now
    mixer = make_mixer("abs_linear", learner.layout, 8, 4, bias=False)
    w1, b1, w2, b2 = (weight.detach().numpy()[0, 0] for weight in mixer.parameters())
    state, present = steps.state[0, 0].numpy(), steps.present[0, 0].numpy()
    products = abs(state @ w1 + b1).reshape(-1, 4) @ abs(state @ w2 + b2).reshape(4) * present
    values = torch.randn_like(steps.present)
    expected = products @ values[0, 0].numpy() / products.sum()
    assert mixer(steps)(values)[0, 0].item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("epsilon", [{}, {"optimiser_epsilon": 0.1}])
@pytest.mark.parametrize(
    ("name", "kind"), [("adam", torch.optim.Adam), ("rmsprop", torch.optim.RMSprop)]
)
def test_optimisers_match_pytorch(name, kind, epsilon):
    config = learner_for(
        "bc", awkward("discrete"), optimiser=name, weight_decay=0, **epsilon
    ).config
    network = MLP([0], 1, [3, 2], NetworkSpec(()))
    copies = [weight.detach().clone() for weight in network.parameters()]
    ours = Optimiser(network, config)
    reference = kind(copies, lr=0.1, eps=epsilon.get("optimiser_epsilon", 1e-8))
    for _ in range(4):
        for copy in copies:
            copy.grad = torch.randn_like(copy)
        ours.step([copy.grad for copy in copies], 0.1)
        reference.step()
    torch.testing.assert_close(ours.weights, copies)


def test_clipping_is_separate_for_each_weight_set():
    gradients = [torch.tensor([[[3.0], [0.3]]]), torch.tensor([[[4.0], [0.4]]])]
    clipped = torch.cat(clip_by_weight_set(gradients, ["stacked"] * 2, 1.0)).squeeze()
    torch.testing.assert_close(clipped, torch.tensor([[0.6, 0.3], [0.8, 0.4]]))
