"""A user's ordinary code trains on every engine as it does eagerly."""

import contextlib
import cProfile
import itertools
import logging
import random
import sys
import time
import warnings
from functools import partial

import einops
import numpy as np
import pytest
import torch
import yaml
from torch import distributions, nn
from torch.nn import functional
from toys import awkward

import marl_offline as mo
from marl_offline.algorithms import Phase, Update, registered
from marl_offline.algorithms.imitation.bc import BC
from marl_offline.errors import EngineWarning
from marl_offline.training.engines.compiler import choice, kernels
from marl_offline.training.loop import Loop
from marl_offline.training.runs.folder import RunFolder

DATA = awkward("discrete")
STEPS = 5
calls = 0
SEEN = []


class Part(nn.Module):
    """Holds `kept` as attributes, and puts `[batch, time, 4]` features through `use`."""

    def __init__(self, use, **kept):
        super().__init__()
        self.first, self.use = nn.Linear(4, 4), use
        for name, value in kept.items():
            setattr(self, name, value)

    def forward(self, features):
        return self.use(self, self.first(features))


def algorithm_with(make_part):
    class Own(BC):
        def build(self):
            super().build()
            self.part = make_part()

        def phases(self):
            return [Phase([*super().phases()[0].updates, Update(self.own, {self.part: 0.01})])]

        def own(self, batch):
            features = batch.now.observations.flatten(1, 2)
            return {"own_loss": (self.part(features) - 1).square().mean()}

    return Own


def run(algorithm, engine, or_eager=True, **options):
    global calls
    calls, SEEN[:] = 0, []
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    config = algorithm.Config.parse({"steps": STEPS, "hidden": [8], "batch_size": 6} | options)
    loop = Loop(mo.Learner(algorithm, config, DATA), engine, or_eager)
    loop.run_until(STEPS)
    return loop, (loop.learner.snapshot(), loop.totals, calls, len(SEEN), np.random.rand())


def encoder():
    return nn.TransformerEncoderLayer(4, 2, 8, dropout=0.2, batch_first=True)


def attend(part, x):
    with torch.no_grad():
        target = part.target(x)
    return part.cell(part.net(x).flatten(0, 1)).view_as(x) + target


def accumulate(part, x):
    return x * part.total.add_(x.detach().mean())


def sampled(_, x):
    normal = distributions.Normal(x, x.exp())
    choice = distributions.Categorical(logits=x)
    return normal.log_prob(normal.rsample() + 1) + choice.log_prob(choice.sample())[..., None]


def through(make_layer, use=lambda part, x: part.net(x)):
    return lambda: Part(use, net=make_layer())


REPLAYED = {
    "one_hot": lambda: Part(lambda _, x: x * functional.one_hot(x.argmax(-1), 4)),
    "distributions": lambda: Part(sampled),
    "lstm": through(partial(nn.LSTM, 4, 4, 2, batch_first=True), lambda p, x: p.net(x)[0]),
    "gru": through(partial(nn.GRU, 4, 4, bidirectional=True), lambda p, x: p.net(x)[0]),
    "attention": through(partial(nn.MultiheadAttention, 4, 2), lambda p, x: p.net(x, x, x)[0]),
    "dot_product": lambda: Part(
        lambda _, x: functional.scaled_dot_product_attention(*[x[None]] * 3, is_causal=True)
    ),
    "encoder": lambda: Part(attend, net=encoder(), target=encoder().eval(), cell=nn.GRUCell(4, 4)),
    "dropout": through(nn.Dropout),
    "batch_norm": through(partial(nn.BatchNorm1d, 3)),
    "idle_batch_norm": through(partial(nn.BatchNorm1d, 3), lambda p, x: (p.net(x), x)[1]),
    "embedding": through(partial(nn.Embedding, 4, 4), lambda p, x: x * p.net(x.argmax(-1))),
    "convolution": through(
        lambda: nn.Sequential(nn.Conv2d(1, 2, 2), nn.MaxPool2d(2), nn.GELU()),
        lambda p, x: p.net(x[:, None]),
    ),
    "einops": lambda: Part(lambda _, x: einops.reduce(x, "b t (h d) -> b h", "max", h=2)),
    "numpy_constant": lambda: Part(lambda p, x: x * torch.tensor(p.a) / np.sqrt(4), a=np.ones(4)),
    "tensor_in_place": lambda: Part(accumulate, total=torch.ones(())),
}


def count(part, x):
    part.count += 1
    return x * (2 if part.count > 3 else 1)


def count_globally(_, x):
    global calls
    calls += 1
    return x * calls


def count_in_class(part, x):
    part.tally.count += 1
    return x * part.tally.count


def counting():
    steps = 0

    def use(_, x):
        nonlocal steps
        steps += 1
        return x * steps

    return use


def replace(part, x):
    part.mean = 0.5 * part.mean + x.detach().mean()
    return x - part.mean


def replace_data(part, x):
    part.mean.data = 0.5 * part.mean + x.detach().mean()
    return x - part.mean


