"""`improve`: train candidates, choose one by its lower bound, and judge it on unseen episodes."""

import math
import sys
import time
import warnings
from pathlib import Path
from typing import Any, Unpack

from marl_offline.data.dataset import Dataset, DataSource
from marl_offline.data.figures import figure_name, figure_rows_of
from marl_offline.data.io.loading import LoadOptions, load_dataset
from marl_offline.data.transforms.subsets import split
from marl_offline.errors import DataWarning, InputError, TrainingError
from marl_offline.estimation.config import FitOptions
from marl_offline.estimation.estimate import MIN_EPISODES
from marl_offline.estimation.judge import judging
from marl_offline.estimation.logs import without_probabilities
from marl_offline.estimation.verdicts import Row, verdict_on
from marl_offline.experiments.sweep import sweep
from marl_offline.files import PathLike, write_text
from marl_offline.improvement.advice import advice
from marl_offline.improvement.choice import heeding, ranked
from marl_offline.improvement.config import ImproveConfig
from marl_offline.improvement.evidence import evidence
from marl_offline.improvement.folder import ImproveFolder, read, write
from marl_offline.improvement.page import page
from marl_offline.improvement.planning import CANDIDATES, CLONING, Plan, pace_on, plan_for
from marl_offline.keywords import ImproveKeywords
from marl_offline.policy import load_policy
from marl_offline.processes import usable_cores
from marl_offline.settings import merge
from marl_offline.training.config import Config

HEADROOM = 0.1  # of a limit: training aims this far below it, so that the verdict can show it kept
DECIDING = {"minutes", "limits", "probabilities", "holdout", "by", "base", "seed"}
OURS = {"algo", "steps", "seed", "data", "env", "out", "team", "limits", *LoadOptions.model_fields}


def improve(data: DataSource, out: PathLike, **options: Unpack[ImproveKeywords]) -> dict[str, Any]:
    """Find the best policy that the logs can vouch for, and say whether it beats them.

    `load_policy(out)` opens it, and `out/verdict.html` explains it. A repeated call continues.
    """
    started = time.perf_counter()
    config = ImproveConfig.parse(merge(options, {"out": out}))
    folder = ImproveFolder(config.out)
    folder.refuse_other_files()
    logs = _loaded(data, config)
    train, held = _split(logs, config)
    identity = config.model_dump(mode="json", include=DECIDING) | {"the data's hash": logs.identity}
    fresh = None if folder.header.exists() else _plan(train, config, started)
    with folder.locked():
        if not (plan := folder.begun_plan(identity)):
            folder.begin(identity, plan := fresh or _plan(train, config, started))
        settings = plan.judging() | config.model_dump(include={"limits", "probabilities", "seed"})
        judged_as = FitOptions.parse(settings)
        if len(read(folder.choice) or ()) < len(plan.steps):  # a failed candidate is tried again
            runs = _trained(train, config, plan, folder)
            folder.result.unlink(missing_ok=True)
            write(folder.choice, ranked(runs, folder.path, train, judged_as))
        if not (folder.result.exists() and folder.policy.exists()):
            _conclude(read(folder.choice), train, held, judged_as, plan, folder)
        result = read(folder.result)
        write_text(folder.page, page(result))
    places = {"run": str(folder.path / result["run"]), "page": str(folder.page)}
    return result | places | {"out": str(folder.path)}


def _loaded(source: DataSource, config: ImproveConfig) -> Dataset:
    for key in sorted(OURS & config.base.keys()):
        raise InputError(f"'{key}' does not belong in base, which is for settings of the networks.")
    data = load_dataset(source, **{key: getattr(config, key) for key in LoadOptions.model_fields})
    data.require_rewards("improve")
    figures = without_probabilities(data, config.probabilities)[0].figures
    for name in config.limits:
        figure_rows_of(figures, name)
    for note in data.check():
        warnings.warn(note, DataWarning, stacklevel=3)
    return data


def _split(logs: Dataset, config: ImproveConfig) -> tuple[Dataset, Dataset]:
    least = math.ceil(MIN_EPISODES / min(config.holdout, 1 - config.holdout))
    parts = split(logs, config.holdout, config.seed, config.by) if logs.episodes >= least else ()
    if not parts or min(map(len, parts)) < MIN_EPISODES:
        raise InputError(
            f"improve needs {MIN_EPISODES} episodes to learn from and as many to judge by, and "
            f"cannot split the data's {logs.episodes} so. Change holdout or by, or cut a long log "
            "into episodes with episode_steps in the mapping."
        )
    return parts


def _plan(train: Dataset, config: ImproveConfig, started: float) -> Plan:
    """It refuses bad train settings too, before anything is written."""
    for algo in sorted({candidate.algo for candidate in CANDIDATES.values()}):
        Config.parse(config.base | {"algo": algo})
    pace, cores = pace_on(train, config.base), usable_cores()
    left = 60 * config.minutes - (time.perf_counter() - started)
    return plan_for(train, left, pace, min(config.workers or cores, cores))


def _trained(
    train: Dataset, config: ImproveConfig, plan: Plan, folder: ImproveFolder
) -> dict[str, str]:
    """Each finished candidate's run. The sweep is given no episode of the verdict's."""
    if not folder.logs.exists():
        without_probabilities(train, config.probabilities)[0].changed(notes=()).save(folder.logs)
    aims = {figure_name(k): limit - HEADROOM * abs(limit) for k, limit in config.limits.items()}
    summary = sweep(
        title="Candidates",
        base=config.base,
        datasets={"logs": {"path": str(folder.logs)}},
        variants=plan.variants(aims),
        seeds=[config.seed],
        estimate=False,
        out=folder.sweep,
        workers=config.workers,
        scheduler=config.scheduler,
    )
    for cell in summary["cells"]:
        if cell["status"] != "done":
            message = f"The candidate '{cell['method']}' failed: {cell['error']} See {cell['log']}"
            if cell["method"] == CLONING:
                raise TrainingError(message)
            warnings.warn(message, DataWarning, stacklevel=3)
    done = (cell for cell in summary["cells"] if cell["status"] == "done")
    return {cell["method"]: Path(cell["run"]).relative_to(folder.path).as_posix() for cell in done}


def _conclude(
    candidates: list[Row],
    train: Dataset,
    held: Dataset,
    options: FitOptions,
    plan: Plan,
    folder: ImproveFolder,
) -> None:
    chosen = candidates[0]
    print(f"Judging {chosen['name']} on {held.episodes} unseen episodes", file=sys.stderr)
    policy = load_policy(folder.path / chosen["run"])
    with judging(held, options, None) as judge:
        result = heeding(verdict_on(policy, judge), chosen) | evidence(policy, judge)
    result |= {"chosen": chosen["name"], "run": chosen["run"], "candidates": candidates}
    result |= {"episodes": {"training": train.episodes, "verdict": held.episodes}}
    failed = sorted(plan.steps.keys() - {own["name"] for own in candidates})
    result |= {"effort": plan.effort, "failed": failed}
    policy.save(folder.policy)
    write(folder.result, result | {"advice": advice(result)})
