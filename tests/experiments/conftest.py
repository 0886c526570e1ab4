import pytest

import marl_offline as mo


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "medium"
    mo.collect("spread", "medium", episodes=8, out=path)
    return str(path)


@pytest.fixture(scope="session")
def tiny():
    return {"algo": "bc", "steps": 20, "hidden": [8], "batch_size": 8, "eval_episodes": 2}
