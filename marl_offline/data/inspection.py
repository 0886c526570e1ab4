"""What a dataset holds, as plain values."""

from typing import Any

import numpy as np

from marl_offline.data.dataset import Dataset, Ending
from marl_offline.data.formats import load_dataset
from marl_offline.files import PathLike


def inspect(data: Dataset | PathLike, **options: Any) -> dict[str, Any]:
    """Describe a dataset: its size, agents, endings, returns and anything suspicious."""
    data = load_dataset(data, **options)
    warnings = data.check()
    endings = np.bincount(data.endings, minlength=len(Ending)).tolist()
    return {
        "episodes": data.episodes,
        "steps": data.steps,
        "transitions": data.transitions,
        "agents": len(data.team),
        "mean_return": data.mean_return,
        "terminated": endings[Ending.TERMINAL],
        "truncated": endings[Ending.TIMEOUT],
        "unfinished": endings[Ending.CUT],
        "spaces": {
            agent.name: {"observation": str(agent.observation), "action": str(agent.action)}
            for agent in data.team.agents
        },
        "origin": data.origin,
        "warnings": warnings,
    }
