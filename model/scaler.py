"""Between the user's units and a mode's own, in which a channel's usual range is about 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from msgode.model.batch import Batch
from msgode.model.kernel import In2, kernel
from msgode.model.missing import observed_mean, observed_variance
from msgode.model.window import Floats, Window

_BLOCKS = 4
_LONG_RUN = 400
_WANDER_LAG = 30


@dataclass(frozen=True, slots=True, eq=False)
class Scaler:
    """[..., N, F] each, with N = 1 where nodes are interchangeable."""

    centre: Floats
    """NaN for a channel that wanders, such as a slowly rising temperature. It will leave any range that it was
    trained on, so it is measured from its own recent level."""
    scale: Floats

    def centres(self, batch: Batch) -> Floats:
        """[..., B, N, F]"""
        centre = self.centre[..., None, :, :]
        if np.isnan(centre).any():
            return np.where(np.isnan(centre), np.nan_to_num(observed_mean(batch.values, 2)), centre)
        return centre

    def reach(self, frame: Floats) -> float:
        """How many scales from its centre the furthest value of `frame` [N, F] lies."""
        return _reach(frame, self.centre, self.scale)


@kernel
def _reach(frame: In2, centre: In2, scale: In2) -> float:
    furthest = 0.0
    for node in range(len(frame)):
        own = min(node, len(scale) - 1)
        for feature in range(frame.shape[1]):
            distance = abs(frame[node, feature] - centre[own, feature]) / scale[own, feature]
            furthest = distance if distance > furthest else furthest
    return furthest


def fit_scaler(runs: Sequence[Window], *, per_node: bool) -> Scaler:
    def pooled(arrays: list[Floats]) -> Floats:
        return np.concatenate([a if per_node else a.reshape(-1, 1, a.shape[-1]) for a in arrays])

    values = pooled([run.values for run in runs])
    centre, variance = np.nan_to_num(observed_mean(values, 0)), np.nan_to_num(observed_variance(values))
    size = np.abs(centre)
    long = [run.values for run in runs if len(run) >= _LONG_RUN]
    if 2 * sum(map(len, long)) > sum(map(len, runs)):
        levels = [np.stack([observed_mean(block, 0) for block in np.array_split(run, _BLOCKS)]) for run in long]
        between = observed_mean(pooled([observed_variance(level)[None] for level in levels]), 0)
        changes = observed_mean(pooled([(run[_WANDER_LAG:] - run[:-_WANDER_LAG]) ** 2 for run in long]), 0)
        wanders = (between > 0.2 * variance) & (changes > 0)
        centre, variance = np.where(wanders, np.nan, centre), np.where(wanders, changes, variance)
    # A constant channel has no scale of its own, only rounding noise.
    scale = np.sqrt(variance)
    return Scaler(centre, np.where(scale > 1e-12 * size, scale, np.where(size == 0, 1, size * 1e-3)))
