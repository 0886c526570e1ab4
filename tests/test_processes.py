import random

import pytest

from marl_offline.processes import Child

ECHO = """
import sys
from marl_offline.processes import parent_channel

parent = parent_channel()
print("noise")
parent.send((sys.stdin.read(), parent.receive()))
sys.exit(3)
"""


def test_a_child_may_read_and_print_without_touching_its_channel(tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text(ECHO)
    monkeypatch.syspath_prepend(tmp_path)
    child, message = Child("echo"), random.Random(0).randbytes(1 << 20)
    try:
        child.send(message)
        assert child.receive() == ("", message)
        with pytest.raises(EOFError):
            child.receive()
        assert child.cause_of_death() == "ended with exit code 3."
        child.send("too late")
    finally:
        child.stop()
