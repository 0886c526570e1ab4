"""The sites, their batteries and the tariff. Power is in kW, energy in kWh, prices in EUR/kWh."""

import numpy as np

from .operations import Array

HOURS = np.arange(24)


def _hump(hour: float, width: float) -> Array:
    """A bell over the hours of a day, with its top of 1 at `hour`."""
    return np.exp(-0.5 * (((HOURS - hour + 12) % 24 - 12) / width) ** 2)


# Name: (capacity, rated power, solar power at a clear noon, usual load in each hour)
SITES = {
    "flats": (60, 30, 25, 10 + 8 * _hump(7, 1.5) + 20 * _hump(19, 2.5)),
    "office": (80, 40, 50, 8 + 27 * _hump(12, 3.5)),
    "shop": (100, 50, 40, 20 + 18 * _hump(15, 4.5)),
    "workshop": (60, 30, 60, 6 + 24 * _hump(9, 2) + 20 * _hump(14, 2)),
}
SUN = np.sin(np.pi * (HOURS - 5.5) / 13).clip(0)  # the share of a clear noon's power
EFFICIENCY = 0.95  # each way
WEAR = 0.02  # for each kWh delivered
GRID_FEE = 0.08  # on imports. Exports earn the market price alone
BASE_PRICE = 0.10
PRICE_SWING = 0.05 * _hump(7.5, 1.5) + 0.12 * _hump(19, 2) - 0.06 * _hump(13, 2.5)
PRICE_SWING -= 0.03 * _hump(3, 2.5)
HOURS_PUBLISHED = 12  # the present hour's price and those that follow
LIMIT, RATING = 40, 32  # of the shared connection, for each site, and in either direction
# The columns of an observation
CHARGE, LOAD, SOLAR, CLEARNESS, CONNECTION, HOUR_SINE, HOUR_COSINE, PRICES = range(8)


class Sites:
    """Arrays are `[site]`, and `usual_load` is `[site, hour]`."""

    def __init__(self, count: int) -> None:
        kinds = list(SITES.values())
        chosen = zip(*(kinds[index % len(kinds)] for index in range(count)), strict=True)
        self.capacity, self.power, self.panels, self.usual_load = (
            np.array(values, float) for values in chosen
        )


def bill(drawn: Array, price: Array) -> Array:
    """What a site pays for an hour in which it draws this much, or exports if negative."""
    return price * drawn + GRID_FEE * drawn.clip(0)


def stored(power: Array) -> Array:
    """The change of charge in an hour at this power. Charging is positive."""
    return np.where(power > 0, power * EFFICIENCY, power / EFFICIENCY)


def power_to_store(change: Array) -> Array:
    return np.where(change > 0, change / EFFICIENCY, change * EFFICIENCY)
