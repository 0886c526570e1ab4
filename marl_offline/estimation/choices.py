"""What a policy would do at each logged step, given the logged history."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from marl_offline.data.building.rows import fit_width
from marl_offline.data.dataset import Dataset
from marl_offline.data.spaces import Array
from marl_offline.data.team import Team
from marl_offline.data.transforms.alignment import Alignment, adopt_spaces
from marl_offline.estimation.joint import projection
from marl_offline.policy import Policy

MEMORY_FEATURES = 32
SIDE_BY_SIDE = 1024  # episodes


@dataclass(frozen=True)
class Choices:
    policy: Policy
    places: list[int]  # of its agents, in the data
    actions: Array  # laid out as the data's
    memory: Tensor  # [row, feature]: a summary of the team's recurrent states, if it has any


def as_seen_by(policy: Policy, data: Dataset) -> tuple[Dataset, list[int]]:
    """The data in the policy's layout, and the place in the data of each of its agents."""
    if _is_inferred(data.team) and not _is_inferred(policy.team):
        data = adopt_spaces(data, policy.team, owner="policy")
    places = policy.team.match(data.team, ("policy", "data"))
    return Alignment(policy.team, 0, joined=False)(data), places


def _is_inferred(team: Team) -> bool:
    return any(agent.observation.inferred or agent.action.inferred for agent in team.agents)


def choices_of(policy: Policy, data: Dataset, seed: int) -> Choices:
    seen, places = as_seen_by(policy, data)
    recurrent, rng = policy.recurrent_width, np.random.default_rng(seed)
    narrow = projection(len(places) * recurrent, MEMORY_FEATURES)
    summary = torch.zeros(data.rows, min(len(places) * recurrent, MEMORY_FEATURES))
    actions = np.zeros_like(seen.actions)
    longest_first = np.argsort(-seen.lengths, kind="stable")
    for episodes in np.split(longest_first, range(SIDE_BY_SIDE, data.episodes, SIDE_BY_SIDE)):
        lengths, starts = seen.lengths[episodes], seen.first_rows[episodes]
        memory = np.zeros((len(episodes), len(places), policy.memory_width), np.float32)
        for step in range(lengths[0] + 1):
            rows = starts[lengths >= step] + step
            present = seen.present[rows]
            slots = np.tile(policy.team.action_slots(), (len(rows), 1, 1))
            legal = slots if seen.legal is None else seen.legal[rows]
            actions[rows], memory = policy.act_on_arrays(
                seen.observations[rows], legal, present, memory[: len(rows)], rng
            )
            summary[rows] = narrow(torch.tensor(memory[..., :recurrent]).flatten(1))
            if policy.layout.last_action:  # the logged one led to the next row
                logged = policy.scaling.as_vector(torch.from_numpy(seen.actions[rows]))
                memory[..., recurrent:][..., : logged.shape[-1]] = (
                    logged.numpy() * present[..., None]
                )
    actions = fit_width(actions[:, np.argsort(places)], data.team.action_columns)
    deviation = (summary - summary.mean(0)).square().mean(0).sqrt().clamp(min=1e-6)
    return Choices(policy, places, actions, (summary - summary.mean(0)) / deviation)