def change_array(part, x):
    part.array += 1
    return x * float(part.array[0])


def toggle(part, x):
    return part.net.train(not part.net.training)(x)


EAGER = {
    r"changes algorithm\.part\.count": lambda: Part(count, count=0),
    "changes calls": lambda: Part(count_globally),
    "changes steps": lambda: Part(counting()),
    r"tally\.count": lambda: Part(count_in_class, tally=type("Tally", (), {"count": 0})),
    r"part\.ticks": lambda: Part(lambda p, x: x * next(p.ticks), ticks=itertools.count()),
    "a generator": lambda: Part(lambda p, x: x * next(p.ticks), ticks=(i for i in range(9))),
    "NumPy's random": lambda: Part(lambda _, x: x + np.random.normal()),
    r"part\.rng": lambda: Part(lambda p, x: x + p.rng.normal(), rng=np.random.default_rng(0)),
    r"calls random\.Random\.gauss": lambda: Part(lambda _, x: x + random.gauss(0, 1)),
    r"calls Random\.random": lambda: Part(lambda _, x: x + random.random()),
    "calls time": lambda: Part(lambda _, x: x * (time.time() > 0)),
    "calls print": lambda: Part(lambda _, x: print("step") or x),
    "calls logging": lambda: Part(lambda _, x: logging.getLogger("own").debug("step") or x),
    "changes SEEN": lambda: Part(lambda _, x: SEEN.append(1) or x * len(SEEN)),
    r"part\.mean": lambda: Part(replace, mean=torch.ones(())),
    r"changes algorithm\.part\.mean,": lambda: Part(replace_data, mean=torch.ones(())),
    r"part\.array": lambda: Part(change_array, array=np.ones(2)),
    r"net\.training": through(nn.Dropout, toggle),
    r"host \(\.item": lambda: Part(lambda _, x: x * 2 if x.sum() > 0 else x),
    r"host \(numpy": lambda: Part(lambda _, x: x * float(x.detach().numpy().max())),
    r"host \(tensor": lambda: Part(lambda _, x: x * torch.tensor([x.detach().max()])),
    r"host \(aten\.index": lambda: Part(lambda _, x: x[x > 0]),
    r"host \(tolist": lambda: Part(
        lambda _, x: (x.register_hook(lambda g: g * g.max().tolist()), x)[1]
    ),
    "of its own": lambda: Part(
        lambda p, x: x + torch.randn(4, generator=p.rng), rng=torch.Generator().manual_seed(1)
    ),
    "state of a random": lambda: Part(
        lambda _, x: x + torch.rand(4, generator=torch.Generator().manual_seed(1))
    ),
    "dense tensor": lambda: Part(lambda _, x: x * torch.eye(4).to_sparse().to_dense()[0]),
    "failed a trial": lambda: Part(lambda _, x: x * torch.from_numpy(np.ones(4, "f")).add_(1)),
}


@pytest.fixture(autouse=True)
def plain_kernels(monkeypatch):
    monkeypatch.setattr(choice, "_fastest", lambda: "torch")


