"""A mode in the making: one flat tensor that holds its scores and its dense part."""

import numpy as np
import torch
from torch import Tensor

from msgode.model.backbone import EMBEDDING, Backbone, frozen_weights, layers_of, masked
from msgode.model.masks import pack, popup, unpack
from msgode.model.mode import Description, Parameters
from msgode.model.network import Network
from msgode.model.optimiser import Optimiser
from msgode.model.scaler import Scaler
from msgode.model.translator import Translator


class Trainee:
    """Scores are held times their frozen signs. The optimiser works on whole layers, whose pattern the signs hide."""

    def __init__(
        self, backbone: Backbone, data: Description, keep: float | None, rng: np.random.Generator, device: str = "cpu"
    ) -> None:
        self.backbone, self.data, self.keep = backbone, data, keep
        nodes = len(data.scaler.scale)
        # Narrower embeddings keep the dense part within a tenth of the connections when nodes are many.
        room = (backbone.size // 10 - 2 * backbone.units) // nodes
        self._embedding = nodes, int(np.clip(room, 0, EMBEDDING)) if data.nodes else 0
        initial = [
            rng.uniform(-0.2, 0.2, backbone.size),
            np.ones(backbone.units),
            np.zeros(backbone.units),
            rng.normal(0, 0.5, self._embedding).ravel(),
        ]
        self._sizes = [len(part) for part in initial]
        self.learned = torch.tensor(np.concatenate(initial), dtype=torch.float32, device=device)
        self._signs = torch.tensor(frozen_weights(backbone), device=device).sign()
        scaler = Scaler(data.scaler.centre[None], data.scaler.scale[None])
        self.translator = Translator(scaler, data.kinds, data.step, backbone.solver_step)

    def resume(self, parameters: Parameters) -> None:
        """Go on from a stored mask, with each score in the middle of the range that gives its bits."""
        scores = unpack(parameters.mask, self.backbone) - 2.0**-self.backbone.strands
        dense = np.concatenate([parameters.gains, parameters.biases, parameters.embedding.ravel()])
        self.learned.copy_(torch.cat([scores * self._signs.cpu(), torch.from_numpy(dense)]))

    def optimiser(self) -> Optimiser:
        return Optimiser(self.learned, list(self.backbone.layers().values()))

    def connections(self, scores: Tensor) -> Tensor:
        return popup(scores, self.backbone, self.keep)

    def network(self, learned: Tensor) -> Network:
        signed, gains, biases, embedding = torch.split(learned, self._sizes)
        weights = masked(self.backbone, self.connections(signed * self._signs), gains, biases)
        identity = torch.nn.functional.pad(embedding.view(1, *self._embedding), (0, EMBEDDING - self._embedding[1]))
        return Network(self.backbone, layers_of(self.backbone, weights[None]), identity, self.translator)

    def move(self, step: Tensor) -> None:
        # A score beyond these bounds changes no bit, and would only be slow to come back.
        self.learned.sub_(step)[: self.backbone.size].clamp_(-1.1, 1.1)

    def parameters(self) -> Parameters:
        signed, *dense = torch.split(self.learned, self._sizes)
        gains, biases, embedding = (part.cpu().clone().numpy() for part in dense)
        mask = pack(self.connections(signed * self._signs), self.backbone)
        return Parameters(self.backbone, self.data, mask, gains, biases, embedding.reshape(self._embedding))
