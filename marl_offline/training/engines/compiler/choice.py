"""Chooses between our matrix products and those of PyTorch's library, by timing both."""

from functools import cache, partial
from timeit import timeit
from typing import cast

import torch

from marl_offline.errors import InputError
from marl_offline.threads import cpu_threads
from marl_offline.training.engines import Products
from marl_offline.training.engines.compiler.executable import Executable
from marl_offline.training.engines.compiler.llvm import host
from marl_offline.training.engines.compiler.products import product_step
from marl_offline.training.engines.compiler.statements import Product, temporary

SHAPE, ROUNDS = (1, 192, 192), 12
# PyTorch's cost a return to Python each. A wide margin also keeps noise from deciding a tie.
MARGIN = 1.5


def chosen_products(asked: str) -> Products:
    if asked == "bfloat16" and not host().has("avx512bf16"):
        raise InputError("products=bfloat16 needs a CPU with AVX-512 BF16, and this one lacks it.")
    return _fastest() if asked == "auto" else cast(Products, asked)


@cache
def _fastest() -> Products:
    step = product_step(Product(temporary(SHAPE), temporary(SHAPE), temporary(SHAPE)), threads=1)
    factor, out = (torch.ones(SHAPE, dtype=torch.float32, device="cpu") for _ in range(2))
    rivals = Executable([step], 1).run_in_order, partial(torch.bmm, factor, factor, out=out)
    with cpu_threads(1):
        rounds = [[timeit(rival, number=1) for rival in rivals] for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return "torch" if MARGIN * theirs < ours else "float32"
