"""Graph-based continual learning (Tang and Matteson, 2021): a classifier that acts through an episodic memory.

Random graphs, drawn from learned likenesses, link each input to the stored ones, and it is classified by what it hears
from them. A penalty keeps the graph within the memory from changing where that makes the stored items' losses worse
than they have been.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, logsigmoid, pad

MEMORY_TEMPERATURE, TARGET_TEMPERATURE, ANSWER_TEMPERATURE = 1.0, 5.0, 0.1
DRAWS = 30


def edge_logits(rows: Tensor, columns: Tensor, scale: Tensor) -> Tensor:
    """The logits of exp(-|row - column|^2 / 2 scale), for every pair."""
    squares = rows.square().sum(-1, keepdim=True) + columns.square().sum(-1) - 2 * rows @ columns.T
    logs = (-squares / (2 * scale)).clamp(-80, -1e-6)
    return logs - (-logs.expm1()).log()


def draw_graph(logits: Tensor, temperature: float, noise: torch.Generator, *, loops: bool = True) -> Tensor:
    """Relaxed Bernoulli edges, with each row scaled to sum to 1."""
    logs = logsigmoid((logits + torch.rand(logits.shape, generator=noise).logit(1e-6)) / temperature)
    allowed = torch.ones(()) if loops else 1 - torch.eye(len(logs))
    # The floor keeps out denormal numbers, which are many times slower.
    edges = (logs - (logs.detach() + allowed.log()).amax(-1, keepdim=True)).clamp(-30, 0).exp() * allowed
    return edges / edges.sum(-1, keepdim=True)


class GraphPenalty:
    """Remembers each slot's lowest loss, and the edges as they stood when those records were set."""

    def __init__(self, slots: int = 0) -> None:
        self.records = torch.full((slots,), torch.inf)
        self.edges = torch.zeros(slots, slots)

    def reset(self, slot: int) -> None:
        """The slot holds a new item. It may be the next unused one."""
        if slot == len(self.records):
            self.records, self.edges = pad(self.records, (0, 1)), pad(self.edges, (0, 1, 0, 1))
        self.records[slot] = torch.inf

    def __call__(self, logits: Tensor, losses: Tensor) -> Tensor:
        """Over the pairs of slots whose losses are both above their records. All other pairs take their new edges."""
        held = losses > self.records
        pairs = held[:, None] & held & ~torch.eye(len(held), dtype=torch.bool)
        self.records = torch.fmin(self.records, losses)
        self.edges = self.edges.where(pairs, logits.detach())
        total = binary_cross_entropy_with_logits(logits, self.edges.sigmoid(), pairs.float(), reduction="sum")
        return total / pairs.sum().clamp(min=1)


class Memory:
    """A reservoir: every item so far has the same chance of being held. If `reserved`, each class has its own."""

    def __init__(self, slots: int, rng: np.random.Generator, *, reserved: bool) -> None:
        self.inputs: list[Tensor] = []
        self.labels: list[int] = []
        self._slots, self._rng, self._reserved = slots, rng, reserved
        self._places: dict[int, list[int]] = defaultdict(list)
        self._offered: Counter[int] = Counter()

    def offer(self, inputs: Tensor, labels: Tensor) -> list[int]:
        """Returns the slots that took an item."""
        taken = []
        for item, label in zip(inputs, labels.tolist(), strict=True):
            group = label if self._reserved else 0
            places = self._places[group]
            self._offered[group] += 1
            if len(places) < self._slots:
                places.append(len(self.labels))
                self.inputs.append(item.clone())
                self.labels.append(label)
                taken.append(places[-1])
            elif (drawn := int(self._rng.integers(self._offered[group]))) < self._slots:
                self.inputs[places[drawn]], self.labels[places[drawn]] = item.clone(), label
                taken.append(places[drawn])
        return taken

    def contents(self) -> tuple[Tensor, Tensor]:
        return torch.stack(self.inputs), torch.tensor(self.labels)


@dataclass(frozen=True, slots=True)
class Design:
    inputs: int
    classes: int
    slots: int
    reserved: bool = False
    """Whether `slots` is per class."""
    width: int = 128
    rate: float = 3e-4
    penalty: float = 5.0
    scale: float = 1.0
    """Where the edges' scale starts."""


class Gcl(nn.Module):
    def __init__(self, design: Design, seed: int) -> None:
        super().__init__()
        width = design.width
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.trunk = nn.Sequential(nn.Linear(design.inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
            self.likeness, self.content = nn.Linear(width, width), nn.Linear(width, width)
            self.label, self.scores = nn.Embedding(design.classes, width), nn.Linear(2 * width, design.classes)
        # Hearing a label must count for its class from the start. Otherwise the graph can learn to tell nothing.
        self.scores.weight.detach()[:, width:] = self.label.weight.detach() * (10 / width)
        self.log_scale = nn.Parameter(torch.tensor(design.scale).log())
        self.memory = Memory(design.slots, np.random.default_rng(seed), reserved=design.reserved)
        self._design, self._penalty, self._seed = design, GraphPenalty(), seed
        self._optimiser = torch.optim.Adam(self.parameters(), design.rate)
        self._steps = 0

    def learn(self, inputs: Tensor, labels: Tensor) -> None:
        """One step on a batch and the whole memory. Then the batch is offered to the memory."""
        self._steps += 1
        if len(self.memory.labels) > 1:
            noise, (keys, values) = torch.Generator().manual_seed(self._seed + self._steps), self.recall()
            logits = edge_logits(keys, keys, self.log_scale.exp())
            heard = draw_graph(logits, MEMORY_TEMPERATURE, noise, loops=False) @ values
            losses = cross_entropy(self.scores(heard.relu()), torch.tensor(self.memory.labels), reduction="none")
            heard = draw_graph(self._links(inputs, keys), TARGET_TEMPERATURE, noise) @ values
            loss = cross_entropy(self.scores(heard.relu()), labels) + losses.mean()
            self._optimiser.zero_grad()
            torch.autograd.backward(loss + self._design.penalty * self._penalty(logits, losses.detach()))
            self._optimiser.step()
        for slot in self.memory.offer(inputs, labels):
            self._penalty.reset(slot)

    def recall(self) -> tuple[Tensor, Tensor]:
        """Each stored item's likeness, and the value that its neighbours hear."""
        inputs, labels = self.memory.contents()
        trunk = self.trunk(inputs)
        return self.likeness(trunk), torch.cat([self.content(trunk), self.label(labels)], 1)

    def chances(self, inputs: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """[inputs, classes], averaged over graphs. The same inputs always get the same graphs."""
        logits = self._links(inputs, keys).expand(DRAWS, -1, -1)
        heard = draw_graph(logits, ANSWER_TEMPERATURE, torch.Generator().manual_seed(self._seed)) @ values
        return torch.softmax(self.scores(heard.relu()), -1).mean(0)

    def _links(self, inputs: Tensor, keys: Tensor) -> Tensor:
        return edge_logits(self.likeness(self.trunk(inputs)), keys, self.log_scale.exp())
