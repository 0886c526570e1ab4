"""Cells on this machine or a cluster."""
