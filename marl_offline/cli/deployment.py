"""Verbs that choose a trained policy from logs and ship it."""

from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

import marl_offline as mo
from marl_offline.cli.common import (
    Json,
    Words,
    answer,
    app,
    as_text,
    read_run_settings,
    read_settings,
    resumable,
)
from marl_offline.errors import InputError

RunsAndWords = Annotated[
    list[str], typer.Argument(metavar="RUN... [CONFIG.yaml] [KEY=VALUE]...", show_default=False)
]


@app.command()
def improve(words: Words = None, as_json: Json = False) -> None:
    """Train a policy from logs, and say whether it is better than what was logged.

    data=PATH [mapping=FILE] [minutes=N] [limits.FIGURE=N] out=DIR
    """
    settings = read_settings(words, "data", "out")

    def render(result: dict[str, Any]) -> str:
        keys = ("verdict", "gain", "gain_low", "gain_high", "data_return", "chosen", "page")
        lines = as_text({key: result[key] for key in keys})
        return "\n".join([lines, "", *result["notes"], *result["advice"]])

    answer(resumable(lambda: mo.improve(**settings)), as_json, render)


@app.command()
def estimate(words: RunsAndWords, as_json: Json = False) -> None:
    """Say from held-out logs whether trained policies beat them, and rank the policies.

    RUN... data=PATH [subset.holdout=SHARE subset.part=holdout] [limits.FIGURE=N] [seed=S]
    """
    from marl_offline.estimation.text import ranking_text

    def is_run(word: str) -> bool:
        return not word.endswith((".yaml", ".yml")) and ("=" not in word or Path(word).exists())

    runs = list(takewhile(is_run, words))
    settings = read_run_settings(words[len(runs) :], "data")
    if not runs or "runs" in settings:
        raise InputError("Give the run folders right after the verb, without runs=.")
    answer(lambda: mo.estimate(runs, **settings), as_json, ranking_text)


@app.command()
def export(run: Path, words: Words = None, as_json: Json = False) -> None:
    """Write a policy as a program that runs without this package.

    RUN out=policy.onnx|policy.pt2 [agent=NAME] [present=true] [guard=true]
    [acting=greedy|sample|break_loops|TEMPERATURE]
    """
    settings = read_run_settings(words, "out")

    def render(made: dict[str, Any]) -> str:
        tensors = {
            side: {name: [v["dtype"], *v["shape"]] for name, v in made[side].items()}
            for side in ("inputs", "outputs")
        }
        agents = [agent["name"] for agent in made["agents"]]
        return as_text({"out": made["out"], "agents": agents} | tensors)

    answer(lambda: mo.export(run, **settings), as_json, render)
