"""Which input each stream's state holds, and the form in which both are saved.

A saved state may be ahead of the committed offsets. It therefore says how far into each partition it has read, and
those records pass it by when they come again. Its name is `<group>/<topic>/<partition>/<slot>/<stream>`, where the
partition is the one that last fed the stream.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from msgode.streams import parcels
from msgode.streams.member import Claim
from msgode.streams.metronome import Beat, Metronome
from msgode.streams.parcels import Joiner, Part
from msgode.streams.records import Irregularity, Record, Rejection

Keys = dict[tuple[int, str], int]
"""By lane and name, how many parts the topic may hold."""


class _Saved(Struct):
    lineage: str
    offsets: dict[str, int]
    """By lineage, just past the stream's last record."""
    beats: dict[str, Beat]
    """By topic."""
    state: bytes


@dataclass(slots=True)
class _Entry:
    home: Claim
    offsets: dict[str, int] = field(default_factory=dict)
    restored: Mapping[str, int] = field(default_factory=dict)
    keys: Keys = field(default_factory=dict)
    slot: int = 0


@dataclass(slots=True)
class Found:
    """What the topic holds of one stream from one partition."""

    keys: Keys = field(default_factory=dict)
    saved: _Saved | None = None
    slot: int = 0
    timestamp: int = 0


class Writing(NamedTuple):
    home: Claim
    lane: int
    parts: list[Part]


class Ledger:
    def __init__(self, group: str, metronomes: Mapping[str, Metronome]) -> None:
        self.irregular: Counter[tuple[str, Irregularity]] = Counter()
        self._group, self._metronomes = group, metronomes
        self._entries: dict[str, _Entry] = {}

    def admit(self, claim: Claim, records: Iterable[Record], *, shared: bool) -> list[Record]:
        """Those that no state holds yet, with their times. Other replicas read this topic too if it is `shared`."""
        admitted: list[Record] = []
        lineage, metronome = claim.lineage, self._metronomes.get(claim.partition.topic)
        for record in records:
            if not isinstance(record, Rejection):
                entry = self._entries.get(record.stream) or self._entries.setdefault(record.stream, _Entry(claim))
                if entry.restored and record.origin.offset < entry.restored.get(lineage, 0):
                    continue
                if entry.home is not claim:
                    if entry.home.partition.topic == claim.partition.topic:
                        self.irregular[record.stream, Irregularity.SPLIT] += 1
                    entry.home = claim
                if shared and record.origin.key is None:
                    self.irregular[record.stream, Irregularity.UNKEYED] += 1
                entry.offsets[lineage] = record.origin.offset + 1
            admitted.append(metronome.stamp(record) if metronome else record)
        return admitted

    def release(self, held: Collection[Claim]) -> list[str]:
        """Forget the streams whose partitions are no longer `held`, and name them."""
        lost = [stream for stream, entry in self._entries.items() if entry.home not in held]
        for stream in lost:
            self._forget(stream)
        return lost

    def write(self, stream: str, state: bytes | None, held: Iterable[Claim], limit: int) -> list[Writing]:
        """The records that save the stream's state. Without one, those that erase it."""
        if not (entry := self._entries.get(stream)):
            return []
        if state is None or len(state) > parcels.MAX_BYTES:
            if state is None:
                self._forget(stream)
            keys, entry.keys = entry.keys, {}
            return _erasures(entry.home, keys)
        if len(entry.offsets) > 1:
            entry.offsets = {own.lineage: entry.offsets[own.lineage] for own in held if own.lineage in entry.offsets}
        beats = {topic: own.beats[stream] for topic, own in self._metronomes.items() if stream in own.beats}
        data = msgspec.msgpack.encode(_Saved(entry.home.lineage, entry.offsets, beats, state))
        # A state of several parts takes two slots in turn, so that half a write spoils nothing.
        entry.slot = 1 - entry.slot if len(data) > limit / 2 else entry.slot
        lane, name = entry.home.partition.partition, f"{self._prefix(entry.home)}{entry.slot}/{stream}"
        parts = parcels.split(name, data, limit)
        entry.keys[lane, name] = max(entry.keys.get((lane, name), 0), len(parts))
        return [Writing(entry.home, lane, parts)]

    def gather(self, claims: Sequence[Claim], records: Iterable[Any]) -> dict[tuple[Claim, str], Found]:
        """Sift the topic's records. It changes nothing, so any thread may call it."""
        prefixes, joiner = {self._prefix(claim): claim for claim in claims}, Joiner()
        found: dict[tuple[Claim, str], Found] = {}
        for record in records:
            try:
                name, part = parcels.place(record.key)
                _, _, slot, stream = name.removeprefix(f"{self._group}/").split("/", 3)
                if not (claim := prefixes.get(name.removesuffix(f"{slot}/{stream}"))):
                    continue
                own, key = found.setdefault((claim, stream), Found()), (claim.partition.partition, name)
                if record.value is None:
                    del found[claim, stream]
                    continue
                own.keys[key] = min(max(own.keys.get(key, 0), part + 1), 1 << 16)
                if parcel := joiner.add(record.key, record.value):
                    saved = msgspec.msgpack.decode(parcel.data or b"", type=_Saved)
                    # An owner that was frozen may write once more after its successor has begun.
                    furthest = own.saved.offsets[claim.lineage] if own.saved else 0
                    if saved.lineage == claim.lineage and saved.offsets.get(claim.lineage, -1) >= furthest:
                        own.saved, own.slot, own.timestamp = saved, int(slot == "1"), record.timestamp
            except (ValueError, msgspec.DecodeError):
                continue
        return found

    def restore(self, found: Mapping[tuple[Claim, str], Found]) -> tuple[dict[str, bytes], list[Writing]]:
        """The newest state of each stream that is not running already, and the records that erase the useless."""
        states, erasures = {}, []
        for (claim, stream), own in sorted(found.items(), key=lambda item: -item[1].timestamp):
            if entry := self._entries.get(stream):
                entry.keys |= own.keys
            elif saved := own.saved:
                self._entries[stream] = _Entry(claim, dict(saved.offsets), saved.offsets, own.keys, own.slot)
                for topic in saved.beats.keys() & self._metronomes.keys():
                    self._metronomes[topic].beats[stream] = saved.beats[topic]
                states[stream] = saved.state
            else:
                erasures += _erasures(claim, own.keys)
        return states, erasures

    def _prefix(self, claim: Claim) -> str:
        return f"{self._group}/{claim.partition.topic}/{claim.partition.partition}/"

    def _forget(self, stream: str) -> None:
        del self._entries[stream]
        for metronome in self._metronomes.values():
            metronome.beats.pop(stream, None)


def _erasures(home: Claim, keys: Keys) -> list[Writing]:
    return [Writing(home, lane, parcels.erase(name, parts)) for (lane, name), parts in keys.items()]
