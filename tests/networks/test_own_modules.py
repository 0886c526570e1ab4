"""Plain `torch.nn` modules as backbones, critics and mixers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from toys import Dense, Head, awkward, fit, learner_for, whole

import marl_offline as mo
from marl_offline.algorithms import registered
from marl_offline.algorithms.imitation.bc import BC
from marl_offline.maths.distributions import Categorical
from marl_offline.networks.backbones import Backbone
from marl_offline.networks.recipes import Deployable
from marl_offline.training import optimisers

SMALL = {"steps": 6, "batch_size": 6, "hidden": [8]}
SHARING = ["shared", "grouped", "independent"]


class Recalling(nn.Module):
    """An LSTM with a learned first state, and dropout."""

    def __init__(self, inputs):
        super().__init__()
        self.lstm, self.dropout = nn.LSTMCell(inputs, 16), nn.Dropout(0.3)
        self.first = nn.Parameter(torch.randn(16))

    def initial_memory(self, rows):
        return self.first.expand(rows, -1), torch.zeros(rows, 16)

    def step(self, inputs, memory):
        memory = self.lstm(inputs, memory)
        return self.dropout(memory[0]), memory


class Squares(nn.Module):
    def __init__(self, agents, state_width):
        super().__init__()
        self.weights = nn.Parameter(torch.arange(1.0, agents + 1))

    def forward(self, values, state):
        return (self.weights * (values + values**2)).sum(1, keepdim=True) + state[:, :1]


def played(policy, data, rows):
    """The actions along some rows of the data, as one episode."""
    memory, taken = None, []
    for row in rows:
        legal = data.team.action_slots() if data.legal is None else data.legal[row]
        inputs = (part[None] for part in (data.observations[row], legal, data.present[row]))
        actions, memory = policy.act_on_arrays(*inputs, memory, np.random.default_rng(0))
        taken.append(actions[0])
    return np.array(taken)


@pytest.mark.parametrize(
    "algo",
    [
        pytest.param(n, marks=[pytest.mark.long] * (n not in ("bc", "bcq", "icq", "iql", "mb_icq")))
        for n, a in registered().items()
        if "marl_offline" in a.__module__
    ],
)
def test_every_algorithm_trains_and_saves_an_own_backbone(algo, tmp_path):
    data = awkward(registered()[algo].actions[-1])
    options = {"backbone": Recalling, "sharing": "grouped", "window": 2, "burn_in": 1}
    options |= {
        key: 2 for key in ("rounds", "stages") if key in registered()[algo].Config.model_fields
    }
    learner = learner_for(algo, data, **SMALL | options)
    before = learner.policy()
    fit(learner, "eager")
    policy = learner.policy()
    moved = [
        not torch.equal(*pair)
        for pair in zip(before.parameters(), policy.parameters(), strict=True)
    ]
    assert any(
        own
        for own, (name, _) in zip(moved, policy.named_parameters(), strict=True)
        if "lstm" in name
    )
    policy.save(tmp_path / "policy")
    rows = range(6)
    np.testing.assert_array_equal(
        played(mo.load_policy(tmp_path / "policy"), data, rows), played(policy, data, rows)
    )


@pytest.mark.parametrize("sharing", SHARING)
@pytest.mark.parametrize("options", [{}, {"recurrent": True}], ids=["alone", "before a GRU"])
def test_acting_step_by_step_is_the_training_unroll_without_dropout(sharing, options):
    data = awkward("continuous")
    learner = learner_for(
        "bc", data, backbone=Recalling, sharing=sharing, window=6, burn_in=3, **options
    )
    rows = data.rows_of(np.array([5]))[:-1]  # its burn-in lies in the episode before
    steps = learner.sampler.starting_at(torch.tensor(rows[:1])).now
    acted, actor = played(learner.policy(), data, rows), learner.algorithm.actor
    assert not torch.equal(actor(steps).mode, actor(steps).mode)
    unrolled = learner.scaling.decode(actor.eval()(steps).mode[0]).detach().numpy()
    np.testing.assert_allclose(acted[data.present[rows]], unrolled[data.present[rows]], atol=1e-4)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.long
def test_an_own_memory_learns_what_was_seen_three_steps_ago(seed):
    cues = np.random.default_rng(seed).integers(2, size=200)
    seen = np.c_[2 * cues - 1, np.zeros((200, 3))].reshape(-1, 1)
    data = mo.from_arrays(seen, cues.repeat(4), time_limit=4, action_space={"discrete": 2})
    policy = mo.train(algo="bc", data=data, backbone=Recalling, steps=150, seed=seed).policy
    for cue in (0, 1):
        memory = None
        for value in (2 * cue - 1, 0, 0, 0):
            actions, memory = policy.act({"agent_0": [value]}, memory)
        assert actions["agent_0"] == cue


def test_independent_copies_are_isolated_under_clipping():
    data, options = awkward("discrete"), {"sharing": "independent", "max_gradient_norm": 1e-3}
    other = data.changed(actions=data.actions * np.array([1, 0, 0], np.int32)[:, None])
    copies = []
    for own in (data, other):
        learner = learner_for("bc", own, backbone=Dense, optimiser="rmsprop", **SMALL | options)
        fit(learner, "eager")
        copies.append(learner.algorithm.actor.network.backbone.copies.members[0])
    torch.testing.assert_close(copies[0][0].state_dict(), copies[1][0].state_dict())
    assert not torch.equal(copies[0][1][0].weight, copies[1][1][0].weight)


def stepped(layer, gradient, **options):
    before = layer.weight.detach().clone()
    optimiser = optimisers.Optimiser(layer, BC.Config(**options))
    optimiser.step([gradient, torch.zeros_like(layer.bias)], 0.1)
    return layer.weight.detach() - before, optimiser


def test_a_plain_layer_gets_the_stated_decay_muon_and_clipping():
    torch.manual_seed(0)
    layer, bias = (made := nn.Linear(16, 32)), made.bias.detach().clone()
    weight, gradient = (
        layer.weight.detach().clone(),
        torch.randn(32, 16) * torch.logspace(0, -1, 16),
    )
    torch.testing.assert_close(stepped(layer, 0 * gradient, weight_decay=2)[0], -0.2 * weight)
    assert torch.equal(layer.bias, bias)
    expected = -0.1 * 0.4 * 32**0.5 * optimisers.orthogonalised(gradient[None, None])[0, 0]
    torch.testing.assert_close(
        stepped(layer, gradient, optimiser="muon", weight_decay=0)[0], expected, atol=1e-3, rtol=0
    )
    first_moment = stepped(layer, gradient, optimiser="adam", max_gradient_norm=0.5)[1].means[0]
    assert first_moment.norm() == pytest.approx(0.05, rel=1e-3)


def test_adam_without_its_private_kernel_takes_the_same_steps(monkeypatch):
    states = []
    for _ in range(2):
        learner = learner_for("bc", awkward("continuous"), **SMALL)
        fit(learner, "eager")
        states.append(learner.state())
        monkeypatch.delattr(torch, "_fused_adam_", raising=False)
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-5)


def test_an_own_mixer_gives_values_credit_and_single_changes():
    icq = learner_for("icq", awkward("discrete"), mixer=Squares).algorithm
    steps, values = whole(icq).now, torch.randn(2, icq.sampler.rows, 1, 3)
    mixing, weights, own = icq.mixer(steps), torch.tensor([1.0, 2, 3]), values * steps.present
    expected = (weights * (own + own**2)).sum(-1, keepdim=True) + steps.state[..., :1]
    torch.testing.assert_close(mixing(values), expected)
    torch.testing.assert_close(mixing.credit, 2 * weights * steps.present)
    changed = mixing(values + torch.tensor([0, 1.0, 0]))[..., 0]
    torch.testing.assert_close(mixing.one_by_one(values, torch.ones_like(values))[..., 1], changed)


@pytest.mark.parametrize("algo", ["icq", "cfcql", "td3_bc"])
def test_own_parts_resume_exactly(algo, tmp_path):
    settings = {"algo": algo, "data": awkward("discrete"), "backbone": Recalling, "window": 2}
    settings |= SMALL | {"critic_backbone": Dense, "critic_head": Head, "schedule": "constant"}
    settings |= {} if algo == "td3_bc" else {"mixer": Squares, "learning_rate": 1e-4}
    unbroken = mo.train(**settings).policy
    mo.train(**settings | {"steps": 3}, out=tmp_path)
    resumed = mo.train(**settings, out=tmp_path).policy
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


class Linear(Deployable):
    """A user's own actor."""

    def __init__(self, team, recurrent=False):
        super().__init__(recurrent=recurrent)
        self.layer = (nn.GRU if recurrent else nn.Linear)(team.observation_width, team.slots)

    def forward(self, steps):
        return Categorical(self.layer(steps.observations), steps.legal)

    def act(self, steps, noise):
        return self(steps).mode


