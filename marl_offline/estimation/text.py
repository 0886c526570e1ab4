"""Estimates as the command line prints them."""

from collections import defaultdict
from typing import Any


def _interval(estimate: dict[str, Any] | None) -> str:
    return "{value:.4g} [{low:.4g}, {high:.4g}]".format_map(estimate) if estimate else "-"


def ranking_text(rows: list[dict[str, Any]]) -> str:
    rows = sorted(rows, key=lambda row: row["rank"])
    columns = {
        "": [str(row["rank"]) for row in rows],
        "run": [row["run"] for row in rows],
        "model": [_interval(row["model"]) for row in rows],
        "fitted Q": [_interval(row["fitted_q"]) for row in rows],
        "WPDIS": [_interval(row["wpdis"]) for row in rows],
        "doubly robust": [_interval(row["dr"]) for row in rows],
        "effective episodes": [f"{row['effective_episodes']:.0f}" for row in rows],
        "effective steps": [f"{row['effective_steps']:.0f}" for row in rows],
        "coverage": [f"{row['coverage']:.0%}" for row in rows],
    }
    padded = [
        [text.ljust(max(map(len, [title, *texts]))) for text in [title, *texts]]
        for title, texts in columns.items()
        if set(texts) != {"-"}
    ]
    concerned = defaultdict(list)
    for row in rows:
        for note in row["notes"]:
            concerned[note].append(row["run"])
    logged = rows[0]["data_return"]
    return "\n".join(
        [
            *("  ".join(line).rstrip() for line in zip(*padded, strict=True)),
            "",
            f"These are undiscounted team returns over at most {rows[0]['horizon']} steps."
            + ("" if logged is None else f" The data's own is {logged:.4g}."),
            "The first estimate ranks. 95% intervals cover sampling and fitting noise, not bias.",
            *(
                f"{'All' if len(runs) == len(rows) > 1 else ', '.join(runs)}: {note}"
                for note, runs in concerned.items()
            ),
        ]
    )
