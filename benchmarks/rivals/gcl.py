"""Graph-based continual learning (Tang and Matteson), adapted from classification to forecasting.

A reservoir holds windows and their futures. Random graphs, drawn from learned likenesses, link each window to the
stored ones. What it hears from them is added to its nodes' latent states. A penalty keeps the graph within the memory
from changing where that makes the stored windows' forecasts worse than they have been.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.continual.tasks import Task
from benchmarks.rivals.learner import Learner, by_nodes
from msgode.model.backbone import Backbone
from msgode.model.batch import Batch
from msgode.model.dataset import Crops
from msgode.model.encoder import Posterior
from msgode.model.gcl import GraphPenalty, draw_graph, edge_logits
from msgode.model.mode import Probe
from msgode.model.network import Network
from msgode.model.training import Examples, batch_size, negative_elbo
from msgode.model.translator import LIMIT, Inputs
from msgode.model.window import Floats

LATENT, WIDTH, LEADS, FEATURES = Backbone(1).latent, 32, 6, 4
STORED_FRAMES = 24
DRAWS = 4
_SHAPES = {
    "trunk": (LATENT + 1, WIDTH),
    "likeness": (WIDTH, WIDTH),
    "content": (WIDTH, WIDTH),
    "future": (LEADS * FEATURES + 1, WIDTH),
    "heard": (2 * WIDTH, LATENT),
    "log_scale": (1, 1),
}


@dataclass(frozen=True)
class _Encoded:
    network: Network
    inputs: Inputs
    posterior: Posterior
    draws: Tensor | None
    truth: Tensor
    trunk: Tensor
    """[windows, WIDTH]"""


class Gcl(Learner):
    SETTING, CHOICES = "graph penalty", (0, 5, 50)
    EXTRA = sum(rows * columns for rows, columns in _SHAPES.values())

    def __init__(self, tasks: Sequence[Task], setting: float, seed: int) -> None:
        super().__init__(tasks, setting, seed)
        # Every step solves the ODE for the whole memory, so it is as large as a batch, with 8 slots at least.
        self.slots = max(8, batch_size(max(len(task.test.nodes) for task in tasks)))
        self.memory: list[Probe] = []
        self.offered = 0
        self.penalty = GraphPenalty(self.slots)

    def objective(self, crops: Crops, horizon: int) -> Tensor:
        probes = self.sample(crops, horizon)
        while len(self.memory) < self.slots:
            self.offer(self.sample(crops, STORED_FRAMES))
        stored, likeness, values, order = self._recall()
        logits = self._logits(likeness, likeness)
        heard = (draw_graph(logits, 1, self.noise, loops=False) @ values)[order].split([len(s.trunk) for s in stored])
        losses = torch.cat([self._losses(part, own) for part, own in zip(stored, heard, strict=True)])[order.argsort()]
        target = self._encode(probes)
        links = draw_graph(self._logits(self._layer("likeness", target.trunk), likeness), 5, self.noise)
        loss = negative_elbo(self._unroll(target, links @ values), target.posterior, target.truth)
        loss = loss + losses.mean().log() + self.setting * self.penalty(logits, losses.detach())
        self.offer(self.sample(crops, STORED_FRAMES, 0.25))
        return loss

    def offer(self, probes: Sequence[Probe]) -> None:
        """Reservoir sampling: every window so far has the same chance of being in the memory."""
        for probe in probes:
            self.offered += 1
            if len(self.memory) < self.slots:
                self.memory.append(probe)
            elif (slot := int(self.rng.integers(self.offered))) < self.slots:
                self.memory[slot] = probe
                self.penalty.reset(slot)

    def forecast(self, task: Task) -> Floats:
        with torch.no_grad():
            _, self._likeness, self._values, _ = self._recall()
        return super().forecast(task)

    def answer(self, network: Network, batch: Batch) -> Floats:
        inputs = network.translator.inputs(batch)
        posterior = network.encode(inputs)
        encoded = _Encoded(network, inputs, posterior, None, torch.zeros(()), self._trunk(posterior, len(batch)))
        logits = self._logits(self._layer("likeness", encoded.trunk), self._likeness)
        draws = [self._unroll(encoded, draw_graph(logits, 0.1, self.noise) @ self._values) for _ in range(DRAWS)]
        return torch.stack(draws).mean(0)[0].nan_to_num().clamp(-LIMIT, LIMIT).transpose(1, 2).numpy()

    def _recall(self) -> tuple[list[_Encoded], Tensor, Tensor, Tensor]:
        """The memory encoded in groups, its likenesses and values by slot, and the slot of each row of the groups."""
        stored = [self._encode(probes) for _, probes in by_nodes(self.memory)]
        order = torch.tensor(sorted(range(len(self.memory)), key=lambda slot: self.memory[slot].past.nodes))
        trunk = torch.cat([part.trunk for part in stored])[order.argsort()]
        futures = torch.cat([self._future(part) for part in stored])[order.argsort()]
        return stored, self._layer("likeness", trunk), torch.cat([self._layer("content", trunk), futures], 1), order

    def _encode(self, probes: Sequence[Probe]) -> _Encoded:
        network = self.network(self.learned, probes[0].past.nodes)
        inputs, draws, truth = Examples.of(probes, network.translator, network.backbone, self.rng)
        posterior = network.encode(inputs)
        return _Encoded(network, inputs, posterior, draws, truth, self._trunk(posterior, len(probes)))

    def _trunk(self, posterior: Posterior, windows: int) -> Tensor:
        return self._layer("trunk", pad(posterior.mean[0], (0, 1), value=1)).relu().view(windows, -1, WIDTH).mean(1)

    def _future(self, part: _Encoded) -> Tensor:
        """Stands where the classifier has a label."""
        leads = np.linspace(0, part.truth.shape[3] - 1, LEADS).round().astype(int).tolist()
        last = part.inputs.tokens[:, :, :1, : part.truth.shape[4]].unflatten(1, part.truth.shape[1:3])
        moves = (part.truth[..., leads, :] - last)[0].nan_to_num()
        moves = pad(moves, (0, FEATURES - moves.shape[-1])).flatten(2)
        return self._layer("future", pad(moves, (0, 1), value=1)).relu().mean(1)

    def _unroll(self, encoded: _Encoded, heard: Tensor) -> Tensor:
        state = encoded.posterior.state(encoded.draws)
        added = self._layer("heard", heard.relu()).repeat_interleave(state.shape[1] // len(heard), 0)
        return encoded.network.unroll(encoded.inputs, state + pad(added, (state.shape[2] - LATENT, 0)))

    def _losses(self, encoded: _Encoded, heard: Tensor) -> Tensor:
        seen = ~encoded.truth.isnan()
        squares = ((self._unroll(encoded, heard) - encoded.truth.nan_to_num()) * seen).square()
        return (squares.sum((0, 2, 3, 4)) / seen.sum((0, 2, 3, 4)).clamp(min=1) + 1e-8).sqrt()

    def _layer(self, name: str, rows: Tensor) -> Tensor:
        parts = self.learned[-self.EXTRA :].split([a * b for a, b in _SHAPES.values()])
        return rows @ dict(zip(_SHAPES, parts, strict=True))[name].view(_SHAPES[name])

    def _logits(self, rows: Tensor, columns: Tensor) -> Tensor:
        return edge_logits(rows, columns, self._layer("log_scale", torch.ones(1, 1)).exp() * WIDTH**0.5)
