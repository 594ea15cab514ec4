"""The frozen weights that all modes share, and the layers that a mask turns them into."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from msgode.model.batch import SAMPLES
from msgode.model.window import Floats

EMBEDDING = 8
FREQUENCIES = 4
OUTPUT_LAYERS = ("posterior", "velocity", "residual")
# Small outputs make the untrained network repeat the last value, which training then only has to improve.
_FACTORS = dict.fromkeys(OUTPUT_LAYERS, 0.05) | {"received": 0.25}


@dataclass(frozen=True, slots=True)
class Backbone:
    """The network's sizes. They determine every frozen weight, so weights are never stored."""

    features: int
    kinds: int = 1
    """Kinds of edge with a message function of their own."""
    width: int = 96
    token: int = 24
    message: int = 48
    latent: int = 16
    strands: int = 6
    """Frozen weights side by side in each connection. A mask has a bit for each."""
    solver: str = "euler"
    solver_step: float = 4.0
    """Frames per step of the ODE solver."""
    seed: int = 0

    def layers(self) -> dict[str, tuple[int, int]]:
        """Inputs and outputs of each layer, in the order of the mask's bits."""
        features, width, token, state = self.features, self.width, self.token, self.features + self.latent
        field = width + 2 * self.kinds * self.message
        return {
            "token": (4 * features + 2 * FREQUENCIES, token),
            "attention": (token, 3 * token),
            "average": (token, token),
            "history": ((3 * SAMPLES + 1) * features + token + EMBEDDING, width),
            "encoded": (width, width),
            "posterior": (width, features + 2 * self.latent),
            "identity": (EMBEDDING, field),
            "field": (state, field),
            "received": (self.message, width),
            "update": (width, width),
            "velocity": (width, state),
            "decoded": (state, 2 * self.latent),
            "residual": (2 * self.latent, features),
        }

    @property
    def units(self) -> int:
        return sum(outputs for _, outputs in self.layers().values())

    @property
    def size(self) -> int:
        """The number of connections."""
        return sum(inputs * outputs for inputs, outputs in self.layers().values())

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.layers(), self.strands)).encode())
        digest.update(frozen_weights(self).tobytes())
        return digest.hexdigest()[:16]


@cache
def frozen_weights(backbone: Backbone) -> Floats:
    """Each connection's strongest strand, flat and read-only: a constant per layer, with signs from a hash.

    A hash gives the same bits on every machine, which random generators do not promise. For a lone strand, the
    constant is Kaiming's for a layer that keeps half its weights. It is larger where weaker strands can offset it.
    """
    layers = []
    for name, (inputs, outputs) in backbone.layers().items():
        count = inputs * outputs
        noise = hashlib.shake_256(f"{backbone.seed}/{name}/{inputs}x{outputs}".encode()).digest(count // 8 + 1)
        signs = np.unpackbits(np.frombuffer(noise, np.uint8), count=count) * 2.0 - 1
        layers.append(signs * 2 * min(backbone.strands, 3) / np.sqrt(inputs))
    weights = np.concatenate(layers).astype("<f4")
    weights.flags.writeable = False
    return weights


@dataclass(frozen=True, slots=True)
class Layer:
    """One linear map per mode: [P, rows, inputs] to [P, rows, outputs]."""

    weight: Tensor
    bias: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows, self.weight)


Layers = Mapping[str, Layer]


@cache
def _wiring(backbone: Backbone, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each connection's frozen weight, times its layer's factor, and the unit that it feeds."""
    factors, units, first = [], [], 0
    for name, (inputs, outputs) in backbone.layers().items():
        factors.append(np.full(inputs * outputs, _FACTORS.get(name, 1), np.float32))
        units.append(np.tile(np.arange(first, first + outputs), inputs))
        first += outputs
    weights = frozen_weights(backbone) * np.concatenate(factors)
    return torch.from_numpy(weights).to(device), torch.from_numpy(np.concatenate(units)).to(device)


def masked(backbone: Backbone, mask: Tensor, gains: Tensor, biases: Tensor) -> Tensor:
    """[size + units]: the frozen weights times one mode's mask (eq. 1) and gains, and then its biases."""
    frozen, units = _wiring(backbone, mask.device)
    return torch.cat([frozen * mask * gains.index_select(0, units), biases * 0.1])


def layers_of(backbone: Backbone, weights: Tensor) -> Layers:
    """Views of `weights` [P, size + units], in which each row came from `masked`."""
    shapes = backbone.layers()
    parts = [*shapes.values(), *((1, outputs) for _, outputs in shapes.values())]
    pieces = weights.split_with_sizes([rows * columns for rows, columns in parts], 1)
    views = [piece.view(-1, *shape) for piece, shape in zip(pieces, parts, strict=True)]
    return {name: Layer(views[at], views[len(shapes) + at]) for at, name in enumerate(shapes)}


def rewired(backbone: Backbone, weights: Tensor, slots: Sequence[int]) -> Tensor:
    """A row from `masked`, for a backbone with a kind of edge per slot. Each takes that slot's message function."""
    starts = backbone.width + backbone.message * torch.tensor([*slots, *(backbone.kinds + slot for slot in slots)])
    columns = torch.cat([torch.arange(backbone.width), (starts[:, None] + torch.arange(backbone.message)).flatten()])
    layers = dict(layers_of(backbone, weights[None]))
    for name in "identity", "field":
        layers[name] = Layer(layers[name].weight[..., columns], layers[name].bias[..., columns])
    parts = [*(layer.weight for layer in layers.values()), *(layer.bias for layer in layers.values())]
    return torch.cat([part.flatten() for part in parts])