class LinearCloning(BC):
    def build(self):
        self.actor = Linear(self.layout, self.config.recurrent)


def test_an_own_actor_is_clipped_saved_and_exported_for_one_agent(tmp_path):
    data = awkward("discrete")
    run = mo.train(
        algo=LinearCloning, data=data, steps=4, max_gradient_norm=1, out=tmp_path / "run"
    )
    opened = mo.load_policy(run.path)
    np.testing.assert_array_equal(
        played(opened, data, range(9)), played(run.policy, data, range(9))
    )
    assert mo.export(opened, tmp_path / "one.pt2", agent="base_0")["outputs"].keys() == {"actions"}


class Forgetful(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.gru = nn.GRU(inputs, 4)

    def forward(self, inputs):
        return self.gru(inputs)[0]


class Narrow(nn.Linear):
    def __init__(self, inputs):
        super().__init__(inputs + 1, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": Forgetful}, "should map each row to its own features.*initial_memory"),
        ({"backbone": Narrow}, "Narrow fails on 2 rows of zeros"),
        ({"backbone": Dense, "backbone_args": {"depth": 2}}, r"Cannot make Dense\(7, depth=2\)"),
        ({"backbone_args": {"depth": 2}}, "backbone of your own"),
        ({"backbone": "entity"}, "Did you mean 'entities'"),
        ({"backbone": "toys:Missing"}, "toys has no 'Missing'"),
        ({"backbone": "nowhere:Net"}, "no module 'nowhere'"),
        ({"backbone": dict}, "subclass of Module"),
        ({"backbone": "vision"}, "three-dimensional"),
        ({"algo": LinearCloning, "recurrent": True}, "GRU would act with no memory"),
    ],
)
def test_a_part_that_cannot_work_is_refused_by_name(options, message):
    with pytest.raises(mo.InputError, match=message):
        mo.train(**{"algo": "bc"} | options, data=awkward("discrete"), steps=1)


