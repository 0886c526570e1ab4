"""Puts trained candidates in order, by what the training episodes show of them."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path

from marl_offline.data.dataset import Dataset
from marl_offline.estimation.config import FitOptions
from marl_offline.estimation.judge import judging
from marl_offline.estimation.verdicts import GAINS, Row, limited, verdict_on
from marl_offline.improvement.planning import CLONING
from marl_offline.policy import load_policy


def ranked(runs: Mapping[str, str], home: Path, logs: Dataset, options: FitOptions) -> list[Row]:
    """The best first. `runs` holds each candidate's folder within `home`."""
    rows = []
    with judging(logs, options, None) as judge:
        for name, run in runs.items():
            print(f"Judging {name}", file=sys.stderr)
            found = verdict_on(load_policy(home / run), judge)
            if options.limits and judge.no_model:  # a gain may come from breaking them
                found |= dict.fromkeys(GAINS)
            rows.append({"name": name, "run": run} | {k: found[k] for k in (*GAINS, "figures")})
    return sorted(rows, key=shortfall)


def heeding(verdict: Row, chosen: Row) -> Row:
    """A limit does not count as kept if the training episodes, which are more, say otherwise."""
    for name, own in limited(verdict).items():
        if own["kept"] and chosen["figures"][name]["value"] > own["limit"]:
            own["kept"] = None
            verdict["notes"].append(
                f"The training episodes suggest that '{name}' exceeds its limit."
            )
            verdict["verdict"] = "worse" if verdict["verdict"] == "worse" else "unproven"
    return verdict


def shortfall(row: Row) -> tuple[float, float]:
    """Limits come before gains. Without an estimate, only cloning counts as safe."""
    excess = sum(
        max(own["value"] - own["limit"], 0) / (abs(own["limit"]) + abs(own["logged"]) or 1)
        for own in limited(row).values()
    )
    if row["gain_low"] is None:
        return excess, 0 if row["name"] == CLONING else math.inf
    return excess, -row["gain_low"]
