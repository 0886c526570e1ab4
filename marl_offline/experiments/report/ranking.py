"""Methods in the order of their estimated returns, for cells that had no environment."""

import numpy as np

from marl_offline.experiments.report import statistics
from marl_offline.experiments.report.results import Results
from marl_offline.experiments.report.tables import Table, TableRow, plus_minus


def ranking_rows(results: Results) -> list[TableRow]:
    """Dataset by dataset, the best method first."""
    rows = []
    for dataset in results.datasets:
        own = [_row(results, method, dataset) for method in results.methods]
        ranked = sorted(filter(None, own), key=lambda row: -row["estimate"])
        rows += [{"dataset": dataset, "rank": rank} | row for rank, row in enumerate(ranked, 1)]
    return rows


def _row(results: Results, method: str, dataset: str) -> TableRow | None:
    group = [outcome for outcome in results.group(method, dataset) if outcome.estimate]
    if not group:
        return None
    values = np.array([outcome.estimate["value"] for outcome in group])
    return {
        "method": method,
        "n": len(group),
        "estimate": float(values.mean()),
        "sd_estimate": statistics.spread(values),
        "estimator": ", ".join(sorted({outcome.estimate["method"] for outcome in group})),
        "uncovered": sum(not outcome.estimate["covered"] for outcome in group),
        "data_return": group[0].estimate["data_return"],
        "best_run": f"cells/{group[values.argmax()].cell.name}/run",
    }


def ranking_table(ranking: list[TableRow], digits: int) -> Table:
    titles = ["Method", "Dataset", "Rank", "Estimated return", "n", "Not covered"]
    rows = [[*titles, "Logged return", "Estimator"]]
    for row in ranking:
        logged = "-" if row["data_return"] is None else plus_minus(row["data_return"], None, digits)
        estimate = plus_minus(row["estimate"], row["sd_estimate"], digits)
        entries = [row["method"], row["dataset"], row["rank"], estimate, row["n"], row["uncovered"]]
        rows.append([*map(str, entries), logged, row["estimator"]])
    caption = (
        "The final policy's return as estimated from logged episodes, and not as measured: mean "
        "± standard deviation over n training seeds. Not covered counts the runs whose actions are "
        "rare in the logs, so that their estimates are guesses. Where the data allows no model, "
        "fitted Q ranks, which is far less reliable."
    )
    return Table("ranking", "Ranking from the logs", caption, rows)
