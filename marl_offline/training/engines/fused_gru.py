"""The GRU's two step operators as single loops, compiled by Numba and cached on disk.

They mirror `_step` and `_step_back` in `networks/gru.py`, on contiguous float32 arrays.
"""

from typing import Any

import numpy as np
from numba import njit

from marl_offline.data.spaces import Array

compiled = njit(cache=True, fastmath={"contract"}, error_model="numpy")
ONE, TWO = np.float32(1), np.float32(2)
LOG_2 = np.float32(np.log(2))
LIMIT = np.float32(80)
TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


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
    inputs = inputs.reshape(members, length, rows, 3, width)
    product, bias = product.reshape(members, rows, 3, width), bias.reshape(members, 3, width)
    saved = saved.reshape(members, length, rows, 4, width)
    for m in range(members):
        for row in range(rows):
            x, p, b, out = inputs[m, t, row], product[m, row], bias[m], saved[m, t, row]
            before, after, held = earlier[m, t, row], states[m, t, row], hold[m, t, row, 0]
            for j in range(width):
                out[0, j] = _sigmoid(x[0, j] + p[0, j] + b[0, j])
            for j in range(width):
                out[1, j] = _sigmoid(x[1, j] + p[1, j] + b[1, j] + held)
            for j in range(width):
                out[2, j] = out[0, j] * (p[2, j] + b[2, j])
            for j in range(width):
                out[3, j] = TWO * _sigmoid(TWO * (x[2, j] + out[2, j])) - ONE
            for j in range(width):
                after[j] = before[j] + (ONE - out[1, j]) * (out[3, j] - before[j])
            if t + 1 < length:
                following, kept = earlier[m, t + 1, row], keep[m, t + 1, row, 0]
                for j in range(width):
                    following[j] = after[j] * kept


@compiled
def gru_step_back(
    t: int, grad_states: Array, keep: Array, earlier: Array, saved: Array,
    carried: Array, grad_products: Array, grad_inputs: Array,
) -> None:  # fmt: skip
    members, length, rows, width = earlier.shape
    saved = saved.reshape(members, length, rows, 4, width)
    grad_products = grad_products.reshape(members, length, rows, 3, width)
    grad_inputs = grad_inputs.reshape(members, length, rows, 3, width)
    for m in range(members):
        for row in range(rows):
            gates, grad = saved[m, t, row], carried[m, row]
            to_product, to_input = grad_products[m, t, row], grad_inputs[m, t, row]
            direct, before = grad_states[m, t, row], earlier[m, t, row]
            kept = keep[m, t + 1, row, 0] if t + 1 < length else np.float32(0)
            for j in range(width):
                grad[j] = direct[j] + grad[j] * kept
            for j in range(width):
                to_input[2, j] = grad[j] * (ONE - gates[1, j]) * (ONE - gates[3, j] * gates[3, j])
            for j in range(width):
                grad[j] *= gates[1, j]
            for j in range(width):
                slope = grad[j] * (ONE - gates[1, j]) * (before[j] - gates[3, j])
                to_input[1, j] = to_product[1, j] = slope
            for j in range(width):
                slope = to_input[2, j] * gates[2, j] * (ONE - gates[0, j])
                to_input[0, j] = to_product[0, j] = slope
            for j in range(width):
                to_product[2, j] = to_input[2, j] * gates[0, j]
