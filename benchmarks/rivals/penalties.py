"""Rivals that keep no data, and are held back by what they were."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from benchmarks.continual.tasks import Task
from benchmarks.rivals.learner import Learner
from msgode.model.dataset import Crops


class Ewc(Learner):
    """Elastic weight consolidation: each earlier system pulls every weight back, as hard as it depended on it."""

    SETTING, CHOICES, CLOSING = "penalty", (0.03, 1, 30, 1000, 30_000), 0.04

    def __init__(self, tasks: Sequence[Task], setting: float, seed: int) -> None:
        super().__init__(tasks, setting, seed)
        self.anchors: list[tuple[Tensor, Tensor]] = []
        """Each earlier system's weights, and the diagonal of its empirical Fisher information."""

    def objective(self, crops: Crops, horizon: int) -> Tensor:
        return super().objective(crops, horizon) + self.penalty()

    def penalty(self) -> Tensor:
        pulls = (fisher @ (self.learned - weights).square() for weights, fisher in self.anchors)
        return self.setting / 2 * sum(pulls, torch.zeros(()))

    def close(self, horizon: int, shares: Iterable[float]) -> None:
        crops = Crops(self.seen[-1], self.context)
        squares = [self.gradient(self.loss(crops.sample(1, horizon, self.rng))).square() for _ in shares]
        self.anchors.append((self.learned.detach().clone(), torch.stack(squares).mean(0)))


class Lwf(Learner):
    """Learning without forgetting: on the new system's windows, stay near the forecasts of the network as it was."""

    SETTING, CHOICES = "distillation weight", (0.1, 0.5, 2, 8)

    def open(self) -> None:
        self.teacher = self.learned.detach().clone() if len(self.seen) > 1 else None

    def objective(self, crops: Crops, horizon: int) -> Tensor:
        return self.loss(self.sample(crops, horizon), self.teacher, self.setting)
