"""Between a batch in the user's units and the tensors that the network reads and writes.

Whatever needs no weights is done here, on the host. What is left for the network then depends only on the tensors'
shapes, so a GPU can replay it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from msgode.model.backbone import FREQUENCIES
from msgode.model.batch import Batch
from msgode.model.graph import Graph, build_graph
from msgode.model.kernel import In1, In2, In3, In4, Singles4, kernel
from msgode.model.scaler import Scaler
from msgode.model.window import Floats

# Scaled values are cut off here, so that a wild reading cannot overflow 32-bit floats.
LIMIT = 100.0
_OLDEST = 64.0
_RATES = 0.4 ** np.arange(FREQUENCIES, dtype=float)


class Inputs(NamedTuple):
    """There is a row for each window and node, with its K newest samples."""

    tokens: Tensor
    """[P, rows, K, 4 F + 2 FREQUENCIES]: a sample's values, their offsets from the newest, slopes and ages, and the
    temporal encoding (eq. 3)."""
    shares: Tensor
    """[rows, K, 1]: the weights that average the samples that exist."""
    reading: Tensor
    """[B, N, H, steps + 1]: the weights that read each lead from between the solver's steps."""
    graph: Graph

    def map(self, change: Callable[[Tensor], Tensor]) -> "Inputs":
        graph = type(self.graph)(*map(change, self.graph))
        return Inputs(change(self.tokens), change(self.shares), change(self.reading), graph)


@dataclass(frozen=True, slots=True)
class Translator:
    """For P modes with the same kinds of edge and the same step."""

    scaler: Scaler
    """[P, N, F]"""
    kinds: tuple[str, ...]
    step: float
    solver_step: float

    def inputs(self, batch: Batch) -> Inputs:
        ages, scaler = batch.ages / self.step, self.scaler
        moments, shares = _moments(ages)
        tokens = _tokens(batch.values, ages, moments, scaler.centres(batch), scaler.scale, _RATES)
        # The solver shares one time grid over the batch. So it runs on whole steps, and each node reads between them.
        position = batch.leads / (self.step * self.solver_step)
        steps = max(1, math.ceil(position.max() - 1e-3))
        reading = _reading(position.reshape(len(shares), -1), steps).reshape(*position.shape, -1)
        graph = build_graph(batch.edges, self.kinds, moments)
        return Inputs(torch.from_numpy(tokens), torch.from_numpy(shares), torch.from_numpy(reading), graph)

    def scaled(self, values: Floats, batch: Batch) -> Tensor:
        """[B, N, any, F] in the user's units to [P, B, N, any, F] in each mode's."""
        scaled = (values - self.scaler.centres(batch)[:, :, :, None]) / self.scaler.scale[:, None, :, None]
        return torch.from_numpy(np.ascontiguousarray(scaled.clip(-LIMIT, LIMIT), np.float32))

    def unscaled(self, forecast: Tensor, batch: Batch) -> Floats:
        """[P, B, N, H, F] to [P, B, H, N, F] in the user's units: finite, except for channels never observed."""
        scaler, rows = self.scaler, forecast.flatten(1, 2).cpu().contiguous().numpy()
        return _unscaled(rows, batch.values, scaler.centre, scaler.centres(batch), scaler.scale)


@kernel
def _moments(ages: In4) -> tuple[Floats, Floats]:
    """Each sample's mean age [B, N, K] over its features, which is NaN if it has none, and `Inputs.shares`."""
    windows, nodes, samples, _ = ages.shape
    moments, shares = np.empty((windows, nodes, samples)), np.zeros((windows * nodes, samples, 1), np.float32)
    for window, node in np.ndindex(windows, nodes):
        existing = 0
        for sample in range(samples):
            total = count = 0.0
            for age in ages[window, node, sample]:
                if age == age:
                    total, count = total + age, count + 1
            moments[window, node, sample] = total / count
            existing += count > 0
        for sample in range(existing):
            shares[window * nodes + node, sample, 0] = 1 / existing
    return moments, shares


@kernel
def _tokens(values: In4, ages: In4, moments: In3, centres: In4, scales: In3, rates: In1) -> Floats:
    windows, nodes, samples, features = values.shape
    tokens = np.zeros((len(scales), windows * nodes, samples, 4 * features + 2 * len(rates)), np.float32)
    scaled = np.empty(samples)
    for mode, window, node in np.ndindex(len(scales), windows, nodes):
        row, own = window * nodes + node, min(node, scales.shape[1] - 1)
        for feature in range(features):
            centre = centres[mode, min(window, centres.shape[1] - 1), min(node, centres.shape[2] - 1), feature]
            for sample in range(samples):
                value = (values[window, node, sample, feature] - centre) / scales[mode, own, feature]
                scaled[sample] = min(max(value, -LIMIT), LIMIT) if value == value else value
            for sample in range(samples):
                age, older = ages[window, node, sample, feature], (sample + 1) % samples
                slope = 3 * (scaled[sample] - scaled[older]) / (ages[window, node, older, feature] - age)
                if age == age:
                    tokens[mode, row, sample, feature] = scaled[sample]
                    tokens[mode, row, sample, features + feature] = scaled[sample] - scaled[0]
                    tokens[mode, row, sample, 2 * features + feature] = slope if abs(slope) < 1e30 else 0.0
                tokens[mode, row, sample, 3 * features + feature] = min(age, _OLDEST) / samples if age == age else -1
        for sample in range(samples):
            moment = moments[window, node, sample]
            for at, rate in enumerate(rates):
                angle = np.float32(moment * rate if moment == moment else 0.0)
                sine, cosine = 4 * features + at, 4 * features + len(rates) + at
                tokens[mode, row, sample, sine] = tokens[0, row, sample, sine] if mode else math.sin(angle)
                tokens[mode, row, sample, cosine] = tokens[0, row, sample, cosine] if mode else math.cos(angle)
    return tokens


@kernel
def _reading(position: In2, steps: int) -> Floats:
    reading = np.zeros((position.shape[0], position.shape[1], steps + 1), np.float32)
    for row, lead in np.ndindex(position.shape):
        at = min(position[row, lead], steps) if position[row, lead] > 0 else 0.0
        knot = min(int(at), steps - 1)
        reading[row, lead, knot], reading[row, lead, knot + 1] = 1 - (at - knot), at - knot
    return reading


@kernel
def _unscaled(forecast: Singles4, values: In4, trained: In3, centres: In4, scales: In3) -> Floats:
    windows, nodes, _, features = values.shape
    unscaled = np.empty((len(forecast), windows, forecast.shape[2], nodes, features))
    for mode, window, node, feature in np.ndindex(len(forecast), windows, nodes, features):
        own, last = min(node, scales.shape[1] - 1), values[window, node, 0, feature]
        centre = centres[mode, min(window, centres.shape[1] - 1), min(node, centres.shape[2] - 1), feature]
        scale = scales[mode, own, feature]
        # A channel that never left its centre, in training or here, has no scale for the network's small errors.
        resting = trained[mode, own, feature] == centre
        for value in values[window, node, :, feature]:
            resting = resting and not abs(value - centre) > 1e-9 * scale
        for lead in range(forecast.shape[2]):
            scaled = forecast[mode, window * nodes + node, lead, feature]
            moved = centre + scale * min(max(scaled, -LIMIT), LIMIT) if scaled == scaled else centre
            unscaled[mode, window, lead, node, feature] = last if resting or last != last else moved
    return unscaled
