"""A window as a fixed number of values, whatever its shape. It needs no mask, so a stored one never goes stale."""

import numpy as np

from msgode.model import signature
from msgode.model.missing import observed_mean
from msgode.model.window import Floats, Window

FEATURE_GROUPS, CHANNEL_GROUPS = 6, 8


def summarise(window: Window) -> Floats:
    """Each channel's signature and size, pooled in three ways, and the density of the graph. NaN where unknown."""
    values = window.values[-signature.FRAMES :]
    size = np.log(observed_mean(np.abs(values), 0) + 1e-30)
    figures = np.concatenate([signature.signature(values), size[None]])
    views = [
        _folded(observed_mean(figures, 1), FEATURE_GROUPS),
        _folded(np.fmax.reduce(figures, 1), FEATURE_GROUPS),
        _folded(figures.reshape(len(figures), -1), CHANNEL_GROUPS),
    ]
    edges = window.edges[-1]
    degree = len(window.nodes) - 1 if edges is None else len(edges) / len(window.nodes)
    return np.append(np.concatenate(views, 1), np.log1p(degree)).astype(np.float16)


def _folded(figures: Floats, groups: int) -> Floats:
    """[K, any] to [K, groups], by averaging every `groups`th column."""
    padded = np.concatenate([figures, np.full((len(figures), -figures.shape[1] % groups), np.nan)], 1)
    return observed_mean(padded.reshape(len(figures), -1, groups), 1)
