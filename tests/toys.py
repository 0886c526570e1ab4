"""Small datasets with known answers, and ways to train on them."""

import numpy as np
import torch

import marl_offline as mo
from marl_offline.algorithms import find_algorithm
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Box, Discrete, MultiDiscrete
from marl_offline.data.team import Agent, Team
from marl_offline.training.loop import Loop

NEVER_LEGAL = 1  # a discrete action that `awkward` always masks
ACTIONS = {
    "discrete": (Discrete(n=5), Discrete(n=3)),
    "continuous": (
        Box(shape=(2,), low=(-1, 0), high=(1, 100)),
        Box(shape=(1,), low=(-3,), high=(-2,)),
    ),
    "multi_discrete": (MultiDiscrete(counts=(3, 2)), Discrete(n=3)),
}


def awkward(kind, seed=0, episodes=12, state=True):
    """Three unequal agents, with masks, absences, own terminals and every kind of ending."""
    rng = np.random.default_rng(seed)
    wide, narrow = ACTIONS[kind]
    team = Team(
        agents=(
            Agent(name="scout_0", observation=Box(shape=(4,)), action=wide),
            Agent(name="scout_1", observation=Box(shape=(4,)), action=wide),
            Agent(name="base_0", observation=Box(shape=(3,)), action=narrow),
        )
    )
    lengths = 1 + np.arange(episodes) % 6
    endings = np.resize([Ending.TERMINAL, Ending.TIMEOUT, Ending.TIMEOUT, Ending.CUT], episodes)
    finals = np.cumsum(lengths + 1) - 1
    rows = finals[-1] + 1
    present = rng.random((rows, 3)) < 0.8
    present[~present.any(1), 0] = True
    present[finals[2::4]] = False  # lost final observations
    low, high = team.action_bounds()
    if kind == "continuous":
        legal, actions = None, rng.uniform(low - 0.1 * (high - low), high, (rows, *low.shape))
        actions = actions.clip(low, high)
    else:
        legal = rng.random((rows, *team.action_slots().shape)) < 0.7
        legal[..., 0], legal[..., NEVER_LEGAL] = True, False
        legal &= team.action_slots()
        actions = (rng.random(legal.shape) * legal).reshape(rows, *low.shape, -1).argmax(-1)
    return build_dataset(
        team,
        lengths=lengths,
        endings=endings,
        observations=rng.normal(3, 2, (rows, 3, 4)),
        actions=actions,
        rewards=rng.random((rows, 3)),
        present=present,
        terminals=rng.random((rows, 3)) < [0, 0, 0.1],
        legal=legal,
        state=rng.normal(size=(rows, 6)) if state else None,
    )


def episodes_of(episodes, space, states, ending=Ending.TERMINAL):
    """One agent that sees a one-hot state. An episode is ([(state, action, reward)...], final)."""
    rows = [row for steps, final in episodes for row in [*steps, (final, steps[0][1], 0)]]
    seen, actions, rewards = (np.array(column) for column in zip(*rows, strict=True))
    return build_dataset(
        Team.unnamed([(Box(shape=(states,)), space)]),
        lengths=[len(steps) for steps, _ in episodes],
        endings=np.full(len(episodes), ending),
        observations=np.eye(states)[seen][:, None],
        actions=actions.reshape(len(rows), 1, -1),
        rewards=rewards[:, None],
    )


def bandit(counts, rewards):
    """One state, where action `a` is logged `counts[a]` times."""
    pulls = np.repeat(np.arange(len(counts)), counts)
    return episodes_of([([(0, a, rewards[a])], 0) for a in pulls], Discrete(n=len(counts)), 1)


def continuous_bandit(actions, reward):
    actions = np.asarray(actions, float).reshape(len(actions), -1)
    width = actions.shape[1]
    space = Box(shape=(width,), low=(-1,) * width, high=(1,) * width)
    return episodes_of([([(0, action, reward(action))], 0) for action in actions], space, 1)


def game(joint_actions, reward, choices=None):
    """One step of a team, whose agents have `choices` discrete actions or one continuous one."""
    actions = np.array(list(joint_actions))
    count, agents = actions.shape
    space = Discrete(n=choices) if choices else Box(shape=(1,), low=(-1,), high=(1,))
    return build_dataset(
        Team.unnamed([(Box(shape=(1,)), space)] * agents),
        lengths=[1] * count,
        endings=np.full(count, Ending.TERMINAL),
        observations=np.ones((2 * count, agents, 1)),
        actions=actions.repeat(2, 0)[..., None],
        rewards=np.array([[reward(joint)] * agents for joint in actions]).repeat(2, 0),
    )


def learner_for(algo, data, seed=0, **options):
    """A small learner on raw rewards."""
    fields = find_algorithm(algo).Config.model_fields
    plain = {"reward_scale": 1, "centre_rewards": False, "target_rate": 0.1}
    small = {"hidden": [16], "steps": 400, "learning_rate": 0.02}
    torch.manual_seed(seed)
    settings = small | {key: value for key, value in plain.items() if key in fields} | options
    return mo.Learner.create(algo, data, **settings)


def fit(learner, engine="replay"):
    loop = Loop(learner, engine)
    loop.run_until(learner.config.steps)
    return loop.means()


def trained(algo, data, **options):
    learner = learner_for(algo, data, **options)
    fit(learner)
    return learner.algorithm.requires_grad_(False)


def whole(algorithm):
    """A batch with one window for each row of the data."""
    return algorithm.sampler.starting_at(torch.arange(algorithm.sampler.data.rows))


def at_row(algorithm, row=0):
    """The steps at one row of the data."""
    return algorithm.sampler.starting_at(torch.tensor([row])).now


def first(table):
    """`[choice, batch, time, agent]` values at the first step, as an array."""
    return table[:, 0, 0, 0].detach().numpy()


def gradient(loss, module):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*module.parameters()])])


def seeded(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


def normalised(weights):
    return np.asarray(weights) / np.sum(weights)


def policy_of(algorithm):
    return first(algorithm.actor(at_row(algorithm)).probs)


MU, REWARDS = np.array([0.6, 0.3, 0.1]), np.array([0.0, 1.0, 2.0])
BANDIT = bandit([6, 3, 1], REWARDS)
LARGE = {"batch_size": 1024}  # little sampling noise


class Dense(torch.nn.Sequential):
    """A plain backbone, wide enough for Muon."""

    def __init__(self, inputs, width=16):
        layers = torch.nn.Linear(inputs, width), torch.nn.Tanh(), torch.nn.Linear(width, width)
        super().__init__(*layers)


class Head(torch.nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
