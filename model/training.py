"""Fits one mask by maximising the ELBO (the paper's section 3.5). The frozen weights get no gradient."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from msgode.model.backbone import Backbone
from msgode.model.batch import SAMPLES
from msgode.model.dataset import Crops, questions, skimmed
from msgode.model.encoder import Posterior
from msgode.model.mode import ERROR_FLOOR, Description, Parameters, Probe
from msgode.model.recorded import Recorded
from msgode.model.trainee import Trainee
from msgode.model.translator import Inputs, Translator
from msgode.model.window import Window

BATCH_WINDOWS = 32
BATCH_NODES = 512
LEARNING_RATE = 0.02
KL_WEIGHT = 0.01
PASSES = 2.5
MANY_CROPS = 20_000
FEWEST_STEPS, MOST_STEPS = 500, 2500

Progress = Callable[[int, int], None]
"""Told the steps done and the steps in all."""


@dataclass(frozen=True, slots=True)
class Recipe:
    context: int
    horizon: int
    steps: int | None = None
    """None grows the steps with the data."""
    keep: float | None = None
    """The share that top-k keeps. None is the `fast` threshold."""
    seed: int = 0
    max_modes: int = 256

    @property
    def reach(self) -> int:
        """The longest lead asked of a mode: the horizon, or the half window that selection forecasts."""
        return max(self.horizon, self.context - self.context // 2)


@dataclass(frozen=True, slots=True)
class Lesson:
    """What one step of training asks for."""

    horizon: int
    rate: float


class Examples(NamedTuple):
    """All that one step learns from. It is made on the host, so every device sees the same."""

    inputs: Inputs
    draws: Tensor
    """[1, rows, latent]: the posterior's noise."""
    truth: Tensor
    """[1, B, N, H, F], scaled."""

    @staticmethod
    def of(probes: Sequence[Probe], translator: Translator, backbone: Backbone, rng: np.random.Generator) -> "Examples":
        batch, truth = questions(probes)
        inputs = translator.inputs(batch)
        draws = torch.from_numpy(rng.standard_normal((1, len(inputs.shares), backbone.latent), np.float32))
        return Examples(inputs, draws, translator.scaled(truth.swapaxes(1, 2), batch))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Examples":
        return Examples(self.inputs.map(change), change(self.draws), change(self.truth))


def train(
    runs: Sequence[Window],
    data: Description,
    recipe: Recipe,
    device: str,
    progress: Progress | None = None,
    start: Parameters | None = None,
) -> Parameters:
    """With `start`, training goes on from that mask, and keeps its description of the data."""
    crops = Crops(runs, recipe.context)
    windows = batch_size(crops.nodes, len(crops), device)
    steps = recipe.steps or int(np.clip(PASSES * len(crops) / windows, FEWEST_STEPS, MOST_STEPS))

    def shares() -> Iterator[float]:
        for step in range(steps):
            yield step / steps
            if progress:
                progress(step + 1, steps)

    rng = np.random.default_rng(recipe.seed)
    data = start.data if start else data
    trainee = Trainee(Backbone(runs[0].features, len(data.kinds)), data, recipe.keep, rng, device)
    if start:
        trainee.resume(start)
    return fit(trainee, crops, lessons(shares(), recipe.reach), rng)


def batch_size(nodes: int, crops: int = 0, device: str = "cpu") -> int:
    """A larger batch costs less per window. That pays where the crops are many, and on a GPU."""
    if device != "cpu":
        return min(max(8 * BATCH_NODES // nodes, 2), 2 * BATCH_WINDOWS)
    return min(max(BATCH_NODES // nodes, 2), BATCH_WINDOWS * (2 if crops >= MANY_CROPS else 1))


def lessons(shares: Iterable[float], reach: int) -> Iterator[Lesson]:
    """A lesson for each share of the training that is done."""
    for step, done in enumerate(shares, 1):
        # Short horizons first: errors far ahead teach nothing until the near ones are small.
        horizon = min(reach, SAMPLES + round(reach * done * 1.25))
        yield Lesson(horizon, LEARNING_RATE * min(step / 20, 1) * (1 - done))


def fit(trainee: Trainee, crops: Crops, course: Iterable[Lesson], rng: np.random.Generator) -> Parameters:
    optimiser, device = trainee.optimiser(), trainee.learned.device
    differentiate: Callable[[Examples], Tensor] = partial(gradient, trainee)
    if device.type == "cuda":
        differentiate = Recorded(differentiate, device)
    for lesson in course:
        probes = crops.sample(batch_size(crops.nodes, len(crops), device.type), lesson.horizon, rng)
        examples = Examples.of(skimmed(probes, rng), trainee.translator, trainee.backbone, rng)
        trainee.move(optimiser.direction(differentiate(examples)) * lesson.rate)
    return trainee.parameters()


def gradient(trainee: Trainee, examples: Examples) -> Tensor:
    learned = trainee.learned.detach().requires_grad_()
    loss = negative_elbo(*trainee.network(learned).forward(examples.inputs, examples.draws), examples.truth)
    return torch.autograd.grad(loss, learned)[0]


def negative_elbo(forecast: Tensor, posterior: Posterior, truth: Tensor) -> Tensor:
    """Eq. 14 and 15 per observed value, up to a constant, with the KL term weighted.

    The likelihood falls exponentially with the root mean square of a node's errors, so one node that collides or
    spikes does not decide the step. Its scale is set to the best value, which leaves the log of their average.
    """
    seen = ~truth.isnan()
    count = seen.sum().clamp(min=1)
    squares = ((forecast - truth.nan_to_num()) * seen).square().sum((-2, -1))
    distance = ((squares * seen.sum((-2, -1)) + 1e-12).sqrt().sum() / count).add(ERROR_FLOOR**0.5)
    return distance.log() + KL_WEIGHT * posterior.divergence().sum() / count
