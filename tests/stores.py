"""A chain of stores that log one row a day, for the tests of untidy logs."""

import itertools

import numpy as np
import pytest

import marl_offline as mo

pandas = pytest.importorskip("pandas")

MONDAY = pandas.Timestamp("2026-01-05")
DAILY = {
    **{"episode": "site", "step": "date", "period": 86400, "episode_steps": 3, "agent": "store"},
    **{"observations": ["stock", "day"], "actions": "order", "rewards": "profit"},
    "action_space": {"discrete": 2},
}


def chain(days=range(6), sites=None):
    """Every store earns 1 a day. `sites` gives each site's stores."""
    sites = sites or {"A": "xy", "B": "xy"}
    stores = [(site, store) for site, own in sites.items() for store in own]
    rows = [(day, *store) for day, store in itertools.product(days, stores)]
    frame = pandas.DataFrame(rows, columns=["day", "site", "store"])
    return frame.assign(
        date=(MONDAY + pandas.to_timedelta(frame["day"], "D")).astype(str),
        stock=10.0 + np.arange(len(frame)),
        order=np.arange(len(frame)) % 2,
        profit=1.0,
    )


def load(source, **changes):
    return mo.load_dataset(source, mapping=DAILY | changes)


def said(data):
    return " ".join(data.notes)
