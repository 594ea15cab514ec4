"""What the rivals share: MS-GODE's network, loss, optimiser and schedule, with ordinary weights in place of masks.

They get one advantage that the product does not. Each system's data reaches them already in its own scale, in tests
too, where the product has to choose the scale along with the mask.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from benchmarks.continual.tasks import Task
from msgode.model.backbone import EMBEDDING, Backbone
from msgode.model.batch import Batch, ahead
from msgode.model.dataset import Crops, describe
from msgode.model.mode import Description, Probe
from msgode.model.network import Network
from msgode.model.optimiser import Optimiser
from msgode.model.scaler import Scaler
from msgode.model.trainee import Trainee
from msgode.model.training import LEARNING_RATE, Examples, Lesson, batch_size, lessons, negative_elbo
from msgode.model.window import Floats, Window

Budget = Callable[[float], Iterable[float]]
"""Gives the share done before each step, for this multiple of one system's budget."""


class Unmasked(Trainee):
    """Every weight is free."""

    def connections(self, scores: Tensor) -> Tensor:
        return scores


class Learner:
    """`tasks` only size the network and give each system's scale. Training sees them one at a time."""

    SETTING: ClassVar[str] = "learning rate"
    CHOICES: ClassVar[tuple[float, ...]] = (0.005, 0.01, 0.02, 0.04)
    EXTRA: ClassVar[int] = 0
    """Further numbers to learn, after the network's."""
    CLOSING: ClassVar[float] = 0.0
    """The share of the budget kept for `close`."""

    def __init__(self, tasks: Sequence[Task], setting: float, seed: int) -> None:
        self.setting, self.rng, self.noise = setting, np.random.default_rng(seed), torch.Generator().manual_seed(seed)
        described = {task.system: describe(task.training.windows, same_nodes=True) for task in tasks}
        self._scalers = {system: data.scaler for system, data in described.items()}
        kinds = tuple(dict.fromkeys(kind for data in described.values() for kind in data.kinds))
        self._names = list(dict.fromkeys(name for data in described.values() for name in data.nodes or ()))
        features = tasks[0].future.shape[-1]
        data = Description(Scaler(np.zeros((1, features)), np.ones((1, features))), None, kinds, 1.0)
        self._trainee = Unmasked(Backbone(features, len(kinds)), data, None, self.rng)
        parts = [self._trainee.learned.detach(), *(torch.randn(size, generator=self.noise) for size in self._sizes())]
        self._parts = [len(part) for part in parts]
        self.learned = torch.cat([parts[0], parts[1] * 0.5, parts[2] * 0.1]).requires_grad_()
        self.seen: list[list[Window]] = []
        """The scaled training runs of each system so far. A learner with a memory may use only part of them."""
        self.context = tasks[0].recipe(seed).context

    def _sizes(self) -> tuple[int, int]:
        return len(self._names) * EMBEDDING, self.EXTRA

    def learn(self, task: Task, budget: Budget) -> None:
        self.seen.append(self.scaled(task, task.training.windows))
        self.open()
        self.practise(Crops(self.seen[-1], self.context), lessons(budget(1 - self.CLOSING), task.horizon))
        self.close(task.horizon, budget(self.CLOSING))

    def forecast(self, task: Task) -> Floats:
        pasts, scaler = self.scaled(task, task.test.windows), self._scalers[task.system]
        size = 4 * batch_size(len(pasts[0].nodes))
        with torch.no_grad():
            network = self.network(self.learned, pasts[0].nodes)
            batches = (ahead(pasts[at : at + size], task.horizon) for at in range(0, len(pasts), size))
            return np.concatenate([self.answer(network, batch) for batch in batches]) * scaler.scale + scaler.centre

    def open(self) -> None:
        """Before training on the newest system."""

    def close(self, horizon: int, shares: Iterable[float]) -> None:
        """After it."""

    def answer(self, network: Network, batch: Batch) -> Floats:
        return network.forecast(batch)[0]

    def practise(self, crops: Crops, course: Iterable[Lesson]) -> None:
        optimiser = Optimiser(self.learned, list(self._trainee.backbone.layers().values()))
        scale = self.setting / LEARNING_RATE if self.SETTING == Learner.SETTING else 1
        for lesson in course:
            step = self.direction(optimiser, crops, lesson.horizon)
            self.learned.detach().sub_(step * (lesson.rate * scale))

    def direction(self, optimiser: Optimiser, crops: Crops, horizon: int) -> Tensor:
        return optimiser.direction(self.gradient(self.objective(crops, horizon)))

    def objective(self, crops: Crops, horizon: int) -> Tensor:
        return self.loss(self.sample(crops, horizon))

    def gradient(self, loss: Tensor) -> Tensor:
        return torch.autograd.grad(loss, self.learned)[0].nan_to_num(0, 0, 0)

    def sample(self, crops: Crops, horizon: int, share: float = 1.0) -> list[Probe]:
        return crops.sample(max(1, round(share * batch_size(crops.nodes))), horizon, self.rng)

    def loss(self, probes: Sequence[Probe], teacher: Tensor | None = None, weight: float = 0.0) -> Tensor:
        """The negative ELBO, plus `weight` times the squared distance from the `teacher`'s forecasts.

        That distance is taken over the error on the data, so that a weight of 1 counts both about alike.
        """
        total = torch.zeros(())
        for nodes, own in by_nodes(probes):
            network = self.network(self.learned, nodes)
            inputs, draws, target = Examples.of(own, network.translator, network.backbone, self.rng)
            forecast, posterior = network.forward(inputs, draws)
            loss = negative_elbo(forecast, posterior, target)
            if teacher is not None:
                with torch.no_grad():
                    taught = self.network(teacher, nodes).forward(inputs)[0].nan_to_num().clamp(-10, 10)
                    error = (forecast - target).square().nanmean()
                loss = loss + weight * (forecast - taught)[~target.isnan()].square().mean() / (2 * error)
            total = total + loss * len(own) / len(probes)
        return total

    def network(self, learned: Tensor, nodes: tuple[str, ...]) -> Network:
        own, table, _ = learned.split(self._parts)
        network = self._trainee.network(own)
        if nodes[0] not in self._names:
            return network
        return replace(network, embedding=table.view(1, -1, EMBEDDING)[:, [*map(self._names.index, nodes)]])

    def scaled(self, task: Task, runs: Sequence[Window]) -> list[Window]:
        scaler = self._scalers[task.system]
        return [
            replace(run, values=(run.values - scaler.centre) / scaler.scale, times=run.times / run.step, step=1.0)
            for run in runs
        ]


def by_nodes(probes: Sequence[Probe]) -> Iterator[tuple[tuple[str, ...], list[Probe]]]:
    """Windows of different nodes cannot share a pass."""
    for nodes, group in groupby(sorted(probes, key=lambda p: p.past.nodes), lambda p: p.past.nodes):
        yield nodes, list(group)


class FineTune(Learner):
    """Trains on each system in turn, and does nothing to remember."""


class Joint(Learner):
    """Not continual: waits for the last system, then spends every system's budget on all the data at once."""

    CHOICES = (0.01, 0.02, 0.04)

    def __init__(self, tasks: Sequence[Task], setting: float, seed: int) -> None:
        super().__init__(tasks, setting, seed)
        self._systems = len(tasks)

    def learn(self, task: Task, budget: Budget) -> None:
        self.seen.append(self.scaled(task, task.training.windows))
        if len(self.seen) == self._systems:
            crops = Crops([run for runs in self.seen for run in runs], self.context)
            self.practise(crops, lessons(budget(self._systems), task.horizon))
