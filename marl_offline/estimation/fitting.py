"""Trains the networks that an estimate needs, on the trainer's own engines."""

from typing import cast

import torch

from marl_offline.algorithms import Algorithm, AlgorithmConfig
from marl_offline.data.batching.sampling import Sampler
from marl_offline.data.dataset import Dataset
from marl_offline.training.engines import default_engine
from marl_offline.training.learner import Learner
from marl_offline.training.loop import Loop


def fitted[Kind: Algorithm](
    kind: type[Kind], config: AlgorithmConfig, source: Dataset | Sampler, seed: int
) -> Kind:
    """Its random numbers are not those of a run with the same seed."""
    torch.default_generator.manual_seed(seed ^ 0x9E3779B9)
    learner = Learner(kind, config, source)
    with torch.enable_grad():
        engine = default_engine(learner.device, config.steps)
        Loop(learner, engine, or_eager=True).run_until(config.steps)
    return cast(Kind, learner.algorithm.requires_grad_(False))
