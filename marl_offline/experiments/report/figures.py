"""The report's figures."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from marl_offline.data.spaces import Array
from marl_offline.data.text import printable
from marl_offline.experiments.names import file_name, method_name, shown
from marl_offline.experiments.report import statistics
from marl_offline.experiments.report.results import Results
from marl_offline.experiments.report.tables import DATA_ROW, TableRow

STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
MAX_SERIES = 30  # as many as colours and dashes tell apart
MAX_PANELS = 24
MAX_LABEL = 70
PANELS_ACROSS = 4
Series = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Drawing:
    name: str
    title: str
    caption: str
    figure: Figure


def draw(
    results: Results, aggregates: list[TableRow]
) -> tuple[list[tuple[str, str, bytes]], dict[str, bytes]]:
    """Each figure's title, caption and PNG, and the PNG and PDF files by name."""
    pictures, files = [], {}
    with rc_context(STYLE):
        for drawing in drawings(results, aggregates):
            for kind, metadata in {"png": {}, "pdf": {"CreationDate": None}}.items():
                content = BytesIO()
                drawing.figure.savefig(
                    content, format=kind, dpi=150, bbox_inches="tight", metadata=metadata
                )
                files[f"{drawing.name}.{kind}"] = content.getvalue()
            pictures.append((drawing.title, drawing.caption, files[f"{drawing.name}.png"]))
    return pictures, files


def drawings(results: Results, aggregates: list[TableRow]) -> Iterator[Drawing]:
    if aggregates:
        yield _aggregates(results, aggregates)
        yield _profiles(results)
    if any(len(outcome.curve) > 1 for outcome in results.outcomes):
        yield _curves(results)
    if results.tunings:
        yield _budgets(results)
    if results.metric.is_return and any(outcome.record.values for outcome in results.outcomes):
        yield _values(results)
    if any(outcome.evaluation for outcome in results.outcomes):
        for key, series in axis_series(results).items():
            yield from _axis(results, key, series)


def _label(text: str) -> str:
    text, half = printable(text), MAX_LABEL // 2
    return text if len(text) <= MAX_LABEL else f"{text[:half]}…{text[-half:]}"


