"""The result of `inspect` as a figure."""

from pathlib import Path
from typing import Any

import numpy as np

from marl_offline.data.text import printable
from marl_offline.errors import InputError, require
from marl_offline.files import atomic, expanded

SUFFIXES = (".png", ".pdf", ".svg")
MAX_ROWS = 24  # of the coverage map


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"plot should be a file name that ends in {', '.join(SUFFIXES)}.")
    require("matplotlib", "plots")


def save_plot(summary: dict[str, Any], path: Path) -> None:
    plain_text = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with require("matplotlib", "plots").rc_context(plain_text):
        figure = require("matplotlib.figure", "plots").Figure((13, 3.8), layout="constrained")
        returns, lengths, coverage = figure.subplots(1, 3)
        _histogram(returns, summary["returns"], "Team return of finished episodes")
        _histogram(lengths, summary["lengths"], "Episode length")
        _coverage(coverage, summary["action_coverage"])
        with atomic(expanded(path)) as scratch:
            figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=130)


def _histogram(axes: Any, distribution: dict[str, Any] | None, title: str) -> None:
    axes.set(title=title, ylabel="Episodes")
    if distribution:
        edges, counts = (np.array(distribution["histogram"][key]) for key in ("edges", "counts"))
        widths = np.diff(edges) if len(counts) > 1 else 1
        axes.bar((edges[1:] + edges[:-1]) / 2, counts, widths, edgecolor="white")


def _coverage(axes: Any, coverage: dict[str, dict[str, Any]]) -> None:
    rows = [
        (printable(name)[:30] + f" [{index}]" * (len(own["counts"]) > 1), counts)
        for name, own in coverage.items()
        for index, counts in enumerate(own["counts"])
    ]
    shown = rows[:MAX_ROWS]
    shares = np.full((len(shown), max(len(counts) for _, counts in shown)), np.nan)
    for row, (_, counts) in zip(shares, shown, strict=True):
        row[: len(counts)] = np.divide(counts, max(1, sum(counts)))
    image = axes.imshow(np.where(shares > 0, shares, np.nan), aspect="auto", vmin=0)
    axes.set_yticks(range(len(shown)), [label for label, _ in shown], fontsize=8)
    axes.locator_params("x", integer=True)
    title = "Actions" + f" (first {MAX_ROWS} of {len(rows)} rows)" * (len(rows) > MAX_ROWS)
    axes.set(title=title, xlabel="Choice, or bin from low to high; white is never tried")
    axes.figure.colorbar(image, ax=axes, label="Share of steps")
