"""Adds an algorithm from outside the package, and runs it in every sharing mode.

It is critic-regularised regression (Wang et al., 2020): clone only the logged actions that the
critic rates above the policy's average. From this folder, the command line takes it too:

    PYTHONPATH=. marl-offline train algo=own_algorithm:CRR data=PATH out=DIR
"""

import torch

import marl_offline as mo
from marl_offline.algorithms import Algorithm, Phase, Update
from marl_offline.algorithms.config import ReturnsConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.networks.actors import Actor


class CRRConfig(ReturnsConfig):
    margin: float = 0.0
    """How far above the average an action must be."""


class CRR(Algorithm):
    """Clones the logged actions that beat the policy's average."""

    name = "crr"  # optional: `algo=` also takes the class, or module:Class
    Config = CRRConfig

    def build(self):
        self.actor = Actor(self.layout, self.config.shape())
        self.q = QLearning(self, ensemble=2)

    def phases(self):
        rates = {self.actor: self.config.learning_rate} | self.q.rates
        return [Phase([Update(self.losses, rates)])]

    def losses(self, batch):
        policy, values = self.actor(batch.now), self.q.online(batch.now)
        with torch.no_grad():
            next_policy, next_values = self.actor(batch.next), self.q.target(batch.next)
            next_value = next_values.expected(next_policy.draws(4))
            better = values.logged.amin(0) > values.expected(policy.draws(4)) + self.config.margin
        losses = self.q.losses(batch, values, next_value, next_values, next_policy)
        return losses | {"actor_loss": cloning_loss(policy, batch, better)}


if __name__ == "__main__":
    data = mo.collect("spread", "medium", episodes=2000)
    for sharing in ("shared", "grouped", "independent"):
        run = mo.train(algo=CRR, data=data, env="spread", sharing=sharing, steps=3000)
        print(f"{sharing}: {run.result['evaluation']['mean_return']:.2f}")
