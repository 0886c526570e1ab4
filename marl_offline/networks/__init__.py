"""Networks for a team. They alone know how weights are shared between agents."""

from marl_offline.networks import actors, flows, generators, selectors

# Imported here so that policy files can name them.
__all__ = ["actors", "flows", "generators", "selectors"]
