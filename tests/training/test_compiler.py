"""Compiled code against PyTorch, on seeded random shapes, layouts and programs."""

import math
import random
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from marl_offline.threads import cpu_threads
from marl_offline.training.engines import Engine, acceleration
from marl_offline.training.engines.compiler import llvm, products
from marl_offline.training.engines.compiler.fusion import _nest
from marl_offline.training.engines.compiler.pace import Pace
from marl_offline.training.engines.compiler.program import Program
from marl_offline.training.engines.recorder import Recorder
from marl_offline.training.engines.simplify import simplify

SPECIAL = [0, -0.0, 1, -1, 1e-20, -1e-7, 88.5, -95, 200, -1e30, math.inf, -math.inf, math.nan]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MARL_OFFLINE_CACHE", str(tmp_path))


def compiled(step, kind="float32", threads=1):
    calls = (recorder := Recorder({"step": step})).record(step)
    assert not recorder.watch.obstacle
    return Program(simplify(calls), kind, threads)


def left_to_pytorch(program):
    return len(program.executable.kernels) - len(program.executable.native)


def assert_compiles(compute, kind="float32", **tolerance):
    expected = [value.detach() for value in compute()]
    found = [torch.empty_like(value) for value in expected]
    program = compiled(
        lambda: [out.copy_(value.detach()) for out, value in zip(found, compute(), strict=True)],
        kind,
    )
    for out in found:
        out.fill_(7)
    program()
    assert left_to_pytorch(program) == 0
    torch.testing.assert_close(found, expected, equal_nan=True, **tolerance)


