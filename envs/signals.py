"""Traffic lights on a grid choose their phases, to keep the queues short."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .arguments import require_counts
from .operations import Array, Drift, Operation, random_choices
from .parallel import ParallelTask
from .pictures import AMBER, BLUE, GREEN, PALE, RED, Canvas, Colour
from .signals_control import fixed_plan, look_ahead
from .signals_roads import (
    AHEAD,
    ENTERING,
    FIRST_FLOW,
    FULL_FLOW,
    GREEN_SECONDS,
    HEADINGS,
    LEFT,
    LONG_RED,
    PHASE_OF_LANE,
    PHASES,
    ROOM,
    STEP_SECONDS,
    TRAVEL_STEPS,
    TURNING,
    Roads,
    legal_phases,
)

MOST_JUNCTIONS = 100
PRIORITY_CALLS = 0.1  # the share of the logger's decisions that buses and people take over
BLOCK_PIXELS, LANE_PIXELS, VEHICLE_PIXELS = 128, 6, 2


class Signals(Operation):
    """`queues` is `[copy, junction, approach, lane]`; `moving` has the steps left in front."""

    width = GREEN_SECONDS + 1

    def __init__(
        self,
        rows: int = 2,
        columns: int = 2,
        max_cycles: int = 180,
        warm_up: int = 30,
        render_mode: str | None = None,
    ) -> None:
        require_counts(rows=rows, columns=columns)
        if rows * columns > MOST_JUNCTIONS:
            raise ValueError(f"rows times columns must be at most {MOST_JUNCTIONS}")
        names = [f"junction_{index}" for index in range(rows * columns)]
        super().__init__(names, max_cycles, warm_up, render_mode)
        self.roads = Roads(rows, columns)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(len(PHASES))

    def _open(self, shape: tuple[int, int]) -> None:
        self.drivers = self.rng.spawn(1)[0]  # how many turns are drawn depends on the lights
        self.queues = np.zeros((*shape, 4, 2), int)
        self.moving = np.zeros((TRAVEL_STEPS, *shape, 4), int)
        self.phase = self.rng.integers(len(PHASES), size=shape)
        self.green_steps, self.red_steps = np.ones(shape, int), np.zeros((*shape, len(PHASES)), int)
        self.entry_rates = ENTERING[np.nonzero(self.roads.enters)[1]]
        self.town_traffic = Drift(self.rng, (shape[0], 1), deviation=0.1, steps=180)
        self.road_traffic = Drift(self.rng, (shape[0], len(self.entry_rates)), 0.2, steps=60)

    def _advance(self, actions: Array) -> tuple[Array, Array]:
        """A phase that is not legal gives way to the one that is. Waits are in vehicle-minutes."""
        legal = self.frame["legal"]
        is_legal = np.take_along_axis(legal, actions[..., None], -1)[..., 0]
        phase = np.where(is_legal, actions, legal.argmax(-1))
        kept, self.phase = phase == self.phase, phase
        self.green_steps = kept * self.green_steps + 1
        self.red_steps = (self.red_steps + 1) * (phase[..., None] != PHASES)

        room = ROOM - self.roads.downstream(self._vehicles())
        turning_left = self.drivers.binomial(self.moving[0], TURNING)
        self.queues = self.queues + np.stack([self.moving[0] - turning_left, turning_left], -1)
        self.departed = self._discharge(np.where(kept, FULL_FLOW, FIRST_FLOW), room)
        coming = self.roads.upstream(self.departed)
        traffic = self.town_traffic.factor() * self.road_traffic.factor()
        coming[:, self.roads.enters] = self.rng.poisson(self.entry_rates * traffic)
        self.moving = np.stack([*self.moving[1:], coming])

        minutes = self.queues * (STEP_SECONDS / 60)
        long_waits = minutes * (self.red_steps > LONG_RED)[..., PHASE_OF_LANE]
        return -minutes.sum((2, 3)), long_waits.sum((2, 3))

    def _discharge(self, flow: Array, room: Array) -> Array:
        """Empty the green lanes into the exits that have room. One lane at most feeds an exit."""
        is_green = self.phase[..., None, None] == PHASE_OF_LANE
        ready = np.minimum(self.queues, flow[..., None, None]) * is_green
        right = self.drivers.binomial(ready[..., AHEAD], TURNING / (1 - TURNING))
        departed = np.zeros_like(room)
        ways = (
            (0, AHEAD, ready[..., AHEAD] - right),
            (1, AHEAD, right),
            (-1, LEFT, ready[..., LEFT]),
        )
        for turn, lane, wanting in ways:
            exits = (np.arange(4) + turn) % 4
            going = np.minimum(wanting, room[..., exits])
            self.queues[..., lane] -= going
            departed[..., exits] += going
        return departed

    def _vehicles(self) -> Array:
        """On each approach, waiting or moving."""
        return self.queues[..., AHEAD] + self.queues[..., LEFT] + self.moving.sum(0)

    def _observe(self) -> dict[str, Array]:
        parts = [
            self.queues.reshape(*self.phase.shape, -1),
            self.moving[0],
            self.moving[1:].sum(0),
            self.roads.downstream(self._vehicles()),
            self.phase[..., None] == PHASES,
            STEP_SECONDS * self.red_steps,
            STEP_SECONDS * self.green_steps[..., None],
        ]
        seen = np.concatenate(parts, -1, dtype=np.float32)
        return {"observations": seen, "legal": legal_phases(seen)}

    def _random(self, observations: Array, rng: np.random.Generator) -> Array:
        return random_choices(legal_phases(observations), rng)

    def _plan(self, observations: Array, rng: np.random.Generator) -> Array:
        return _best_legal(fixed_plan(observations), observations)

    def logger(self, observations: Array, rng: np.random.Generator) -> Array:
        """A fixed-time plan, which priority calls sometimes interrupt."""
        return self._disturbed(self._plan, PRIORITY_CALLS, observations, rng)

    def expert(self, observations: Array, rng: np.random.Generator) -> Array:
        """Rolling-horizon control from the junction's own detectors."""
        return _best_legal(look_ahead(observations), observations)

    def render(self) -> Array:
        """The first copy: lights, queues in blue, and moving vehicles in amber."""
        canvas = Canvas(*(BLOCK_PIXELS * size for size in self.roads.shape))
        line, end = 2 * LANE_PIXELS + 2, BLOCK_PIXELS // 2

        def strip(junction: int, approach: int, lane: int, span: Array, colour: Colour) -> None:
            """Paint a lane between two distances before its junction's middle."""
            middle = BLOCK_PIXELS * (self.roads.places[junction] + 0.5)
            ahead, right = HEADINGS[approach], HEADINGS[(approach + 1) % 4]
            near, far = np.minimum(span, end)
            top, left = middle - near * ahead + (1 + (LANE_PIXELS + 1) * (lane == AHEAD)) * right
            height, width = (near - far) * ahead + LANE_PIXELS * right
            canvas.box(top, left, height, width, colour)

        for row, column in BLOCK_PIXELS * self.roads.places:
            canvas.box(row + end - line, column, 2 * line, BLOCK_PIXELS, PALE)
            canvas.box(row, column + end - line, BLOCK_PIXELS, 2 * line, PALE)
        for (junction, approach, lane), queue in np.ndenumerate(self.queues[0]):
            is_green = PHASE_OF_LANE[approach, lane] == self.phase[0, junction]
            moving = VEHICLE_PIXELS * self.moving[:, 0, junction, approach].sum() * (lane == AHEAD)
            for start, length, colour in (
                (end - moving, moving, AMBER),
                (line + 5, VEHICLE_PIXELS * queue, BLUE),
                (line, 4, GREEN if is_green else RED),
            ):
                strip(junction, approach, lane, np.array([start, start + length]), colour)
        return canvas.pixels


def _best_legal(scores: Array, observations: Array) -> Array:
    return np.where(legal_phases(observations), scores, -np.inf).argmax(-1)[..., None]


def parallel_env(**arguments: Any) -> ParallelTask:
    """One copy of the task, behind PettingZoo's parallel interface."""
    return ParallelTask(Signals(**arguments), "signals")