@pytest.mark.parametrize("name", REPLAYED)
def test_ordinary_modules_compile_as_they_run_eagerly(name):
    # Attention's key bias has no gradient, and with a tiny epsilon Adam would follow its rounding.
    both = (
        run(algorithm_with(REPLAYED[name]), e, False, optimiser_epsilon=1e-3)
        for e in ("fused", "eager")
    )
    torch.testing.assert_close(*(found for _, found in both), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", REPLAYED)
def test_ordinary_modules_replay_as_they_run_eagerly(name):
    algorithm = algorithm_with(REPLAYED[name])
    replayed, eager = run(algorithm, "replay", or_eager=False), run(algorithm, "eager")
    torch.testing.assert_close(replayed[1], eager[1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("reason", EAGER)
def test_other_code_runs_eagerly_with_one_reason_and_no_trace(reason, capsys):
    algorithm = algorithm_with(EAGER[reason])
    with pytest.warns(EngineWarning, match=reason) as caught:
        loop, found = run(algorithm, "replay")
    printed = capsys.readouterr().out
    assert loop.engine == "eager" and [w.category for w in caught].count(EngineWarning) == 1
    torch.testing.assert_close(found, run(algorithm, "eager")[1], rtol=0, atol=0)
    assert printed == capsys.readouterr().out
    with pytest.raises(mo.TrainingError, match=f"{reason}.*engine=auto"):
        run(algorithm, "fused", or_eager=False)


def test_a_replayed_distribution_still_validates():
    def use(part, x):
        return distributions.Normal(x, part.scale.sub_(1).clone()).rsample()

    with pytest.raises(ValueError, match="does not allow"):
        run(algorithm_with(lambda: Part(use, scale=torch.tensor(3.5))), "replay", or_eager=False)


def test_an_attribute_that_a_later_phase_sets_reaches_the_update():
    class Staged(algorithm_with(lambda: Part(lambda part, x: x * part.gain, gain=1))):
        def phases(self):
            updates = super().phases()[0].updates
            return [Phase(updates), Phase(updates, prepare=partial(setattr, self.part, "gain", 5))]

    replayed, eager = run(Staged, "replay", or_eager=False), run(Staged, "eager")
    torch.testing.assert_close(replayed[1], eager[1], rtol=1e-4, atol=1e-5)


def test_an_update_that_reads_the_learners_step_runs_eagerly():
    algorithm = algorithm_with(lambda: Part(lambda _, x: x * learner.step))
    learner = mo.Learner(algorithm, algorithm.Config.parse({"hidden": [8]}), DATA)
    with pytest.raises(mo.TrainingError, match="step count through learner"):
        Loop(learner, "replay").run_until(1)


def test_a_global_hook_with_a_counter_is_noticed():
    steps = itertools.count(1)
    hook = nn.modules.module.register_module_forward_hook(lambda *_: next(steps) and None)
    with hook, pytest.warns(EngineWarning, match="cannot be checked"):
        assert run(BC, "replay")[0].engine == "eager"


@pytest.mark.parametrize("name", ["icq", "cql", "coil", "bcq"])
def test_built_in_methods_skip_the_checks_and_their_subclasses_pass_them(name):
    algorithm = registered()[name]
    assert not any(step.state for step in run(algorithm, "replay", False)[0].steps.values())
    steps = run(type("Derived", (algorithm,), {}), "replay", False)[0].steps
    assert steps and all(step.state for step in steps.values())


def test_an_algorithm_with_options_of_its_own_is_replayed():
    class Options(BC.Config):
        strength: float = 2.0

    class Strong(BC):
        Config = Options
        config: Options

        def losses(self, batch):
            return {k: self.config.strength * v for k, v in super().losses(batch).items()}

    assert run(Strong, "replay", False)[0].engine == "replay"


def test_a_profiler_survives_the_recording():
    with cProfile.Profile():
        before = sys.getprofile()
        run(BC, "replay", or_eager=False)
        assert sys.getprofile() is before


@pytest.fixture
def late_reader():
    """Settings for a method whose second phase reads on the host."""

    class Late(algorithm_with(EAGER[r"host \(\.item"])):
        def phases(self):
            cloning, own = super().phases()[0].updates
            return [Phase([cloning]), Phase([cloning, own])]

    return {"algo": Late, "data": DATA, "steps": 100, "hidden": [8], "batch_size": 6}


def test_a_run_stores_the_engine_that_it_uses_and_resumes_exactly(
    late_reader, tmp_path, monkeypatch
):
    settings = late_reader | {"checkpoint_every": 30, "log_every": 10}
    with pytest.warns(EngineWarning):
        unbroken = mo.train(**settings)

    def stop(folder, *progress):
        raise KeyboardInterrupt

    engines = []
    with monkeypatch.context() as patch, pytest.warns(EngineWarning):
        patch.setattr(RunFolder, "write_progress", stop)
        for _ in range(2):
            with contextlib.suppress(KeyboardInterrupt):
                mo.train(**settings, out=tmp_path)
            engines.append(yaml.safe_load((tmp_path / "config.yaml").read_text())["engine"])
    with warnings.catch_warnings():
        warnings.simplefilter("error", EngineWarning)
        resumed = mo.train(**settings, out=tmp_path)
    assert engines == ["replay", "eager"]
    assert resumed.result["engine"] == unbroken.result["engine"] == "eager"
    assert resumed.result["resumed_from"] == 60 and resumed.history == unbroken.history


def test_a_refused_run_goes_on_in_its_folder_with_the_advised_engine(late_reader, tmp_path):
    with pytest.raises(mo.TrainingError, match="in place of replay"):
        mo.train(**late_reader, engine="replay", out=tmp_path)
    assert mo.train(**late_reader, engine="eager", out=tmp_path).result["steps"] == 100


def hide_dispatch_mode(patch):
    patch.delitem(sys.modules, "marl_offline.training.engines.recorder", raising=False)
    patch.delattr(torch.utils._python_dispatch, "TorchDispatchMode")


def hiding(name):
    def missing(operator):
        raise AttributeError(name)

    kind = type(torch.ops.aten.add.Tensor)
    hidden = property(missing, lambda operator, value: vars(operator).update({name: value}))
    return lambda patch: patch.setattr(kind, name, hidden, raising=False)


@pytest.mark.parametrize("hide", [hide_dispatch_mode, hiding("_schema")])
def test_without_the_private_parts_of_pytorch_updates_run_eagerly(hide, monkeypatch):
    eager = run(BC, "eager")[1]
    hide(monkeypatch)
    with pytest.warns(EngineWarning, match="with this PyTorch"):
        torch.testing.assert_close(run(BC, "fused")[1], eager, rtol=0, atol=0)


def test_without_private_kernels_the_public_ones_replay(monkeypatch):
    monkeypatch.setattr(kernels, "DIRECT", "_withdrawn")
    replayed, eager = run(BC, "replay", or_eager=False), run(BC, "eager")
    torch.testing.assert_close(replayed[1], eager[1], rtol=1e-4, atol=1e-5)
