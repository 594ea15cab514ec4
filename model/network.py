"""MS-GODE's forward pass: encoder, generator and decoder, for several masks at once."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from msgode.model.backbone import Backbone, Layers
from msgode.model.batch import Batch
from msgode.model.encoder import Posterior, encode
from msgode.model.generator import generate
from msgode.model.graph import Graph, build_graph
from msgode.model.scaler import Scaler
from msgode.model.window import Floats

# Scaled values are cut off here, so that a wild reading cannot overflow 32-bit floats.
LIMIT = 100.0


@dataclass(frozen=True, slots=True)
class Network:
    """The backbone under P masks. The node axis has length 1 where nodes are interchangeable."""

    backbone: Backbone
    layers: Layers
    kinds: tuple[str, ...]
    step: float
    embedding: Tensor
    """[P, N, EMBEDDING]"""
    scaler: Scaler
    """[P, N, F]"""

    def scaled(self, values: Floats, batch: Batch) -> Tensor:
        """[B, N, any, F] in the user's units to [P, B, N, any, F] in each mode's."""
        scaled = (values - self.scaler.centres(batch)[:, :, :, None]) / self.scaler.scale[:, None, :, None]
        return self._tensor(scaled.clip(-LIMIT, LIMIT))

    def forward(self, batch: Batch, noise: torch.Generator | None = None) -> tuple[Tensor, Posterior]:
        """The scaled forecast [P, B, N, H, F], and the posterior that it started from."""
        graph, posterior = self.encode(batch)
        return self.unroll(batch, graph, posterior.state(noise)), posterior

    def encode(self, batch: Batch) -> tuple[Graph, Posterior]:
        values = self.scaled(batch.values, batch)
        graph = build_graph(batch.edges, self.kinds, ~values[0, :, :, 0].isnan().all(-1))
        return graph, encode(self.layers, graph, values, self._tensor(batch.ages / self.step), self._identity(batch))

    def unroll(self, batch: Batch, graph: Graph, state: Tensor) -> Tensor:
        leads = self._tensor(batch.leads / self.step)
        path = generate(self.backbone, self.layers, graph, state, self._identity(batch), leads)
        return _decode(self.layers, path.flatten(1, 2)).view(len(state), *leads.shape, -1)

    def forecast(self, batch: Batch) -> Floats:
        """[P, B, H, N, F] in the user's units: finite, except for channels that a window never observed."""
        with torch.inference_mode():
            scaled = self.forward(batch)[0].nan_to_num().clamp(-LIMIT, LIMIT).transpose(2, 3).cpu().numpy()
        scale = self.scaler.scale[:, None, None]
        forecast = scaled * scale + self.scaler.centres(batch)[:, :, None]
        # A channel that never left its centre, in training or here, has no scale for the network's small errors.
        away = np.abs(batch.values.swapaxes(1, 2) - self.scaler.centre[:, None, None]) > 1e-9 * scale
        resting = ~away.any(2, keepdims=True) & ~np.isnan(self.scaler.centre[:, None, None])
        return np.where(resting, batch.last, forecast + 0 * batch.last)

    def _identity(self, batch: Batch) -> Tensor:
        return self.embedding[:, None].expand(-1, *batch.values.shape[:2], -1).flatten(1, 2)

    def _tensor(self, array: Floats) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array, np.float32)).to(self.embedding.device)


def _decode(layers: Layers, states: Tensor) -> Tensor:
    """The masked decoder (eq. 13), as a correction to the part of the state that tracks the observations."""
    residual = layers["residual"](silu(layers["decoded"](states)))
    return states[..., : residual.shape[-1]] + residual
