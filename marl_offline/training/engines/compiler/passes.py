"""From the calls of a tape to steps of machine code."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from marl_offline.training.engines import Products
from marl_offline.training.engines.compiler.fusion import Loop, fused
from marl_offline.training.engines.compiler.loops import loop_step
from marl_offline.training.engines.compiler.lowering import lowered
from marl_offline.training.engines.compiler.products import (
    prepared,
    product_step,
    transposition_step,
)
from marl_offline.training.engines.compiler.schedule import Step
from marl_offline.training.engines.compiler.statements import (
    POSITIONS,
    Assignment,
    Product,
    Statement,
)
from marl_offline.training.engines.tape import UNFILLED, Buffer, Call, View, aten

PRODUCTS = {aten.mm, aten.addmm, aten.addmm_, aten.bmm, aten.baddbmm, aten.baddbmm_}


def compiled_steps(calls: list[Call], products: Products, threads: int, loops: bool) -> list[Step]:
    """Without `loops`, all but the products are left to PyTorch."""

    def accesses(statement: Statement | Call) -> tuple[Assignment | Step, set[Buffer], set[Buffer]]:
        if isinstance(statement, Assignment):
            reads = {place.buffer for place in statement.places.values()} - {POSITIONS}
            return statement, reads, {statement.target.buffer}
        if isinstance(statement, Product):
            step = product_step(statement, threads)
        else:
            step = (
                Step.of(statement) if isinstance(statement, Call) else transposition_step(statement)
            )
        return step, step.reads, step.writes

    steps, needed = [], set[Buffer]()
    for work in reversed(fused(map(accesses, _statements(calls, products, loops)))):
        if step := loop_step(work, needed) if isinstance(work, Loop) else work:
            needed |= step.reads
            steps.append(step)
    return steps[::-1]


def _statements(calls: list[Call], products: Products, loops: bool) -> Iterator[Statement | Call]:
    calls = [call for call in calls if call.operator.overloadpacket not in UNFILLED]
    uses = Counter(buffer for call in calls for buffer in (*call.reads, *call.writes))
    relus = {call.reads[0]: call for call in calls if call.operator is aten.relu.default}
    absorbed: set[int] = set()
    for call in calls:
        if id(call) in absorbed:
            continue
        is_ours = products != "torch" if call.operator.overloadpacket in PRODUCTS else loops
        statements = lowered(call) if is_ours else None
        if statements and isinstance(product := statements[0], Product):
            relu = relus.get(product.out.buffer) if uses[product.out.buffer] == 2 else None
            if relu and call.results and (out := _in_place_of(product, relu)):
                product.out, product.relu = out, True
                absorbed.add(id(relu))
            statements = list(prepared(product, products == "bfloat16"))
        yield from [call] if statements is None else statements


def _in_place_of(product: Product, relu: Call) -> View | None:
    """Where a product writes if it also applies the ReLU, which must take the whole result."""
    source, result = relu.args[0], relu.results[0]
    assert result
    same = (
        source.buffer.size == result.buffer.size and replace(source, buffer=result.buffer) == result
    )
    return replace(product.out, buffer=result.buffer) if same else None
