"""Fits one mask by maximising the ELBO (the paper's section 3.5). The frozen weights get no gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from msgode.model.backbone import EMBEDDING, Backbone, frozen_weights, masked_layers
from msgode.model.dataset import Crops
from msgode.model.encoder import Posterior
from msgode.model.masks import pack, popup
from msgode.model.mode import ERROR_FLOOR, Description, Parameters
from msgode.model.network import Network
from msgode.model.scaler import Scaler
from msgode.model.window import Window

BATCH_WINDOWS = 32
BATCH_NODES = 512
LEARNING_RATE = 0.02
KL_WEIGHT = 0.01

Progress = Callable[[int, int], None]
"""Told the steps done and the steps in all."""


@dataclass(frozen=True, slots=True)
class Recipe:
    context: int
    horizon: int
    steps: int | None = None
    """None grows the steps with the data."""
    keep: float | None = None
    """The share of weights that top-k keeps. None is the `fast` threshold."""
    seed: int = 0

    @property
    def reach(self) -> int:
        """The longest lead asked of a mode: the horizon, or the half window that selection forecasts."""
        return max(self.horizon, self.context - self.context // 2)


def train(
    runs: Sequence[Window], data: Description, recipe: Recipe, device: str, progress: Progress | None = None
) -> Parameters:
    backbone = Backbone(runs[0].features, len(data.kinds))
    crops = Crops(runs, recipe.context)
    steps = recipe.steps or int(np.clip(len(crops) // 8, 500, 3000))
    windows = int(np.clip(BATCH_NODES // max(len(run.nodes) for run in runs), 2, BATCH_WINDOWS))
    rng = np.random.default_rng(recipe.seed)
    noise = torch.Generator(device).manual_seed(recipe.seed)

    nodes = len(data.scaler.scale)
    # Narrower embeddings keep the dense part within a tenth of the weight count when nodes are many.
    room = (backbone.size // 10 - 2 * backbone.units) // nodes
    width = int(np.clip(room, 0, EMBEDDING)) if data.nodes else 0
    initial = [
        rng.uniform(-0.1, 0.1, backbone.size),
        np.ones(backbone.units),
        np.zeros(backbone.units),
        rng.normal(0, 0.5, nodes * width),
    ]
    sizes = [len(part) for part in initial]
    learned = torch.tensor(np.concatenate(initial), dtype=torch.float32, device=device, requires_grad=True)
    optimiser = _Adam(learned)
    frozen = torch.tensor(frozen_weights(backbone), device=device)
    scaler = Scaler(data.scaler.centre[None], data.scaler.scale[None])

    for step in range(steps):
        done = step / steps
        # Short horizons first: errors far ahead teach nothing until the near ones are small.
        horizon = min(recipe.reach, 8 + round(recipe.reach * done * 1.25))
        batch, truth = crops.sample(windows, horizon, rng)
        scores, gains, biases, embedding = torch.split(learned, sizes)
        kept = frozen * popup(scores, backbone, recipe.keep)
        layers = masked_layers(backbone, kept[None], gains[None], biases[None])
        identity = torch.nn.functional.pad(embedding.view(1, nodes, width), (0, EMBEDDING - width))
        network = Network(backbone, layers, data.kinds, data.step, identity, scaler)
        loss = negative_elbo(*network.forward(batch, noise), network.scaled(truth.swapaxes(1, 2), batch))
        optimiser.step(torch.autograd.grad(loss, learned)[0], LEARNING_RATE * min((step + 1) / 20, 1) * (1 - done))
        if progress:
            progress(step + 1, steps)

    scores, *dense = torch.split(learned.detach().cpu(), sizes)
    gains, biases, embedding = (part.clone() for part in dense)
    mask = pack(popup(scores, backbone, recipe.keep))
    return Parameters(backbone, data, mask, gains.numpy(), biases.numpy(), embedding.view(nodes, width).numpy())


class _Adam:
    """Adam with gradient clipping, on one tensor. torch.optim would load the compiler: 2 s and 130 MB."""

    def __init__(self, learned: Tensor) -> None:
        self._learned = learned.detach()
        self._mean, self._square = torch.zeros_like(self._learned), torch.zeros_like(self._learned)
        self._steps = 0

    def step(self, gradient: Tensor, rate: float) -> None:
        # A batch that made the ODE diverge has no finite gradient, and is as good as skipped.
        gradient = (gradient / torch.linalg.vector_norm(gradient).clamp(min=1)).nan_to_num_(0, 0, 0)
        self._steps += 1
        self._mean.lerp_(gradient, 0.1)
        self._square.lerp_(gradient.square_(), 0.01)
        deviation = (self._square / (1 - 0.99**self._steps)).add_(1e-16).sqrt_()
        self._learned.addcdiv_(self._mean, deviation, value=-rate / (1 - 0.9**self._steps))


def negative_elbo(forecast: Tensor, posterior: Posterior, truth: Tensor) -> Tensor:
    """Eq. 14 and 15 per observed value, up to a constant, with the KL term weighted.

    The likelihood is Gaussian. Its variance is set to the best value, the mean squared error, which leaves half
    that error's log.
    """
    seen = ~truth.isnan()
    count = seen.sum().clamp(min=1)
    error = ((forecast - truth.nan_to_num()) * seen).square().sum() / count
    return (error + ERROR_FLOOR).log() / 2 + KL_WEIGHT * posterior.divergence().sum() / count
