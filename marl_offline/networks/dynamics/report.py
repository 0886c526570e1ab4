"""What a world model predicts well, on the steps that it was not fitted to.

Each figure is the share of the squared error that it removes from a plain guess. Over one step,
that guess is the column's mean or its last value, whichever is better. Over whole episodes it is
the mean, and the model gets only the first observations and the logged actions.
"""

from typing import Any

import torch
from torch import Tensor

from marl_offline.data.inspection.columns import like_agents
from marl_offline.networks.dynamics.model import WorldModel
from marl_offline.networks.dynamics.transitions import OUTCOMES, REWARD

LONGEST = 1000  # steps of an episode


@torch.no_grad()
def report(model: WorldModel) -> dict[str, Any]:
    logs, rows = model.logs, model.held_out
    after, known = logs.after(rows)
    counts = known.sum(0).clamp(min=1)
    by_mean = _errors((after * known).sum(0) / counts, after, known)
    plain = by_mean.minimum(_errors(logs.before(logs.situation(rows)), after, known))
    one_step = _errors(model.expected(rows), after, known)
    unrolled, returns = _unrolled(model)

    columns = []
    for agents in like_agents(logs.data):
        names = [*logs.data.column_names(agents[0]), *OUTCOMES, *logs.figures]
        sums = [errors[agents].sum(0) for errors in (one_step, plain, unrolled, by_mean)]
        for name, step, step_guess, whole, guess in zip(names, *sums, strict=True):
            if step_guess > 0:
                columns.append(
                    {
                        "name": name,
                        "agents": [logs.data.team.names[agent] for agent in agents],
                        "one_step": float(1 - step / step_guess),
                        "episode": float(1 - whole / guess) if whole.isfinite() else None,
                    }
                )
    predicted, logged = returns.tolist()
    found = {"held_out_steps": len(rows), "predicted_return": predicted, "logged_return": logged}
    if model.legality is not None:
        seen = logs.situation(rows)
        right = model.legal(seen.observations) == logs.scaling.usable(logs.take("legal", rows))
        found["legal"] = float(right.all(-1)[seen.present > 0].float().mean())
    return found | {"columns": columns}


def _errors(guess: Tensor, after: Tensor, known: Tensor) -> Tensor:
    """`[agent, column]` mean squares."""
    return ((guess - after).double().square() * known).sum(0) / known.sum(0).clamp(min=1)


def _unrolled(model: WorldModel) -> tuple[Tensor, Tensor]:
    """The errors of whole episodes, and their mean return as predicted and as logged."""
    logs, rows = model.logs, model.held_out
    places = torch.cat([rows[:1] >= 0, rows.diff() != 1]).nonzero()[:, 0]
    lengths = places.diff(append=places.new_tensor([len(rows)]))
    situation, width = logs.situation(rows[places]), logs.width
    guesses, steps = [], []
    for time in range(min(int(lengths.max()), LONGEST)):
        now = rows[places] + (lengths - 1).clamp(max=time)
        outcome = model.step(situation, logs.take("actions", now), None)
        situation, ends = outcome.situation, torch.full_like(outcome.rewards, torch.nan)
        parts = [outcome.rewards, ends, ends, situation.present]  # a logged episode goes on
        guess = torch.cat([situation.observations, torch.stack(parts, -1), outcome.figures], -1)
        guesses.append(guess[time < lengths])
        steps.append(now[time < lengths])
    guess, (after, known) = torch.cat(guesses), logs.after(torch.cat(steps))
    returns = [part[..., width + REWARD].mean(1).sum() / len(places) for part in (guess, after)]
    return _errors(guess, after, known), torch.stack(returns)
