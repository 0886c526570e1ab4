"""The default of `Algorithm.team_value`, which knows an algorithm's networks by their classes."""

from collections.abc import Mapping
from types import UnionType

from torch import Tensor, nn

from marl_offline.data.batching.batch import Steps
from marl_offline.errors import InputError
from marl_offline.networks.critics import Critic, Value
from marl_offline.networks.mixers import (
    QMIX,
    VDN,
    AbsLinearMixer,
    LinearMixer,
    OwnMixer,
    PooledMixer,
)

AnyMixer = VDN | LinearMixer | AbsLinearMixer | PooledMixer | QMIX | OwnMixer


class CriticPart(nn.Module):
    """A part that holds an algorithm's main critic."""

    online: Critic


def team_value_of(networks: Mapping[str, nn.Module], steps: Steps) -> Tensor | None:
    part = _sole(networks, CriticPart)
    critic = part.online if isinstance(part, CriticPart) else _sole(networks, Critic)
    if critic is None:
        value = _sole(networks, Value)
        return None if value is None else value(steps).mean(0)
    values, mixer = critic(steps).logged, _sole(networks, AnyMixer)
    return (values if mixer is None else mixer(steps)(values)).mean(0)


def _sole(networks: Mapping[str, nn.Module], kind: type | UnionType) -> nn.Module | None:
    names = [name for name, network in networks.items() if isinstance(network, kind)]
    if len(names) > 1:
        raise InputError(
            f"The team's value could come from {' or '.join(names)}. Say how to compute it in the "
            "algorithm's team_value(steps)."
        )
    return networks[names[0]] if names else None
