"""Copies that lack some cells or rows stay on one side of a hold-out."""

import numpy as np
import pytest
from stores import chain, load, pandas

import marl_offline as mo
from marl_offline.data.transforms.copies import Copies

COLUMNS = ["stock", "heat", "sales"]


def export(seed, whole_numbers=False, sites="ABCD"):
    rng, frame = np.random.default_rng(seed), chain(range(50), dict.fromkeys(sites, "xy"))
    values = 3 * rng.normal(size=(len(frame), 4))
    frame[[*COLUMNS, "profit"]] = values.round() if whole_numbers else values
    return frame.assign(order=rng.integers(2, size=len(frame)))


def damaged(frame, kind, seed):
    rng, frame = np.random.default_rng(seed), frame.copy()
    if kind == "rows":
        return frame[(rng.random(len(frame)) > 0.2) | (frame["store"] == "x")]
    if kind == "column":
        return frame.assign(heat=np.nan)
    columns = {"cells": COLUMNS, "rewards": ["profit"], "actions": ["order"]}[kind]
    holes = (rng.random((len(frame), len(columns))) < 0.15) & (frame[["day"]].to_numpy() < 49)
    frame[columns] = frame[columns].mask(holes)
    return frame


def joined(*frames):
    return load(pandas.concat(frames), observations=COLUMNS, episode_steps=10)


@pytest.mark.parametrize("whole_numbers", [False, True])
@pytest.mark.parametrize("kind", ["cells", "rewards", "actions", "rows", "column"])
def test_a_copy_with_holes_stays_with_its_original(kind, whole_numbers):
    for seed in range(3):
        copy = damaged(export(seed, whole_numbers, "EFGH"), kind, seed)
        data = joined(export(seed, whole_numbers), copy)
        assert Copies(data).families.tolist() == [*range(20)] * 2
    held = mo.split(data, 0.3)[1]
    assert held.episodes == 12 and sorted(held.sites % 4) == sorted([*held.sites[:6]] * 2)


@pytest.mark.parametrize("whole_numbers", [False, True])
@pytest.mark.parametrize("kind", ["cells", "rows", "column"])
def test_holes_make_no_copies_of_different_episodes(kind, whole_numbers):
    frames = [export(seed, whole_numbers, sites) for seed, sites in enumerate(("ABCD", "EFGH"))]
    alike = [frame.assign(order=0, profit=1, sales=frame["day"]) for frame in frames]
    data = joined(*(damaged(frame, kind, 0) for frame in alike[:1]), alike[1])
    assert Copies(data).families.tolist() == [*range(40)]
