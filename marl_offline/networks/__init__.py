"""Networks for a team. They alone know how weights are shared between agents."""

from marl_offline.networks import actors, generators, selectors

__all__ = ["actors", "generators", "selectors"]  # imported here so that policy files can name them
