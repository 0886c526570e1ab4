"""Spread, with a trap that springs when a policy is evaluated."""

import os
import signal
import time
from pathlib import Path

from marl_offline_envs.parallel import ParallelTask
from marl_offline_envs.spread import Spread


class Trapped(ParallelTask):
    def __init__(self, trap):
        super().__init__(Spread(), "trapped")
        self.trap = trap

    def step(self, actions):
        if self.trap == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.trap == "memory":
            print("allocating <a lot>")
            raise MemoryError("no room")
        while self.trap != "none" and Path(self.trap).exists():  # a folder that holds runs up
            Path(self.trap, str(os.getpid())).touch()
            time.sleep(0.02)
        return super().step(actions)


def parallel_env(trap="none"):
    return Trapped(trap)
