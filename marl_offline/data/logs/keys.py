"""The site, episode, time and agent that each row of a table is for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marl_offline.data.logs.cells import Cells
from marl_offline.data.logs.clock import logged_times
from marl_offline.data.spaces import Array
from marl_offline.data.text import essence

Labelled = tuple[Array, list[Any]]  # each row's place among labels, and those


@dataclass
class Keys:
    """`[row]` arrays, where episodes, agents and sites are places among labels."""

    episodes: Array
    episode_labels: list[Any]
    times: Array
    agents: Array
    agent_labels: list[Any]
    sites: Array  # zeros without a site column
    site_labels: list[Any]

    def keep(self, rows: Array) -> None:
        self.episodes, self.times = self.episodes[rows], self.times[rows]
        self.agents, self.sites = self.agents[rows], self.sites[rows]


def row_keys(cells: Cells) -> Keys:
    episodes, times, agents = cells.labels("episode"), logged_times(cells), cells.labels("agent")
    sites = cells.labels("site", optional=not cells.mapping.names_site)
    if "site" in cells and not cells.mapping.names_site:
        sites = _unnamed_sites(cells, sites, episodes[0], times, agents[0])
    sites = _spelt_alike(cells, "Site", sites, times, episodes[0], agents[0])
    episodes = _spelt_alike(cells, "Episode", episodes, times, agents[0])
    return Keys(*_at_sites(cells, episodes, sites), times, *agents, *sites)


def _unnamed_sites(
    cells: Cells, sites: Labelled, episodes: Array, times: Array, agents: Array
) -> Labelled:
    """A column that is only called `site` counts if each episode has one, or if rows need it."""
    places, labels = sites
    own = np.full(episodes.max() + 1, -1)
    np.maximum.at(own, episodes, places)
    if own.min() >= 0 and ((places == own[episodes]) | (places < 0)).all():
        return own[episodes], labels
    if places.min() >= 0 and (places != places[first_rows(episodes, times, agents)]).any():
        return sites
    cells.notes.append(
        f"The column '{cells.title('site')}' is not used, because it does not give each episode "
        "one site. To split episodes by it, name it as the mapping's 'site'."
    )
    del cells.found["site"]
    return cells.labels("site")


def _at_sites(cells: Cells, episodes: Labelled, sites: Labelled) -> Labelled:
    """A label that several sites use is an episode at each of them."""
    (places, labels), count = episodes, len(sites[1])
    if count == 1:
        return episodes
    if "episode" not in cells:
        return sites
    pairs, places = np.unique(places * count + sites[0], return_inverse=True)
    if len(pairs) == len(labels):
        return episodes
    return places, [f"{labels[pair // count]} at {sites[1][pair % count]}" for pair in pairs]


def _spelt_alike(cells: Cells, what: str, given: Labelled, times: Array, *keys: Array) -> Labelled:
    """Labels such as `North` and `north` are one, if their rows interleave and never clash."""
    places, labels = given
    if isinstance(labels[0], int):
        return given
    groups, distinct = cells.pandas.factorize(np.array(list(map(essence, labels)), object))
    if len(distinct) == len(labels):
        return given
    spans = cells.pandas.Series(times).groupby(places)
    count, start, end = spans.agg(["size", "min", "max"]).to_numpy().T
    usual = cells.pandas.Series(count).groupby(groups).idxmax().to_numpy()[groups]
    group = groups[places]
    clashing = group[places != places[first_rows(group, times, *keys)]]
    odd = (usual != np.arange(len(labels))) & ~np.isin(groups, clashing)
    slips = odd & (start <= end[usual]) & (end >= start[usual])
    for which, verdict in ((slips, "are read as one"), (odd & ~slips, "are kept apart")):
        if which.any():
            one, other = labels[usual[which.argmax()]], labels[which.argmax()]
            cells.notes.append(
                f"{what} labels such as '{one}' and '{other}' differ only in case or "
                f"punctuation, and {verdict}."
            )
    kept = np.cumsum(~slips) - 1
    labels = [label for label, slip in zip(labels, slips, strict=True) if not slip]
    return np.where(slips, kept[usual], kept)[places], labels


def first_rows(*keys: Array) -> Array:
    """For each row, the first row with the same keys."""
    order = np.lexsort(keys[::-1])
    new = np.append(True, np.any([key[order[1:]] != key[order[:-1]] for key in keys], 0))
    first = np.empty(len(order), int)
    first[order] = order[new][np.cumsum(new) - 1]
    return first
