"""What a sample shows of each stream, when it is framed as the daemon would frame it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from msgode.streams.framing import Cadence, Framer, Tick
from msgode.streams.grid import Frames
from msgode.streams.records import MAX_STREAMS, Irregularity, Observation, Reason, Record, Rejection

_KEPT_TIMES = 2_000


@dataclass(slots=True)
class Seen:
    """One stream."""

    framer: Framer
    observations: int = 0
    forecasts: int = 0
    partitions: set[tuple[str, int]] = field(default_factory=set)
    nodes: dict[str, int] = field(default_factory=dict)
    """With their widths."""
    linked: set[str] = field(default_factory=set)
    """The nodes that its edges name."""
    times: list[tuple[float, int | None]] = field(default_factory=list)
    """The first observations', each with Kafka's."""
    stretches: list[int] = field(default_factory=list)
    """The frames of each unbroken history."""
    empty: int = 0
    """Frames in which nothing reported."""
    frames: Frames | None = None
    """The newest."""

    @property
    def irregular(self) -> Counter[Irregularity]:
        return self.framer.noted

    def take(self, tick: Tick) -> None:
        if tick.restarted:
            self.stretches.append(0)
        self.stretches[-1] += tick.new
        self.empty += int(np.isnan(tick.frames.times[-tick.new :]).all(1).sum())
        self.forecasts, self.frames = self.forecasts + tick.due, tick.frames


class Survey:
    def __init__(self, records: Iterable[Record], cadence: Cadence) -> None:
        self.streams: dict[str, Seen] = {}
        self.rejected: dict[Reason, tuple[Rejection, int]] = {}
        """The first for each reason, and how many there were."""
        self.records, edges = 0, None
        for record in records:
            self.records += 1
            if isinstance(record, Rejection):
                self._reject(record)
            elif record.stream not in self.streams and len(self.streams) == MAX_STREAMS:
                self._reject(Rejection(Reason.TOO_MANY_STREAMS, f"there are over {MAX_STREAMS}", record.origin))
            else:
                seen = self.streams.get(record.stream) or self.streams.setdefault(record.stream, Seen(Framer(cadence)))
                if record.edges and (record.edges is not edges or not seen.linked):
                    edges = record.edges
                    seen.linked.update(name for edge in edges for name in edge[:2])
                self._add(seen, record)
        for seen in self.streams.values():
            seen.framer.stop_measuring()
            self._drain(seen)
            if tick := seen.framer.finish():
                seen.take(tick)
            self._drain(seen)

    @property
    def rejections(self) -> int:
        return sum(count for _, count in self.rejected.values())

    def _add(self, seen: Seen, observation: Observation) -> None:
        origin = observation.origin
        seen.observations += 1
        seen.partitions.add((origin.topic, origin.partition))
        if len(seen.times) < _KEPT_TIMES:
            seen.times.append((observation.t, origin.timestamp))
        if not observation.nodes.keys() <= seen.nodes.keys():
            seen.nodes |= {name: len(row) for name, row in observation.nodes.items()}
        seen.framer.queue.append(observation)
        self._drain(seen)

    def _drain(self, seen: Seen) -> None:
        for tick in iter(seen.framer.advance, None):
            seen.take(tick)
        for rejection in seen.framer.rejected:
            self._reject(rejection)
        seen.framer.rejected.clear()

    def _reject(self, rejection: Rejection) -> None:
        first, count = self.rejected.get(rejection.reason, (rejection, 0))
        self.rejected[rejection.reason] = first, count + 1
