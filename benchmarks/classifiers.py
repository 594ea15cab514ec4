"""What GCL is compared with as a classifier. Each has its trunk and its memory, and the same `learn`."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from msgode.model.gcl import Design, Gcl, Memory


class Classifier(Protocol):
    def learn(self, inputs: Tensor, labels: Tensor) -> None: ...

    def scores(self, inputs: Tensor) -> Tensor:
        """[inputs, classes]: the higher, the likelier."""


class Graph:
    def __init__(self, design: Design, seed: int) -> None:
        self._gcl = Gcl(design, seed)
        self.learn = self._gcl.learn

    def scores(self, inputs: Tensor) -> Tensor:
        return torch.cat([self._gcl.chances(part, *self._gcl.recall()) for part in inputs.split(100)])


class Nearest:
    """By the nearest item in the memory."""

    def __init__(self, design: Design, seed: int) -> None:
        self._memory = Memory(design.slots, np.random.default_rng(seed), reserved=design.reserved)
        self._classes = design.classes

    def learn(self, inputs: Tensor, labels: Tensor) -> None:
        self._memory.offer(inputs, labels)

    def scores(self, inputs: Tensor) -> Tensor:
        stored, labels = self._memory.contents()
        worst = torch.full((len(inputs), self._classes), -torch.inf)
        return worst.scatter_reduce(1, labels.expand(len(inputs), -1), -torch.cdist(inputs, stored), "amax")


class Replay:
    """A plain network. Each batch is joined by as many items from the memory; with no slots, that is fine-tuning."""

    def __init__(self, design: Design, seed: int) -> None:
        torch.manual_seed(seed)
        width, self._rng = design.width, np.random.default_rng(seed)
        layers = nn.Linear(design.inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        self.scores = nn.Sequential(*layers, nn.Linear(width, design.classes))
        self._optimiser = torch.optim.Adam(self.scores.parameters(), design.rate)
        self._memory = Memory(design.slots, self._rng, reserved=design.reserved)

    def learn(self, inputs: Tensor, labels: Tensor) -> None:
        batch = [(inputs, labels)]
        if self._memory.labels:
            stored, known = self._memory.contents()
            rows = self._rng.integers(len(known), size=len(labels))
            batch.append((stored[rows], known[rows]))
        self._optimiser.zero_grad()
        sum(nn.functional.cross_entropy(self.scores(x), y) for x, y in batch).backward()
        self._optimiser.step()
        self._memory.offer(inputs, labels)
