"""Between the streams' records and the model's arrays."""

import numpy as np
from msgspec.structs import replace

from msgode.model.mode import Mode
from msgode.model.window import Floats, Window
from msgode.streams.framing import Tick
from msgode.streams.records import Event, EventKind, Evidence, Forecast, NodeForecast, stable_id


def window_of(tick: Tick) -> Window:
    frames = tick.frames
    return Window(frames.values, frames.times, frames.edges, frames.nodes, frames.step)


def event_of(
    stream: str, tick: Tick, kind: EventKind, mode: str | None, previous: str | None, evidence: Evidence
) -> Event:
    id = stable_id(stream, tick.run, tick.t, kind.value, mode, evidence.start)
    return Event(id, stream, tick.run, tick.t, kind, mode, previous, evidence)


def forecast_of(
    stream: str, tick: Tick, context: int, mode: Mode | None, mean: Floats, margin: Floats
) -> Forecast | None:
    """The record for `mean` and `margin` [H, N, F], in which every number is finite.

    A node that never had a value is left out, and None is returned if that is all of them.
    """
    frames = tick.frames
    bands = np.stack([mean, mean - margin, mean + margin], dtype=float).transpose(2, 0, 1, 3)
    if np.isfinite(bands).all() and not np.isnan(frames.values[-1]).any():
        nodes = {name: NodeForecast(*band) for name, band in zip(frames.nodes, bands, strict=True)}
    else:
        usable = np.isfinite(bands).all((1, 2))
        unobserved = np.isnan(frames.values[-context:]).all(0) | ~usable
        bands = np.where(usable[:, None, None], bands, np.nan_to_num(frames.latest)[:, None, None])
        nodes = {
            name: replace(
                NodeForecast(*bands[at, :, :, :width]),
                unobserved=tuple(np.flatnonzero(unobserved[at, :width]).tolist()),
            )
            for at, (name, width) in enumerate(zip(frames.nodes, frames.widths, strict=True))
            if not np.isnan(frames.latest[at]).all()
        }
    if not nodes:
        return None
    times = (tick.t + frames.step * np.arange(1.0, len(mean) + 1)).astype(np.float64)
    id = stable_id(stream, tick.run, float(tick.t))
    return Forecast(id, stream, tick.run, tick.t, mode.id if mode else None, mode.name if mode else None, times, nodes)
