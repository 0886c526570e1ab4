"""How near learners come to the best policy that their Four Rooms data allows."""

import numpy as np
import torch
from marl_offline_envs.four_rooms import FourRooms
from study import arguments, new_figure, publish

import marl_offline as mo
from marl_offline import tabular

DISCOUNT, OPTIMISM = 0.95, 10
SCATTERED = {"random_start": True, "max_cycles": 10}
DATASETS = {"expert": {}, "random": SCATTERED, "mixed": SCATTERED, "missing_action": SCATTERED}
SMALL = {"hidden": (64,), "batch_size": 128, "discount": DISCOUNT, "threads": 1}
PLAIN = {"optimiser": "adam", "weight_decay": 0, "layer_norm": False, "reward_scale": "auto"}
LEARNERS = {
    "inac": PLAIN | {"temperature": 0.01},
    "iql": PLAIN | {"expectile": 0.9, "beta": 10},
    "icq": {},
}


def policies(data, task, log, seed, steps):
    constrained = tabular.batch_constrained_q_learning(log)
    yield "In-sample optimum", tabular.greedy(constrained, log.behaviour)
    for initial in (0, OPTIMISM):
        yield f"Fitted Q from {initial}", tabular.greedy(tabular.q_learning(log, initial))
    for algo, settings in LEARNERS.items():
        run = mo.train(algo=algo, data=data, seed=seed, steps=steps, **SMALL, **settings)
        yield algo, tabular.policy_table(run.policy, task)


def measure(behaviour, seed, steps, episodes):
    """Each method's exact value in every cell, as a percentage of the optimum; NaN if unlogged."""
    task = FourRooms(**DATASETS[behaviour])
    data = mo.collect(task, behaviour, episodes=episodes, seed=seed)
    model, log = tabular.Model.of(task, DISCOUNT), tabular.Experience.of(data, task, DISCOUNT)
    best = torch.where(log.counts.any(1), tabular.value_iteration(model).amax(1), torch.nan)
    return {
        label: (100 * tabular.state_values(model, policy) / best).numpy()
        for label, policy in policies(data, task, log, seed, steps)
    }


def draw(figure, results):
    """A map for each dataset and method, averaged over the seeds."""
    floor, methods = FourRooms().floor, results["expert"][0]
    grid = figure.subplots(len(results), len(methods), subplot_kw={"xticks": [], "yticks": []})
    for row, (behaviour, runs) in zip(grid, results.items(), strict=True):
        row[0].set_ylabel(behaviour)
        for axes, top, label in zip(row, grid[0], methods, strict=True):
            cells = np.full(floor.shape, np.nan)
            cells[floor] = np.mean([run[label] for run in runs], 0)
            axes.imshow(~floor, cmap="Greys", vmax=3)
            image = axes.imshow(cells, vmin=0, vmax=100)
            top.set_title(label)
    figure.colorbar(
        image, ax=grid, shrink=0.6, label="% of the optimal value; white is not in the data"
    )


def summary(runs, label):
    scores = [np.nanmean(run[label]) for run in runs]
    return f"{np.mean(scores):.0f} ± {np.std(scores):.0f}"


if __name__ == "__main__":
    options = arguments(__doc__, steps=2000, seeds=3, episodes=1000)
    figure, seeds = new_figure(12, 7.6), range(options.seeds)
    results = {
        behaviour: [measure(behaviour, seed, options.steps, options.episodes) for seed in seeds]
        for behaviour in DATASETS
    }
    draw(figure, results)
    rows = [
        [label, *(summary(runs, label) for runs in results.values())]
        for label in results["expert"][0]
    ]
    publish(["Data", *DATASETS], rows, figure, "in_sample_softmax.png")
