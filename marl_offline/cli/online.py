"""Verbs that learn in an environment."""
