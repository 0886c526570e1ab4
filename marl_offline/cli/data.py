"""Verbs that make and read datasets."""

from pathlib import Path

import marl_offline as mo
from marl_offline.cli.common import Json, Words, answer, app, read_settings


@app.command()
def collect(words: Words = None, as_json: Json = False) -> None:
    """Log episodes of a scripted or trained behaviour.

    env=ENV behaviour=random|medium|expert|RUN episodes=N seed=S out=PATH
    """
    settings = read_settings(words, "env", "out")

    def work() -> dict[str, object]:
        data = mo.collect(**settings)
        sizes = {"episodes": data.episodes, "steps": data.steps}
        return sizes | {"mean_return": data.mean_return, "out": str(settings["out"])}

    answer(work, as_json)


@app.command()
def inspect(path: Path, words: Words = None, as_json: Json = False) -> None:
    """Describe a dataset.

    PATH [time_limit=N]
    """
    answer(lambda: mo.inspect(path, **read_settings(words)), as_json)