def test_a_taken_name_is_an_error():
    with pytest.raises(mo.InputError, match="'gru' is taken"):
        type("Mine", (Backbone,), {"name": "gru"})


@pytest.mark.long
def test_the_example_goes_through_the_command_line_a_sweep_and_onnx(tmp_path, monkeypatch, cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    examples = Path(__file__).parents[2] / "examples"
    monkeypatch.syspath_prepend(examples)
    monkeypatch.chdir(tmp_path)
    data = mo.collect("spread", episodes=4, out="data")
    parts = {"backbone": "own_network:Attentive", "mixer": "own_network:Softmax"}
    words = [f"{key}={value}" for key, value in parts.items()]
    assert cli("train", "data=data", *words, "steps=3", "batch_size=2", "out=run")[0] == 0
    assert cli("export", "run", "modules=own_network", "out=policy.onnx")[0] == 0

    session, policy = onnxruntime.InferenceSession("policy.onnx"), mo.load_policy("run")
    ours, theirs = None, np.zeros((1, 3, policy.memory_width), "f")
    for seen in data.observations[:5]:
        expected, ours = policy.act(dict(zip(data.team.names, seen, strict=True)), ours)
        feed = {"observations": seen[None], "legal": np.ones((1, 3, 5), bool), "memory": theirs}
        actions, theirs = session.run(None, feed)
        assert actions[0].tolist() == list(expected.values())
    np.testing.assert_allclose(theirs, ours, atol=1e-4)

    base = parts | {"steps": 2, "batch_size": 2, "env": "spread", "eval_episodes": 2}
    plan = {"base": base, "datasets": {"logs": {"path": "data"}}, "seeds": 1}
    assert mo.sweep(plan, out="sweep", workers=1)["done"] == 1

    monkeypatch.setenv("PYTHONPATH", str(examples), prepend=os.pathsep)
    opening = "import marl_offline as mo; mo.load_policy('run')"
    refusal = subprocess.run([sys.executable, "-c", opening], capture_output=True, text=True).stderr
    assert "never causes an import" in refusal and "modules=own_network" in refusal