def _look(index: int) -> dict[str, Any]:
    return {
        "color": colormaps["tab10"](index % 10),
        "linestyle": ("-", "--", "-.")[index // 10 % 3],
    }


def _omitted(count: int, limit: int, what: str) -> str:
    return f" Only the first {limit} of {count} {what} are drawn." if count > limit else ""


def _legend(figure: Figure, lines: dict[str, Any]) -> None:
    """Labels are set afterwards, since a legend may skip those that start with an underscore."""
    legend = figure.legend(
        list(lines.values()), ["x"] * len(lines), loc="upper left", bbox_to_anchor=(1, 0.95)
    )
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set_text(_label(name))


def _panels(
    results: Results, across: str, unit: str | None = None
) -> tuple[Figure, dict[str, Axes], dict[str, Any]]:
    """A panel for each dataset, and the legend's first entry: the data's level, for scores."""
    names = list(results.datasets)[:MAX_PANELS]
    rows = math.ceil(len(names) / PANELS_ACROSS)
    columns = math.ceil(len(names) / rows)
    figure = Figure((1.6 + 2.4 * columns, 3 * rows), layout="constrained")
    panels, lines = {}, {}
    for place, name in enumerate(names, 1):
        axes = panels[name] = figure.add_subplot(rows, columns, place)
        axes.set(
            title=_label(name), xlabel=_label(across), ylabel=unit or _label(results.unit(name))
        )
        if not unit and (own := results.datasets[name].mean_return) is not None:
            level = float(results.normalised(name, own))
            lines[DATA_ROW] = axes.axhline(level, color="0.35", linestyle=":")
    return figure, panels, lines


def _aggregates(results: Results, rows: list[TableRow]) -> Drawing:
    omitted = _omitted(len(rows), MAX_SERIES, "methods")
    rows, unit = rows[:MAX_SERIES], _label(results.unit(results.pooled[0]))
    titles = {"iqm": f"interquartile mean of the {unit}"}
    if any(row["improvement"] is not None for row in rows):
        titles["improvement"] = f"P(beats {_label(rows[0]['baseline'])})"
    figure = Figure((3.6 * len(titles), 0.6 + 0.3 * len(rows)))
    panels = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        axes.set_xlabel(title)
        for place, row in enumerate(rows):
            colour = _look(list(results.methods).index(row["method"]))["color"]
            if row[f"{key}_low"] is not None:
                low, high = row[f"{key}_low"], row[f"{key}_high"]
                axes.barh(place, high - low, 0.55, low, color=colour, alpha=0.4)
            if row[key] is not None:
                axes.plot(row[key], place, "o", color=colour)
        axes.use_sticky_edges = False
        if key == "improvement":
            axes.axvline(0.5, color="0.35", linestyle=":")
            axes.set_xlim(-0.04, 1.04)
    panels[0].set_yticks(range(len(rows)), [_label(results.label(row["method"])) for row in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    caption = f"Bars are 95% intervals, where there are enough seeds.{omitted}"
    return Drawing(
        "aggregate", "Interquartile mean and probability of improvement", caption, figure
    )


def _profiles(results: Results) -> Drawing:
    scores = results.comparable()
    values = np.concatenate([runs for method in scores.values() for runs in method])
    margin = 0.05 * (np.ptp(values) or 1)
    thresholds = np.linspace(values.min() - margin, values.max() + margin, 300)
    figure = Figure((5.5, 3.4), layout="constrained")
    axes, lines = figure.add_subplot(), {}
    unit, sign = _label(results.unit(results.pooled[0])), results.metric.sign
    axes.set(xlabel=f"{unit} τ", ylabel=f"share of runs {'above' if sign > 0 else 'below'} τ")
    for method in list(scores)[:MAX_SERIES]:
        look = _look(list(results.methods).index(method))
        shares = statistics.profile([sign * own for own in scores[method]], sign * thresholds)
        (lines[results.label(method)],) = axes.plot(thresholds, shares.value, **look)
        if shares.interval:
            axes.fill_between(thresholds, *shares.interval, color=look["color"], alpha=0.12, lw=0)
    _legend(figure, lines)
    caption = "Bands are pointwise 95% intervals, where there are enough seeds."
    caption += _omitted(len(scores), MAX_SERIES, "methods")
    return Drawing("profiles", "Performance profiles", caption, figure)


def _common(curves: list[dict[int, Any]]) -> tuple[list[int], Array]:
    """The steps that all curves have, and the `[curve, step, ...]` values there."""
    steps = sorted(set(curves[0]).intersection(*curves))
    return steps, np.array([[curve[step] for step in steps] for curve in curves])


def _band(axes: Axes, steps: list[int], values: Array, look: dict[str, Any]) -> Any:
    """Draw the mean of `[seed, step]` values, within one standard deviation."""
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    middle = values.mean(0)
    if len(values) > 1:
        band = values.std(0, ddof=1)
        axes.fill_between(
            steps, middle - band, middle + band, color=look["color"], alpha=0.15, lw=0
        )
    return axes.plot(steps, middle, marker=".", **look)[0]


def _curves(results: Results) -> Drawing:
    figure, panels, lines = _panels(results, "updates")
    for dataset, axes in panels.items():
        for index, method in enumerate(list(results.methods)[:MAX_SERIES]):
            curves = [one.curve for one in results.group(method, dataset) if one.curve]
            if not curves:
                continue
            steps, returns = _common(curves)
            lines[results.label(method)] = _band(
                axes, steps, results.normalised(dataset, returns), _look(index)
            )
    _legend(figure, lines)
    caption = "Evaluations at the steps that all seeds reached: the mean ± one standard deviation."
    caption += _omitted(len(results.methods), MAX_SERIES, "methods")
    caption += _omitted(len(results.datasets), MAX_PANELS, "datasets")
    return Drawing("curves", "Learning curves", caption, figure)


def _budgets(results: Results) -> Drawing:
    figure, panels, lines = _panels(results, "trials")
    for tuning in results.tunings:
        index, budgets = (
            list(results.methods).index(tuning.method),
            range(1, len(tuning.trials) + 1),
        )
        best = [trial.score if (trial := tuning.winner(n)) else None for n in budgets]
        fresh = list(results.by_seed(tuning.method, tuning.datasets).values())
        for axes in (panels[name] for name in tuning.datasets if name in panels):
            look = _look(index) | {"drawstyle": "steps-post"}
            line = _band(axes, [*budgets], np.array([best], float), look)
            axes.plot([budgets[-1]] * len(fresh), fresh, "x", color=look["color"])
            lines[results.label(tuning.method)] = line
    _legend(figure, lines)
    caption = (
        "The best score so far on the tuning seeds. Crosses are the winner on fresh seeds. If "
        "datasets were tuned together, each panel shows their mean."
    )
    return Drawing("tuning", "Score against the tuning budget", caption, figure)


def _values(results: Results) -> Drawing:
    figure, panels, lines = _panels(results, "updates", "discounted return")
    methods = list(dict.fromkeys(one.cell.method for one in results.outcomes if one.record.values))
    limit = MAX_SERIES // 3  # dashes are taken, which leaves the colours
    for dataset, axes in panels.items():
        for index, method in enumerate(methods[:limit]):
            curves = [
                one.record.values for one in results.group(method, dataset) if one.record.values
            ]
            if not curves:
                continue
            steps, pairs = _common(curves)
            for side, (name, dashes) in enumerate({"critic": "--", "obtained": "-"}.items()):
                look = _look(index) | {"linestyle": dashes}
                lines[f"{results.label(method)}: {name}"] = _band(
                    axes, steps, pairs[..., side], look
                )
    _legend(figure, lines)
    caption = (
        "What the critic expected (dashed) and the discounted return obtained (solid): the mean ± "
        "one standard deviation over seeds."
    )
    caption += _omitted(len(methods), limit, "methods")
    caption += _omitted(len(results.datasets), MAX_PANELS, "datasets")
    return Drawing("values", "Critics against returns, during training", caption, figure)


def axis_series(results: Results) -> dict[str, Series]:
    """For each axis, and each way of fixing the others, the method at each of its points."""
    found: dict[str, Series] = defaultdict(lambda: defaultdict(dict))
    for method, cell in results.methods.items():
        for point in cell.points:
            others = {key: value for key, value in cell.choices.items() if key not in point}
            tick = ", ".join(map(shown, point.values()))
            found[", ".join(point)][method_name(cell.variant, others)][tick] = method
    return found


def _axis(results: Results, key: str, series: Series) -> Iterator[Drawing]:
    ticks = list(dict.fromkeys(value for methods in series.values() for value in methods))
    if len(ticks) < 2:
        return
    figure, panels, lines = _panels(results, key)
    drawn = list(series.items())[:MAX_SERIES]
    slant: Any = {"rotation": 30, "ha": "right"} if sum(map(len, ticks)) > 24 else {}
    at_ticks = {tick: [own[tick] for own in series.values() if tick in own] for tick in ticks}
    labels = [_label(results.label(tick, methods)) for tick, methods in at_ticks.items()]
    for dataset, axes in panels.items():
        axes.set_xticks(range(len(ticks)), labels, **slant)
        axes.set_xlim(-0.5, len(ticks) - 0.5)
        for index, (name, methods) in enumerate(drawn):
            runs = [results.scores(methods.get(tick, ""), dataset) for tick in ticks]
            shift = 0.4 * ((index + 0.5) / len(drawn) - 0.5)
            lines[results.label(name or "Trained policies", methods.values())] = axes.errorbar(
                np.arange(len(ticks)) + shift,
                [own.mean() if len(own) else np.nan for own in runs],
                [statistics.spread(own) or np.nan for own in runs],
                marker="o",
                markersize=4,
                linewidth=1,
                **_look(index),
            )
    _legend(figure, lines)
    caption = "The final policy: the mean ± one standard deviation over seeds."
    caption += _omitted(len(series), MAX_SERIES, "combinations of the other axes")
    caption += _omitted(len(results.datasets), MAX_PANELS, "datasets")
    yield Drawing(f"axis-{file_name(key, key)}", f"Effect of {key}", caption, figure)
