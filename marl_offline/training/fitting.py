"""Fits an algorithm's settings to a dataset, or refuses the pair."""

import warnings

import numpy as np

from marl_offline.algorithms import Algorithm, AlgorithmConfig
from marl_offline.algorithms.config import CriticConfig, TargetConfig
from marl_offline.data.batching.rare_rewards import pool_rare_rewards
from marl_offline.data.batching.sampling import FARTHEST_DISCOUNT, Windows
from marl_offline.data.batching.scaling import Scaling
from marl_offline.data.dataset import Dataset
from marl_offline.data.robust import usual_length
from marl_offline.errors import DataWarning, InputError
from marl_offline.rollout.environments.interface import Environment

LEAST_HORIZON = 10


def refuse_other_actions(algorithm: type[Algorithm], task: Dataset | Environment) -> None:
    if (kind := task.team.action_kind) not in algorithm.actions:
        name = "MultiDiscrete" if kind == "multi_discrete" else kind
        reason = "Use bc or icq." if kind == "multi_discrete" else algorithm.refusal
        raise InputError(f"{algorithm.name} does not take {name} actions. {reason}".strip())


def refuse_missing_successors(config: AlgorithmConfig, data: Dataset) -> None:
    """On its own reward, an agent that waits after most moves would have no values to learn."""
    if config.reward == "team" or not isinstance(config, CriticConfig):
        return
    going_on = data.acted()[:-1] & ~data.terminals[:-1] & data.is_step[1:, None]
    waits = (going_on & ~data.present[1:]).sum(0) > going_on.sum(0) / 2
    if waits.any():
        raise InputError(
            f"{data.team.names[waits.argmax()]} is absent after most of its moves, so reward=own "
            "gives it no TD targets. Train one side with team=NAME, or use reward=team."
        )


def reads_rewards(algorithm: type[Algorithm]) -> bool:
    return issubclass(algorithm.Config, CriticConfig) and algorithm.learns_from != "demonstrations"


def learned_from(algorithm: type[Algorithm], config: AlgorithmConfig, data: Dataset) -> Dataset:
    """The data with the rewards that critics see."""
    if not reads_rewards(algorithm):
        return data
    data.require_rewards(algorithm.name)
    if not config.robust:
        return data
    discount = config.discount if isinstance(config, CriticConfig) else 1
    horizon = usual_length(data.lengths) if discount in ("auto", 1) else 1 / (1 - float(discount))
    data, notes = pool_rare_rewards(data, config.isolated, max(horizon, LEAST_HORIZON))
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=2)
    return data


def fit_scaling(
    algorithm: type[Algorithm], config: AlgorithmConfig, data: Dataset, windows: Windows
) -> Scaling:
    groups = data.team.weight_sets("independent" if windows.independent else "grouped")
    if any_size := config.robust and config.team_spec(data, None).any_size:
        groups = [0] * len(groups)
    scaling = Scaling.of_inputs(data, groups, config.standardise, config.robust, any_size)
    if isinstance(config, CriticConfig) and reads_rewards(algorithm):
        scaling.fit_rewards(
            data, windows.team_reward, config.reward_scale, config.centre_rewards, windows.stretch
        )
    return scaling


def _reward_span(data: Dataset, config: AlgorithmConfig) -> float:
    """An episode's usual length, or twice the mean wait for rewards if they mostly come late."""
    if not config.robust:
        return int(data.lengths.max())
    length, elapsed = usual_length(data.lengths), data.elapsed()
    if config.isolated:  # one discount serves all, and must not follow a teammate's rewards
        return length
    counted = data.is_step & (elapsed < length)
    rewards = data.rewards.mean(1)[counted]
    news = np.abs(rewards - np.median(rewards), dtype=float)
    wait = news @ elapsed[counted] / news.sum() if news.any() else 0
    return max(length, 2 * float(wait))


def windows_for(data: Dataset, config: AlgorithmConfig) -> Windows:
    discount = config.discount if isinstance(config, CriticConfig) else 1.0
    if discount == "auto":
        keeps_up = config.robust
        if isinstance(config, TargetConfig):
            keeps_up = config.target_rate == "horizon"
        highest = FARTHEST_DISCOUNT if keeps_up else 0.99
        discount = min(max(1 - 2.5 / _reward_span(data, config), 0.9), highest)
    return Windows(
        count=config.window_count(len(data.team)),
        length=config.window_length(),
        burn_in=config.burn_in if config.any_recurrent() else 0,
        discount=discount,
        team_reward=config.reward == "team",
        last_action=config.last_action,
        independent=config.sharing == "independent",
    )
