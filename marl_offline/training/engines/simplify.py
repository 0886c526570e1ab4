"""Takes repeated and unused calls out of a tape, so that algorithms can be written plainly."""

from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from marl_offline.training.engines.tape import CHECK, UNFILLED, Buffer, Call, View, substitute


def simplify(calls: list[Call]) -> list[Call]:
    return _without_unused(_without_repeats(calls))


def _without_repeats(calls: list[Call]) -> list[Call]:
    """Reuse the result of an earlier call with the same inputs, if nothing writes to either."""
    all_writes = Counter(buffer for call in calls for buffer in call.writes)
    versions: Counter[Buffer] = Counter()
    first_of: dict[Any, Call] = {}
    stand_ins: dict[Buffer, Buffer] = {}

    def redirect(view: View) -> View:
        return replace(view, buffer=stand_ins.get(view.buffer, view.buffer))

    kept = []
    for call in calls:
        call.args, call.kwargs = substitute((call.args, call.kwargs), View, redirect)
        final = all(all_writes[buffer] == 1 and buffer.storage is None for buffer in call.writes)
        if final and not call.is_random and call.operator.overloadpacket not in UNFILLED:
            # A repr tells 1 from 1.0 and True, which give results of different types.
            inputs = repr(substitute((call.args, call.kwargs), View, _identity))
            key = (
                call.operator,
                inputs,
                call.grad_enabled,
                *(versions[buffer] for buffer in call.reads),
            )
            if (first := first_of.setdefault(key, call)) is not call:
                stand_ins.update(zip(call.writes, first.writes, strict=True))
                continue
        versions.update(call.writes)
        kept.append(call)
    return kept


def _identity(view: View) -> tuple[int, torch.dtype, int, tuple[int, ...], tuple[int, ...]]:
    return id(view.buffer), view.dtype, view.offset, view.shape, view.strides


def _without_unused(calls: list[Call]) -> list[Call]:
    """Keep what affects memory that outlives the step, checks a value or moves the generator."""
    needed: set[Buffer] = set()
    kept = []
    for call in reversed(calls):
        used = any(b.storage is not None or b in needed for b in call.writes)
        if used or call.is_random or call.operator is CHECK:
            needed.update(call.reads)
            kept.append(call)
    return kept[::-1]
