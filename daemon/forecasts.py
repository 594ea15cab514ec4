"""Between the streams' records and the model's arrays."""

import math

import numpy as np
from msgspec.structs import replace

from msgode.model.kernel import In3, kernel
from msgode.model.mode import Mode
from msgode.model.window import Floats, Window
from msgode.streams.framing import Tick
from msgode.streams.records import Event, EventKind, Evidence, Forecast, NodeForecast, stable_id

# Decimal places kept after the first digit of a channel's narrowest margin. The rest would double a record's size.
PLACES = 5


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
    bands, whole = _bands(mean, margin, frames.values[-context:])
    if whole:
        nodes = {name: NodeForecast(bands[at, 0], bands[at, 1], bands[at, 2]) for at, name in enumerate(frames.nodes)}
    else:
        usable = np.asarray(np.isfinite(bands).all((1, 2)))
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
    times = tick.t + frames.step * np.arange(1, len(mean) + 1, dtype=np.float64)
    id = stable_id(stream, tick.run, float(tick.t))
    mode_id, mode_name = (mode.id, mode.name) if mode else (None, None)
    return Forecast(id, stream, tick.run, tick.t, mode_id, mode_name, times, nodes, frames.features)


@kernel
def _bands(mean: In3, margin: In3, past: In3) -> tuple[Floats, bool]:
    """[N, 3, H, F]: the mean and its bounds, rounded. Also whether all are finite, and every channel has a past."""
    horizon, nodes, features = mean.shape
    bands, whole = np.empty((nodes, 3, horizon, features)), True
    for node, feature in np.ndindex(nodes, features):
        own, narrowest, seen = min(node, margin.shape[1] - 1), np.inf, False
        for value in past[::-1, node, feature]:
            if value == value:
                seen = True
                break
        for width in margin[:, own, feature]:
            narrowest = min(narrowest, width)
        # Other powers of ten are not exact, so they would shorten nothing.
        power = 10.0 ** (PLACES - math.floor(math.log10(narrowest))) if 1e-17 <= narrowest < 10**PLACES else 0.0
        for band, side in enumerate((0.0, -1.0, 1.0)):
            for lead in range(horizon):
                value = mean[lead, node, feature] + side * margin[lead, own, feature]
                scaled = value * power
                bands[node, band, lead, feature] = np.rint(scaled) / power if 0 < abs(scaled) < 1e15 else value
                seen &= math.isfinite(value)
        whole &= seen
    return bands, whole
