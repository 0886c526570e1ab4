"""What reaches a loss from the data: successors, scaling, and the memory that it takes."""

import gc
import tracemalloc

import numpy as np
import pytest
import torch
from toys import awkward, episodes_of, learner_for, whole

import marl_offline as mo
from marl_offline.data.dataset import Ending
from marl_offline.data.spaces import Discrete
from marl_offline.training.loop import Loop


def test_a_time_out_bootstraps_from_its_own_final_observation():
    data = episodes_of([([(0, 0, 1)], 1), ([(2, 0, 1)], 3)], Discrete(n=1), 4, Ending.TIMEOUT)
    batch = whole(learner_for("iql", data, discount=0.5, standardise=False).algorithm)
    targets = batch.target(batch.next.observations.argmax(-1).float())
    assert targets[batch.has_target > 0].tolist() == [1 + 0.5 * 1, 1 + 0.5 * 3]


@pytest.mark.parametrize("constant", [0.0, 0.1, 1e9])
def test_constant_columns_and_rewards_scale_to_zero(constant):
    data = episodes_of([([(0, 0, constant)] * 7, 0)], Discrete(n=2), 2, Ending.TIMEOUT)
    data = data.changed(observations=np.full_like(data.observations, constant))
    learner = mo.Learner.create("iql", data, hidden=[8])
    batch = whole(learner.algorithm)
    assert not batch.now.observations.any() and not (batch.reward * batch.valid).any()
    assert learner.scaling.observation.scale.tolist() == [[1, 1]]
    assert all(loss.isfinite() for loss in learner.update(batch).values())


def test_held_out_episodes_change_neither_scaling_nor_weights():
    data = awkward("continuous")
    held_out = np.isin(data.rewards, mo.split(data, holdout=0.25)[1].rewards) & (data.rewards != 0)
    changed = data.changed(
        rewards=data.rewards + 50 * held_out.astype("f"),
        observations=data.observations * (1 + held_out.astype("f"))[..., None],
    )
    settings = {"algo": "iql", "hidden": [8], "steps": 2, "subset": {"holdout": 0.25}}
    policies = [mo.train(data=one, **settings).policy.state_dict() for one in (data, changed)]
    assert held_out.any()
    torch.testing.assert_close(*policies, rtol=0, atol=0)


def test_training_reads_a_saved_dataset_in_place(tmp_path, monkeypatch):
    monkeypatch.setattr("marl_offline.data.episode_arrays.CHUNK_VALUES", 1 << 14)
    seen, steps = np.ones((8001, 256), np.float32), np.zeros(8000)
    ends = np.arange(8000) == 7999
    data = mo.from_arrays(seen, steps, steps, terminated=ends, action_space={"discrete": 2})
    data.save(tmp_path / "data")
    settings = {"data": tmp_path / "data", "hidden": [8], "steps": 2}
    learner = mo.Learner.create("iql", **settings)
    held = learner.sampler.data.observations
    assert learner.sampler.tensors["observations"].data_ptr() == held.ctypes.data
    tracemalloc.start()  # it counts NumPy's arrays, and no mapped pages
    try:
        mo.train(algo="iql", **settings)
        assert tracemalloc.get_traced_memory()[1] < seen.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("engine", ["eager", "replay"])
def test_updates_leave_no_tensors_behind(engine):
    loop, counts = Loop(learner_for("iql", awkward("discrete"), batch_size=6), engine), []
    for stop in (2, 22):
        loop.run_until(stop)
        counts.append(sum(type(thing) is torch.Tensor for thing in gc.get_objects()))
    assert counts[1] <= counts[0]
    assert loop.totals.grad_fn is None
