"""Writes a policy as a program that runs without this package."""
