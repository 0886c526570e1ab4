"""Times whole commands, from the start of the process. Prints the median of several runs."""

import statistics
import subprocess
import sys
import tempfile
import time

COMMANDS = [
    "--help",
    "collect env=spread behaviour=medium episodes=4000 out=data{}",
    "inspect data0",
    "train data=data0 steps=1 out=run{}",
    "evaluate run0 episodes=320",
]
REPEATS = 3


def seconds(command, folder):
    started = time.perf_counter()
    words = [sys.executable, "-m", "marl_offline", *command.split()]
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    print("| Command | Seconds |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for command in COMMANDS:
            median = statistics.median(seconds(command.format(i), folder) for i in range(REPEATS))
            print(f"| `{command.split(' out=')[0]}` | {median:.2f} |", flush=True)
