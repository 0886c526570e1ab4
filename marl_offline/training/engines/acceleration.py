"""Takes an update's first step, and finds out whether later ones can be replayed.

The recorded step is a real one. If it did more than a replay would, it stands as an eager step,
so nothing in Python is ever undone. Otherwise it changed only tensors, which are put back so
that the engine takes this step too, as it would in a run that was not resumed here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from marl_offline.training.engines import Engine, Products
from marl_offline.training.engines.packages import is_trusted, package_of
from marl_offline.training.engines.python_state import PythonState
from marl_offline.training.engines.simplify import simplify
from marl_offline.training.engines.tape import CHECK

if TYPE_CHECKING:
    from marl_offline.training.engines.recorder import Recorder

Step = Callable[[], None]
CUDA_WARM_UP = 3


class NotReplayable(Exception):
    """The step was taken eagerly. The message completes "The update ..."."""


@dataclass(frozen=True)
class FastStep:
    run: Step
    state: PythonState | None  # what a user's code could read when it was recorded

    def is_stale(self) -> bool:
        return bool(self.state and self.state.change())


def products_for(engine: str, asked: str) -> Products:
    """What multiplies matrices on an engine, with `auto` decided."""
    if engine in ("replay", "fused"):
        from marl_offline.training.engines.compiler.choice import chosen_products

        return chosen_products(asked)
    return "torch" if asked == "auto" else cast(Products, asked)


def take_first_step(
    step: Step, engine: Engine, device: torch.device, roots: dict[str, Any]
) -> FastStep:
    """Take exactly one step. `roots` names the objects that it starts from."""
    try:
        from marl_offline.training.engines.recorder import Recorder

        recorder = Recorder(roots)
    except (ImportError, AttributeError) as error:
        step()
        raise NotReplayable(f"cannot be taped with this PyTorch ({error})") from None
    watch = recorder.watch
    if not all(is_trusted(package_of(type(root).__module__)) for root in roots.values()):
        watch.keep_state()
    random = _random_state(device)
    recorder.record(step)
    if engine.name == "cuda_graph" and _needs_host(recorder):
        watch.note("validates, draws or keeps values on the CPU, outside a CUDA graph")
    if watch.obstacle:
        raise NotReplayable(watch.obstacle)

    def undo() -> None:
        _restore(list(recorder.overwritten.values()), random, device)

    try:
        if engine.name == "cuda_graph":
            fast = _capture(step, device)
        else:
            fast = _on_cpu(step, engine, recorder, device)
        undo()
        fast()
    except Exception as error:  # if the fault is the update's own, the eager step raises it again
        undo()
        step()
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise NotReplayable(f"failed a trial ({cause})") from error
    return FastStep(fast, watch.state)


def _on_cpu(step: Step, engine: Engine, recorder: Recorder, device: torch.device) -> Step:
    from marl_offline.training.engines.compiler.program import Program
    from marl_offline.training.engines.compiler.replay import replay

    calls = simplify(recorder.calls)
    if recorder.watch.state:
        _require_equal(replay(calls), step, recorder, device)
    if engine.name == "fused":
        return Program(calls, engine.products, engine.threads)
    return replay(calls, engine.products)


def _needs_host(recorder: Recorder) -> bool:
    return recorder.uses_host or any(call.operator is CHECK for call in recorder.calls)


def _require_equal(replayed: Step, step: Step, first: Recorder, device: torch.device) -> None:
    """Take the next step both ways, since a user's code may call operators that ours never does."""
    random, second = _random_state(device), type(first)({})
    second.watch.note("is not taped again")  # the recorder stays, as PyTorch picks kernels by it
    memories = [memory for memory, _ in first.overwritten.values()]
    before = [(memory, memory.clone()) for memory in memories]
    second.record(step)
    expected = [memory.clone() for memory in (*memories, _random_state(device))]
    _restore(before, random, device)
    replayed()
    for found, wanted in zip((*memories, _random_state(device)), expected, strict=True):
        if not torch.allclose(found, wanted, rtol=1e-5, atol=1e-8, equal_nan=True):
            raise ValueError("its replay gave other values")


def _random_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def _restore(saved: list[tuple[Tensor, Tensor]], random: Tensor, device: torch.device) -> None:
    for memory, values in saved:
        memory.copy_(values)
    if device.type == "cuda":
        torch.cuda.set_rng_state(random, device)
    else:
        torch.set_rng_state(random)


def _capture(step: Step, device: torch.device) -> Step:
    side = torch.cuda.Stream(device)
    generator = torch.cuda.default_generators[side.device.index]
    spare, graph = generator.clone_state(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize(device)
    try:
        with torch.cuda.stream(side):
            for _ in range(CUDA_WARM_UP):
                step()
            with torch.cuda.graph(graph, stream=side):
                step()
    except Exception:
        generator.graphsafe_set_state(spare)  # a failed capture leaves the generator's unusable
        raise
    finally:
        torch.cuda.synchronize(device)
    return graph.replay
