"""Matrix products, from a few kernels that take their sizes and strides from a table.

A kernel keeps a tile of the result in registers. Each element is summed in the order of the inner
axis, so neither the tiles nor the number of threads changes it.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cache
from itertools import product

from marl_offline.training.engines.compiler.expressions import BITS, FLOAT, Expr, load
from marl_offline.training.engines.compiler.llvm import Code, Function, host, vector
from marl_offline.training.engines.compiler.loops import float_bits
from marl_offline.training.engines.compiler.schedule import Address, Step, Task
from marl_offline.training.engines.compiler.statements import (
    Assignment,
    Product,
    Statement,
    Transposition,
    temporary,
)
from marl_offline.training.engines.tape import Buffer, View

BLOCK_COLUMNS, BLOCK_DEPTH = 256, 256  # a block of the right factor stays in the second cache
PACKED_ROWS, PACKED_STRIDE = 128, 192  # from these, a copy in panels pays for narrow tiles
NARROW = 64  # columns
AHEAD = 32  # elements, which is two cache lines
TRANSPOSED_DEPTH = 64  # a transposed left factor takes a cache line for each term
MAX_TILE_ROWS = 8  # each takes an address register
SHARED_WORK = 12_000_000  # multiplications from which threads share a product
PAIRED_WIDTH = 48  # below this, rounding the factors takes longer than it saves
ZEROS = Buffer.of_zeros(4 * BLOCK_COLUMNS)


def prepared(whole: Product, bfloat16: bool) -> Iterator[Statement]:
    """The product as a kernel takes it, after the copies that it needs."""
    out, left, right, start = whole.out, whole.left, whole.right, whole.start
    (count, rows, columns), depth = out.shape, left.shape[2]
    is_narrow = columns <= NARROW and rows >= max(4 * columns, host().lanes)
    if is_narrow and left.strides[1] == 1 and not (start or whole.relu):
        turned = temporary((count, columns, rows))  # so that vectors run along the wide factor
        yield from prepared(Product(turned, right.transpose(), left.transpose()), bfloat16)
        yield Assignment(out, turned.transpose())
        return
    paired = bfloat16 and depth % 2 == 0 and min(*out.shape[1:], depth) >= PAIRED_WIDTH
    if paired:
        left = yield from _paired(left, 2)
        right = yield from _paired(right, 1)
    if right.strides[2] != 1:
        source = right
        padded = temporary((count, *(n + -n % host().lanes for n in source.shape[1:])))
        right = replace(padded, shape=source.shape)
        if source.strides[1] == 1:
            yield Transposition(right, source.transpose())
        else:
            yield Assignment(right, source)
    is_scattered = right.strides[1] >= PACKED_STRIDE and _panel() < NARROW
    if is_scattered and rows >= PACKED_ROWS and columns % _panel() == 0:
        right = yield from _in_panels(right)
    if start and start.strides[2] != 1:
        yield Assignment(out, start)
        start = out
    yield Product(out, left, right, start, whole.relu, paired)


def _panel() -> int:
    """The columns of a whole tile."""
    return host().lanes * host().registers // 8


def _in_panels(factor: View) -> Generator[Statement, None, View]:
    """Copies each tile's columns into one run of memory, which the CPU reads ahead in.

    The last stride of the result holds only from one tile to the next.
    """
    (count, depth, columns), width = factor.shape, _panel()
    shape = (count, depth, columns // width, width)
    copy = replace(temporary(factor.shape), strides=(depth * columns, width, depth))
    yield Assignment(
        replace(copy, shape=shape, strides=(*copy.strides[:2], depth * width, 1)),
        replace(factor, shape=shape, strides=(*factor.strides[:2], width, 1)),
    )
    return copy


def _paired(factor: View, inner: int) -> Generator[Statement, None, View]:
    """Rounds to bfloat16, and packs the inner axis's two halves into one."""
    half = factor.shape[inner] // 2
    first, second = (factor.narrow(inner, start, half) for start in (0, half))
    by_columns = first.strides[1] < first.strides[2]
    pairs = temporary(first.transpose().shape).transpose() if by_columns else temporary(first.shape)

    def rounded(part: View) -> Expr:
        return load(part).viewed_as(BITS) + 0x8000

    both = (rounded(first) & -0x10000) | ((rounded(second) >> 16) & 0xFFFF)
    yield Assignment(pairs, both.viewed_as(FLOAT))
    return pairs


