"""Kafka topics as a sink. A record counts as delivered only when the broker has said so."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any

from kafka import KafkaProducer, errors
from kafka.future import Future

from msgode.streams import wire
from msgode.streams.cluster import Cluster
from msgode.streams.records import InputError, Observation, Output, Rejection

log = logging.getLogger(__name__)

# Kafka's default limit is 1 MiB, overhead included.
RECORD_BYTES = 990_000
DRAIN_SECONDS = 10.0
_TOO_LARGE = errors.MessageSizeTooLargeError, errors.RecordListTooLargeError


@dataclass(slots=True)
class _Delivery:
    topic: str
    key: bytes | None
    value: bytes
    future: Any = None


class KafkaSink:
    def __init__(self, cluster: Cluster, topics: Mapping[type, str]) -> None:
        cluster.create_topics(topics.values())
        self._producer = cluster.connect(
            KafkaProducer, acks="all", linger_ms=5, batch_size=900_000, max_block_ms=2000, metrics_enabled=False
        )
        self._limit = min(RECORD_BYTES, self._producer.config["max_request_size"] - 2048)
        self._topics = topics
        self._open: deque[_Delivery] = deque()
        self._retry_at = 0.0
        self.sent = self.backlog = self.dropped = 0

    def send(self, outputs: Iterable[Output | Observation]) -> None:
        # All are encoded first, so that the client's thread finds full batches and makes few requests.
        deliveries = [
            _Delivery(self._topics[type(out)], None if isinstance(out, Rejection) else out.stream.encode(), value)
            for out in outputs
            for value in wire.encode_within(out, self._limit)
        ]
        for delivery in deliveries:
            self._open.append(delivery)
            self.sent += 1
            self.backlog += len(delivery.value)
            self._start(delivery)

    def acknowledged(self) -> int:
        """Also sends again whatever failed: `flush` would return as if it had not."""
        while self._open:
            future = self._open[0].future
            if future and future.failed() and isinstance(future.exception, errors.AuthorizationError):
                raise InputError(f"cannot write to Kafka topic {self._open[0].topic}: {future.exception}")
            if future and future.failed() and isinstance(future.exception, _TOO_LARGE):
                log.error("dropped a record that is too large for topic %s", self._open[0].topic)
                self.dropped += 1
            elif not (future and future.succeeded()):
                if (not future or future.failed()) and monotonic() >= self._retry_at:
                    self._retry()
                break
            self.backlog -= len(self._open.popleft().value)
        return self.sent - len(self._open)

    def close(self) -> None:
        deadline = monotonic() + DRAIN_SECONDS
        while self.acknowledged() < self.sent and monotonic() < deadline:
            sleep(0.01)
        with suppress(errors.KafkaError):
            self._producer.close(timeout=1)
        # A close that timed out would be tried again at exit, and print a traceback.
        self._producer._closed = True
        self._retry_at = math.inf

    def _retry(self) -> None:
        future = self._open[0].future
        log.warning("writing to %s failed and is tried again: %s", self._open[0].topic, future and future.exception)
        for delivery in self._open:
            if not delivery.future or delivery.future.failed():
                self._start(delivery)
        self._retry_at = monotonic() + 1

    def _start(self, delivery: _Delivery) -> None:
        delivery.future = None
        # Sending to a topic that the client knows nothing of blocks. After one such wait, the rest queue here.
        if monotonic() < self._retry_at:
            return
        try:
            delivery.future = self._producer.send(delivery.topic, delivery.value, delivery.key)
        except errors.KafkaTimeoutError:
            self._retry_at = monotonic() + 1
        except errors.KafkaError as error:
            delivery.future = Future().failure(error)
