"""Rivals that keep some runs of earlier systems."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from benchmarks.rivals.learner import Learner
from msgode.model.dataset import Crops
from msgode.model.mode import Probe
from msgode.model.optimiser import Optimiser
from msgode.model.training import Lesson
from msgode.model.window import Window


class Rehearser(Learner):
    MEMORY = 0.25
    """The memory holds this share of one system's runs, divided evenly among the systems."""

    def remembered(self, systems: int) -> list[list[Window]]:
        """The runs in memory, by system, once that many systems were learned. It only ever drops runs."""
        return [runs[: max(1, int(self.MEMORY * len(runs)) // systems)] for runs in self.seen[:systems]]

    def open(self) -> None:
        self.memories = [Crops(runs, self.context) for runs in self.remembered(len(self.seen) - 1)]

    def mixed(self, crops: Crops, horizon: int, share: float) -> list[Probe]:
        """A batch with that share from the memory."""
        if not self.memories:
            return self.sample(crops, horizon)
        counts = self.rng.multinomial(32, np.full(len(self.memories), 1 / len(self.memories)))
        old = [
            probe
            for memory, count in zip(self.memories, counts, strict=True)
            if count
            for probe in self.sample(memory, horizon, share * count / 32)
        ]
        return self.sample(crops, horizon, 1 - share) + old


class Replay(Rehearser):
    """Experience replay: part of every batch comes from the memory."""

    SETTING, CHOICES = "share replayed", (0.25, 0.5, 0.75)

    def objective(self, crops: Crops, horizon: int) -> Tensor:
        return self.loss(self.mixed(crops, horizon, self.setting))


class SmallReplay(Replay):
    """With about as much memory as GCL can afford: 32 runs of particles."""

    MEMORY = 0.032


class Bcmr(Rehearser):
    """Bias-corrected memory replay, as the paper's appendix A.3 describes it.

    New data only goes into the memory, and training uses the memory alone, so the newest system weighs no more than
    any other.
    """

    def practise(self, crops: Crops, course: Iterable[Lesson]) -> None:
        held = [run for runs in self.remembered(len(self.seen)) for run in runs]
        super().practise(Crops(held, self.context), course)


class Sdp(Rehearser):
    """Scheduled data prior, adapted to forecasting: replay, and distillation from a delayed average of the weights.

    The teacher is an average of an average, so it weighs the middle past above both the newest and the oldest steps.
    The data sets its weight: it counts in so far as it already forecasts new windows as well as the learner does.
    """

    SETTING, CHOICES = "teacher's delay in steps", (10, 50, 250)
    averages: tuple[Tensor, ...] = ()
    trust = 0.0
    _steps = 0

    def objective(self, crops: Crops, horizon: int) -> Tensor:
        now = self.learned.detach()
        near, far = self.averages or (now.clone(), now.clone())
        self.averages = near.lerp_(now, 2 / self.setting), far.lerp_(near, 2 / self.setting)
        self._steps += 1
        if self._steps % 10 == 0:
            with torch.no_grad():
                fresh = self.sample(crops, horizon, 0.5)
                # The loss is the log of an error, so this is the square of a ratio of errors.
                ratio = (2 * (self.loss(fresh) - self._loss_of(far, fresh))).exp().nan_to_num().clamp(max=1)
            self.trust += (float(ratio) - self.trust) / 2
        return self.loss(self.mixed(crops, horizon, 0.5), far, self.trust)

    def _loss_of(self, weights: Tensor, probes: list[Probe]) -> Tensor:
        own, self.learned = self.learned, weights
        loss = self.loss(probes)
        self.learned = own
        return loss


class Gem(Rehearser):
    """Gradient episodic memory: no step may raise an earlier system's loss on the memory, to first order."""

    SETTING, CHOICES = "margin", (0, 0.3, 1, 3)

    def direction(self, optimiser: Optimiser, crops: Crops, horizon: int) -> Tensor:
        gradient = self.gradient(self.objective(crops, horizon))
        if not self.memories:
            return optimiser.direction(gradient)
        self.limits = torch.stack([self.gradient(self.loss(self.sample(m, horizon, 0.25))) for m in self.memories])
        # The optimiser turns the gradient, so its step is projected too.
        return project(optimiser.direction(project(gradient, self.limits, self.setting)), self.limits, 0)


def project(step: Tensor, limits: Tensor, margin: float) -> Tensor:
    """The nearest step whose product with no row of `limits` is negative.

    If one has to be found, it adds at least `margin` times each row, which is GEM's bias towards backward transfer.
    """
    if (limits @ step >= 0).all():
        return step
    step = step + margin * limits.sum(0)
    basis, triangle = torch.linalg.qr(limits.double().T)
    amounts, _ = nnls(triangle.numpy(), -(basis.T @ step.double()).numpy(), maxiter=1000)
    return step + torch.from_numpy(amounts).float() @ limits