def product_step(whole: Product, threads: int) -> Step:
    count, rows, columns = whole.out.shape
    work = count * rows * min(columns, BLOCK_COLUMNS) * whole.left.shape[2]
    axis = 0 if count % threads == 0 or count > 4 * threads else 1
    size = whole.out.shape[axis]
    share = math.ceil(size / max(1, min(threads, 2 * work // SHARED_WORK)))
    tasks = []
    for first, (column, width, vectors) in product(range(0, size, share), _blocks(columns)):
        part = (axis, first, min(share, size - first))
        out, left = whole.out.narrow(*part).narrow(2, column, width), whole.left.narrow(*part)
        right = (whole.right if axis else whole.right.narrow(*part)).narrow(2, column, width)
        if whole.start:
            start = whole.start.narrow(*part).narrow(2, column, width)
        else:
            start = View(ZEROS, FLOAT, 0, out.shape, (0, 0, 1))
        table: list[int | Address] = [Address.of(view) for view in (out, left, right, start)]
        table += [float_bits(0 if whole.relu else -math.inf), *out.shape, left.shape[2]]
        table += [*out.strides[:2], *left.strides, *right.strides, *start.strides[:2]]
        table.append(BLOCK_DEPTH if left.strides[2] == 1 else TRANSPOSED_DEPTH)
        tasks.append(Task(_kernel(vectors, width % host().lanes > 0, whole.paired), table))
    reads = {view.buffer for view in (whole.left, whole.right, whole.start) if view}
    return Step(reads, {whole.out.buffer}, tasks)


def _blocks(columns: int) -> Iterator[tuple[int, int, int]]:
    """Each block's first column, width and vectors in a tile. The last may be a narrower tile."""
    lanes, whole = host().lanes, columns - columns % _panel()
    for first in range(0, whole, BLOCK_COLUMNS):
        yield first, min(BLOCK_COLUMNS, whole - first), _panel() // lanes
    if whole < columns:
        yield whole, columns - whole, math.ceil((columns - whole) / lanes)


def _first_lanes(code: Function, count: str) -> str:
    lanes = host().lanes
    return code.compare("icmp slt", vector("i64", range(lanes)), code.splat(count, lanes))


def _moved(code: Function, pointer: str, index: str, stride: str) -> str:
    return code.at(pointer, "float", code.binary("mul", index, stride))


def _rows_from(code: Function, first: str, count: int, rows: str) -> list[str]:
    """Rows past the end repeat the last one."""
    last = code.binary("sub", rows, 1)
    return [code.least(code.binary("add", first, row), last) for row in range(count)]


@cache
def _kernel(vectors: int, masked: bool, paired: bool) -> Code:
    code, lanes = Function(), host().lanes
    kind = f"<{lanes} x float>"
    tile_rows = min(MAX_TILE_ROWS, (host().registers - vectors - 1) // vectors)
    outs, lefts, rights, starts = (code.entry(index, "ptr") for index in range(4))
    last_floor = code.entry(4, "float")
    count, rows, columns, depth, *strides, block = map(code.entry, range(5, 20))
    out_step, out_row, left_step, left_row, left_column = strides[:5]
    right_step, right_row, right_column, start_step, start_row = strides[5:]
    masks: list[str | None] = [None] * vectors
    if masked:
        masks[-1] = _first_lanes(code, code.binary("sub", columns, lanes * (vectors - 1)))

    def along(pointer: str) -> list[tuple[str, str | None]]:
        return [(code.at(pointer, "float", v * lanes), mask) for v, mask in enumerate(masks)]

    def multiply_add(x: str, y: str, total: str) -> str:
        if not paired:
            return code.intrinsic("fmuladd", x, y, total)
        x, y = (code.convert("bitcast", z, f"<{2 * lanes} x bfloat>") for z in (x, y))
        return code.call(kind, "llvm.x86.avx512bf16.dpbf16ps.512", total, x, y)

    with code.repeat(count) as member, code.repeat(depth, block) as deep:
        out = _moved(code, outs, member, out_step)
        left = _moved(code, _moved(code, lefts, member, left_step), deep, left_column)
        right = _moved(code, _moved(code, rights, member, right_step), deep, right_row)
        is_first, remaining = code.compare("icmp eq", deep, 0), code.binary("sub", depth, deep)
        start = code.select(is_first, _moved(code, starts, member, start_step), out)
        from_row = code.select(is_first, start_row, out_row)
        is_last = code.compare("icmp sle", remaining, block)
        floor = code.select(is_last, last_floor, "float 0xFFF0000000000000")
        steps = code.least(remaining, block)
        with code.repeat(rows, tile_rows) as top, code.repeat(columns, vectors * lanes) as column:
            tile = _rows_from(code, top, tile_rows, rows)
            begun, ended = (code.at(pointer, "float", column) for pointer in (start, out))
            panel = _moved(code, right, column, right_column)
            sums = [
                [
                    code.variable(code.load(kind, *at))
                    for at in along(_moved(code, begun, row, from_row))
                ]
                for row in tile
            ]
            factors = [_moved(code, left, row, left_row) for row in tile]
            with code.repeat(steps) as k:
                loaded = [code.load(kind, *at) for at in along(_moved(code, panel, k, right_row))]
                offset = code.binary("mul", k, left_column)
                # The CPU does not foresee that a later tile reads on from a transposed factor.
                ahead = code.at(code.at(factors[0], "float", offset), "float", AHEAD)
                code.call("void", "llvm.prefetch.p0", ahead, "i32 0", "i32 2", "i32 1")
                for factor, row_sums in zip(factors, sums, strict=True):
                    x = code.splat(code.load("float", code.at(factor, "float", offset)), lanes)
                    for y, total in zip(loaded, row_sums, strict=True):
                        code.store(multiply_add(x, y, code.load(kind, total)), total)
            floors = code.splat(floor, lanes)
            for row, row_sums in zip(tile, sums, strict=True):
                places = along(_moved(code, ended, row, out_row))
                for total, place in zip(row_sums, places, strict=True):
                    value = code.load(kind, total)
                    is_low = code.compare("fcmp olt", value, floors)
                    code.store(code.select(is_low, floors, value), *place)
    return code.code()


def transposition_step(swap: Transposition) -> Step:
    out, source = swap.out, swap.source
    table: list[int | Address] = [Address.of(out), Address.of(source), *source.shape]
    table += [*out.strides[:2], *source.strides[:2]]
    return Step({source.buffer}, {out.buffer}, [Task(_transposer(), table)])


@cache
def _transposer() -> Code:
    """Interleaving a square block's two halves, once for each bit of its size, transposes it."""
    code, lanes = Function(), host().lanes
    outs, sources = code.entry(0, "ptr"), code.entry(1, "ptr")
    count, rows, columns, out_step, out_row, step, row_step = map(code.entry, range(2, 9))
    half = lanes // 2
    weaves = [[at + i // 2 + i % 2 * lanes for i in range(lanes)] for at in (0, half)]
    with (
        code.repeat(count) as member,
        code.repeat(rows, lanes) as top,
        code.repeat(columns, lanes) as column,
    ):
        source = code.at(_moved(code, sources, member, step), "float", column)
        mask = _first_lanes(code, code.binary("sub", columns, column))
        block = [
            code.load(f"<{lanes} x float>", _moved(code, source, row, row_step), mask)
            for row in _rows_from(code, top, lanes, rows)
        ]
        for _ in range(half.bit_length()):
            block = [
                code.shuffle(block[i], block[i + half], w) for i in range(half) for w in weaves
            ]
        out = code.at(_moved(code, outs, member, out_step), "float", top)
        for index, line in enumerate(block):
            code.store(line, _moved(code, out, code.binary("add", column, index), out_row))
    return code.code()
