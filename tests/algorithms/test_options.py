"""Every option changes the training of every algorithm that declares it."""

from functools import cache
from typing import Literal, get_args, get_origin

import pytest
import torch
from toys import awkward, fit, learner_for

from marl_offline.algorithms import AlgorithmConfig, registered
from marl_offline.algorithms.config import CriticConfig, MixingConfig, ReturnsConfig, TargetConfig
from marl_offline.algorithms.parts.conservative_ddpg import ConservativeDDPGConfig
from marl_offline.algorithms.parts.td3 import TD3Config
from marl_offline.algorithms.parts.team_q import MixerConfig

SMALL = {"hidden": (8,), "steps": 8, "batch_size": 12, "rounds": 2, "stages": 3}
SHARED = {AlgorithmConfig: "bc", CriticConfig: "iql", TargetConfig: "iql", ReturnsConfig: "iql"}
SHARED |= {MixingConfig: "icq"}
SEEN_IN = {"pooling": "icq"}  # a small team's clones have nothing to pool
SHARED |= {TD3Config: "td3_bc", MixerConfig: "qmix_bcq", ConservativeDDPGConfig: "maddpg_cql"}
OTHER_VALUES = {
    "window": 2, "burn_in": 0, "max_gradient_norm": 1e-3, "discount": 0.3, "reward_scale": 3,
    "critic_hidden": [5], "critic_recurrent": True, "critic_learning_rate": 0.1, "trace": 0.5,
    "max_weight": 1.001, "budget": 1e-4, "alpha": 0.01, "warm_up": 0.5, "pretraining": 0.6,
    "vae_hidden": [5], "scale_start": 50, "threshold": 0.99, "candidates": 1, "trust": 1e-9,
    "filter_memory": 0, "filter_quantile": 1, "noise_clip": 0, "mixer": "vdn",
    "actor_every": 3, "mixer_learning_rate": 0.1, "focus": 5, "max_exponent": 1e-3,
    "backbone": "gru", "critic_backbone": "gru", "pooling": True,
    "critic_head": "toys:Head", "backbone_args": {"width": 3},
    "penalty": 0.1, "weight_decay": 1, "optimiser_epsilon": 0.1, "acting": 0.5,
    "layer_norm": True, "target_rate": 0.5, "temperature": 0.07, "cloning": 0.5,
    "anchoring": 5, "model_hidden": [5], "model_memory": 1, "spread": 0.3,
    "limits": {"cost": 0}, "early_focus": 3,
    "advantage_weighting": 2, "ceiling": 0, "target_temperature": 0.1,
}  # fmt: skip
NEEDS = {  # settings without which an option has nothing to act on
    "rounds": {"steps": 30, "pretraining": 0.6, "learning_rate": 0.3},
    "length_layer": {"hidden": (8, 8)},
    "optimiser": {"hidden": (16, 16)},
    "backbone_args": {"backbone": "toys:Dense"},
    "expectile": {"advantage_weighting": 2},
    "burn_in": {"recurrent": True},
    "trace": {"returns": "lambda"},
    "mixer_width": {"mixer": "qmix"},
    "deviations": {"variant": "var"},
    "centre_rewards": {"reward": "own"},
    "reward": {"top": 0.5},
    "filter_memory": {"filter_quantile": 1},
    "filter_quantile": {"filter_memory": 0},
}


def declared_options():
    for name, algorithm in registered().items():
        for base in algorithm.Config.__mro__:
            if issubclass(base, AlgorithmConfig) and SHARED.get(base, name) == name:
                inherited = {key for parent in base.__bases__ for key in parent.model_fields}
                own = (option for option in base.model_fields if option not in inherited)
                yield from ((SEEN_IN.get(option, name), option) for option in own)


def another(field, value):
    if isinstance(value, bool):
        return not value
    if get_origin(field.annotation) is Literal:
        return next(choice for choice in get_args(field.annotation) if choice != value)
    if isinstance(value, tuple):
        return (5,)
    return value + 1 if isinstance(value, int) else value / 2


@cache
def data_without_terminals(kind):
    data = awkward(kind)
    glitched = data.observations.copy()
    glitched[data.present.argmax(0)[0], 0, 0] = 1e3
    terminals, figures = data.terminals & [False, False, True], {"cost": data.rewards**2}
    return data.changed(terminals=terminals, observations=glitched, figures=figures)


def outcome(algo, kind, options):
    fields = registered()[algo].Config.model_fields
    learner = learner_for(
        algo, data_without_terminals(kind), **{k: v for k, v in options.items() if k in fields}
    )
    metrics, policy = fit(learner, "eager"), learner.policy()
    return (
        metrics,
        (policy.actor.recipe, policy.acting),
        torch.cat([w.flatten() for w in policy.parameters()]).tolist(),
    )


@pytest.mark.parametrize(("algo", "option"), list(declared_options()))
@pytest.mark.long
def test_an_option_changes_the_outcome(algo, option):
    algorithm, base = registered()[algo], SMALL | NEEDS.get(option, {})
    field = algorithm.Config.model_fields[option]
    current = (base | {"centre_rewards": False}).get(option, field.default)
    changed = {option: OTHER_VALUES[option] if option in OTHER_VALUES else another(field, current)}
    kinds = [kind for kind in ("continuous", "discrete") if kind in algorithm.actions]
    assert any(outcome(algo, kind, base | changed) != outcome(algo, kind, base) for kind in kinds)
