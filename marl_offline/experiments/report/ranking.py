"""Methods in order: by a figure, or by estimated returns where cells had no environment."""

import numpy as np

from marl_offline.experiments.report import statistics
from marl_offline.experiments.report.metrics import Metric
from marl_offline.experiments.report.results import Results
from marl_offline.experiments.report.tables import Table, TableRow, plus_minus


def ranking_rows(results: Results) -> list[TableRow]:
    """Dataset by dataset, the best method first."""
    rows = []
    metric = results.metric
    make, key = (_row, "lower_bound") if metric.is_return else (_measured_row, "mean_value")
    for dataset in results.datasets:
        own = [make(results, method, dataset) for method in results.methods]
        ranked = sorted(filter(None, own), key=lambda row: -metric.sign * row[key])
        values = [row[key] for row in ranked]  # ties share a rank
        rows += [{"dataset": dataset, "rank": values.index(row[key]) + 1} | row for row in ranked]
    return list(map(metric.in_columns, rows))


def _measured_row(results: Results, method: str, dataset: str) -> TableRow | None:
    if not len(values := results.returns(method, dataset)):
        return None
    return {
        "method": method,
        "n": len(values),
        "mean_value": float(values.mean()),
        "sd_value": statistics.spread(values),
    }


def _measured_table(ranking: list[TableRow], metric: Metric, digits: int) -> Table:
    rows = [["Method", "Dataset", "Rank", metric.label, "n"]]
    for row in ranking:
        value = plus_minus(row["mean_value"], row["sd_value"], digits)
        rows.append([row["method"], row["dataset"], str(row["rank"]), value, str(row["n"])])
    caption = (
        f"Methods by the final policy's {metric.label}, the {metric.better} first: mean ± standard "
        "deviation over n training seeds."
    )
    return Table("ranking", "Ranking", caption, rows)


def _row(results: Results, method: str, dataset: str) -> TableRow | None:
    group = [outcome for outcome in results.group(method, dataset) if outcome.estimate]
    if not group:
        return None
    values, lows = np.array([[one.estimate[key] for one in group] for key in ("value", "low")])
    return {
        "method": method,
        "n": len(group),
        "estimate": float(values.mean()),
        "sd_estimate": statistics.spread(values),
        "lower_bound": float(lows.mean()),
        "better": sum(outcome.estimate.get("verdict") == "better" for outcome in group),
        "estimator": ", ".join(sorted({outcome.estimate["method"] for outcome in group})),
        "uncovered": sum(not outcome.estimate["covered"] for outcome in group),
        "data_return": group[0].estimate["data_return"],
        "best_run": f"cells/{group[lows.argmax()].cell.name}/run",
    }


def ranking_table(ranking: list[TableRow], metric: Metric, digits: int) -> Table:
    if not metric.is_return:
        return _measured_table(ranking, metric, digits)
    titles = ["Method", "Dataset", "Rank", "Estimated return", "Lower bound", "n", "Better"]
    rows = [[*titles, "Logged return", "Estimator"]]
    for row in ranking:
        logged = "-" if row["data_return"] is None else plus_minus(row["data_return"], None, digits)
        estimate = plus_minus(row["estimate"], row["sd_estimate"], digits)
        low = plus_minus(row["lower_bound"], None, digits)
        entries = [
            row["method"],
            row["dataset"],
            row["rank"],
            estimate,
            low,
            row["n"],
            row["better"],
        ]
        rows.append([*map(str, entries), logged, row["estimator"]])
    caption = (
        "The final policy's return as estimated from logged episodes, and not as measured: mean "
        "± standard deviation over n training seeds. Methods are ranked by the mean lower end of "
        "the estimates' intervals. Better counts the runs that are shown to beat the logs."
    )
    return Table("ranking", "Ranking from the logs", caption, rows)
