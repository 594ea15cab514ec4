"""Records on their way to Kafka. One counts as delivered only when the broker has said so."""

import logging
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any

from kafka import KafkaProducer, errors
from kafka.future import Future
from msgspec.structs import replace

from msgode.streams.clients import check_login, connect
from msgode.streams.cluster import Cluster
from msgode.streams.records import InputError, UnreachableError
from msgode.streams.topics import OVERHEAD, Topic

log = logging.getLogger(__name__)

QUIET_SECONDS = 10.0
_TOO_LARGE = errors.MessageSizeTooLargeError, errors.RecordListTooLargeError


@dataclass(slots=True)
class _Delivery:
    topic: str
    key: bytes | None
    value: bytes | None
    lane: int | None
    future: Any = None

    @property
    def size(self) -> int:
        """With what the client holds for each record."""
        return len(self.value or b"") + 512


def _producer(cluster: Cluster) -> Any:
    producer = connect(cluster, KafkaProducer, acks="all", linger_ms=5, batch_size=900_000, max_block_ms=1000)
    # Its thread waits this many milliseconds, or for news, while a broker is not ready. The library's answer is 0.
    producer._sender._client.connection_delay = lambda _: 20
    return producer


def _close(producer: Any) -> None:
    """Its own `close` would send more, and after a timeout leave its thread running and try again at exit."""
    producer._closed = True
    producer._unregister_cleanup()
    producer._sender.force_close()
    producer._sender.join(0.5)


class Outbox:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._producer = cluster, _producer(cluster)
        self._open: deque[_Delivery] = deque()
        self._retry_at = 0.0
        self._logged: dict[str, float] = {}
        self.sent = self.backlog = self.dropped = 0

    def limit(self, topic: Topic) -> int:
        """The most bytes in one record."""
        return min(topic.record_bytes, int(self._producer.config["max_request_size"]) - OVERHEAD)

    def post(self, topic: str, parts: Iterable[tuple[bytes | None, bytes | None]], lane: int | None = None) -> None:
        """Start delivery without waiting. A lane is a partition's number, modulo their count."""
        for key, value in parts:
            self._open.append(delivery := _Delivery(topic, key, value, lane))
            self.sent += 1
            self.backlog += delivery.size
            self._start(delivery)

    def acknowledged(self) -> int:
        """The largest n such that the first n are done with. It sends again what failed: `flush` would not."""
        check_login(self._producer._sender)
        while self._open:
            first = self._open[0]
            failure = first.future.exception if first.future and first.future.failed() else None
            if failure and (sequences := self._producer._transaction_manager) and sequences.has_fatal_error():
                self._replace()
                break
            if isinstance(failure, errors.AuthorizationError):
                raise InputError(f"cannot write to Kafka topic {first.topic}: {failure}")
            # A compacted topic refuses a record with no key. Other invalid ones, as for their time, may pass later.
            if isinstance(failure, _TOO_LARGE) or (first.key is None and "without key" in str(failure)):
                self._complain("dropped a record that topic %s can never take: %s", first.topic, failure)
                self.dropped += 1
            elif not (first.future and first.future.succeeded()):
                if (failure or not first.future) and monotonic() >= self._retry_at:
                    self._complain("writing to %s failed and is tried again: %s", first.topic, failure or "no leader")
                    self._retry()
                break
            self.backlog -= self._open.popleft().size
        return self.sent - len(self._open)

    def flush(self, seconds: float) -> bool:
        """Whether everything was acknowledged in that time."""
        deadline = monotonic() + seconds
        while self.acknowledged() < self.sent and monotonic() < deadline:
            sleep(0.005)
        return not self._open

    def close(self) -> None:
        _close(self._producer)
        self._retry_at = math.inf

    def _replace(self) -> None:
        """After one refusal, an idempotent producer fails every record with that same error. A plain one does not."""
        if monotonic() < self._retry_at:
            return
        plain = self._cluster.client | {"enable_idempotence": False, "max_in_flight_requests_per_connection": 1}
        try:
            old, self._producer = self._producer, _producer(replace(self._cluster, client=plain))
        except UnreachableError:
            self._retry_at = monotonic() + 5
            return
        _close(old)
        for delivery in self._open:
            if not (delivery.future and delivery.future.succeeded()):
                self._start(delivery)

    def _retry(self) -> None:
        for delivery in self._open:
            if not delivery.future or delivery.future.failed():
                self._start(delivery)
        self._retry_at = monotonic() + 1

    def _start(self, delivery: _Delivery) -> None:
        delivery.future = None
        # Sending to a topic that the client knows nothing of blocks. After one such wait, the rest queue here.
        if monotonic() < self._retry_at:
            return
        producer, topic, lane = self._producer, delivery.topic, delivery.lane
        try:
            partition = None if lane is None else lane % len(producer.partitions_for(topic))
            delivery.future = producer.send(topic, delivery.value, delivery.key, partition=partition)
        except errors.KafkaTimeoutError:
            self._retry_at = monotonic() + 1
        except errors.KafkaError as error:
            delivery.future = Future().failure(error)

    def _complain(self, message: str, *arguments: object) -> None:
        if monotonic() - self._logged.get(message, -math.inf) >= QUIET_SECONDS:
            self._logged[message] = monotonic()
            log.warning(message, *arguments)
