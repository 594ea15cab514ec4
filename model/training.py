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
from msgode.model.window import Floats, Window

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
    steps = recipe.steps or int(np.clip(len(crops) // 8, 600, 5000))
    windows = int(np.clip(BATCH_NODES // max(len(run.nodes) for run in runs), 2, BATCH_WINDOWS))
    rng = np.random.default_rng(recipe.seed)
    noise = torch.Generator(device).manual_seed(recipe.seed)

    def parameter(values: Floats) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)

    frozen = torch.tensor(frozen_weights(backbone), device=device)
    scores = parameter(rng.uniform(-0.1, 0.1, backbone.size))
    gains, biases = parameter(np.ones((1, backbone.units))), parameter(np.zeros((1, backbone.units)))
    # Narrower embeddings keep the dense part within a tenth of the weight count when nodes are many.
    nodes = len(data.scaler.scale)
    room = (backbone.size // 10 - 2 * backbone.units) // nodes
    width = int(np.clip(room, 0, EMBEDDING)) if data.nodes else 0
    embedding = parameter(rng.normal(0, 0.5, (1, nodes, width)))
    scaler = Scaler(data.scaler.centre[None], data.scaler.scale[None])
    learned = [scores, gains, biases, embedding]
    optimiser = torch.optim.Adam(learned, LEARNING_RATE, betas=(0.9, 0.99), fused=True)

    for step in range(steps):
        done = step / steps
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 20, 1) * (1 - done)
        # Short horizons first: errors far ahead teach nothing until the near ones are small.
        horizon = min(recipe.reach, 8 + round(recipe.reach * done * 1.25))
        batch, truth = crops.sample(windows, horizon, rng)
        layers = masked_layers(backbone, (frozen * popup(scores, backbone, recipe.keep))[None], gains, biases)
        identity = torch.nn.functional.pad(embedding, (0, EMBEDDING - width))
        network = Network(backbone, layers, data.kinds, data.step, identity, scaler)
        loss = negative_elbo(*network.forward(batch, noise), network.scaled(truth.swapaxes(1, 2), batch))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        if torch.nn.utils.clip_grad_norm_(learned, 1.0).isfinite():
            optimiser.step()
        if progress:
            progress(step + 1, steps)

    mask = pack(popup(scores, backbone, recipe.keep))
    dense = (tensor[0].detach().cpu().numpy() for tensor in (gains, biases, embedding))
    return Parameters(backbone, data, mask, *dense)


def negative_elbo(forecast: Tensor, posterior: Posterior, truth: Tensor) -> Tensor:
    """Eq. 14 and 15 per observed value, up to a constant, with the KL term weighted.

    The likelihood is Gaussian. Its variance is set to the best value, the mean squared error, which leaves half
    that error's log.
    """
    seen = ~truth.isnan()
    count = seen.sum().clamp(min=1)
    error = ((forecast - truth.nan_to_num()) * seen).square().sum() / count
    return (error + ERROR_FLOOR).log() / 2 + KL_WEIGHT * posterior.divergence().sum() / count
