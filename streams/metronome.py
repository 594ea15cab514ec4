"""Times for records that have none, from `input.rate`."""

from collections import OrderedDict

from msgspec import Struct, field
from msgspec.structs import replace

from msgode.streams.records import MAX_CHANNELS, MAX_STREAMS, Observation, Record


class Beat(Struct):
    run: str | None
    start: float
    frame: int = -1
    heard: set[tuple[str, str | int]] = field(default_factory=set)


class Metronome:
    """Counts each stream's frames from its first record's Kafka timestamp, so a fresh start reuses no time."""

    def __init__(self, rate: float, *, narrow: bool) -> None:
        """If `narrow`, a frame lasts until one of its sensors reports again. Otherwise each record is a frame."""
        self._rate, self._narrow = rate, narrow
        self.beats: OrderedDict[str, Beat] = OrderedDict()

    def stamp(self, record: Record) -> Record:
        if not isinstance(record, Observation):
            return record
        beat = self.beats.pop(record.stream, None)
        if not beat or beat.run != record.run:
            beat = Beat(record.run, (record.origin.timestamp or 0) / 1000)
        self.beats[record.stream] = beat
        if len(self.beats) > MAX_STREAMS:
            self.beats.popitem(last=False)
        sensors = _sensors(record) if self._narrow else set()
        if not (beat.heard and beat.heard.isdisjoint(sensors)) or len(beat.heard) > MAX_CHANNELS:
            beat.frame, beat.heard = beat.frame + 1, set()
        beat.heard |= sensors
        return replace(record, t=beat.start + beat.frame / self._rate)


def _sensors(observation: Observation) -> set[tuple[str, str | int]]:
    named = observation.features or {}
    return {
        (node, named[node][at] if node in named else at)
        for node, row in observation.nodes.items()
        for at, value in enumerate(row)
        if value is not None
    }
