"""Kafka topics as a source. Offsets move only when `commit` says so."""

import logging
from collections.abc import Hashable
from time import monotonic
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, errors
from kafka.structs import MemberState

from msgode.streams.cluster import Cluster
from msgode.streams.decoding import decoder
from msgode.streams.mapping import Input
from msgode.streams.records import InputError, Origin, Reason, Record, Rejection, UnreachableError
from msgode.streams.transport import BATCH, Position

log = logging.getLogger(__name__)

SILENCE_SECONDS = 10.0
REGISTRY_RETRY_SECONDS = 2.0


class KafkaSource:
    finished = False

    def __init__(self, cluster: Cluster, mapping: Input) -> None:
        self._decoders = {topic: decoder(mapping.of(topic)) for topic in cluster.topics.inputs}
        cluster.create_topics(cluster.topics.inputs)
        # No deserializer: after one raises, kafka-python's next poll never returns.
        self._consumer = cluster.connect(
            KafkaConsumer,
            group_id=cluster.group_id,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            max_poll_records=BATCH,
            fetch_max_wait_ms=100,
            # After a crash, the next daemon gets no partitions until this has passed.
            session_timeout_ms=15_000,
            metrics_enabled=False,
        )
        self._consumer.subscribe(cluster.topics.inputs)
        self._stalled_until = 0.0
        """While a schema registry is away. It is 0 once it has answered again."""
        self._read: dict[Hashable, int] = {}
        self._committed: dict[Hashable, int] = {}
        self._committing = self._failing = False

    @property
    def ready(self) -> bool:
        # Without a broker, polls just come back empty. Only the heartbeats show that it is gone.
        heartbeat = self._consumer._coordinator.heartbeat
        heard = monotonic() - max(heartbeat.last_receive, heartbeat.last_reset) < SILENCE_SECONDS
        return self._joined and bool(heard) and not self._stalled_until

    @property
    def _joined(self) -> bool:
        return bool(self._consumer.group_metadata().state == MemberState.STABLE)

    def poll(self, timeout: float, *, paused: bool) -> list[Record]:
        consumer = self._consumer
        if paused or monotonic() < self._stalled_until:
            consumer.pause(*consumer.assignment())
        else:
            consumer.resume(*consumer.paused())
        # A join that ends between two polls is thrown away, so no other work may come between them.
        deadline = monotonic() + 2
        while not (records := self._poll(timeout if self._joined else 0.5)):
            if self._joined or monotonic() > deadline:
                break
        return records

    def _poll(self, timeout: float) -> list[Record]:
        try:
            batches = self._consumer.poll(timeout_ms=timeout * 1000)
        except errors.CorruptRecordError as error:
            return self._skip(error)
        except errors.KafkaError as error:
            if not error.retriable:
                raise InputError(f"cannot read from Kafka: {error}") from error
            log.warning("reading from Kafka failed and will be tried again: %s", error)
            return []
        records: list[Record] = []
        stalled = False
        for partition, batch in batches.items():
            decode, seen = self._decoders[partition.topic], self._seen(partition)
            for record in (record for record in batch if record.offset not in seen):
                try:
                    records += [] if stalled else decode(origin_of(record))
                except UnreachableError as error:
                    if not self._stalled_until:
                        log.warning("%s; the input waits for it", error)
                    stalled = True
                if stalled:
                    self._consumer.seek(partition, record.offset)
                    break
                self._read[partition] = record.offset + 1
        if batches:
            self._stalled_until = monotonic() + REGISTRY_RETRY_SECONDS if stalled else 0.0
        return records

    def _seen(self, partition: Hashable) -> range:
        """After a rejoin, reading resumes at the last commit. These later offsets have been handled already."""
        return range(self._committed.get(partition, 0), self._read.get(partition, 0))

    def _skip(self, error: Exception) -> list[Record]:
        partition, rejection = step_over(self._consumer, error)
        if rejection.origin.offset in self._seen(partition):
            return []
        self._read[partition] = rejection.origin.offset + 1
        return [rejection]

    def position(self) -> Position:
        return dict(self._read)

    def commit(self, position: Position, *, wait: bool = False) -> None:
        # Commits that pile up during an outage fail after it, and each failure throws the consumer out of its group.
        if not self._joined or (self._committing and not wait):
            return
        assigned = self._consumer.assignment()
        moved = {
            partition: offset
            for partition, offset in position.items()
            if partition in assigned and self._committed.get(partition) != offset
        }
        if not moved:
            return
        offsets = {partition: OffsetAndMetadata(offset, "", -1) for partition, offset in moved.items()}

        def done(_: object, outcome: object) -> None:
            failed = isinstance(outcome, Exception)
            if not failed:
                self._committed.update(moved)
            elif not self._failing:
                log.warning("offsets were not committed, so some input may be read again: %s", outcome)
            self._committing, self._failing = False, failed

        self._committing = True
        try:
            if wait:
                self._consumer.commit(offsets, timeout_ms=4000)
            else:
                self._consumer.commit_async(offsets, callback=done)
        except errors.KafkaError as error:
            done(offsets, error)

    def close(self) -> None:
        try:
            self._consumer.close(autocommit=False, timeout_ms=3000)
        except errors.KafkaError as error:
            log.warning("could not leave the consumer group: %s", error)


def origin_of(record: Any) -> Origin:
    timestamp = record.timestamp if record.timestamp and record.timestamp > 0 else None
    return Origin(record.topic, record.partition, record.offset, record.value or b"", record.key, timestamp)


def step_over(consumer: Any, error: Exception) -> tuple[Hashable, Rejection]:
    """Pass one offset that the client cannot parse. Only its fetcher knows which partition that is in."""
    partition = consumer._fetcher._next_partition_records.topic_partition
    offset = consumer.position(partition, timeout_ms=5000)
    consumer.seek(partition, offset + 1)
    return partition, Rejection(Reason.UNREADABLE, str(error), Origin(partition.topic, partition.partition, offset))
