"""What the three studies share: their arguments and their output."""

import argparse
from pathlib import Path

from marl_offline.errors import require
from marl_offline.files import atomic


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it should be at least 1")
    return int(text)


def arguments(description, **defaults):
    """Options that are whole numbers above 0, or lists of them, with their defaults."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in defaults.items():
        many = "+" if isinstance(default, list) else None
        parser.add_argument(f"--{name}", type=count, nargs=many, default=default, help=f"{default}")
    return parser.parse_args()


def new_figure(width, height):
    return require("matplotlib.figure", "plots").Figure((width, height), layout="constrained")


def publish(header, rows, figure, name):
    """Print a Markdown table, and write the figure to the current folder."""
    print(f"| {' | '.join(map(str, header))} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")
    with atomic(Path(name)) as scratch:
        figure.savefig(scratch, format="png", dpi=130)
    print(f"\nWrote {name}")
