"""Replays a tape on fixed memory, as a CUDA graph does on a GPU.

Autograd, views, allocation and unused results all drop out. At most the products are compiled.
"""

from collections.abc import Callable

from marl_offline.training.engines import Products
from marl_offline.training.engines.compiler.executable import Executable
from marl_offline.training.engines.compiler.passes import compiled_steps
from marl_offline.training.engines.tape import Call


def replay(calls: list[Call], products: Products = "torch") -> Callable[[], None]:
    """With PyTorch's products, every kernel rounds as the recorded one did."""
    return Executable(compiled_steps(calls, products, threads=1, loops=False), 1).run_in_order
