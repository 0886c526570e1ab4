"""Environments, and the episodes played in them."""
