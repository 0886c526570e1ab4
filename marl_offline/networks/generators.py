"""Generative models of continuous actions. `propose` turns standard normal noise into samples."""

import torch
from einops import rearrange
from torch import Tensor

from marl_offline.data.batching.batch import Steps
from marl_offline.networks.layers import join
from marl_offline.networks.network import Network
from marl_offline.networks.recipes import Deployable
from marl_offline.networks.specs import NetworkSpec, TeamSpec

LATENT_CLIP = 0.5
BLUR = 0.13  # of an action in [-1, 1]; sharp bins would give a noisy median


class VAE(Deployable):
    """BCQ's conditional variational auto-encoder, with two latent values for each dimension."""

    def __init__(self, layout: TeamSpec, shape: NetworkSpec) -> None:
        super().__init__(shape=shape)
        self.proposal_noise = 2 * layout.slots
        self.encoder = Network(layout, shape, 2 * self.proposal_noise, extra=layout.slots)
        self.decoder = Network(layout, shape, layout.slots, extra=self.proposal_noise)

    def _decode(self, steps: Steps, latent: Tensor) -> Tensor:
        return self.decoder.head(self.decoder.encode(steps), latent)[0] * steps.legal

    def before_tanh(self, steps: Steps, noise: Tensor) -> Tensor:
        return self._decode(steps, noise.clamp(-LATENT_CLIP, LATENT_CLIP))

    def propose(self, steps: Steps, noise: Tensor) -> Tensor:
        return self.before_tanh(steps, noise).tanh()

    def error(self, steps: Steps) -> Tensor:
        """Reconstruction error plus half the KL term, each a mean over dimensions."""
        encoded = self.encoder.head(self.encoder.encode(steps), steps.actions)[0]
        mean, log_std = encoded.chunk(2, -1)
        log_std = log_std.clamp(-4, 15)
        rebuilt = self._decode(steps, mean + log_std.exp() * torch.randn_like(mean)).tanh()
        divergence = 0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std
        reconstruction = (rebuilt - steps.actions).square().sum(-1) / steps.legal.sum(-1)
        return reconstruction + 0.5 * divergence.mean(-1)


class Perturbation(Deployable):
    """Moves an action by at most `limit` in each dimension."""

    def __init__(self, layout: TeamSpec, shape: NetworkSpec, limit: float) -> None:
        super().__init__(shape=shape, limit=limit)
        self.limit = limit
        self.network = Network(layout, shape, layout.slots, extra=layout.slots)

    def forward(self, steps: Steps, actions: Tensor) -> Tensor:
        shift = self.network.head(self.network.encode(steps), actions)[0].tanh()
        return (actions + self.limit * shift).clamp(-1, 1) * steps.legal


class Perturbed(Deployable):
    """A VAE's samples, each moved by a perturbation."""

    def __init__(self, layout: TeamSpec, vae: VAE, perturbation: Perturbation) -> None:
        super().__init__(vae=vae, perturbation=perturbation)
        self.vae, self.perturbation = vae, perturbation
        self.proposal_noise = vae.proposal_noise

    def propose(self, steps: Steps, noise: Tensor) -> Tensor:
        return self.perturbation(steps, self.vae.propose(steps, noise))


class Autoregressive(Deployable):
    """A categorical over equal bins for each dimension, given the dimensions before it.

    A `spread` below 1 keeps draws nearer each median.
    """

    selectors: Tensor
    earlier: Tensor

    def __init__(
        self, layout: TeamSpec, shape: NetworkSpec, bins: int, spread: float = 1.0
    ) -> None:
        super().__init__(shape=shape, bins=bins, spread=spread)
        self.bins, self.spread, self.proposal_noise = bins, spread, layout.slots
        self.network = Network(layout, shape, bins, extra=2 * layout.slots)
        selectors = torch.eye(layout.slots)[:, None, None, None]
        self.register_buffer("selectors", selectors, persistent=False)
        self.register_buffer("earlier", 1 - selectors.cumsum(-1), persistent=False)

    def logits(self, steps: Steps, actions: Tensor) -> Tensor:
        """`[dimension, B, T, agent, bin]`, with all dimensions in one pass."""
        given = join([actions * self.earlier, self.selectors])
        return self.network.head(self.network.encode(steps), given)[0]

    def log_prob(self, steps: Steps) -> Tensor:
        """The log-probability of the logged actions' bins, blurred as far as draws are narrowed."""
        centres = (torch.arange(self.bins, device=steps.actions.device) + 0.5) * 2 / self.bins - 1
        gaps = rearrange(steps.actions, "... dimension -> dimension ... 1") - centres
        shares = (-0.5 * (gaps / (BLUR * (1 - self.spread) + 1e-4)).square()).softmax(-1)
        chosen = (shares * self.logits(steps, steps.actions).log_softmax(-1)).sum(-1)
        return (rearrange(chosen, "dimension ... -> ... dimension") * steps.legal).sum(-1)

    def propose(self, steps: Steps, noise: Tensor) -> Tensor:
        """Inverts each dimension's distribution function, which is linear inside a bin."""
        features, actions = self.network.encode(steps), torch.zeros_like(noise)
        quantiles = 0.5 + 0.5 * torch.erf(noise * (self.spread / 2**0.5))
        for dimension, selector in enumerate(self.selectors):
            given = actions if dimension else actions[:1]  # at first, all draws are alike
            shares = self.network.head(features, join([given, selector]))[0].softmax(-1)
            passed = quantiles[..., dimension, None] - (shares.cumsum(-1) - shares)
            position = (passed / shares.clamp(min=1e-12)).clamp(0, 1).sum(-1, keepdim=True)
            actions = actions + selector * (position * (2 / self.bins) - 1) * steps.legal
        return actions
