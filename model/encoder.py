"""The masked spatio-temporal encoder (the paper's section 3.3) and the posterior that it gives (eq. 10)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from msgode.model.backbone import FREQUENCIES, Layers
from msgode.model.graph import Graph

_OLDEST = 64.0


@dataclass(frozen=True, slots=True)
class Posterior:
    """The ODE's initial state, with one row per window and node."""

    anchor: Tensor
    """[P, rows, F]: the last observed value, brought up to the present."""
    mean: Tensor
    """[P, rows, latent]"""
    log_deviation: Tensor

    def state(self, noise: torch.Generator | None) -> Tensor:
        """A sample, or the mean where there is no generator."""
        latent = self.mean
        if noise is not None:
            draw = torch.randn(latent.shape, generator=noise, device=latent.device)
            latent = latent + draw * self.log_deviation.exp()
        return torch.cat([self.anchor, latent], -1)

    def divergence(self) -> Tensor:
        """[P, rows]: the KL divergence from a standard normal (eq. 15)."""
        return (self.mean.square() + (2 * self.log_deviation).exp() - 1 - 2 * self.log_deviation).sum(-1) / 2


def encode(layers: Layers, graph: Graph, values: Tensor, ages: Tensor, identity: Tensor) -> Posterior:
    """Encode scaled `values` [P, B, N, K, F], observed `ages` [B, N, K, F] frames ago, newest first.

    `identity` [P, rows, EMBEDDING] tells nodes apart.
    """
    modes, windows, nodes, samples, _ = values.shape
    seen = ~values[0].isnan()
    ages = torch.where(seen, ages, torch.nan)
    last = values[..., :1, :]
    offsets = (values - last).nan_to_num()
    slopes = ((values - values.roll(-1, -2)) / (ages.roll(-1, -2) - ages)).nan_to_num(0, 0, 0) * 3
    staleness = (ages.clamp(max=_OLDEST) / samples).nan_to_num(-1).expand_as(values)
    described = torch.cat([offsets, slopes, staleness], -1)

    moments = ages.nanmean(-1)
    clock = _temporal_encoding(moments.nan_to_num()).expand(modes, -1, -1, -1, -1)
    tokens = layers["token"](torch.cat([values.nan_to_num(), described, clock], -1).flatten(1, 3)).relu()
    query, key, value = layers["attention"](tokens).view(modes, windows, nodes, samples, -1).chunk(3, -1)
    tokens = tokens.view(query.shape) + graph.attend(query / 4, key, value, moments).relu()
    summary = _pool(layers, tokens.flatten(1, 2), seen.any(-1).view(-1, samples, 1))

    last = last.nan_to_num().flatten(1, 3)
    history = torch.cat([last, described.view(modes, windows * nodes, -1), summary / 2, identity], -1)
    encoded = layers["encoded"](layers["history"](history).relu()).relu()
    output = layers["posterior"](encoded)
    mean, log_deviation = output[..., last.shape[-1] :].chunk(2, -1)
    return Posterior(last + output[..., : last.shape[-1]], mean * 4, (log_deviation - 3).clamp(max=1))


def _temporal_encoding(ages: Tensor) -> Tensor:
    angles = ages[..., None] * 0.4 ** torch.arange(FREQUENCIES, device=ages.device)
    return torch.cat([angles.sin(), angles.cos()], -1)


def _pool(layers: Layers, tokens: Tensor, exists: Tensor) -> Tensor:
    """Average each node's tokens [P, rows, K, D] over time, each gated by its likeness to the whole (eq. 6, 7)."""
    shares = exists / exists.sum(1, keepdim=True).clamp(min=1)
    whole = layers["average"]((tokens * shares).sum(2)).tanh()
    gates = (tokens * whole[:, :, None]).mean(-1, keepdim=True).sigmoid()
    return (tokens * (gates * shares)).sum(2)
