"""On data where most actions are poor, every method for logs but cloning must find the good ones.

The task has two steps. The first action pays nothing, and decides what the second step pays.
"""

import numpy as np
import pytest

import marl_offline as mo
from marl_offline.algorithms import registered

pytestmark = pytest.mark.filterwarnings("ignore:.*last exactly 2 steps")
EPISODES = 600
SIDES = np.array([-1.0, 1.0])


def payoff(side, push):
    return 1 - (push - 0.6 * side) ** 2


def mixed_data(kind):
    """35% of the episodes push towards their side, and the others away from it."""
    rng = np.random.default_rng(0)
    side = rng.choice(SIDES, EPISODES)
    pushes = 0.6 * np.stack([side * rng.choice(SIDES, EPISODES, p=[0.65, 0.35]), side], 1)
    if kind == "continuous":
        pushes = (pushes + rng.normal(0, 0.25, pushes.shape)).clip(-1, 1)
    seen = np.zeros((EPISODES, 2, 3))
    seen[:, :, 0], seen[:, 1, 1], seen[:, 1, 2] = side[:, None], 1, payoff(side, pushes[:, 0])
    return mo.from_arrays(
        seen.reshape(-1, 3),
        pushes.reshape(-1, 1) if kind == "continuous" else (pushes > 0).astype(int).ravel(),
        seen[..., 2].ravel(),
        terminated=np.tile([False, True], EPISODES),
        action_space={"low": -1, "high": 1} if kind == "continuous" else {"discrete": 2},
    )


def mean_return(algo, kind):
    settings = {"steps": 400, "hidden": [32, 32], "batch_size": 48}
    policy = mo.train(algo=algo, data=mixed_data(kind), **settings).policy
    actions = [policy.act({"agent_0": [side, 0, 0]})[0]["agent_0"] for side in SIDES.repeat(10)]
    pushes = np.ravel(actions) if kind == "continuous" else 0.6 * SIDES[actions]
    return payoff(SIDES.repeat(10), pushes).mean()


@pytest.fixture(scope="module")
def cloned():
    return {kind: mean_return("bc", kind) for kind in ("discrete", "continuous")}


def cases():
    """`make test` takes one kind of action for each method but ICQ, and the kinds in turn."""
    for place, (name, algorithm) in enumerate(registered().items()):
        kinds = [kind for kind in ("discrete", "continuous") if kind in algorithm.actions]
        for kind in kinds if name != "bc" and algorithm.learns_from == "logs" else ():
            is_taken = name == "icq" or kind == kinds[place % len(kinds)]
            yield pytest.param(name, kind, marks=() if is_taken else pytest.mark.long)


@pytest.mark.parametrize(("algo", "kind"), list(cases()))
def test_beats_cloning(algo, kind, cloned):
    assert cloned[kind] < 0.5
    assert mean_return(algo, kind) > cloned[kind] + 0.25
