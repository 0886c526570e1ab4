"""The result of `inspect` for a terminal."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from marl_offline.data.figures import WIN_RATE, WON
from marl_offline.data.text import listed, printable

BAR_WIDTH = 40
MOST_COLUMNS = 24
COUNTS = ("episodes", "steps", "transitions", "agents", "terminated", "truncated", "unfinished")


def summary_text(summary: dict[str, Any]) -> str:
    sections = {
        "": _aligned(_overview(summary)),
        "Agents": _aligned(list(_agents(summary))),
        "Figures of finished episodes": _aligned(list(_figures(summary))),
        "Columns": _columns(summary["columns"]),
        "Team return of finished episodes": list(_histogram(summary["returns"])),
        "Origin": _aligned(list(_origin(summary["origin"]))),
        "Warnings": [f"- {warning}" for warning in summary["warnings"]],
    }
    return "\n\n".join(
        "\n  ".join([title, *map(printable, lines)]) if title else "\n".join(lines)
        for title, lines in sections.items()
        if lines
    )


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def _origin(origin: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A line for each entry, and for each of a mapping's."""
    for key, value in origin.items():
        if key == "mapping" and isinstance(value, dict):
            yield from ((f"{key}.{name}", f"{own!s:.200}") for name, own in value.items())
        elif value:
            yield key, f"{value!s:.200}"


def _spread(distribution: dict[str, Any]) -> str:
    return ", ".join(f"{key} {distribution[key]:.6g}" for key in ("std", "min", "median", "max"))


def _overview(summary: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [(key, f"{summary[key]:,}") for key in COUNTS]
    for name, key in (("mean_return", "returns"), ("mean_length", "lengths")):
        if distribution := summary[key]:
            rows.append((name, f"{distribution['mean']:.6g} ({_spread(distribution)})"))
    if WIN_RATE in summary:
        rows.append((WIN_RATE, f"{summary[WIN_RATE]:.6g}"))
    state = f"{summary['state_width']} values" if summary["state_width"] else "none"
    kept = [(key, "yes" if summary[key] else "none") for key in ("masks", "rewards")]
    rows += [("state", state), *kept]
    if filled := summary["filled"]:
        counts = listed([f"{name}: {count:,}" for name, count in filled.items()], 4)
        rows.append(("filled", f"{sum(filled.values()):,} cells ({counts})"))
    if groups := summary["exploration"]:
        shares = ", ".join(f"{group['unpredicted']:.1%}" for group in groups)
        rows.append(("exploration", f"{shares} of actions follow no rule that was found"))
    return rows


def _figures(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, own in summary["figure_distributions"].items():
        if name != WON:
            yield f"{name:.40}", f"{own['mean']:.6g} ({_spread(own)})" if own else "none finished"


def _columns(columns: list[dict[str, Any]]) -> list[str]:
    """Of too many, those with something to report come first, then rewards and actions."""

    def dullness(place: int) -> tuple[bool, bool]:
        column = columns[place]
        odd = column["outliers"] or column["filled"] or column["sentinels"]
        return not odd and column["field"] != "rewards", column["field"] == "observations"

    shown = [columns[i] for i in sorted(sorted(range(len(columns)), key=dullness)[:MOST_COLUMNS])]
    rows = [["name", "agents", "min", "median", "max", "filled", "outliers"]]
    for column in shown:
        worst, outliers = column["worst"], f"{column['outliers']:,}"
        outliers += f" (worst {worst['value']:.8g} at {worst['at']})" if worst else ""
        values = [_number(column[key]) for key in ("min", "median", "max")]
        agents = listed(column["agents"], 1)
        rows.append([f"{column['name']:.40}", agents, *values, f"{column['filled']:,}", outliers])
    if len({tuple(column["agents"]) for column in columns}) == 1:
        rows = [[name, *rest] for name, _, *rest in rows]
    hidden = len(columns) - len(shown)
    return _aligned(rows) + [f"and {hidden:,} more, which --json lists"] * bool(hidden)


def _number(value: float) -> str:
    return f"{value:z.0f}" if 1e4 <= abs(value) < 1e14 else f"{value:z.4g}"


def _agents(summary: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    yield "name", "observation", "action", "steps", "return", "action coverage"
    for name, spaces in summary["spaces"].items():
        own, returns = summary["action_coverage"][name], summary["returns"]
        coverage = f"{own['tried']:.0%}"
        if spaces["action"].startswith("Discrete"):
            shares = [f"{count / max(1, own['actions']):.1%}" for count in own["counts"][0]]
            coverage += f" ({listed(shares, 10)})"
        mean = f"{returns['by_agent'][name]:.6g}" if returns else ""
        yield name, spaces["observation"], spaces["action"], f"{own['actions']:,}", mean, coverage


def _histogram(distribution: dict[str, Any] | None) -> Iterator[str]:
    if not distribution:
        return
    edges, counts = (distribution["histogram"][key] for key in ("edges", "counts"))
    for (low, high), count in zip(pairwise(edges), counts, strict=True):
        bar = "#" * -(-BAR_WIDTH * count // max(counts))
        yield f"{low:10.5g} to {high:<10.5g} {count:>7,}  {bar}".rstrip()
