import gc
import os
import signal
import sys
from pathlib import Path

import pytest

# Tests run in parallel processes, so each gets one thread.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["HF_HUB_ETAG_TIMEOUT"] = "10"  # the library cannot take every value that is set outside
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
gc.set_threshold(50_000)  # each full collection walks all of PyTorch


@pytest.fixture(scope="session")
def samples():
    """The folder of public and generated sample datasets."""
    folder = os.environ.get("MARL_OFFLINE_SAMPLES")
    if not folder:
        pytest.skip("set MARL_OFFLINE_SAMPLES to the folder of sample datasets")
    return Path(folder)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process, and returns (exit code, stdout, stderr)."""
    from marl_offline.cli import main

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["marl-offline", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return (stopped.value.code, *capsys.readouterr())

    return run
