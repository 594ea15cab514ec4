"""MS-GODE's forward pass: encoder, generator and decoder, for several masks at once."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import silu

from msgode.model.backbone import Backbone, Layers
from msgode.model.batch import Batch
from msgode.model.encoder import Posterior, encode
from msgode.model.generator import generate
from msgode.model.translator import Inputs, Translator
from msgode.model.window import Floats


@dataclass(frozen=True, slots=True)
class Network:
    """The backbone under P masks."""

    backbone: Backbone
    layers: Layers
    embedding: Tensor
    """[P, N, EMBEDDING], with N = 1 where nodes are interchangeable."""
    translator: Translator

    def forward(self, inputs: Inputs, draws: Tensor | None = None) -> tuple[Tensor, Posterior]:
        """The scaled forecast [P, B, N, H, F], and the posterior that it started from."""
        posterior = self.encode(inputs)
        return self.unroll(inputs, posterior.state(draws)), posterior

    def encode(self, inputs: Inputs) -> Posterior:
        return encode(self.layers, inputs, self._identity(inputs))

    def unroll(self, inputs: Inputs, state: Tensor) -> Tensor:
        path = generate(self.backbone, self.layers, inputs, state, self._identity(inputs))
        return _decode(self.layers, path.flatten(1, 2)).view(len(state), *inputs.reading.shape[:3], -1)

    def forecast(self, batch: Batch) -> Floats:
        """[P, B, H, N, F] in the user's units: finite, except for channels that a window never observed."""
        inputs, device = self.translator.inputs(batch), self.embedding.device
        with torch.inference_mode():
            return self.translator.unscaled(self.forward(inputs.map(lambda part: part.to(device)))[0], batch)

    def _identity(self, inputs: Inputs) -> Tensor:
        """[P, rows or 1, EMBEDDING]"""
        return self.embedding if self.embedding.shape[1] == 1 else self.embedding.repeat(1, len(inputs.reading), 1)


def _decode(layers: Layers, states: Tensor) -> Tensor:
    """The masked decoder (eq. 13), as a correction to the part of the state that tracks the observations."""
    residual = layers["residual"](silu(layers["decoded"](states)))
    return states[..., : residual.shape[-1]] + residual
