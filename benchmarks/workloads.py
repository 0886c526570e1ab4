"""The work that speed benchmarks time, and the yardstick that makes machines comparable."""

import statistics
import time
from pathlib import Path

import numpy as np
import torch

import marl_offline as mo
from marl_offline.data.building.rows import build_dataset
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Box, Discrete
from marl_offline.data.team import Team
from marl_offline.settings import read_yaml
from marl_offline.training.engines import default_engine
from marl_offline.training.engines.recorder import Recorder
from marl_offline.training.engines.simplify import simplify
from marl_offline.training.loop import Loop

CONFIGS = Path(__file__).parents[1] / "configs/speed"
ICQ, IQL = (read_yaml(CONFIGS / name) for name in ("icq_3m.yaml", "iql.yaml"))
WIDE = {"hidden": [256, 256], "batch_size": 256, "learning_rate": 3e-4}
WIDE |= {"optimiser": "adam", "weight_decay": 0, "length_layer": False, "layer_norm": False}
PLAIN = WIDE | {"critic_layer_norm": False}
ROBOT = {"agents": 1, "width": 17, "actions": 6, "continuous": True}
# Name: (the data's sizes, settings). The single-agent settings mirror d3rlpy's defaults.
COMPARED = {
    "icq_3m": ({"agents": 3, "width": 30, "actions": 9, "state": 48}, ICQ),
    "icq_8m": ({"agents": 8, "width": 80, "actions": 14, "state": 168}, ICQ),
    "iql": (ROBOT, IQL),
    "bc": (ROBOT, WIDE | {"algo": "bc"}),
    "td3_bc": (ROBOT, PLAIN | {"algo": "td3_bc"}),
    "cql": (ROBOT, PLAIN | {"algo": "cql", "samples": 10, "budget": 10}),
    "bcq": (ROBOT, PLAIN | {"algo": "bcq", "batch_size": 100, "samples": 10}),
    "bear": (ROBOT, PLAIN | {"algo": "bear", "samples": 10}),
}


def random_data(agents, width, actions, state=0, continuous=False, episodes=400, length=50):
    rng, rows = np.random.default_rng(0), episodes * (length + 1)
    if continuous:
        space = Box(shape=(actions,), low=(-1,) * actions, high=(1,) * actions)
        taken, legal = rng.uniform(-1, 1, (rows, agents, actions)), None
    else:
        space, taken = Discrete(n=actions), rng.integers(actions, size=(rows, agents, 1))
        legal = (rng.random((rows, agents, actions)) < 0.8) | (taken == np.arange(actions))
    return build_dataset(
        Team.unnamed([(Box(shape=(width,)), space)] * agents),
        lengths=np.full(episodes, length),
        endings=np.full(episodes, Ending.TERMINAL),
        observations=rng.standard_normal((rows, agents, width), np.float32),
        actions=taken,
        rewards=rng.standard_normal((rows, agents), np.float32),
        legal=legal,
        state=rng.standard_normal((rows, state), np.float32) if state else None,
    )


def product_rate():
    """GFLOP/s: the best of 15 products of 2048x2048 matrices by `torch.mm`."""
    matrix, times = torch.randn(2048, 2048), []
    for _ in range(15):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(times) / 1e9


def learner_in_last_phase(data, settings, device="cpu"):
    """Skips warm-ups. A method that works in rounds stays in its first phase."""
    options = {key: value for key, value in settings.items() if key != "algo"}
    learner = mo.Learner.create(settings["algo"], data, device, **options, steps=10**6)
    if learner.phases[-1].prepare is None:
        learner.plan(finished=[0] * (len(learner.phases) - 1))
    return learner


def update_time(data, settings, engine=None, seconds=3.0, device="cpu"):
    """The median milliseconds of an update, with sampling, optimiser and logging."""
    learner = learner_in_last_phase(data, settings, device)
    loop = Loop(learner, engine or default_engine(learner.device, learner.config.steps))
    loop.run_until(10)
    times, deadline = [], time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(times) < 3:
        started = time.perf_counter()
        loop.run_until(learner.step + 10)
        loop.means()
        times.append((time.perf_counter() - started) * 100)
    return statistics.median(times)


def product_work(data, settings):
    """The GFLOP of the matrix products in an update, averaged over two."""
    learner = learner_in_last_phase(data, settings)
    total = 0
    for _ in range(2):
        for call in simplify(Recorder({}).record(lambda: learner.update(learner.sampler.draw()))):
            if "bmm" in call.operator.__name__:
                total += np.prod(call.args[-2].shape) * call.args[-1].shape[-1]
    return total / 1e9
