"""Estimates of trained policies' returns, from logged episodes alone."""
