import pytest
import torch
from toys import awkward, fit, learner_for

import marl_offline as mo
from marl_offline.threads import cpu_threads
from marl_offline.training.engines.compiler import choice
from marl_offline.training.engines.compiler.replay import replay
from marl_offline.training.engines.recorder import Recorder
from marl_offline.training.engines.simplify import simplify


def final_state(algo, kind, engine, **options):
    learner = learner_for(algo, awkward(kind), steps=4, learning_rate=1e-3, **options)
    fit(learner, engine)
    return learner.state()


@pytest.mark.parametrize("sharing", [pytest.param("shared", marks=pytest.mark.long), "grouped"])
@pytest.mark.parametrize(("algo", "kind"), [("icq", "discrete"), ("td3_bc", "continuous")])
def test_fused_recurrent_updates_equal_plain_ones(algo, kind, sharing):
    options = {"recurrent": True, "sharing": sharing, "hidden": [19]}
    states = [final_state(algo, kind, engine, **options) for engine in ("fused", "eager")]
    torch.testing.assert_close(*states, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("sharing", ["shared", "independent"])
def test_our_products_equal_plain_ones(sharing, monkeypatch):
    monkeypatch.setattr(choice, "_fastest", lambda: "float32")
    states = [final_state("edac", "continuous", e, sharing=sharing) for e in ("replay", "eager")]
    torch.testing.assert_close(*states, rtol=1e-3, atol=2e-5)


def test_a_tape_drops_repeats_and_dead_work_but_respects_writes():
    state, total = torch.ones(3), torch.zeros(3)

    def step():
        state.cos()
        total.add_(state * 2).add_(state * 2).add_((state * 2).add_(1))
        state.add_(1)
        total.add_(state * 2)

    calls = simplify(Recorder({}).record(step))
    assert [call.operator.__name__ for call in calls].count("mul.Tensor") == 3
    assert not any("cos" in call.operator.__name__ for call in calls)
    replay(calls)()
    assert total.tolist() == [(6 + 1 + 4) + (12 + 1 + 6)] * 3


@pytest.mark.parametrize(
    "read",
    [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: bool(x[0]), lambda x: x.tolist()],
)
def test_a_value_read_on_the_host_is_noted(read):
    recorder = Recorder({})
    recorder.record(lambda: read(torch.ones(2)))
    assert "reads a tensor's value on the host" in recorder.watch.obstacle


def test_a_fresh_constant_starts_anew_in_every_step():
    seen = torch.zeros(())
    run = replay(simplify(Recorder({}).record(lambda: seen.copy_(torch.tensor(0.0).add_(1)))))
    run(), run()
    assert seen == 1


def test_a_buffer_that_is_replaced_is_refused(monkeypatch):
    learner = learner_for("marwil", awkward("discrete"))
    marwil, actor = learner.algorithm, learner.algorithm.actor.forward

    def replacing(steps):
        marwil.squared_scale = marwil.squared_scale + 1
        return actor(steps)

    monkeypatch.setattr(marwil.actor, "forward", replacing)
    with pytest.raises(mo.TrainingError, match=r"changes algorithm\.squared_scale"):
        fit(learner)


def test_an_engine_for_another_device_is_refused():
    with pytest.raises(mo.InputError, match="cuda_graph does not run on the device cpu"):
        mo.train(data=awkward("discrete"), device="cpu", engine="cuda_graph")


@pytest.mark.parametrize(("threads", "flushing"), [(1, False), (1, True), (2, False)])
def test_denormals_are_flushed_and_the_caller_keeps_its_mode(threads, flushing, monkeypatch):
    def flushes():
        return bool(torch.tensor(1e-30) * 1e-10 == 0)

    learner, during = learner_for("bc", awkward("discrete"), steps=100, schedule="constant"), []
    (optimiser,), apply = learner.optimisers.values(), learner.apply
    for weight in optimiser.weights:
        weight.register_hook(torch.zeros_like)  # every unit is silent
    for square in optimiser.squares:
        square.fill_(1e-43)
    monkeypatch.setattr(learner, "apply", lambda *work: during.append(flushes()) or apply(*work))
    if not torch.set_flush_denormal(flushing):
        pytest.skip("this CPU has no such mode")
    try:
        with cpu_threads(threads):
            fit(learner, "eager")
        assert flushes() == flushing
    finally:
        torch.set_flush_denormal(False)
    assert set(during) == {threads == 1}
    assert not any(square.any() for square in optimiser.squares)
