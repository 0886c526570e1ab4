"""Bootstrapping, function approximation and off-policy data together make TD diverge."""

import torch
from marl_offline_envs.baird import Baird
from marl_offline_envs.two_state import TwoState
from study import arguments, new_figure, publish

import marl_offline as mo
from marl_offline import tabular

DISCOUNT, STEP_SIZE, EPISODES = 0.99, 0.01, 20
TASKS = {"w, 2w": (TwoState(), [1]), "Baird": (Baird(), [1, 1, 1, 1, 1, 1, 10, 1])}  # first weights
METHODS = {
    "TD(0), off-policy": (tabular.semi_gradient_td, "exploring"),
    "TD(0), on-policy": (tabular.semi_gradient_td, "target"),
    "TDC, off-policy": (tabular.tdc, "exploring"),
}


def value_errors(task, weights, method, behaviour, updates):
    """After each update, the root mean square error of the values over the logged steps."""
    log = tabular.Experience.of(mo.collect(task, behaviour, episodes=EPISODES), task, DISCOUNT)
    features = torch.from_numpy(task.observations[:, 0]).double()
    policy = torch.from_numpy(task.scripts["target"][0, :, 0]).double()
    exact = tabular.state_values(tabular.Model.of(task, DISCOUNT), policy)
    path = method(log, features, policy, torch.tensor(weights).double(), STEP_SIZE, updates)
    visits = log.counts.sum(1) / log.counts.sum()
    return ((path @ features.T - exact).square() @ visits).sqrt()


if __name__ == "__main__":
    updates = arguments(__doc__, steps=10_000).steps
    torch.set_num_threads(1)
    figure, rows = new_figure(10, 3.8), []
    for axes, (name, problem) in zip(figure.subplots(1, 2), TASKS.items(), strict=True):
        for label, method in METHODS.items():
            errors = value_errors(*problem, *method, updates)
            axes.loglog(range(1, updates + 1), errors[1:], label=label)
            shown = errors[[0, updates // 10, updates]]
            rows.append([f"{name}: {label}", *(f"{error:.3g}" for error in shown)])
        axes.set(title=name, xlabel="Updates", ylabel="Error of the values", ylim=(1e-3, 1e5))
        axes.grid(alpha=0.3)
    axes.legend()
    publish(["Updates", 0, f"{updates // 10:,}", f"{updates:,}"], rows, figure, "deadly_triad.png")
