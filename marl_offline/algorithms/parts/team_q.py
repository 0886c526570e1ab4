"""What the multi-agent baselines share: a critic of the team's actions, mixed or joint."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from marl_offline.algorithms.base import Algorithm, Losses, Phase, Update
from marl_offline.algorithms.config import MixingConfig, ReturnsConfig
from marl_offline.algorithms.parts.q_learning import QLearning
from marl_offline.data.batching.batch import Batch, Steps
from marl_offline.errors import InputError
from marl_offline.maths.returns import CORRECTED
from marl_offline.networks.actors import Actor
from marl_offline.networks.critics import ActionValues, Critic
from marl_offline.networks.joint_critic import JointCritic
from marl_offline.networks.mixers import QMIX, NoMixer, make_mixer
from marl_offline.networks.selectors import greedy
from marl_offline.settings import Positive

Form = str  # a mixer's name, or `joint` for critics that read their teammates' actions
QMIX_RATE = 0.1  # a share of the critics' rate, at which QMIX overestimates less


class MixerConfig(MixingConfig, ReturnsConfig):
    """The further options of the multi-agent baselines."""

    mixer_learning_rate: Positive | None = None
    """The mixer's rate. By default the critics', which for `qmix` is divided by 10 times the
    [stretch](algorithms.md#long-episodes)."""


class TeamQ(Algorithm):
    """Subclasses call `build_critic`, and read values through `together` and `alone`."""

    config: ReturnsConfig

    @property
    def mixer_config(self) -> MixerConfig:
        if not isinstance(self.config, MixerConfig):
            raise TypeError("a mixer needs a Config that derives from MixerConfig")
        return self.config

    def build_critic(self, form: Form, ensemble: int = 1, acts: bool = False) -> None:
        config = self.config
        if config.returns in CORRECTED:
            raise InputError(
                f"returns={config.returns} corrects for one agent's actions, which does not suit "
                f"{self.name}. Use one_step, n_step or lambda."
            )
        self.q = QLearning(self, ensemble, acts, kind=JointCritic if form == "joint" else Critic)
        self.mixer: nn.Module = NoMixer()
        if form not in ("joint", "none"):
            widths = (self.mixer_config.mixer_hidden, self.mixer_config.mixer_width)
            self.mixer = make_mixer(form, self.layout, *widths, bias=True)
        self.target_mixer = self.target_of(self.mixer)

    def configured(self, published: Form) -> Form:
        """The form that the `mixer` setting asks for, where `auto` means the `published` one."""
        return self.mixer_config.mixer_for(self.layout.agents, published)

    @property
    def critic(self) -> Critic:
        return self.q.online

    @property
    def critic_rates(self) -> dict[nn.Module, float]:
        if isinstance(self.mixer, NoMixer):
            return self.q.rates
        share = QMIX_RATE / self.sampler.windows.stretch if isinstance(self.mixer, QMIX) else 1
        usual = self.config.critic_rate * share
        return self.q.rates | {self.mixer: self.mixer_config.mixer_learning_rate or usual}

    def one_update(self, losses: Callable[[Batch], Losses], actor: Actor | None) -> list[Phase]:
        """A run in which one step trains the critics, and `actor` too if there is one."""
        rates = {} if actor is None else {actor: self.config.learning_rate}
        return [Phase([Update(losses, self.critic_rates | rates)])]

    def team_value(self, steps: Steps) -> Tensor:
        return self.mixer(steps)(self.critic(steps).logged).mean(0)

    def together(self, steps: Steps, target: bool = False) -> ActionValues:
        """The team's value when all agents take the given actions."""
        critic, mixer = (self.q.target, self.target_mixer) if target else (self.critic, self.mixer)
        if isinstance(critic, JointCritic):
            return critic.together(steps)
        values, mixing = critic(steps), mixer(steps)
        return ActionValues(lambda actions: mixing(values(actions)), steps)

    def alone(self, steps: Steps) -> ActionValues:
        """For each agent, the team's value when only that agent leaves its logged action."""
        values = self.critic(steps)
        if isinstance(self.mixer, NoMixer):
            return values
        mixing = self.mixer(steps)

        def at(actions: Tensor) -> Tensor:
            own = values(actions)
            logged = values.logged[:, None] if own.ndim > values.logged.ndim else values.logged
            return mixing.one_by_one(logged, own - logged)

        return ActionValues(at, steps)

    def double_q_losses(
        self,
        batch: Batch,
        values: ActionValues,
        behaviour: Actor | None = None,
        threshold: float = 0,
    ) -> Losses:
        """QMIX's TD loss: each agent picks by its own critic, and the target values the picks."""
        with torch.no_grad():
            chosen = greedy(self.critic(batch.next), behaviour, threshold)
            next_value = self.together(batch.next, target=True)(chosen)[0]
        losses = self.q.losses(batch, values, next_value)
        if self.q.student is not None:
            losses |= self.q.teaching(batch, self.critic(batch.now))
        return losses
