"""The GPU against the CPU, and a CUDA graph against eager updates."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from toys import awkward, fit, learner_for

import marl_offline as mo
from marl_offline.algorithms import registered
from marl_offline.errors import EngineWarning
from marl_offline.training.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

TINY = {"steps": 8, "batch_size": 6, "rounds": 2, "stages": 3, "warm_up": 0.3, "pretraining": 0.3}
TINY |= {"learning_rate": 1e-3, "optimiser_epsilon": 1e-3}  # or Adam blows rounding up
BUILT_IN = {k: v for k, v in registered().items() if v.__module__.startswith("marl_offline.")}
CASES = [(name, kind, {}) for name, algorithm in BUILT_IN.items() for kind in algorithm.actions]
CASES += [
    ("icq", "discrete", {"recurrent": True, "sharing": "grouped", "mixer": "qmix"}),
    ("icq", "continuous", {"pooling": True, "max_gradient_norm": 0.1}),
    ("td3_bc", "continuous", {"recurrent": True, "sharing": "independent"}),
    ("iql", "discrete", {"backbone": "toys:Dense"}),
]


class DrawsOnTheCpu(TorchDispatchMode):
    """Gives both devices the same random numbers."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return operator(*args, **kwargs)
        device = args[0].device if torch.is_tensor(args[0]) else kwargs.get("device")
        kwargs = kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {})
        drawn = operator(*tree_map_only(torch.Tensor, torch.Tensor.cpu, args), **kwargs)
        return args[0].copy_(drawn) if operator._schema.is_mutable else drawn.to(device)


def final_state(algo, kind, options, device, engine):
    settings = {k: v for k, v in TINY.items() if k in BUILT_IN[algo].Config.model_fields}
    learner = learner_for(algo, awkward(kind), device=device, **settings, **options)
    fit(learner, engine)
    return {name: value.cpu() for name, value in learner.state().items()}


@pytest.mark.parametrize(("algo", "kind", "options"), CASES)
def test_a_cuda_graph_equals_eager_updates(algo, kind, options):
    states = [final_state(algo, kind, options, "cuda", e) for e in ("cuda_graph", "eager")]
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("algo", "kind", "options"), CASES)
def test_the_gpu_equals_the_cpu(algo, kind, options):
    with DrawsOnTheCpu():
        states = [final_state(algo, kind, options, device, "eager") for device in ("cuda", "cpu")]
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)


def test_a_run_resumes_on_the_gpu_and_acts_on_the_cpu(tmp_path):
    settings = {"data": awkward("continuous"), "schedule": "constant", "device": "cuda"}
    unbroken = mo.train(**settings, steps=200, out=tmp_path / "unbroken")
    mo.train(**settings, steps=100, out=tmp_path / "broken")
    resumed = mo.train(**settings, steps=200, out=tmp_path / "broken")
    assert (resumed.result["resumed_from"], resumed.result["engine"]) == (100, "cuda_graph")
    saved = [RunFolder(run.path).read_checkpoint()[1] for run in (resumed, unbroken)]
    torch.testing.assert_close(*saved, rtol=0, atol=0)
    seen = {"scout_0": [1, 2, 3, 4], "scout_1": [9, 0, 9, 0], "base_0": [-3, 5, 1]}
    assert np.isfinite(mo.load_policy(resumed.path).act(seen)[0]["base_0"]).all()


class Waits(torch.nn.Linear):
    """Waits for the GPU, which no capture allows."""

    def __init__(self, inputs):
        super().__init__(inputs, 8)

    def forward(self, values):
        torch.cuda.synchronize()
        return super().forward(values)


def test_a_failed_capture_falls_back_to_eager():
    settings = {"algo": "bc", "data": awkward("discrete"), "steps": 100, "backbone": Waits}
    with pytest.warns(EngineWarning, match="runs eagerly"):
        fallen = mo.train(**settings, device="cuda")
    eager = mo.train(**settings, device="cuda", engine="eager")
    assert fallen.result["engine"] == "eager"
    torch.testing.assert_close(fallen.policy.state_dict(), eager.policy.state_dict())
