"""Scalars for TensorBoard. Its own writer starts much faster than PyTorch's wrapper of it."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from marl_offline.files import writing


class Board:
    """Starts from `history`, so that a resumed run shows each step once."""

    def __init__(self, folder: Path, history: list[dict[str, float]]) -> None:
        folder.mkdir(exist_ok=True)
        self.path = folder / f"events.out.tfevents.{time.time_ns()}"
        restart = SessionLog(status=SessionLog.START)
        self._append([Event(file_version="brain.Event:2"), Event(session_log=restart)])
        self.add(*history)

    def add(self, *rows: dict[str, float]) -> None:
        self._append([_event(row) for row in rows])

    def _append(self, events: list[Event]) -> None:
        with writing(self.path), self.path.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())


def _event(row: dict[str, float]) -> Event:
    values = [Summary.Value(tag=tag, simple_value=v) for tag, v in row.items() if tag != "step"]
    return Event(wall_time=time.time(), step=int(row["step"]), summary=Summary(value=values))
