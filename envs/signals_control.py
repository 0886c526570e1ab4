"""Controllers of one junction. Each scores the phases, as `[copy, junction, phase]`."""

from itertools import product

import numpy as np

from .operations import Array
from .signals_roads import (
    ARRIVING,
    EXITS,
    FIRST_FLOW,
    FOLLOWING,
    FULL_FLOW,
    GREEN_PHASE,
    GREEN_SECONDS,
    PHASES,
    QUEUES,
    ROOM,
    SHORTEST_GREEN,
    STEP_SECONDS,
    TRAVEL_STEPS,
    TURNING,
    by_phase,
)

PLAN_SECONDS = np.array([40, 10, 20, 10])  # of each phase, in proportion to the usual traffic
LANE_SHARES = np.stack([1 - TURNING, TURNING], -1)
HORIZON = 4  # steps
LAST_WAIT = PLAN_SECONDS.sum() / STEP_SECONDS / 2  # a queue that is left waits for half a cycle
SCHEDULES = np.array([*product(PHASES, repeat=HORIZON)])  # [schedule, step] to a phase
PATTERNS = np.array([*product([False, True], repeat=HORIZON)])  # [pattern, step] of one light
# [phase, schedule]: the pattern that each light shows
PATTERN_OF = np.equal.outer(PHASES, SCHEDULES) @ 2 ** np.arange(HORIZON)[::-1]


def fixed_plan(observations: Array) -> Array:
    """The phases in turn, each for its planned time."""
    green = observations[..., GREEN_PHASE]
    is_over = observations[..., GREEN_SECONDS] >= PLAN_SECONDS[green.argmax(-1)]
    return np.where(is_over[..., None], np.roll(green, 1, -1), green)


def look_ahead(observations: Array) -> Array:
    """Minus the waiting under the best schedule that begins with each phase."""
    waits = _forecast_waits(observations)
    totals = sum(waits[..., phase, PATTERN_OF[phase]] for phase in PHASES)
    return -np.reshape(totals, (*waits.shape[:-1], -1)).min(-1)


def _forecast_waits(observations: Array) -> Array:
    """`[copy, junction, phase, pattern]`: a phase's waiting depends on its own light alone."""
    queues = observations[..., QUEUES].reshape(*observations.shape[:-1], 4, 2)
    exits = observations[..., EXITS]
    queues, arrivals, room = (
        by_phase(lanes)[..., None].astype(np.float32)
        for lanes in (
            queues + observations[..., ARRIVING, None] * LANE_SHARES,
            observations[..., FOLLOWING, None] * LANE_SHARES / (TRAVEL_STEPS - 1),
            ROOM - np.stack([exits, np.roll(exits, 1, -1)], -1),
        )
    )
    green_steps = np.where(observations[..., GREEN_PHASE], SHORTEST_GREEN, 0)[..., None]
    waits = np.zeros((*green_steps.shape[:-1], len(PATTERNS)))
    for green, weight in zip(PATTERNS.T, [*[1] * (HORIZON - 1), LAST_WAIT], strict=True):
        waits[~green & (green_steps > 0) & (green_steps < SHORTEST_GREEN[:, None])] = np.inf
        flow = green * np.where(green_steps, FULL_FLOW, FIRST_FLOW)
        queues = (queues - np.minimum(flow[..., None, :, :], room)).clip(0)
        waits += weight * queues.sum(-3)
        queues, green_steps = queues + arrivals, green * (green_steps + 1)
    return waits