def laid_out(rng, *shape):
    """Random values, with the axes in any order in memory and with gaps between them."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 1, 2]) for _ in shape]
    values = torch.randn([shape[axis] * steps[axis] + rng.randrange(2) for axis in order])
    values = values.permute([order.index(axis) for axis in range(len(shape))])
    return values[tuple(slice(0, n * step, step) for n, step in zip(shape, steps, strict=True))]


def seeded(seed):
    torch.manual_seed(seed)
    return random.Random(seed)


def with_gradients(functions, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    weights = [torch.randn_like(function(*inputs)) for function in functions]

    def compute():
        for function, weight in zip(functions, weights, strict=True):
            yield (value := function(*inputs))
            yield from torch.autograd.grad(value, inputs, weight, materialize_grads=True)

    return compute


@pytest.fixture(params=["this", "avx2", "sse"])
def cpu(request, monkeypatch):
    """This CPU, and older ones whose code it can run."""
    own = llvm.host()
    older = {"avx2": llvm.Host("haswell", "+avx,+avx2,+fma"), "sse": llvm.Host("x86-64", "")}
    if request.param != "this":
        if not own.has("avx2"):
            pytest.skip("this CPU cannot run that code")
        for field, value in vars(older[request.param]).items():
            monkeypatch.setitem(vars(own), field, value)
    caches = products._kernel, products._transposer, _nest
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


def test_functions_are_right_to_a_few_last_places_and_on_special_values(cpu):
    sizes = torch.logspace(-12, 2, 1500)
    x = torch.cat([sizes, -sizes, torch.tensor(SPECIAL)])
    functions = torch.exp, torch.log, torch.log1p, torch.tanh, torch.sigmoid, torch.sqrt
    functions += torch.rsqrt, F.softplus, F.elu, F.silu, F.relu, F.softshrink, torch.sign, torch.abs
    assert_compiles(lambda: [function(x) for function in functions], rtol=1e-6, atol=1e-35)


def test_choices_and_reductions_treat_special_values_as_pytorch_does():
    x, y = torch.cartesian_prod(*[torch.tensor(SPECIAL)] * 2).T
    pairs = torch.stack([x, y], 1)
    assert_compiles(
        lambda: [
            *(f(x, y) for f in (torch.maximum, torch.minimum, torch.eq, torch.ne, torch.le)),
            *(x.clamp(-1, 2), x.clamp(min=y), x.clamp(3, 2), x.bool(), x.logical_and(y)),
            *(*pairs.max(1), *pairs.min(1), pairs.amax(), pairs.logsumexp(1), pairs.any(1)),
            *(pairs.softmax(1), pairs.log_softmax(1)),
        ]
    )


def test_integers_and_booleans_are_promoted_as_pytorch_does():
    whole, real = torch.arange(-9, 10) * 10**11, torch.linspace(-3, 3, 19)
    small, flags = torch.arange(-9, 10, dtype=torch.int32), real > 0.5
    assert_compiles(
        lambda: [
            *(whole % 7, whole + small, small / 4, small * 0.5, small**2, real.long(), -small),
            *(flags + flags, flags * real, ~flags | (small == 0), flags.sum(), small.sum()),
            *(whole.abs(), ~whole, torch.where(flags, small, real), small > 0.5, whole.int()),
            real.masked_fill(flags, 2).lerp(small.float(), 1.0),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_operators_and_their_gradients_take_any_layout(seed, cpu):
    rng = seeded(seed)
    shape = [*rng.sample([1, 2, 3, 5, 16, 37], 2), rng.choice([4, 19, 70])]
    dim, size = rng.randrange(3), shape[-1]
    x, y = laid_out(rng, *shape), laid_out(rng, shape[1], size)
    index = torch.randint(shape[dim], [2 if axis == dim else n for axis, n in enumerate(shape)])
    functions = [
        lambda x, y: (x * y).softmax(dim) + x.log_softmax(dim),
        lambda x, y: x.logsumexp(dim).mean() - x.sum(dim).tanh() / y.square().sum(),
        lambda x, y: F.layer_norm(x, [size], y[0], y[-1]).sigmoid(),
        lambda x, y: torch.cat([F.silu(x), F.elu(y).expand_as(x)], dim)[..., 1::2],
        lambda x, y: torch.stack([F.softplus(x[0]), y.relu()], dim),
        lambda x, y: x.gather(dim, index) * y.mean(),
    ]
    assert_compiles(with_gradients(functions, x, y), rtol=1e-4, atol=1e-4)
    rows = torch.randint(shape[dim], [9])
    assert_compiles(lambda: [x.index_select(dim, rows), x.norm(dim=dim), *x.max(dim)])


def test_products_take_any_size_and_layout(cpu):
    rng, cases = seeded(0), []
    for _ in range(25):
        count, (rows, depth, columns) = rng.choice([1, 3]), rng.choices([1, 2, 7, 33, 64, 300], k=3)
        start = laid_out(rng, *rng.choice([(1, columns), (rows, 1), (count, rows, columns)]))
        cases.append(
            (start, laid_out(rng, count, rows, depth), laid_out(rng, count, depth, columns))
        )
    cases.append((torch.randn(272), laid_out(rng, 2, 130, 260), torch.randn(2, 260, 272)))
    assert_compiles(
        lambda: [x for s, a, b in cases for x in (a.bmm(b), s.baddbmm(a, b).relu(), a[0].mm(b[0]))],
        rtol=1e-4,
        atol=1e-4,
    )


def test_bfloat16_products_round_only_their_factors():
    if not llvm.host().has("avx512bf16"):
        pytest.skip("this CPU has no bfloat16 products")
    rng = seeded(0)
    pairs = [(laid_out(rng, 2, 50, 600), laid_out(rng, 2, 600, 70)) for _ in range(6)]
    for factor in (factor for pair in pairs for factor in pair):
        factor.copy_(factor.bfloat16())
    assert_compiles(lambda: [a.bmm(b) for a, b in pairs], "bfloat16", rtol=1e-4, atol=1e-4)
    nearly_1 = torch.full((1, 64, 64), 1 - 2**-10)
    out = torch.zeros(1, 64, 64)
    compiled(lambda: out.copy_(nearly_1.bmm(nearly_1)), "bfloat16")()
    assert (out == 64).all()


def random_program(draws, state):
    """Reads and writes overlapping parts of lasting and temporary tensors."""
    draws, pool = iter(draws), [*state, state[0] * 2, state[1].T + 1]

    def any_of(options):
        return options[next(draws) % len(options)]

    def part(rows, columns):
        tensor = any_of(pool)
        tensor = any_of([tensor.T, tensor, tensor, tensor])
        top, left = (any_of([0, 12 - size, (12 - size) // 2]) for size in (rows, columns))
        return tensor[top : top + rows, left : left + columns]

    for _ in range(30):
        shape = any_of([(12, 12), (12, 12), (12, 4), (6, 12), (1, 12)])
        target, x, y = part(*shape), part(*shape), part(*shape)
        match any_of(range(6)):
            case 0:
                target.add_(x * y, alpha=0.1).clamp_(-2, 2)
            case 1:
                target.copy_(x - y.mean(any_of([0, 1]), keepdim=True))
            case 2:
                pool.append(part(12, 12) * 0.5 - part(1, 12))
            case 3:
                pool.append(part(12, 12).mm(part(12, 12)).tanh())
            case 4:
                target.copy_(x.cos() + torch.rand(shape))
            case 5:
                target.mul_(0.5)
    state[2].add_(pool[-1] * 0.1)


@pytest.mark.parametrize("seed", range(12))
def test_fusing_and_threads_keep_the_order_of_reads_and_writes(seed):
    draws = random.Random(seed).sample(range(10**6), 2000)

    def after_updates(threads):
        state = list(torch.zeros(3, 12, 12))
        state[1] = state[1].clone()
        update = partial(random_program, draws, state)
        update = compiled(update, threads=threads) if threads else update
        seeded(seed)
        for tensor in state:
            tensor.uniform_(-1, 1)
        update(), update()
        return state

    eager, alone, together = map(after_updates, (0, 1, 3))
    torch.testing.assert_close(alone, eager, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(together, alone, rtol=0, atol=0)


def test_a_chain_becomes_one_loop_without_temporaries():
    x, out = torch.randn(64, 64), torch.zeros(64)
    program = compiled(lambda: out.add_((x * x + 1).sqrt().tanh().sum(1)))
    assert len(program.executable.kernels) == 2
    assert program.executable.schedule.size < x.nbytes


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("bad", [-1, 4, 2**40])
@pytest.mark.parametrize(
    "read", [lambda x, i: x.gather(0, i), lambda x, i: x.scatter_add(0, i, x), torch.take]
)
def test_a_bad_index_is_an_error_and_leaves_the_program_usable(read, bad, threads):
    x, index, out = torch.arange(4.0), torch.tensor([3, 2, 1, 0]), torch.zeros(4)
    program = compiled(lambda: out.copy_(read(x, index)), threads=threads)
    expected, index[2] = out.clone(), bad - 4 * (bad < 0)
    with pytest.raises(IndexError, match="out of range"):
        program()
    index[2] = 1
    program()
    assert out.equal(expected)


def test_the_cache_spares_compiling_and_survives_damage(tmp_path, monkeypatch):
    total, sources, compile_ = torch.zeros(()), [], llvm._compiled
    monkeypatch.setattr(
        llvm, "_compiled", lambda source: sources.append(source) or compile_(source)
    )
    compiled(lambda: total.add_(2))()
    compiled(lambda: total.add_(3))()  # a constant is not part of the code
    assert len(sources) == 1
    (stored,) = (tmp_path / "compiled").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    compiled(lambda: total.add_(4))()
    monkeypatch.setenv("MARL_OFFLINE_CACHE", str(stored))  # a file, where no folder can be made
    compiled(lambda: total.add_(5))()
    assert (len(sources), total) == (3, 2 * (2 + 3 + 4 + 5))


def test_helpers_work_only_while_they_pay():
    pace = Pace(helpers=1)

    def share_with_helpers(seconds):
        spent = [0.0, 0.0]
        while sum(spent) < 30:
            spent[pace.helpers] += seconds[pace.helpers]
            pace.note(seconds[pace.helpers])
        return spent[1] / sum(spent)

    assert share_with_helpers([0.004, 0.0025]) > 0.9
    assert share_with_helpers([0.004, 0.009]) < 0.15
    assert share_with_helpers([0.004, 0.0025]) > 0.85


def test_integers_neither_overflow_nor_round_where_pytorchs_do_not():
    whole, real = torch.arange(9, dtype=torch.int32) + 2**24, torch.linspace(-1, 1, 9)
    flags = real > 0
    assert_compiles(
        lambda: [
            *(real.add(whole, alpha=1000), real.addcmul(whole, whole)),
            whole.masked_fill(flags, real[0]),
        ]
    )


@pytest.mark.parametrize(
    "compute",
    [
        lambda: (torch.arange(9) + 2**40).masked_fill(torch.arange(9) > 4, 0.0),
        lambda: torch.full([3], 1e9 + 7, dtype=torch.int64),
        lambda: torch.eye(4, 10, dtype=torch.bool).sum(0, dtype=torch.bool),
        lambda: torch.full([1, 3], 0.1).expand(10**6, 3).mean(0),
    ],
)
def test_what_a_loop_would_get_wrong_is_left_to_pytorch(compute):
    out = compute()
    program = compiled(lambda: out.copy_(compute()))
    out.zero_()
    program()
    torch.testing.assert_close(out, compute())


def test_an_interrupt_while_helpers_start_leaves_none_running(monkeypatch):
    total, started = torch.zeros(()), []
    program = compiled(lambda: total.add_(1), threads=2)

    def interrupted(*work, submit=program.pool.submit):
        started.append(submit(*work))
        raise KeyboardInterrupt

    monkeypatch.setattr(program.pool, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        program()
    try:
        started[0].result(timeout=10)
    finally:
        program.running = False  # so that a failure does not hang the tests


def test_a_helper_keeps_to_pytorchs_thread_count(monkeypatch):
    total, seen = torch.zeros(()), []
    program = compiled(lambda: total.add_(1), threads=2)
    # Asking PyTorch for its count would also set it, so the threads of the process are counted.
    tasks, factor = Path("/proc/self/task"), torch.ones(512, 512)
    if not tasks.exists():
        pytest.skip("this system does not list its threads")

    def work(*_):
        before = set(tasks.iterdir())
        factor.mm(factor)
        seen.append(set(tasks.iterdir()) - before)

    monkeypatch.setattr(program, "_work", work)
    with cpu_threads(1):
        program.pool.submit(program._help, False).result()
    assert seen == [set()]


def test_a_trial_that_fails_without_a_message_falls_back(monkeypatch):
    def fail(*_):
        raise MemoryError

    total, engine = torch.zeros(()), Engine("fused", "float32", 1)
    monkeypatch.setattr(acceleration, "_on_cpu", fail)
    with pytest.raises(acceleration.NotReplayable, match="MemoryError"):
        acceleration.take_first_step(partial(total.add_, 1), engine, total.device, {})
    assert total == 1
