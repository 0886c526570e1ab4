"""The command line. Each verb calls the public function of its name, which loads on use."""

import io
import signal
import sys
import warnings
from typing import Any

from marl_offline.cli import data, deployment, online, runs, sweeps
from marl_offline.cli.common import app
from marl_offline.errors import DataWarning, EngineWarning, InputError, TrainingError

__all__ = ["app", "data", "deployment", "main", "online", "runs", "sweeps"]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    default = warnings.formatwarning

    def plain(message: Any, category: type[Warning], *place: Any) -> str:
        return (
            f"Warning: {message}\n"
            if category in (DataWarning, EngineWarning)
            else default(message, category, *place)
        )

    warnings.formatwarning = plain  # type: ignore[assignment]
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C does
    try:
        app(prog_name="marl-offline")
    except (InputError, TrainingError, OSError, MemoryError) as error:
        print(f"Error: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        signal.signal(signal.SIGTERM, before)
