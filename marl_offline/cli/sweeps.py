"""Verbs that run many experiments and compare them."""

from pathlib import Path
from typing import Annotated, Any

import typer

import marl_offline as mo
from marl_offline.cli.common import Json, Words, answer, app, as_text, read_settings, resumable

DryRun = Annotated[bool, typer.Option("--dry-run", help="Validate and list the cells only.")]


@app.command()
def sweep(
    config: Path, words: Words = None, dry_run: DryRun = False, as_json: Json = False
) -> None:
    """Train every cell of a sweep file. Repeating the command runs what is missing.

    CONFIG.yaml out=DIR [seeds=N] [workers=N] [scheduler=ADDRESS] [base.SETTING=VALUE]
    """
    settings: dict[str, Any] = {"dry_run": dry_run} | read_settings(words)
    summary: dict[str, Any] = {}

    def work() -> dict[str, Any]:
        summary.update(mo.sweep(config, **settings))
        return summary

    def render(_: object) -> str:
        lines = [
            f"{cell['status']:10}  {cell['method']} on {cell['dataset']}, seed {cell['seed']}"
            + (f": {cell['error']} See {cell['log']}" if cell["error"] else "")
            for cell in summary["cells"]
            if settings["dry_run"] or cell["error"]
        ]
        lines += [
            f"{row['rank']:3}. {row['method']} on {row['dataset']}: estimate {row['estimate']:.4g}"
            f", at least {row['lower_bound']:.4g}"
            for row in summary["ranking"]
        ]
        counts = summary | {"cells": len(summary["cells"]), "ranking": None}
        return "\n".join([*lines, as_text(counts)])

    answer(resumable(work), as_json, render)
    if summary["ran"] and summary["failed"]:
        raise typer.Exit(1)


@app.command()
def report(folder: Path, words: Words = None, as_json: Json = False) -> None:
    """Write the tables, figures and page of a sweep into DIR/report.

    DIR [metric=NAME] [better=higher|lower] [baseline=METHOD] [digits=N] [figures=false]
    """

    def render(made: dict[str, Any]) -> str:
        return f"{made['markdown']}\nThe full report is {made['page']}"

    answer(lambda: mo.report(folder, **read_settings(words)), as_json, render)
