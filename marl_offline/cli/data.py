"""Verbs that make and read datasets."""

import os
from itertools import takewhile
from pathlib import PurePath
from typing import Any

import marl_offline as mo
from marl_offline.cli.common import (
    Json,
    Words,
    answer,
    app,
    dataset_result,
    is_setting,
    read_settings,
)
from marl_offline.errors import InputError

SETTINGS_SUFFIXES = (".yaml", ".yml", ".json")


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

    PATH... [time_limit=N] [mapping=FILE.yaml] [clip_actions=true] [subset.KEY=VALUE]
    [plot=FILE.png]
    """
    from marl_offline.data.inspection.text import summary_text

    data, settings = _data_and_settings(path, words)
    answer(lambda: mo.inspect(data, **settings), as_json, summary_text)


@app.command()
def convert(path: str, words: Words = None, as_json: Json = False) -> None:
    """Write a dataset in marl-offline's own format, or one agent's as Minari.

    PATH... out=PATH [format=marl-offline|minari] [time_limit=N] [mapping=FILE.yaml]
    [clip_actions=true] [subset.KEY=VALUE]
    """
    data, settings = _data_and_settings(path, words, "out")
    answer(lambda: mo.convert(data, str(settings.pop("out")), **settings), as_json)


def _data_and_settings(path: str, words: Words, *required: str) -> tuple[Any, dict[str, Any]]:
    """A shell turns a pattern into several paths, which come before the settings."""
    words = words or []
    paths = [path, *takewhile(_is_path, words)]
    is_mapping = len(paths) > 2 and PurePath(paths[-1]).stem == "mapping"
    if len(paths) > 1 and paths[-1].endswith(SETTINGS_SUFFIXES) and not is_mapping:
        paths.pop()
    settings = read_settings(words[len(paths) - 1 :], *required)
    if "data" in settings:
        raise InputError("The dataset is the first argument here, so leave out 'data'.")
    return paths if len(paths) > 1 else path, settings


def _is_path(word: str) -> bool:
    return not is_setting(word) or os.path.lexists(word)
