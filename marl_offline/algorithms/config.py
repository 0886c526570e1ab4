"""The options that every algorithm has. An algorithm's own class adds more and resets defaults."""

from typing import Annotated, Literal

from pydantic import Field

from marl_offline.data.team import Sharing
from marl_offline.networks.layout import Shape
from marl_offline.settings import Count, Natural, Positive, Settings, Share

Widths = Annotated[tuple[Count, ...], Field(min_length=1, max_length=32)]
Discount = Annotated[float, Field(ge=0, le=1)] | Literal["auto"]


class AlgorithmConfig(Settings):
    steps: Count = 20_000
    """Updates in the whole run, over all its phases."""
    sharing: Sharing = "shared"
    """One set of weights for the team, for each agent, or for each type of agent."""
    batch_size: Count = 256
    """Windows in a batch."""
    window: Count | None = None
    """Consecutive steps in a window. By default 1, or what recurrence and returns need."""
    burn_in: Natural = 4
    """Earlier steps that only warm up a recurrent network's memory."""
    hidden: Widths = (256, 256)
    """Widths of the hidden layers."""
    activation: Literal["relu", "silu"] = "relu"
    """The hidden layers' activation."""
    recurrent: bool = False
    """Put a GRU after the first hidden layer, for tasks where an observation is not enough."""
    agent_ids: bool = True
    """Tell networks with shared weights which agent they serve."""
    last_action: bool = False
    """Add an agent's previous action to its observation."""
    standardise: bool = True
    """Standardise observations and the state, and clip them at 10 deviations."""
    reward: Literal["team", "own"] = "team"
    """Learn from the mean of the agents' rewards, or from each agent's own."""
    optimiser: Literal["adam", "rmsprop"] = "adam"
    """The optimiser of every network."""
    learning_rate: Positive = 1e-3
    """The rate of policies and of any network without a rate of its own."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """How learning rates change over the run."""
    max_gradient_norm: Positive | None = None
    """Clip each network's gradient, separately for each set of weights."""

    def shape(self) -> Shape:
        return Shape(self.hidden, self.recurrent, self.activation)

    def any_recurrent(self) -> bool:
        return self.recurrent

    def window_length(self) -> int:
        return self.window or (8 if self.any_recurrent() else 1)


class CriticConfig(AlgorithmConfig):
    """The further options of algorithms that learn values."""

    discount: Discount = "auto"
    """γ. `auto` is 1 - 1/(longest episode), kept within 0.9 and 0.99."""
    reward_scale: Positive | Literal["auto"] = "auto"
    """A factor on rewards. `auto` divides them by their standard deviation."""
    centre_rewards: bool = True
    """Subtract the mean reward, if the data has no terminal step that a shift would distort."""
    critic: Literal["local", "state"] = "local"
    """What critics read: an agent's own observations, or the global state as well."""
    critic_hidden: Widths | None = None
    """The critics' hidden widths, if not `hidden`."""
    critic_recurrent: bool | None = None
    """Whether critics have a GRU, if not as `recurrent` says."""
    critic_layer_norm: bool = False
    """Normalise the critics' hidden layers, which tames values of unseen actions."""
    critic_learning_rate: Positive | None = None
    """The critics' rate, if not `learning_rate`."""
    target_rate: Share = 0.005
    """How far target networks move towards the trained ones."""
    target_every: Count = 1
    """Updates between moves of the target networks."""

    def critic_shape(self) -> Shape:
        return Shape(
            self.critic_hidden or self.hidden,
            self.recurrent if self.critic_recurrent is None else self.critic_recurrent,
            self.activation,
            self.critic_layer_norm,
            reads_state=self.critic == "state",
        )

    def any_recurrent(self) -> bool:
        return self.recurrent or bool(self.critic_recurrent)

    @property
    def critic_rate(self) -> float:
        return self.critic_learning_rate or self.learning_rate
