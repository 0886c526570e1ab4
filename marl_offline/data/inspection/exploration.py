"""How often the logger departed from a fixed rule, which is all that shows what else would work.

A small network learns the actions from the observations. What it misses on steps that it has not
seen is exploration, or a rule too intricate for it: so it can overlook a rule, but not invent one.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.inspection.columns import SAMPLE_VALUES, like_agents, sampled_steps
from marl_offline.data.spaces import Array

STEPS, LEAST_STEPS = 12_000, 500
BLOCKS, HELD_EVERY = 40, 4  # neighbouring steps are alike, so whole blocks are held out
MOST_GROUPS, MOST_IDS, MOST_INPUTS, MOST_OUTPUTS = 8, 32, 128, 256
HIDDEN, UPDATES, BATCH, RATE = 64, 1500, 128, 0.02
TOLERANCE = 0.1  # of a continuous action's deviation
Gradient = Callable[[Array, Array], Array]  # of the loss by the outputs, for some steps


def exploration(data: Dataset) -> list[dict[str, Any]]:
    """For each group of like agents with enough choices, the share that no rule predicts."""
    if data.team.action_slots().shape[1] > MOST_OUTPUTS:
        return []
    found = (_explored(data, agents) for agents in like_agents(data)[:MOST_GROUPS])
    return list(filter(None, found))


def _explored(data: Dataset, agents: list[int]) -> dict[str, Any] | None:
    team = data.team
    cells = sampled_steps(data, agents, min(STEPS, 2 * SAMPLE_VALUES // team.observation_width))
    legal = team.action_slots()[cells[1]] if data.legal is None else data.legal[cells]
    legal = legal.reshape(len(legal), team.action_columns, legal.shape[1] // team.action_columns)
    continuous = team.action_kind == "continuous"
    free = (legal.sum(2) > 1).any(1) | continuous
    if free.sum() < LEAST_STEPS:
        return None
    cells, legal = (cells[0][free], cells[1][free]), legal[free]
    inputs, actions = _inputs(data.observations[cells], cells[1]), data.actions[cells]
    held = np.arange(len(inputs)) * BLOCKS // len(inputs) % HELD_EVERY == 0
    if continuous:
        missed = _missed_values(inputs, _standardised(actions), held)
    else:
        missed = _missed_choices(inputs, actions, legal, held)
    return {
        "agents": [team.names[index] for index in agents],
        "unpredicted": float(missed[held].mean()),
        "held_out_steps": int(held.sum()),
    }


def _standardised(values: Array) -> Array:
    """By the bulk of each column, so that a glitch does not flatten the rest."""
    values = values - np.median(values, 0).astype(float)
    bulk = values.clip(*np.quantile(values, [0.005, 0.995], 0)).std(0)
    return np.where(bulk > 0, values / np.where(bulk > 0, bulk, 1), np.sign(values)).clip(-8, 8)


def _inputs(observations: Array, agents: Array) -> Array:
    inputs = _standardised(observations[:, (observations != observations[0]).any(0)])
    if (width := inputs.shape[1]) > MOST_INPUTS:
        inputs = inputs @ np.random.default_rng(0).normal(0, width**-0.5, (width, MOST_INPUTS))
    ids = agents[:, None] == np.unique(agents)[:MOST_IDS]
    return np.hstack([inputs, ids], dtype=np.float32)


def _missed_choices(inputs: Array, actions: Array, legal: Array, held: Array) -> Array:
    chosen = actions[..., None] == np.arange(legal.shape[2])
    barred = np.where(legal | chosen, np.float32(0), np.float32(-1e9))

    def gradient(outputs: Array, steps: Array) -> Array:
        logits = outputs.reshape(-1, *legal.shape[1:]) + barred[steps]
        odds = np.exp(logits - logits.max(2, keepdims=True))
        return (odds / odds.sum(2, keepdims=True) - chosen[steps]).reshape(outputs.shape)

    logits = _fitted(inputs, legal[0].size, gradient, ~held).reshape(legal.shape) + barred
    return (logits.argmax(2) != actions).any(1)


def _missed_values(inputs: Array, actions: Array, held: Array) -> Array:
    def gradient(outputs: Array, steps: Array) -> Array:
        return (outputs - actions[steps]).clip(-TOLERANCE, TOLERANCE).astype(np.float32)

    errors = _fitted(inputs, actions.shape[1], gradient, ~held) - actions
    return (np.abs(errors) > TOLERANCE).any(1)


def _fitted(inputs: Array, width: int, gradient: Gradient, train: Array) -> Array:
    """The outputs for all inputs of a network with two hidden layers, after Adam on `train`."""
    rng, sizes = np.random.default_rng(0), (inputs.shape[1], HIDDEN, HIDDEN, width)
    weights = [  # the last row of each is its bias
        rng.normal(0, (fan_in + 1) ** -0.5, (fan_in + 1, fan_out)).astype(np.float32)
        for fan_in, fan_out in pairwise(sizes)
    ]
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    for update, steps in enumerate(rng.choice(np.flatnonzero(train), (UPDATES, BATCH))):
        *layers, outputs = _forward(weights, inputs[steps])
        back, rate = gradient(outputs, steps), RATE * (1 - update / UPDATES)
        for layer, weight, mean, square in reversed(
            [*zip(layers, weights, means, squares, strict=True)]
        ):
            slope = np.vstack([layer.T @ back, back.sum(0)])
            back = (back @ weight[:-1].T) * (layer > 0)
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            weight -= rate * mean / (np.sqrt(square) + 1e-8)
    return _forward(weights, inputs)[-1]


def _forward(weights: list[Array], inputs: Array) -> list[Array]:
    """The inputs of each layer, then the outputs."""
    layers = [inputs]
    for weight in weights:
        values = layers[-1] @ weight[:-1] + weight[-1]
        layers.append(values if weight is weights[-1] else np.maximum(values, 0))
    return layers
