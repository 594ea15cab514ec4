"""Between the streams' records and the model's arrays."""

import numpy as np

from msgode.model.mode import Mode
from msgode.model.window import Floats, Window
from msgode.streams.framing import Tick
from msgode.streams.records import Forecast, NodeForecast, stable_id


def window_of(tick: Tick) -> Window:
    frames = tick.frames
    return Window(frames.values, frames.times, frames.edges, frames.nodes, frames.step)


def forecast_of(stream: str, tick: Tick, mode: Mode | None, mean: Floats, margin: Floats) -> Forecast | None:
    """The record for `mean` and `margin` [H, N, F], in which every number is finite.

    A node with no value in the context is left out, and None is returned if that is all of them. A record has no way
    to leave out one feature, so a missing one of a node that is otherwise there reads 0, with no width.
    """
    bands = np.stack([mean, mean - margin, mean + margin], dtype=float).transpose(2, 0, 1, 3)
    usable = np.isfinite(bands).all((1, 2))
    if not usable.all():
        bands = np.where(usable[:, None, None], bands, 0.0)
    frames = tick.frames
    nodes = {
        name: NodeForecast(*band[:, :, :width])
        for name, width, band, there in zip(frames.nodes, frames.widths, bands, usable.any(1), strict=True)
        if there
    }
    if not nodes:
        return None
    times = (tick.t + frames.step * np.arange(1.0, len(mean) + 1)).astype(np.float64)
    id = stable_id(stream, tick.run, float(tick.t))
    return Forecast(id, stream, tick.run, tick.t, mode.id if mode else None, mode.name if mode else None, times, nodes)
