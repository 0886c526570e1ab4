"""The GRU's two step operators as single loops, compiled by Numba and cached on disk.

They mirror `_step` and `_step_back` in `networks/gru.py`, on contiguous float32 arrays. Loops
are short and index whole arrays, because long ones do not vectorise and slices cost a lock.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit

from marl_offline.data.spaces import Array

ONE, TWO = np.float32(1), np.float32(2)
LOG_2 = np.float32(np.log(2))
LIMIT = np.float32(80)
TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


def compiled(function: Any) -> Any:
    kernel = njit(function, fastmath={"contract"}, error_model="numpy")
    with suppress(RuntimeError):  # a read-only installation without a home has no place for it
        kernel.enable_caching()
    return kernel


@njit(inline="always")
def _sigmoid(x: Any) -> Any:
    """Uses `exp(y) = 2^k exp(y - k log 2)`, which vectorises where a library call would not."""
    y = LIMIT if x < -LIMIT else (-LIMIT if x > LIMIT else -x)
    k = np.rint(y * (ONE / LOG_2))
    r = y - k * LOG_2
    a, b, c, d, e, f, g = TAYLOR
    series = (((((a * r + b) * r + c) * r + d) * r + e) * r + f) * r + g
    return ONE / (ONE + series * np.int32((np.int32(k) + 127) << 23).view(np.float32))


@compiled
def gru_step(
    t: int, inputs: Array, product: Array, bias: Array, keep: Array, hold: Array,
    earlier: Array, states: Array, saved: Array,
) -> None:  # fmt: skip
    members, length, rows, width = states.shape
    x, p, b = (
        inputs.reshape(-1, 3, width),
        product.reshape(-1, 3, width),
        bias.reshape(-1, 3, width),
    )
    before, after = earlier.reshape(-1, width), states.reshape(-1, width)
    gates = saved.reshape(-1, 4, width)
    for m in range(members):
        for row in range(rows):
            i, k, held = (m * length + t) * rows + row, m * rows + row, hold[m, t, row, 0]
            for j in range(width):
                gates[i, 0, j] = _sigmoid(x[i, 0, j] + p[k, 0, j] + b[m, 0, j])
            for j in range(width):
                gates[i, 1, j] = _sigmoid(x[i, 1, j] + p[k, 1, j] + b[m, 1, j] + held)
            for j in range(width):
                gates[i, 2, j] = gates[i, 0, j] * (p[k, 2, j] + b[m, 2, j])
            for j in range(width):
                gates[i, 3, j] = TWO * _sigmoid(TWO * (x[i, 2, j] + gates[i, 2, j])) - ONE
            for j in range(width):
                after[i, j] = before[i, j] + (ONE - gates[i, 1, j]) * (
                    gates[i, 3, j] - before[i, j]
                )
            if t + 1 < length:
                kept = keep[m, t + 1, row, 0]
                for j in range(width):
                    before[i + rows, j] = after[i, j] * kept


@compiled
def gru_step_back(
    t: int, grad_states: Array, keep: Array, earlier: Array, saved: Array,
    carried: Array, grad_products: Array, grad_inputs: Array,
) -> None:  # fmt: skip
    members, length, rows, width = earlier.shape
    gates, before = saved.reshape(-1, 4, width), earlier.reshape(-1, width)
    direct, grad = grad_states.reshape(-1, width), carried.reshape(-1, width)
    to_p, to_x = grad_products.reshape(-1, 3, width), grad_inputs.reshape(-1, 3, width)
    for m in range(members):
        for row in range(rows):
            i, k = (m * length + t) * rows + row, m * rows + row
            kept = keep[m, t + 1, row, 0] if t + 1 < length else np.float32(0)
            for j in range(width):
                grad[k, j] = direct[i, j] + grad[k, j] * kept
            for j in range(width):
                candidate = gates[i, 3, j]
                to_x[i, 2, j] = grad[k, j] * (ONE - gates[i, 1, j]) * (ONE - candidate * candidate)
            for j in range(width):
                grad[k, j] *= gates[i, 1, j]
            for j in range(width):
                slope = grad[k, j] * (ONE - gates[i, 1, j]) * (before[i, j] - gates[i, 3, j])
                to_x[i, 1, j] = to_p[i, 1, j] = slope
            for j in range(width):
                slope = to_x[i, 2, j] * gates[i, 2, j] * (ONE - gates[i, 0, j])
                to_x[i, 0, j] = to_p[i, 0, j] = slope
            for j in range(width):
                to_p[i, 2, j] = to_x[i, 2, j] * gates[i, 0, j]
