"""A group of copies in a process of its own, which ends when its parent does.

Unlike `multiprocessing`, this neither forks PyTorch's threads nor runs the user's script again.
"""

import os
import pickle
import subprocess
import sys
import traceback
from contextlib import closing, suppress
from typing import Any

from marl_offline.errors import InputError
from marl_offline.rollout.environments.group import Group, Maker

CLOSING_SECONDS = 5


class Worker:
    def __init__(self, make: Maker) -> None:
        import cloudpickle

        try:
            recipe = cloudpickle.dumps(make)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The environment cannot be made in another process ({error}). Set env_workers=1."
            ) from error
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.answers = self.process.stdin, self.process.stdout
        self.requests.write(recipe)

    def send(self, *request: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` reports it
            pickle.dump(request, self.requests)
            self.requests.flush()

    def receive(self) -> Any:
        try:
            answer = pickle.load(self.answers)
        except (EOFError, pickle.UnpicklingError):
            code = self.process.wait()
            raise ChildProcessError(f"An environment's process ended with code {code}.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self.answers.close()
        with suppress(BrokenPipeError):
            self.requests.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(CLOSING_SECONDS)
        self.process.kill()
        self.process.wait()


def _answer(group: Group, request: tuple[Any, ...]) -> Any:
    try:
        group.send(*request)
    except InputError as error:
        return error
    except Exception:
        return RuntimeError(f"The environment failed in its process:\n{traceback.format_exc()}")
    return group.receive()


def serve() -> None:
    output = os.dup(1)
    os.dup2(2, 1)  # whatever the environment prints must stay out of the answers
    with (
        suppress(EOFError, BrokenPipeError),
        os.fdopen(output, "wb") as answers,
        closing(Group(pickle.load(sys.stdin.buffer))) as group,
    ):
        while True:
            pickle.dump(_answer(group, pickle.load(sys.stdin.buffer)), answers)
            answers.flush()


if __name__ == "__main__":
    serve()
