"""The masked spatio-temporal encoder (the paper's section 3.3) and the posterior that it gives (eq. 10)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from msgode.model.backbone import FREQUENCIES, Layers
from msgode.model.translator import Inputs


@dataclass(frozen=True, slots=True)
class Posterior:
    """The ODE's initial state, with one row per window and node."""

    anchor: Tensor
    """[P, rows, F]: the last observed value, brought up to the present."""
    mean: Tensor
    """[P, rows, latent]"""
    log_deviation: Tensor

    def state(self, draws: Tensor | None) -> Tensor:
        """The sample that the standard normal `draws` give, or without them the mean."""
        latent = self.mean if draws is None else self.mean + draws * self.log_deviation.exp()
        return torch.cat([self.anchor, latent], -1)

    def divergence(self) -> Tensor:
        """[P, rows]: the KL divergence from a standard normal (eq. 15)."""
        return (self.mean.square() + (2 * self.log_deviation).exp() - 1 - 2 * self.log_deviation).sum(-1) / 2


def encode(layers: Layers, inputs: Inputs, identity: Tensor) -> Posterior:
    """`identity` [P, rows or 1, EMBEDDING] tells nodes apart."""
    modes, rows, samples, width = inputs.tokens.shape
    features = (width - 2 * FREQUENCIES) // 4
    tokens = layers["token"](inputs.tokens.flatten(1, 2)).relu_()
    query, key, value = layers["attention"](tokens).view(modes, *inputs.reading.shape[:2], samples, -1).chunk(3, -1)
    attended = inputs.graph.attend(query, key, value, 0.25 / query.shape[-1] ** 0.5).relu()
    summary = _pool(layers, (tokens.view(query.shape) + attended).flatten(1, 2), inputs.shares)

    last, described = inputs.tokens[:, :, 0, :features], inputs.tokens[..., features : 4 * features].flatten(2)
    history = torch.cat([last, described, summary / 2, identity.expand(-1, rows, -1)], -1)
    encoded = layers["encoded"](layers["history"](history).relu_()).relu_()
    output = layers["posterior"](encoded)
    latent = (output.shape[-1] - features) // 2
    correction, mean, log_deviation = output.split_with_sizes([features, latent, latent], -1)
    return Posterior(last + correction, mean * 4, (log_deviation - 3).clamp(max=1))


def _pool(layers: Layers, tokens: Tensor, shares: Tensor) -> Tensor:
    """Average each node's tokens [P, rows, K, D] over time, each gated by its likeness to the whole (eq. 6, 7)."""
    weighted = tokens * shares
    whole = layers["average"](weighted.sum(2)).tanh() / tokens.shape[-1]
    return (weighted * (tokens * whole[:, :, None]).sum(-1, keepdim=True).sigmoid()).sum(2)
