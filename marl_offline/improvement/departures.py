"""Where a policy acts otherwise than the logs, told by the observation columns that show it best.

An action is read as some **aspects**: whether each choice is taken, or each continuous value.
"""

from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset
from marl_offline.data.inspection.columns import SAMPLE_VALUES, sampled_steps
from marl_offline.data.spaces import Array, Box

MOST_STEPS, MOST_ASPECTS, MOST_COLUMNS, SHOWN = 50_000, 12, 1024, 3
BINS = 8
TOLERANCE = 0.25  # of a continuous action's deviation, within which it counts as the same


def departures(data: Dataset, chosen: Array, agents: list[int]) -> dict[str, Any]:
    """For agents of one kind. `chosen` holds the policy's action at each logged step."""
    width = min(data.team.agents[agents[0]].observation.width, MOST_COLUMNS)
    cells = sampled_steps(data, agents, min(MOST_STEPS, SAMPLE_VALUES // width))
    actions = np.stack([data.actions[cells], chosen[cells]])
    names, aspects = _aspects(data, agents[0], actions)
    continuous = data.team.action_kind == "continuous"
    tolerance = TOLERANCE * actions[0].std(0) if continuous else 0
    changed = (np.abs(actions[1] - actions[0]) > tolerance).any(1)
    columns = zip(data.column_names(agents[0]), data.observations[*cells, :width].T, strict=False)
    curves = [_curve(name, values, names, aspects) for name, values in columns if np.ptp(values)]
    return {
        "agents": [data.team.names[agent] for agent in agents],
        "continuous": continuous,
        "changed": float(changed.mean()),
        "actions": [
            {"name": name, "logged": logged, "policy": own}
            for name, logged, own in zip(names, *aspects.mean(1).tolist(), strict=True)
        ],
        "columns": sorted(curves, key=lambda curve: -curve["strength"])[:SHOWN],
    }


def _titles(data: Dataset, count: int) -> list[str]:
    """The columns that the mapping names as actions, if it names each."""
    named = data.origin.get("mapping", {}).get("actions", "action")
    titles = [named] if isinstance(named, str) else named
    if len(titles) == count and "*" not in "".join(titles):
        return titles
    return [f"action {part}" for part in range(count)]


def _aspects(data: Dataset, place: int, actions: Array) -> tuple[list[str], Array]:
    """Their names and `[2, step, aspect]` values. Of many, those that change most."""
    agent, parts = data.team.agents[place], range(data.team.agents[place].action_columns)
    titles = _titles(data, len(parts))
    if isinstance(space := agent.action, Box):
        names, aspects = titles, actions[..., : len(parts)]
        size = np.abs(aspects[1] - aspects[0]).mean(0) / (aspects.std((0, 1)) + 1e-30)
    else:
        given = dict(enumerate((data.origin.get("choices") or {}).get(agent.name, ())))
        starts, names, columns = np.broadcast_to(np.ravel(space.start), len(parts)), [], []
        for part in parts:
            values, counts = np.unique(actions[..., part], return_counts=True)
            for value in np.sort(values[np.argsort(-counts)[:MOST_ASPECTS]]).tolist():
                names.append(given.get(value, f"{titles[part]} = {value + starts[part]}"))
                columns.append(actions[..., part] == value)
        aspects = np.stack(columns, -1)
        size = (aspects[1] != aspects[0]).mean(0)
    kept = np.sort(np.argsort(-size, kind="stable")[:MOST_ASPECTS])
    return [names[index] for index in kept], aspects[..., kept].astype(float)


def _curve(column: str, values: Array, names: list[str], aspects: Array) -> dict[str, Any]:
    """The aspect whose change varies most along a column, in bins of about equal size."""
    levels = np.unique(values)
    edges = levels[1:] if len(levels) <= BINS else np.quantile(values, np.arange(1, BINS) / BINS)
    _, bins = np.unique(np.searchsorted(edges, values, "right"), return_inverse=True)
    members = bins == np.arange(bins.max() + 1)[:, None]
    shares = members.mean(1)
    means = members @ aspects / members.sum(1)[:, None]
    change = means[1] - means[0]
    strengths = shares @ (change - shares @ change) ** 2
    best = int(strengths.argmax())
    return {
        "name": column,
        "action": names[best],
        "strength": float(strengths[best] ** 0.5),
        "values": [float(np.median(values[own])) for own in members],
        "logged": means[0, :, best].tolist(),
        "policy": means[1, :, best].tolist(),
    }
