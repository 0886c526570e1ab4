"""Sites with solar panels and batteries trade by the hour, through one shared connection."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .arguments import require_counts
from .batteries_control import planner, timer
from .batteries_sites import (
    BASE_PRICE,
    HOURS_PUBLISHED,
    LIMIT,
    PRICE_SWING,
    PRICES,
    RATING,
    SITES,
    SUN,
    WEAR,
    Sites,
    bill,
    power_to_store,
    stored,
)
from .operations import Array, Drift, Operation, columns, dial, numbered
from .parallel import ParallelTask
from .pictures import AMBER, BLUE, DARK, GREEN, PALE, RED, Canvas

LOGGER_JITTER = 0.05  # a deviation, as a share of the rated power


class Batteries(Operation):
    """A step is an hour. An action is a share of the rated power, and charging is positive."""

    width = PRICES + HOURS_PUBLISHED

    def __init__(
        self, N: int = 4, max_cycles: int = 168, warm_up: int = 24, render_mode: str | None = None
    ) -> None:
        require_counts(N=N)
        super().__init__(numbered(list(SITES), N), max_cycles, warm_up, render_mode)
        self.sites = Sites(N)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Box(-1, 1, (1,), np.float32)

    def _open(self, shape: tuple[int, int]) -> None:
        rng, shared = self.rng, (shape[0], 1)
        self.charge, self.power = np.full(shape, self.sites.capacity / 2), np.zeros(shape)
        self.price_level = Drift(rng, shared, deviation=0.025, steps=72)
        self.price_swing = Drift(rng, shared, deviation=0.4, steps=24)
        self.price_noise = Drift(rng, shared, deviation=0.015, steps=2)
        self.weather = Drift(rng, shared, deviation=1.3, steps=18)
        self.activity = Drift(rng, shape, deviation=0.15, steps=5)
        self.prices = np.stack([self._publish(hour) for hour in range(HOURS_PUBLISHED)])
        self._begin_hour(0)

    def _publish(self, hour: int) -> Array:
        swing = PRICE_SWING[hour % 24] * self.price_swing.factor()
        return BASE_PRICE + self.price_level.draw() + swing + self.price_noise.draw()

    def _begin_hour(self, hour: int) -> None:
        self.clearness = 0.15 + 0.85 / (1 + np.exp(-self.weather.draw()))
        self.solar = self.sites.panels * SUN[hour % 24] * self.clearness
        self.load = self.sites.usual_load[:, hour % 24] * self.activity.factor()

    def _advance(self, actions: Array) -> tuple[Array, Array]:
        """A reward is what the battery takes off its site's bill, less its wear."""
        sites, needs, price = self.sites, self.load - self.solar, self.prices[0]
        emptying, filling = map(power_to_store, (-self.charge, sites.capacity - self.charge))
        wanted = (actions.clip(-1, 1) * sites.power).clip(emptying, filling)
        self.power = within_limit(wanted, needs.mean(1, keepdims=True))
        self.charge = (self.charge + stored(self.power)).clip(0, sites.capacity)
        saved = bill(needs, price) - bill(needs + self.power, price)
        overload = (abs((needs + self.power).mean(1, keepdims=True)) - RATING).clip(0)

        self.prices = np.stack([*self.prices[1:], self._publish(self.clock + HOURS_PUBLISHED)])
        self._begin_hour(self.clock + 1)
        return saved - WEAR * (-self.power).clip(0), np.broadcast_to(overload, saved.shape)

    def _observe(self) -> dict[str, Array]:
        draw = (self.load - self.solar).mean(1, keepdims=True)
        now = (self.charge, self.load, self.solar, self.clearness, draw, *dial(self.clock, 24))
        return {"observations": columns(*now, *self.prices)}

    def _random(self, observations: Array, rng: np.random.Generator) -> Array:
        return rng.uniform(-1, 1, (*observations.shape[:2], 1)).astype(np.float32)

    def _actions(self, power: Array) -> Array:
        return (power / self.sites.power).clip(-1, 1).astype(np.float32)[..., None]

    def logger(self, observations: Array, rng: np.random.Generator) -> Array:
        """A timer and self-consumption, blind to prices and to the connection."""
        power = timer(self.sites, observations)
        return self._actions(rng.normal(power, LOGGER_JITTER * self.sites.power))

    def expert(self, observations: Array, rng: np.random.Generator) -> Array:
        """Model-predictive control of each site's own bill."""
        return self._actions(planner(self.sites, observations))

    def render(self) -> Array:
        """The first copy: the published prices, each site, and the connection's load."""
        count = len(self.possible_agents)
        width = 80 * max(count, 4)
        canvas, slot = Canvas(320, width), (width - 20) / HOURS_PUBLISHED
        for hour, price in enumerate(self.prices[:, 0, 0]):
            canvas.box(100, 10 + slot * hour, -300 * price, slot - 2, DARK)
        for site, capacity in enumerate(self.sites.capacity):
            left = width / count * (site + 0.5) - 33
            canvas.box(260, left, -1.3 * capacity, 36, PALE)
            canvas.box(260, left, -1.3 * self.charge[0, site], 36, GREEN)
            canvas.box(260, left + 40, -1.3 * self.load[0, site], 11, BLUE)
            canvas.box(260, left + 54, -1.3 * self.solar[0, site], 11, AMBER)
        draw, kilowatt = (self.load - self.solar + self.power)[0].mean(), (width / 2 - 10) / LIMIT
        canvas.box(280, 10, 24, width - 20, PALE)
        canvas.box(280, width / 2, 24, kilowatt * draw, RED if abs(draw) > RATING else BLUE)
        for mark in (-RATING, 0, RATING):
            canvas.box(276, width / 2 + kilowatt * mark - 1, 32, 2, DARK)
        return canvas.pixels


def within_limit(wanted: Array, draw: Array) -> Array:
    """Scale down alike the batteries that push the connection past its limit.

    `draw` is the sites' mean without batteries. Loads and panels are never cut.
    """
    total = draw + wanted.mean(1, keepdims=True)
    pushing = np.where(wanted * total > 0, wanted, 0)
    push, excess = abs(pushing.mean(1, keepdims=True)), (abs(total) - LIMIT).clip(0)
    return wanted - pushing * (excess / push.clip(1e-12)).clip(0, 1)


def parallel_env(**arguments: Any) -> ParallelTask:
    """One copy of the task, behind PettingZoo's parallel interface."""
    return ParallelTask(Batteries(**arguments), "batteries")
