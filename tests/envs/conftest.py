import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real():
    """The folder of logs that others made, with `kitchen/` and `navigation/` in it."""
    folder = os.environ.get("MARL_OFFLINE_REAL")
    if not folder:
        pytest.skip("set MARL_OFFLINE_REAL to the folder of Overcooked and ODIS logs")
    return Path(folder)
