"""Kafka topics as a source. Offsets move only when `commit` says so."""

import logging
from collections.abc import Hashable
from time import monotonic

from kafka import KafkaConsumer, OffsetAndMetadata, errors
from kafka.structs import MemberState

from msgode.streams import wire
from msgode.streams.cluster import Cluster
from msgode.streams.records import InputError, Origin, Reason, Record, Rejection
from msgode.streams.times import TimeFormat
from msgode.streams.transport import BATCH, Position

log = logging.getLogger(__name__)

SILENCE_SECONDS = 10.0


class KafkaSource:
    finished = False

    def __init__(self, cluster: Cluster, clock: TimeFormat) -> None:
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
        self._clock = clock
        self._read: dict[Hashable, int] = {}
        self._committed: dict[Hashable, int] = {}
        self._committing = self._failing = False

    @property
    def ready(self) -> bool:
        # Without a broker, polls just come back empty. Only the heartbeats show that it is gone.
        heartbeat = self._consumer._coordinator.heartbeat
        return self._joined and bool(monotonic() - max(heartbeat.last_receive, heartbeat.last_reset) < SILENCE_SECONDS)

    @property
    def _joined(self) -> bool:
        return bool(self._consumer.group_metadata().state == MemberState.STABLE)

    def poll(self, timeout: float, *, paused: bool) -> list[Record]:
        consumer = self._consumer
        if paused:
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
        records = []
        for partition, batch in batches.items():
            topic, number = partition
            seen = self._seen(partition)
            if fresh := [record for record in batch if record.offset not in seen]:
                records += [wire.decode(Origin(topic, number, r.offset, r.value or b""), self._clock) for r in fresh]
                self._read[partition] = fresh[-1].offset + 1
        return records

    def _seen(self, partition: Hashable) -> range:
        """After a rejoin, reading resumes at the last commit. These later offsets have been handled already."""
        return range(self._committed.get(partition, 0), self._read.get(partition, 0))

    def _skip(self, error: Exception) -> list[Record]:
        """Step over one offset that the client cannot parse. Only its fetcher knows which partition that is in."""
        partition = self._consumer._fetcher._next_partition_records.topic_partition
        offset = self._consumer.position(partition, timeout_ms=5000)
        self._consumer.seek(partition, offset + 1)
        if offset in self._seen(partition):
            return []
        self._read[partition] = offset + 1
        return [Rejection(Reason.UNREADABLE, str(error), Origin(partition.topic, partition.partition, offset))]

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
