"""Kafka topics as a source. A partition is read only once its streams' states have been restored."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import msgspec

from msgode.streams import topics
from msgode.streams.changelog import Changelog
from msgode.streams.cluster import Cluster
from msgode.streams.decoding import metronome_of, unstamped
from msgode.streams.ledger import Ledger, Writing
from msgode.streams.mapping import Input
from msgode.streams.member import Claim, Member
from msgode.streams.records import Irregularity, Origin, Record, Rejection, UnreachableError, stable_id

log = logging.getLogger(__name__)

REGISTRY_RETRY_SECONDS = 2.0
# Batches shrink until one takes no longer than this, so that costly records never hold up the group.
TURN_SECONDS = 1.0

Position = dict[Claim, int]


@dataclass(slots=True)
class Handover:
    """What the engine must hear before it gets the records of the same poll."""

    lost: list[str] = field(default_factory=list)
    """Streams that another replica now serves."""
    found: dict[str, bytes] = field(default_factory=dict)
    """The states of those that this one has taken over."""
    irregular: list[tuple[str, Irregularity, int]] = field(default_factory=list)


class KafkaSource:
    finished = False

    def __init__(self, cluster: Cluster, mapping: Input) -> None:
        names = cluster.topics.inputs
        self._decoders = {name: unstamped(mapping.of(name)) for name in names}
        metronomes = {name: metronome for name in names if (metronome := metronome_of(mapping.of(name)))}
        self._ledger = Ledger(cluster.group_id, metronomes)
        lanes = max(1, *(topic.partitions for topic in topics.prepare(cluster, names).values()))
        purpose = "streams warm up again after a restart or a rebalance"
        state = topics.prepare_compacted(cluster, cluster.state_topic, lanes, purpose)
        self.changelog = Changelog(cluster, state, self._ledger) if state else None
        try:
            self.member = Member(cluster, cluster.group_id, names, _fingerprint(mapping))
        except BaseException:
            self._close_changelog()
            raise
        self._consumer = self.member.consumer
        self._held: set[Claim] = set()
        self._handover = Handover()
        self._stalled_until = 0.0
        """While a schema registry is away. It is 0 once it has answered again."""
        self._most, self._polled = 100, (0, 0.0)

    @property
    def ready(self) -> bool:
        return self.member.ready and not self._stalled_until and all(claim.open for claim in self._held)

    @property
    def behind(self) -> bool:
        return not self.ready or any(claim.behind for claim in self._held)

    def poll(self, timeout: float, *, paused: bool) -> list[Record]:
        self._resize()
        restoring = not all(claim.open for claim in self._held)
        paused = paused or monotonic() < self._stalled_until
        batches = self.member.poll(min(timeout, 0.02) if restoring else timeout, self._most, paused=paused)
        self._polled = sum(len(batch) for _, batch in batches if isinstance(batch, list)), monotonic()
        self._take_over()
        records: list[Record] = []
        stalled = False
        for claim, batch in batches:
            if isinstance(batch, Rejection):
                records.append(batch)
                continue
            decoded, stalled = self._decode(claim, batch, stalled=stalled)
            records += self._ledger.admit(claim, decoded, shared=self._shared(claim.partition.topic))
        if batches:
            self._stalled_until = monotonic() + REGISTRY_RETRY_SECONDS if stalled else 0.0
        return records

    def handover(self) -> Handover:
        handover, self._handover = self._handover, Handover()
        handover.irregular = [(stream, kind, count) for (stream, kind), count in self._ledger.irregular.items()]
        self._ledger.irregular.clear()
        return handover

    def position(self) -> Position:
        """Just past everything that `poll` has returned."""
        return {claim: claim.read for claim in self._held}

    def commit(self, position: Position) -> None:
        """Let nothing before `position` be delivered again."""
        for claim in self._held & position.keys():
            claim.safe = position[claim]

    def pack(self, stream: str, state: bytes | None) -> list[Writing]:
        """`state` must hold all that `poll` has given of the stream. None means that it is forgotten."""
        if not self.changelog:
            return [] if state is not None else self._ledger.write(stream, None, (), 0)
        return self._ledger.write(stream, state, self._held, self.changelog.record_bytes)

    def store(self, writings: Iterable[Writing]) -> None:
        if self.changelog:
            self.changelog.write(writings, self._held)

    def close(self) -> None:
        self.member.close()
        self._close_changelog()

    def _close_changelog(self) -> None:
        if self.changelog:
            self.changelog.close()

    def _resize(self) -> None:
        count, then = self._polled
        if count:
            fitting = int(count * TURN_SECONDS / (monotonic() - then + 1e-9))
            self._most = max(1, min(fitting, 2 * self._most, self._consumer.config["max_poll_records"]))

    def _take_over(self) -> None:
        if (held := set(self.member.claims.values())) != self._held:
            self._held = held
            self._handover.lost += self._ledger.release(held)
        if closed := [claim for claim in self.member.claims.values() if not claim.open]:
            inherited = [claim for claim in closed if claim.inherited]
            states = self.changelog.restore(inherited) if inherited and self.changelog else {}
            if states is not None:
                self._handover.found |= states
                for claim in closed:
                    claim.open = True

    def _shared(self, topic: str) -> bool:
        count = len(self._consumer._cluster.partitions_for_topic(topic) or ())
        return count > sum(claim.partition.topic == topic for claim in self._held)

    def _decode(self, claim: Claim, batch: list[Any], *, stalled: bool) -> tuple[list[Record], bool]:
        """Also returns whether a schema registry is away. The records that need it are then fetched again."""
        decode, records = self._decoders[claim.partition.topic], []
        for record in batch:
            try:
                records += [] if stalled else decode(origin_of(record))
            except UnreachableError as error:
                if not self._stalled_until:
                    log.warning("%s; the input waits for it", error)
                stalled = True
            if stalled:
                self._consumer.seek(claim.partition, record.offset)
                break
            claim.read = record.offset + 1
        return records, stalled


def origin_of(record: Any) -> Origin:
    timestamp = record.timestamp if record.timestamp and record.timestamp > 0 else None
    return Origin(record.topic, record.partition, record.offset, record.value or b"", record.key, timestamp)


def _fingerprint(mapping: Input) -> str:
    """Of the keys that were set. Under another mapping, saved windows would hold other streams and nodes."""

    def chosen(own: Any) -> list[object]:
        keys = [key for key in msgspec.structs.fields(own) if key.name not in ("registry", "topics")]
        return [(key.name, getattr(own, key.name)) for key in keys if getattr(own, key.name) != key.default]

    return stable_id(repr([chosen(mapping), *map(chosen, mapping.topics.values())]))[:8]
