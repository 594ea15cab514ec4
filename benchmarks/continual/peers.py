"""Forecasters that learn nothing across systems, and so cannot forget."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.continual.tasks import Task
from msgode.model.batch import ahead
from msgode.model.missing import interpolate, observed_mean
from msgode.model.window import Floats

LAGS, HOP, PENALTY = 12, 12, 100


def last_value(task: Task) -> Floats:
    return np.broadcast_to(ahead(task.test.windows, 1).last, task.future.shape)


def mean(task: Task) -> Floats:
    """Of the system's training runs."""
    return np.broadcast_to(observed_mean(task.training.values, (0, 1)), task.future.shape)


def ridge_var(task: Task) -> Floats:
    """Fitted to the system's own training runs. They are shorter than the horizon, so it forecasts in hops."""

    def filled(values: Floats) -> Floats:
        return np.stack([interpolate(run.reshape(len(run), -1)) for run in values])

    runs = filled(task.training.values)
    centre, scale = runs.mean((0, 1)), runs.std((0, 1)) + 1e-30
    examples = sliding_window_view((runs - centre) / scale, LAGS + HOP, axis=1).swapaxes(2, 3)
    inputs, outputs = np.split(examples.reshape(-1, (LAGS + HOP) * len(scale)), [LAGS * len(scale)], 1)
    inputs = np.pad(inputs, [(0, 0), (0, 1)], constant_values=1)
    weights = np.linalg.solve(inputs.T @ inputs + PENALTY * np.eye(inputs.shape[1]), inputs.T @ outputs)
    known = past = (filled(task.test.values) - centre) / scale
    while known.shape[1] < past.shape[1] + task.horizon:
        hop = known[:, -LAGS:].reshape(len(known), -1) @ weights[:-1] + weights[-1]
        known = np.concatenate([known, hop.reshape(len(known), HOP, -1)], 1)
    return (known[:, past.shape[1] :][:, : task.horizon] * scale + centre).reshape(task.future.shape)


def chronos_bolt(task: Task) -> Floats:
    """Zero-shot, one channel at a time, by its median. It needs the `benchmarks` extra and downloads its weights."""
    import torch
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny")
    past = np.moveaxis(task.test.values, 1, -1)
    series = torch.tensor(past.reshape(-1, past.shape[-1]), dtype=torch.float32)
    medians = [pipeline.predict_quantiles(part, task.horizon, [0.5])[0][..., 0] for part in series.split(256)]
    return np.moveaxis(torch.cat(medians).numpy().reshape(*past.shape[:-1], -1), -1, 1)


PEERS = {"last-value": last_value, "mean": mean, "ridge-var": ridge_var, "chronos-bolt-tiny": chronos_bolt}
