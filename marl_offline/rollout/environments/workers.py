"""A group of copies in a process of its own, which ends when its parent does."""

import pickle
import traceback
from contextlib import closing, suppress
from typing import Any

from marl_offline.errors import InputError
from marl_offline.processes import Child, parent_channel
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
        self.child = Child(__name__, own_session=True)
        self.process = self.child.process
        self.child.send(recipe)

    def send(self, *request: Any) -> None:
        self.child.send(request)

    def receive(self) -> Any:
        try:
            answer = self.child.receive()
        except EOFError:
            message = f"An environment's process {self.child.cause_of_death()}"
            raise ChildProcessError(message) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self.child.stop(CLOSING_SECONDS)


def _answer(group: Group, request: tuple[Any, ...]) -> Any:
    try:
        group.send(*request)
    except InputError as error:
        return error
    except Exception:
        return RuntimeError(f"The environment failed in its process:\n{traceback.format_exc()}")
    return group.receive()


def serve() -> None:
    with (
        suppress(EOFError),
        closing(parent_channel()) as parent,
        closing(Group(pickle.loads(parent.receive()))) as group,
    ):
        while True:
            parent.send(_answer(group, parent.receive()))


if __name__ == "__main__":
    serve()
