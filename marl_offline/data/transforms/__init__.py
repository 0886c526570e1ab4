"""Datasets made from others: merged, chosen from, split or aligned."""
