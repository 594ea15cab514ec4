"""Reads one of the daemon's own topics outside any group, so that every replica sees all of it. It blocks."""

import logging
from collections.abc import Collection, Generator
from contextlib import suppress
from threading import Event as Flag
from time import monotonic
from typing import Any

from kafka import TopicPartition, errors

from msgode.streams.clients import bound, bystander, leave, topic_id
from msgode.streams.cluster import Cluster
from msgode.streams.member import step_over
from msgode.streams.records import InputError, UnreachableError

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60.0


def follow(
    cluster: Cluster,
    topic: str,
    stop: Flag,
    lanes: Collection[int] | None = None,
    *,
    from_end: bool = False,
    patience: float = PATIENCE_SECONDS,
) -> Generator[Any, None, None]:
    """Its records, and a single None once those that were there at the start have all been given.

    A lane is a partition's number, modulo their count. It ends on `stop`, or if the topic is made anew. It raises
    UnreachableError after so long without getting nearer to that None.
    """
    consumer = bystander(cluster, fetch_max_bytes=16 << 20, max_partition_fetch_bytes=4 << 20)
    try:
        # Asking for a topic's partitions outright can block for ever.
        consumer.assign([first := TopicPartition(topic, 0)])
        bound(consumer, first, end=True)
        count, identity = len(consumer.partitions_for_topic(topic)), topic_id(consumer, topic)
        partitions = [TopicPartition(topic, number) for number in {lane % count for lane in lanes or range(count)}]
        consumer.assign(partitions)
        ends = {partition: bound(consumer, partition, end=True) for partition in partitions}
        for partition, end in ends.items():
            consumer.seek(partition, end if from_end else bound(consumer, partition, end=False))

        left, deadline = None, 0.0
        while not stop.is_set() and topic_id(consumer, topic) in (identity, ""):
            if ends:
                # Compaction and transactions leave offsets with no record, so only the position can tell.
                before, left = left, sum(max(end - (consumer.position(own, 0) or 0), 0) for own, end in ends.items())
                deadline = monotonic() + patience if left != before else deadline
                if monotonic() > deadline:
                    raise UnreachableError(f"topic {topic} has {left} more records, which Kafka does not deliver")
                if not left:
                    ends = {}
                    yield None
            yield from _poll(consumer, 100 if ends else 500)
    except errors.AuthorizationError as error:
        raise InputError(f"cannot read Kafka topic {topic}: {error}") from error
    except errors.KafkaError as error:
        raise UnreachableError(f"cannot read Kafka topic {topic}: {error}") from error
    finally:
        leave(consumer)


def _poll(consumer: Any, milliseconds: int) -> list[Any]:
    with suppress(errors.RetriableError):
        try:
            return [record for batch in consumer.poll(milliseconds).values() for record in batch]
        except errors.CorruptRecordError as error:
            origin = step_over(consumer, error)[1].origin
            log.error("skipped the unreadable record %s[%d]@%d", origin.topic, origin.partition, origin.offset)
    return []
