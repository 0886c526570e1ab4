"""Verbs that choose a trained policy from logs and ship it."""
