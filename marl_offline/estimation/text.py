"""Estimates as the command line prints them."""

from collections import defaultdict
from typing import Any

from marl_offline.estimation.verdicts import limited


def _interval(*ends: Any) -> str:
    return "-" if None in ends else "{:.4g} [{:.4g}, {:.4g}]".format(*ends)


def ranking_text(rows: list[dict[str, Any]]) -> str:
    rows = sorted(rows, key=lambda row: row["rank"])
    columns = [
        ["", *(str(row["rank"]) for row in rows)],
        ["run", *(row["run"] for row in rows)],
        ["verdict", *(row["verdict"] for row in rows)],
        ["gain", *(_interval(row["gain"], row["gain_low"], row["gain_high"]) for row in rows)],
        ["return", *("-" if row["value"] is None else f"{row['value']:.4g}" for row in rows)],
        ["coverage", *(f"{row['coverage']:.0%}" for row in rows)],
    ]
    for name, first in limited(rows[0]).items():
        costs = (row["figures"][name] for row in rows)
        title = f"{name} (limit {first['limit']:g})"
        columns.append([title, *(_interval(c["value"], c["low"], c["high"]) for c in costs)])
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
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
            "A gain is over the logged behaviour. The lower end of its interval ranks.",
            *(
                f"{'All' if len(runs) == len(rows) > 1 else ', '.join(runs)}: {note}"
                for note, runs in concerned.items()
            ),
        ]
    )
