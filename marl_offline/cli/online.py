"""Verbs that learn in an environment."""

from pathlib import Path

import marl_offline as mo
from marl_offline.cli.common import (
    Json,
    Words,
    answer,
    app,
    dataset_result,
    read_run_settings,
    read_settings,
    resumable,
)


@app.command()
def finetune(run: Path, words: Words = None, as_json: Json = False) -> None:
    """Continue a run in an environment, into a new folder. Repeating the command resumes it.

    RUN env=ENV steps=N [logged_share=0.5] [data=PATH] out=DIR
    """
    settings = read_settings(words, "env", "out")
    answer(resumable(lambda: mo.finetune(run, **settings).result), as_json)


@app.command("train-online")
def train_online(words: Words = None, as_json: Json = False) -> None:
    """Train a behaviour policy from scratch, for collect to make tiers of data from.

    algo=dqn|sac_n|a2c|mappo env=ENV [steps=N] [seed=S] out=DIR
    """
    settings = read_settings(words, "algo", "env", "out")
    answer(resumable(lambda: mo.train_online(**settings).result), as_json)


@app.command()
def dagger(words: Words = None, as_json: Json = False) -> None:
    """Clone an expert in the states that the learner itself reaches.

    env=ENV expert=SCRIPT|RUN|MODULE:FUNCTION [data=PATH] [steps=N] out=DIR
    """
    settings = read_settings(words, "env", "expert", "out")
    answer(resumable(lambda: mo.dagger(**settings).result), as_json)


@app.command("recover-rewards")
def recover_rewards(run: Path, words: Words = None, as_json: Json = False) -> None:
    """Write a dataset with the rewards that an inverse_soft_q run has recovered.

    RUN [data=PATH] out=PATH
    """
    settings = read_run_settings(words, "out")
    answer(lambda: dataset_result(mo.recover_rewards(run, **settings), settings["out"]), as_json)
