"""What a dataset holds, as plain values."""

from pathlib import Path
from typing import Any, Unpack

import numpy as np

from marl_offline.data.dataset import Dataset, DataSource, Ending
from marl_offline.data.inspection.columns import column_summaries
from marl_offline.data.inspection.coverage import action_coverage
from marl_offline.data.inspection.exploration import exploration
from marl_offline.data.inspection.findings import fixed_rules, glitches, suspicious
from marl_offline.data.inspection.plots import check_plot_path, save_plot
from marl_offline.data.io.loading import LoadOptions, load_dataset
from marl_offline.data.spaces import Array
from marl_offline.data.text import printable
from marl_offline.keywords import InspectKeywords
from marl_offline.settings import merge

HISTOGRAM_BINS = 12


class InspectOptions(LoadOptions):
    plot: Path | None = None
    """Also draw returns, lengths and action coverage in this PNG, PDF or SVG file."""


def inspect(data: DataSource, **options: Unpack[InspectKeywords]) -> dict[str, Any]:
    """Describe a dataset: its size, agents, endings, returns, columns and anything suspicious."""
    loading = dict(InspectOptions.parse(merge(options)))
    if plot := loading.pop("plot"):
        check_plot_path(plot)
    data = load_dataset(data, **loading)
    warnings = data.check()
    columns, explored = column_summaries(data), exploration(data)
    findings = [*suspicious(data), *glitches(columns), *fixed_rules(explored)]
    endings = np.bincount(data.endings, minlength=len(Ending)).tolist()
    summary = {
        "episodes": data.episodes,
        "steps": data.steps,
        "transitions": data.transitions,
        "agents": len(data.team),
        "mean_return": data.mean_return,
        **data.figure_summary(),
        "terminated": endings[Ending.TERMINAL],
        "truncated": endings[Ending.TIMEOUT],
        "unfinished": endings[Ending.CUT],
        "spaces": {
            agent.name: {"observation": str(agent.observation), "action": str(agent.action)}
            for agent in data.team.agents
        },
        "state_width": None if data.state is None else data.state.shape[1],
        "rewards": data.has_rewards,
        "masks": data.legal is not None,
        "lengths": _distribution(data.lengths),
        "returns": _finished(data, data.agent_returns) if data.has_rewards else None,
        "figure_distributions": {
            name: _finished(data, np.add.reduceat(values, data.first_rows, dtype=float))
            for name, values in data.figures.items()
        },
        "action_coverage": action_coverage(data),
        "columns": columns,
        "filled": data.filled,
        "exploration": explored,
        "origin": data.origin,
        "warnings": [*warnings, *map(printable, findings)],
    }
    if plot:
        save_plot(summary, plot)
    return summary


def _finished(data: Dataset, totals: Array) -> dict[str, Any] | None:
    """How `[episode, agent]` totals are spread over the finished episodes."""
    if not len(finished := totals[data.endings != Ending.CUT]):
        return None
    by_agent = dict(zip(data.team.names, finished.mean(0).tolist(), strict=True))
    return _distribution(finished.mean(1)) | {"by_agent": by_agent}


def _distribution(values: Array) -> dict[str, Any]:
    low, high = float(values.min()), float(values.max())
    if high - low > 1e-9 * max(abs(low), abs(high)):
        counts, edges = np.histogram(values, HISTOGRAM_BINS)
    else:
        counts, edges = np.array([len(values)]), np.array([low, high])
    return {
        "mean": float(values.mean()),
        "std": float(values.std()),
        "min": low,
        "median": float(np.median(values)),
        "max": high,
        "histogram": {"edges": edges.tolist(), "counts": counts.tolist()},
    }
