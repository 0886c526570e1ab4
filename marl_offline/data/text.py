"""Names that come from users' files."""

import re


def printable(text: str) -> str:
    """One line that cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `obs_2` before `obs_10`."""
    parts = re.split(r"(\d{1,18})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def listed(items: list[str], most: int = 8) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
