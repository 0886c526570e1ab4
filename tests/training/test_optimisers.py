"""The optimisers against PyTorch's, and Muon's steps against exact decompositions."""

import pytest
import torch

from marl_offline.algorithms import AlgorithmConfig
from marl_offline.networks.layers import Linear
from marl_offline.training.optimisers import MUON_STEP, Optimiser, orthogonalised


@pytest.mark.parametrize("shape", [(16, 64), (64, 16), (32, 32)])
def test_singular_values_move_near_1_and_singular_vectors_stay(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(2, 3, *shape), full_matrices=False)
    values = torch.logspace(-1, 0, min(shape)) * torch.logspace(-4, 4, 3)[:, None]
    result = left.mT @ orthogonalised(left * values[:, None] @ right) @ right.mT
    moved = result.diagonal(dim1=-2, dim2=-1)
    torch.testing.assert_close(result, moved.diag_embed(), atol=1e-3, rtol=0)
    assert 1 / 3 < moved.min() < moved.max() < 3


def test_muon_leaves_a_set_of_weights_without_a_gradient_alone():
    torch.manual_seed(0)
    layer = Linear([0, 1], 1, 16, 64)
    before, gradient = layer.weight.detach().clone(), torch.randn_like(layer.weight)
    gradient[:, 1] = 0
    Optimiser(layer, AlgorithmConfig(optimiser="muon", weight_decay=0)).step(
        [gradient, 0 * layer.bias], 0.01
    )
    sizes = (layer.weight - before).square().mean((0, 2, 3)).sqrt()
    assert sizes.tolist() == [pytest.approx(0.01 * MUON_STEP, rel=0.25), 0]


@pytest.mark.parametrize("name", ["adam", "muon"])
def test_a_narrow_layer_follows_adamw_with_no_decay_of_its_bias(name):
    torch.manual_seed(0)
    layer = Linear([0], 1, 4, 20)
    ours = Optimiser(layer, AlgorithmConfig(optimiser=name, weight_decay=0.5))
    copies = [weight.detach().clone() for weight in ours.weights]
    groups = [{"params": [c], "weight_decay": d} for c, d in zip(copies, (0.5, 0), strict=True)]
    theirs = torch.optim.AdamW(groups, lr=0.1)
    for _ in range(5):
        for copy in copies:
            copy.grad = torch.randn_like(copy)
        ours.step([copy.grad for copy in copies], 0.1)
        theirs.step()
    torch.testing.assert_close(ours.weights, copies)
