"""Verbs that make and read datasets."""

from typing import Any

import marl_offline as mo
from marl_offline.cli.common import Json, Words, answer, app, dataset_result, read_settings
from marl_offline.errors import InputError


@app.command()
def collect(words: Words = None, as_json: Json = False) -> None:
    """Log episodes of a scripted or trained behaviour.

    env=ENV behaviour=random|medium|expert|RUN episodes=N seed=S out=PATH
    [tier=random|medium|medium-replay|medium-expert|expert]
    """
    settings = read_settings(words, "env", "out")
    answer(lambda: dataset_result(mo.collect(**settings), settings["out"]), as_json)


@app.command()
def inspect(path: str, words: Words = None, as_json: Json = False) -> None:
    """Describe a dataset.

    PATH [time_limit=N] [mapping=FILE.yaml] [subset.KEY=VALUE] [plot=FILE.png]
    """
    from marl_offline.data.summary_text import summary_text

    answer(lambda: mo.inspect(path, **_data_settings(words)), as_json, summary_text)


@app.command()
def convert(path: str, words: Words = None, as_json: Json = False) -> None:
    """Write a dataset in marl-offline's own format, or one agent's as Minari.

    PATH out=PATH [format=marl-offline|minari] [time_limit=N] [mapping=FILE.yaml]
    [subset.KEY=VALUE]
    """
    settings = _data_settings(words, "out")
    answer(lambda: mo.convert(path, str(settings.pop("out")), **settings), as_json)


def _data_settings(words: list[str] | None, *required: str) -> dict[str, Any]:
    settings = read_settings(words, *required)
    if "data" in settings:
        raise InputError("The dataset is the first argument here, so leave out 'data'.")
    return settings
