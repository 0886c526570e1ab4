"""Stores order pallets each day from one depot, whose supply is limited."""

from typing import Any

import numpy as np
from gymnasium import spaces

from .arguments import require_counts
from .operations import Array, Operation, columns, dial, numbered, random_choices, read_dial
from .parallel import ParallelTask
from .pictures import AMBER, BLUE, PALE, Canvas

# Name: (mean demand in units a day, room for units on hand and on order)
STORES = {
    "ST-north": (7, 70),
    "ST-east": (10, 90),
    "ST-south": (13, 110),
    "ST-west": (9, 80),
    "ST-mall": (11, 90),
}
PALLET, CHOICES = 10, 5  # units, and the orders of 0 to 4 pallets
SUPPLY = (18, 32)  # the range of the depot's units a day, for each store
WEEKDAY_DEMAND, SATURDAY, SUNDAY = np.array([0.8, 0.8, 0.85, 0.95, 1.3, 1.6, 0.7]), 5, 6
DEMAND_SHAPE = 8  # of the gamma factor that makes demand vary more than Poisson's
PROMOTION_LIFT, PROMOTION_STARTS, PROMOTION_LASTS, DAYS_ANNOUNCED = 1.2, 0.03, 0.8, 5
SPOILING_SHARE = 0.02
MARGIN, LOST_SALE, HOLDING, SPOILT_UNIT, DELIVERY = 2, 1, 0.08, 3, 7  # EUR
OVERRIDDEN_SHARE = 0.1
AVERAGE_SALES, PROMOTIONS, WEEKDAY_SINE, WEEKDAY_COSINE = 3, slice(4, 7), 7, 8  # columns
DUE_COLOURS = ((150, 150, 230), (195, 195, 240))


class Inventory(Operation):
    """A step is a day. State arrays are `[copy, store]`, after any axis of days ahead."""

    width = 9

    def __init__(
        self, N: int = 4, max_cycles: int = 91, warm_up: int = 28, render_mode: str | None = None
    ) -> None:
        require_counts(N=N)
        super().__init__(numbered(list(STORES), N), max_cycles, warm_up, render_mode)
        self.mean_demand, self.space = np.resize(list(STORES.values()), (N, 2)).T.astype(float)

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(CHOICES)

    def _open(self, shape: tuple[int, int]) -> None:
        self.average_sales = np.full(shape, self.mean_demand)
        self.stock = 3 * self.average_sales
        self.due = np.zeros((2, *shape))
        self.promotions = np.zeros((DAYS_ANNOUNCED, *shape), bool)

    def _advance(self, actions: Array) -> tuple[Array, Array]:
        """An order that is not legal is cut to the largest that is."""
        rng, shape = self.rng, actions.shape
        asked = PALLET * np.minimum(actions, self.frame["legal"].sum(-1) - 1)
        supply = shape[1] * rng.uniform(*SUPPLY, (shape[0], 1))
        sent = np.floor(asked * np.minimum(supply / asked.sum(1, keepdims=True).clip(1), 1))

        expected = self._expected_demand(self.clock, self.promotions[0])
        self.demand = rng.poisson(expected * rng.gamma(DEMAND_SHAPE, 1 / DEMAND_SHAPE, shape))
        sold = np.minimum(self.demand, self.stock)
        lost, unsold = self.demand - sold, self.stock - sold
        spoilt = np.floor(SPOILING_SHARE * unsold + rng.random(shape))
        chance = np.where(self.promotions[-1], PROMOTION_LASTS, PROMOTION_STARTS)

        self.stock, self.due = unsold - spoilt + self.due[0], np.stack([self.due[1], sent])
        self.average_sales += (sold - self.average_sales) / 7
        self.promotions = np.stack([*self.promotions[1:], rng.random(shape) < chance])
        expenses = HOLDING * unsold + SPOILT_UNIT * spoilt + DELIVERY * (asked > 0)
        return MARGIN * sold - LOST_SALE * lost - expenses, lost

    def _expected_demand(self, day: Array | int, promoted: Array) -> Array:
        return self.mean_demand * WEEKDAY_DEMAND[day % 7] * (1 + PROMOTION_LIFT * promoted)

    def _observe(self) -> dict[str, Array]:
        average, weekday = self.average_sales.round(3), np.round(dial(self.clock, 7), 3)
        seen = columns(self.stock, *self.due, average, *self.promotions[::2], *weekday)
        return {"observations": seen, "legal": self._legal(seen)}

    def _largest_order(self, observations: Array) -> Array:
        fitting = ((self.space - _position(observations)) // PALLET).clip(0, CHOICES - 1)
        return np.where(_weekday(observations) == SUNDAY, 0, fitting)

    def _legal(self, observations: Array) -> Array:
        return np.arange(CHOICES) <= self._largest_order(observations)[..., None]

    def _random(self, observations: Array, rng: np.random.Generator) -> Array:
        return random_choices(self._legal(observations), rng)

    def _min_max(self, observations: Array, low: Array, high: Array) -> Array:
        """Once the stock on hand and on order is under `low`, bring it to about `high`."""
        position = _position(observations)
        pallets = np.where(position < low, np.rint((high - position) / PALLET), 0)
        return np.minimum(pallets, self._largest_order(observations)).astype(int)[..., None]

    def _rule(self, observations: Array, rng: np.random.Generator) -> Array:
        sales = observations[..., AVERAGE_SALES].clip(7).astype(float)
        return self._min_max(observations, 4.5 * sales, 6.5 * sales)

    def logger(self, observations: Array, rng: np.random.Generator) -> Array:
        """Min-max on average sales, which staff sometimes override."""
        return self._disturbed(self._rule, OVERRIDDEN_SHARE, observations, rng)

    def expert(self, observations: Array, rng: np.random.Generator) -> Array:
        """Min-max on the demand that is forecast until a later order could help."""
        today, announced = _weekday(observations), observations[..., PROMOTIONS].astype(float)
        need = np.zeros(today.shape)
        for ahead in range(DAYS_ANNOUNCED):
            promoted = (announced[..., ahead // 2] + announced[..., (ahead + 1) // 2]) / 2
            counts = (ahead < 4) | (today == SATURDAY)  # nobody can order on the next day
            need += counts * self._expected_demand(today + ahead, promoted)
        return self._min_max(observations, 1.1 * need, 1.1 * need + 3 * self.mean_demand)

    def render(self) -> Array:
        """The first copy: each store's room, stock and orders, under its announced promotions."""
        canvas, floor, unit = Canvas(280, 80 * len(self.space)), 265, 2
        for store, space in enumerate(self.space):
            left, top = 80 * store + 15, floor
            canvas.box(floor - unit * space, left, unit * space, 50, PALE)
            amounts = (self.stock[0, store], *self.due[:, 0, store])
            for amount, colour in zip(amounts, (BLUE, *DUE_COLOURS), strict=True):
                top -= unit * amount
                canvas.box(top, left, unit * amount, 50, colour)
            for day, promoted in enumerate(self.promotions[:, 0, store]):
                canvas.box(15, left + 10 * day, 12, 9, AMBER if promoted else PALE)
        return canvas.pixels


def _position(observations: Array) -> Array:
    """The units on hand and on order."""
    return observations[..., 0] + observations[..., 1] + observations[..., 2]


def _weekday(observations: Array) -> Array:
    return read_dial(observations[..., WEEKDAY_SINE], observations[..., WEEKDAY_COSINE], 7)


def parallel_env(**arguments: Any) -> ParallelTask:
    """One copy of the task, behind PettingZoo's parallel interface."""
    return ParallelTask(Inventory(**arguments), "inventory")
