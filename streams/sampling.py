"""The newest records of the observation topics, read outside any group, so that nothing is committed or created."""

from dataclasses import dataclass
from time import monotonic

from kafka import TopicPartition, errors

from msgode.streams.clients import bystander, leave
from msgode.streams.cluster import Cluster
from msgode.streams.consumer import origin_of
from msgode.streams.member import step_over
from msgode.streams.records import InputError, Origin, Rejection

MAX_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class Sample:
    partitions: dict[str, int]
    """By topic. A topic that does not exist has none."""
    records: list[Origin | Rejection]


def sample(cluster: Cluster, most: int, seconds: float) -> Sample:
    """Each partition gives its share of `most`. Where nothing is stored, it listens for all the `seconds`."""
    consumer = bystander(cluster, isolation_level="read_committed", request_timeout_ms=15_000)
    try:
        existing = consumer.topics()
        counts = {
            topic: len(consumer.partitions_for_topic(topic)) for topic in cluster.topics.inputs if topic in existing
        }
        partitions = [TopicPartition(topic, number) for topic, count in counts.items() for number in range(count)]
        records: list[Origin | Rejection] = []
        if partitions:
            consumer.assign(partitions)
            starts, ends = consumer.beginning_offsets(partitions), consumer.end_offsets(partitions)
            filled = [partition for partition in partitions if ends[partition] > starts[partition]]
            for partition in partitions:
                consumer.seek(partition, max(starts[partition], ends[partition] - most // max(len(filled), 1) - 1))
            deadline, size = monotonic() + seconds, 0
            while monotonic() < deadline and len(records) < most and size < MAX_BYTES:
                try:
                    found = [origin_of(record) for batch in consumer.poll(200).values() for record in batch]
                    records, size = records + found, size + sum(len(origin.value) for origin in found)
                except errors.CorruptRecordError as error:
                    records.append(step_over(consumer, error)[1])
                if filled and all(consumer.position(partition) >= ends[partition] for partition in filled):
                    break
        return Sample(dict.fromkeys(cluster.topics.inputs, 0) | counts, records)
    except errors.KafkaError as error:
        raise InputError(f"cannot read from Kafka: {error}") from error
    finally:
        leave(consumer)
