"""Action values with their targets, fitted to the configured return estimator."""

import torch
from einops import rearrange
from torch import Tensor, nn

from marl_offline.algorithms.base import Algorithm, Losses
from marl_offline.algorithms.config import ReturnsConfig
from marl_offline.algorithms.parts.cloning import cloning_loss
from marl_offline.algorithms.team_values import CriticPart
from marl_offline.data.batching.batch import Batch
from marl_offline.errors import InputError
from marl_offline.maths.distributions import Distribution, choices
from marl_offline.maths.returns import CORRECTED, correction, traced_return
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues, Critic
from marl_offline.networks.recipes import Deployable

STUDENT_SAMPLES = 4


def window_returns(batch: Batch, next_value: Tensor, trace: float) -> Tensor:
    """λ-returns to the end of each window, with no off-policy correction."""
    ahead = batch.ahead(next_value)
    return traced_return(batch.reward, batch.discount, ahead, ahead, trace * batch.goes_on)


class QLearning(CriticPart):
    """An ensemble of critics, `online`, and their slow copies, `target`.

    With `acts`, `local` is a critic that a policy may use: `online` itself, or a student of it
    when it reads the global state. Set `has_policy` False if the algorithm's policy has no
    probabilities, which rules out the off-policy estimators.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        ensemble: int,
        acts: bool = False,
        has_policy: bool = True,
        kind: type[Critic] = Critic,
    ) -> None:
        super().__init__()
        config, layout = algorithm.config, algorithm.layout
        if not isinstance(config, ReturnsConfig):
            raise TypeError("QLearning needs a Config that derives from ReturnsConfig")
        self.config, self.discrete = config, layout.discrete
        if (config.returns in CORRECTED and not has_policy) or (
            config.returns == "tree_backup" and not layout.discrete
        ):
            raise InputError(
                f"returns={config.returns} needs action probabilities, which {algorithm.name} "
                f"does not have on {layout.kind} actions. Use one_step, n_step or lambda."
            )
        self.online = kind(layout, config.critic_shape(), ensemble)
        self.target = algorithm.target_of(self.online)
        ratios = config.returns in ("importance", "retrace")
        self.behaviour = Actor(layout, config.shape()) if ratios else None
        central = acts and config.critic == "state"
        self.student = Critic(layout, config.shape()) if central else None

    @property
    def local(self) -> Critic:
        return self.student or self.online

    @property
    def rates(self) -> dict[nn.Module, float]:
        """The modules that `losses` trains."""
        modules = (self.online, self.behaviour, self.student)
        return {module: self.config.critic_rate for module in modules if module is not None}

    def losses(
        self,
        batch: Batch,
        values: ActionValues,
        next_value: Tensor,
        next_values: ActionValues | None = None,
        next_policy: Distribution | None = None,
    ) -> Losses:
        """The squared TD error of `values`, summed over the ensemble.

        `next_value` is what the algorithm bootstraps from. The off-policy estimators also use
        the policy at `batch.next`, and the target's values there if they are at hand.
        """
        with torch.no_grad():
            target = self.returns(batch, next_value, next_values, next_policy)
        errors = (values.logged - target).square().sum(0)
        losses = {
            "critic_loss": batch.mean(errors),
            "q": batch.mean(values.logged),
        }
        if self.behaviour is not None:
            losses["ratio_model_loss"] = cloning_loss(self.behaviour(batch.now), batch)
        return losses

    def returns(
        self,
        batch: Batch,
        next_value: Tensor,
        next_values: ActionValues | None,
        next_policy: Distribution | None,
    ) -> Tensor:
        estimator, ahead = self.config.returns, batch.next
        if estimator == "one_step":
            return batch.target(next_value)
        trace = 1 if estimator == "n_step" else self.config.trace
        if estimator not in CORRECTED:
            return window_returns(batch, next_value, trace)
        assert next_policy is not None
        log_policy = log_behaviour = next_policy.log_prob(ahead.actions)
        if self.behaviour is not None:
            log_behaviour = self.behaviour(ahead).log_prob(ahead.actions)
        ratios = correction(estimator, log_policy * ahead.acted, log_behaviour * ahead.acted)
        next_value = batch.ahead(next_value)
        logged = (next_values or self.target(ahead)).logged.amin(0)
        taken, traces = torch.lerp(next_value, logged, ahead.acted), batch.goes_on * trace * ratios
        return traced_return(batch.reward, batch.discount, next_value, taken, traces)

    def teaching(
        self, batch: Batch, values: ActionValues, proposer: Deployable | None = None
    ) -> Losses:
        """Fits the student, if there is one, to how `values` ranks legal or proposed actions."""
        if self.student is None:
            return {}
        now = batch.now
        with torch.no_grad():
            if self.discrete or proposer is None:
                actions, counted = (
                    choices(now.legal),
                    rearrange(now.legal, "... choice -> choice ...").float(),
                )
            else:
                actions = proposer.propose(now, proposer.noise(now, STUDENT_SAMPLES))
                counted = torch.ones_like(actions[..., 0])
            taught, shares = values(actions).mean(0), counted / counted.sum(0)
        gaps = self.student(now)(actions)[0] - taught
        centred = gaps - (shares * gaps).sum(0)  # an offset changes no ranking
        return {"student_loss": batch.mean((shares * centred.square()).sum(0))}
