"""A picture of a replay's first stream: some of its channels, their forecasts, and its modes."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from msgode.daemon.engine import Result
from msgode.model.window import Floats
from msgode.streams.records import Event, EventKind, Forecast

CHANNELS = 3


class Plot:
    def __init__(self) -> None:
        self._stream: str | None = None
        self._channels: list[tuple[str, int]] = []
        self._frames = 0
        self._observed: list[Floats] = []
        self._forecasts: dict[tuple[str, int], list[Floats]] = defaultdict(list)
        self._modes: dict[str, list[int]] = defaultdict(list)
        self._drifts: list[int] = []

    def add(self, result: Result) -> None:
        made = {(f.stream, f.run, f.t): f for f in result.outputs if isinstance(f, Forecast)}
        for stream, tick, _ in result.ticks:
            frames = tick.frames
            if self._stream is None:
                every = [
                    (node, at) for node, width in zip(frames.nodes, frames.widths, strict=True) for at in range(width)
                ]
                self._stream, self._channels = stream, every[:: max(len(every) // CHANNELS, 1)][:CHANNELS]
            if stream != self._stream:
                continue
            observed = np.full((tick.new, len(self._channels)), np.nan)
            for column, (node, feature) in enumerate(self._channels):
                if node in frames.nodes and feature < frames.values.shape[2]:
                    observed[:, column] = frames.values[-tick.new :, frames.nodes.index(node), feature]
            self._observed.append(observed)
            self._frames += tick.new
            if forecast := made.get((stream, tick.run, tick.t)):
                self._modes[forecast.mode_name or forecast.mode or "no mode"].append(self._frames)
                for node, feature in self._channels:
                    if node in forecast.nodes and feature < forecast.nodes[node].mean.shape[1]:
                        mean = forecast.nodes[node].mean[:, feature]
                        self._forecasts[node, feature].append(np.c_[self._frames + np.arange(len(mean)), mean])
        drifts = [event for event in result.outputs if isinstance(event, Event) and event.event is EventKind.DRIFT]
        self._drifts += [self._frames for event in drifts if event.stream == self._stream]

    def save(self, path: Path) -> None:
        figure = Figure((14, 2 + 2 * len(self._channels)), layout="constrained")
        *rows, timeline = figure.subplots(len(self._channels) + 1, sharex=True, squeeze=False)[:, 0]
        for column, (axes, channel) in enumerate(zip(rows, self._channels, strict=True)):
            axes.plot(np.concatenate(self._observed)[:, column], color="0.55", linewidth=0.6, label="observed")
            axes.add_collection(LineCollection(self._forecasts[channel], linewidths=0.6, zorder=3, label="forecast"))
            axes.set_ylabel(f"{channel[0]}[{channel[1]}]", parse_math=False)
        if rows:
            rows[0].legend(loc="upper right")
        for row, frames in enumerate(self._modes.values()):
            timeline.plot(frames, [row] * len(frames), "|", markersize=10)
        for frame in self._drifts:
            timeline.axvline(frame, color="0.3", linewidth=0.6, linestyle=":")
        timeline.set_yticks(range(len(self._modes)), list(self._modes), parse_math=False)
        timeline.set_xlabel("frame (dotted: drift)")
        timeline.margins(y=0.2)
        figure.suptitle(self._stream or "", parse_math=False)
        figure.savefig(path, dpi=110)
