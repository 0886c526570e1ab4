"""Logged episodes: their layout, checks, file formats and sampling."""
