"""What the status page shows, as JSON. It is put together on the asker's thread, from values that never change.

The loop's only part is `record`, which does nothing unless a stream is being watched.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from time import monotonic
from typing import Any

import msgspec

from msgode.daemon.census import Census
from msgode.daemon.engine import Result
from msgode.daemon.metrics import Metrics
from msgode.daemon.scorecard import COVERED, FORECASTERS, SCORED
from msgode.daemon.stream import Stream
from msgode.streams.framing import Tick
from msgode.streams.records import Forecast

LISTED_STREAMS, LISTED_CHANNELS = 50, 500
WATCHED_STREAMS, WATCH_SECONDS, WATCHED_TICKS = 8, 10.0, 24


@dataclass(slots=True)
class _Watch:
    until: float = math.inf
    ticks: deque[tuple[Tick, Forecast | None]] = field(default_factory=lambda: deque(maxlen=WATCHED_TICKS))


class Board:
    def __init__(self, metrics: Metrics) -> None:
        self.census = Census(metrics)
        self.streams: Mapping[str, Stream] = {}
        self.watched: dict[str, _Watch] = {}
        self._metrics = metrics

    def record(self, result: Result) -> None:
        if not self.watched:
            return
        watched = self.watched = {name: own for name, own in self.watched.items() if monotonic() < own.until}
        made = {(own.stream, own.run, own.t): own for own in result.outputs if isinstance(own, Forecast)}
        for name, tick, _ in result.ticks:
            if watch := watched.get(name):
                # A watch that began during this very step has its first tick from it.
                if watch.ticks and watch.ticks[0][0] is tick:
                    watch.ticks.clear()
                watch.ticks.append((tick, made.get((name, tick.run, tick.t))))

    def report(self, search: str, stream: str, channel: int) -> bytes:
        """The streams whose names hold `search`, and one channel of `stream`, or else of the first of those."""
        spells, now, own = self.census.spells, monotonic(), self._metrics
        found = sorted(name for name in spells if search.casefold() in name.casefold())
        totals = self.census.recent.sum(0).tolist()
        errors = {name: totals[row] / (totals[SCORED] or math.nan) for row, name in enumerate(FORECASTERS)}
        gauges = [next(iter(gauge.collect())) for gauge in (own.ready, own.lag, own.jobs, own.progress, own.forgetting)]
        return msgspec.json.encode(
            {gauge.name.removeprefix("msgode_"): gauge.samples[0].value for gauge in gauges}
            | {
                "errors": {name: errors[name] for name in ("forecast", "linear", "last_value")},
                "coverage": totals[COVERED] / (totals[SCORED] or math.nan),
                "total": len(spells),
                "found": len(found),
                "streams": [
                    {"name": name, "spells": [(now - since, mode) for since, mode in spells[name]]}
                    for name in found[:LISTED_STREAMS]
                ],
                "matrix": [(int(size), mode, error) for (size, mode), error in own.matrix.rows.items()],
                "plot": self._plot(stream if stream in spells else next(iter(found), ""), channel),
            }
        )

    def _plot(self, name: str, channel: int) -> dict[str, Any] | None:
        """Frames are numbered from the oldest shown."""
        if not (ticks := self._watch(name)):
            return None
        frames = ticks[-1][0].frames
        cells = ((node, at) for node, width in zip(frames.nodes, frames.widths, strict=True) for at in range(width))
        channels = list(islice(cells, LISTED_CHANNELS))
        node, feature = channels[channel := channel if 0 <= channel < len(channels) else 0]
        values: list[float] = []
        breaks: list[int] = []
        forecasts: list[dict[str, Any]] = []
        for tick, forecast in ticks:
            if (tick.frames.nodes, tick.frames.widths) != (frames.nodes, frames.widths):
                continue
            breaks += [len(values)] * bool(tick.restarted and values)
            values += tick.frames.values[-tick.new if values else 0 :, frames.nodes.index(node), feature].tolist()
            if forecast and (own := forecast.nodes.get(node)):
                bands = {band: getattr(own, band)[:, feature].tolist() for band in ("mean", "lower", "upper")}
                forecasts.append({"from": len(values), "mode": forecast.mode} | bands)
        named = frames.features or {}
        labels = [f"{own}.{named[own][at] if own in named else at}" for own, at in channels]
        shown = {"stream": name, "channels": labels, "channel": channel, "step": frames.step}
        return shown | {"values": values, "breaks": breaks, "forecasts": forecasts}

    def _watch(self, name: str) -> list[tuple[Tick, Forecast | None]]:
        if not (watch := self.watched.get(name)):
            if not ((stream := self.streams.get(name)) and stream.latest):
                return []
            (watch := _Watch()).ticks.append(stream.latest)
        watch.until = monotonic() + WATCH_SECONDS
        self.watched = dict([*self.watched.items(), (name, watch)][-WATCHED_STREAMS:])
        return list(watch.ticks)
