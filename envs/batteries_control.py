"""Controllers of one site's battery. Each gives a power in kW, for `[copy, site]`."""

import numpy as np

from .batteries_sites import (
    BASE_PRICE,
    CHARGE,
    CLEARNESS,
    EFFICIENCY,
    GRID_FEE,
    HOUR_COSINE,
    HOUR_SINE,
    HOURS,
    HOURS_PUBLISHED,
    LIMIT,
    LOAD,
    PRICE_SWING,
    PRICES,
    SOLAR,
    SUN,
    WEAR,
    Sites,
    power_to_store,
)
from .operations import Array, read_dial

NIGHT_HOURS, NIGHT_SHARE = range(1, 5), 0.25  # of the rated power
LOAD_MEMORY = 0.8  # the share of an unusual load that is expected to last another hour


def timer(sites: Sites, observations: Array) -> Array:
    """Charge slowly at night. Otherwise store the solar surplus, and cover the site's load."""
    surplus = observations[..., SOLAR] - observations[..., LOAD]
    return np.where(np.isin(_hour(observations), NIGHT_HOURS), NIGHT_SHARE * sites.power, surplus)


def planner(sites: Sites, observations: Array) -> Array:
    """The first hour of the cheapest plan for a forecast of the next 24."""
    seen, site = observations.astype(float), np.arange(len(sites.power))
    ahead = HOURS[:, None, None]
    hours = (_hour(seen) + ahead) % 24
    usual = sites.usual_load[site, hours]
    load = usual * (1 + (seen[..., LOAD] / usual[0] - 1) * LOAD_MEMORY**ahead)
    sunshine = SUN[hours] * seen[..., CLEARNESS]
    needs = load - sites.panels * sunshine
    needs[0] = seen[..., LOAD] - seen[..., SOLAR]
    prices = BASE_PRICE + PRICE_SWING[hours]
    prices[:HOURS_PUBLISHED] = np.moveaxis(seen[..., PRICES:], -1, 0)
    # All batteries follow the same prices, so each plans on its share of the connection.
    usual_draw = sites.usual_load.mean(0)[hours] - sites.panels.mean() * sunshine
    share = sites.power / sites.power.mean()
    most_in, most_out = (
        (share * (LIMIT + sign * usual_draw)).clip(0, sites.power) for sign in (-1, 1)
    )
    most_in[0] = most_out[0] = sites.power  # the connection trims what does not fit
    return cheapest_power(seen[..., CHARGE], sites.capacity, needs, prices, most_in, most_out)


def cheapest_power(
    charge: Array, capacity: Array, needs: Array, prices: Array, most_in: Array, most_out: Array
) -> Array:
    """Solves a battery's plan exactly. The last four arguments have an axis of hours in front.

    Each hour has four trades, each with an amount of stored energy and a value for each kWh of it.
    Going back in time gives, for each of the present trades, the level up to which stored
    energy is worth more than that value. The battery then trades towards these levels.
    """
    from_sun, to_site = (-needs).clip(0, most_in), needs.clip(0, most_out)
    bought = np.stack([from_sun, most_in - from_sun], 1) * EFFICIENCY
    sold = np.stack([to_site, most_out - to_site], 1) / EFFICIENCY
    costs = np.stack([prices, prices + GRID_FEE], 1) / EFFICIENCY
    gains = (np.stack([prices + GRID_FEE, prices], 1) - WEAR) * EFFICIENCY

    values = np.concatenate([costs[0], gains[0]])
    levels = np.where(values < 0, capacity, 0)  # what is left at the end is worth nothing
    for hour in range(len(prices) - 1, 0, -1):
        for trade in range(2):
            levels += sold[hour, trade] * (gains[hour, trade] > values)
            levels -= bought[hour, trade] * (costs[hour, trade] <= values)
        levels = levels.clip(0, capacity)

    after = charge
    for level, amount in zip(levels[:2], bought[0], strict=True):
        after = after + (level - after).clip(0, amount)
    for level, amount in zip(levels[2:], sold[0], strict=True):
        after = after - (after - level).clip(0, amount)
    return power_to_store(after - charge)


def _hour(observations: Array) -> Array:
    return read_dial(observations[..., HOUR_SINE], observations[..., HOUR_COSINE], 24)
