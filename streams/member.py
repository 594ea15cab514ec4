"""One member of a consumer group: which partitions are ours, how far each has been read, and what may be committed.

A commit's metadata is `msgode <lineage> <topic id> <setup> <claim>`. The lineage lasts while a partition is read on
from commit to commit, whoever owns it. State that was saved under another lineage does not belong to these offsets.
"""

import logging
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from kafka import AsyncConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition, errors
from kafka.structs import MemberState
from msgspec.structs import replace

from msgode.streams.clients import WAIT_MS, bound, check_login, connect, leave, topic_id
from msgode.streams.cluster import Cluster
from msgode.streams.records import InputError, Origin, Reason, Rejection
from msgode.streams.transport import BATCH

log = logging.getLogger(__name__)

SILENCE_SECONDS = 10.0
# Seconds, while joining or cut off. The client holds on to a little of each wait until the broker is back.
_SLOW_POLL = 0.5


def _token() -> str:
    return secrets.token_hex(6)


@dataclass(slots=True, eq=False)
class Claim:
    """One spell of owning a partition. It outlives a rebalance only if nobody else has committed meanwhile."""

    partition: TopicPartition
    topic_id: str
    read: int
    """Just past what has been handled."""
    stored: OffsetAndMetadata | None
    """The group's commit, as last seen or made."""
    inherited: str | None = None
    """The lineage of the owner before, if this one reads on from there."""
    safe: int | None = None
    """What may be committed."""
    open: bool = False
    """Until its owner sets this, nothing is read."""
    behind: bool = False
    """Whether there were more records after those last fetched."""
    token: str = field(default_factory=_token)

    @property
    def lineage(self) -> str:
        return self.inherited or self.token


class Member(AsyncConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, cluster: Cluster, group: str, topics: Sequence[str], setup: str = "-") -> None:
        """A lineage ends if `setup`, which is one word, changes."""
        self.claims: dict[TopicPartition, Claim] = {}
        self.before_revoke: Callable[[], object] = lambda: None
        """A last chance to raise the claims' `safe`. It runs on the client's thread, while `poll` waits."""
        self.rebalances = self.expired = 0
        # No deserializer: after one raises, kafka-python's next poll never returns.
        self.consumer = connect(
            # With any other policy, the client would jump over records that have expired, and say nothing.
            replace(cluster, client=cluster.client | {"auto_offset_reset": "none"}),
            KafkaConsumer,
            group_id=group,
            enable_auto_commit=False,
            isolation_level="read_committed",
            max_poll_records=BATCH,
            fetch_max_wait_ms=100,
            fetch_max_bytes=16 << 20,
            # After a crash, its partitions wait for this.
            session_timeout_ms=15_000,
            heartbeat_interval_ms=1000,
        )
        # While a heartbeat is unanswered, the client's poll would spin and fill the memory with callbacks.
        self.consumer._coordinator.time_to_next_poll = lambda: 1.0
        self._from_end = cluster.client.get("auto_offset_reset") == "latest"
        self._setup = setup
        self._unsettled = self._committing = self._leaving = False
        self._failed_at: float | None = None
        self._assigned_at = 0.0
        self.consumer.subscribe(list(topics), listener=self)

    @property
    def ready(self) -> bool:
        return self.leased and self._silence < SILENCE_SECONDS and not self._unsettled and self._failed_at is None

    @property
    def leased(self) -> bool:
        """Whether the group cannot yet have given our partitions to another, as it does while a process is frozen."""
        return self._joined and bool(1000 * self._silence < self.consumer.config["session_timeout_ms"])

    @property
    def lag(self) -> int:
        """Records behind the partitions' ends, as of their last fetch."""
        assigned = self.consumer.assignment()
        behind = [own for own in self.claims.values() if own.behind and own.partition in assigned]
        return sum(max((self.consumer.highwater(own.partition) or 0) - own.read, 0) for own in behind)

    @property
    def _silence(self) -> float:
        """Without a broker, polls just come back empty. Only the heartbeats show that it is gone."""
        return monotonic() - float(max(self.consumer._coordinator.heartbeat.last_receive, self._assigned_at))

    @property
    def _joined(self) -> bool:
        return bool(self.consumer.group_metadata().state == MemberState.STABLE)

    def poll(self, timeout: float, most: int, *, paused: bool) -> list[tuple[Claim, list[Any] | Rejection]]:
        """Records that have not been handled, or why some cannot be. The caller moves `read` past each record."""
        check_login(self.consumer)
        try:
            self._check_fence()
            self._settle()
            self.commit()
            wanted = [] if paused or self._unsettled or not self.leased else self.claims.values()
            flowing = {claim.partition for claim in wanted if claim.open} & self.consumer.assignment()
            self.consumer.pause(*self.consumer.assignment() - flowing)
            self.consumer.resume(*flowing)
            # A join that ends between two polls is thrown away, so no other work may come between them.
            deadline = monotonic() + 2
            while not (batches := self.consumer.poll(1000 * (timeout if self.leased else _SLOW_POLL), most)):
                if self._joined or monotonic() > deadline:
                    break
            claims = [self.claims[partition] for partition in batches]
            for own in claims:
                # The last offset may be a transaction's marker.
                own.behind = (self.consumer.highwater(own.partition) or 0) > batches[own.partition][-1].offset + 2
            return [(own, [record for record in batches[own.partition] if record.offset >= own.read]) for own in claims]
        except errors.CorruptRecordError as error:
            partition, rejection = step_over(self.consumer, error)
            if rejection.origin.offset < (claim := self.claims[partition]).read:
                return []
            claim.read = rejection.origin.offset + 1
            return [(claim, rejection)]
        except errors.OffsetOutOfRangeError as error:
            return self._start_over(dict.fromkeys(error.args[0]))
        except errors.LogTruncationError as error:
            return self._start_over({own: at and at.offset for own, at in error.divergent_offsets.items()})
        except errors.FencedInstanceIdError as error:
            raise InputError("another replica has taken this one's kafka.client.group_instance_id") from error
        except errors.KafkaError as error:
            if not error.retriable:
                raise InputError(f"cannot read from Kafka: {error}") from error
            log.warning("reading from Kafka failed and will be tried again: %s", error)
            return []

    def commit(self) -> Any:
        """Start to commit what is safe. Returns the client's future, if there was anything."""
        # Commits that pile up during an outage fail after it, and each failure throws the consumer out of its group.
        if self._committing or self._unsettled or not self.leased or monotonic() < (self._failed_at or 0) + 0.5:
            return None
        if not (moved := self._moved()):
            self._failed_at = None
            return None

        def done(_: object, outcome: object) -> None:
            if isinstance(outcome, errors.AuthorizationError):
                raise InputError(f"cannot commit offsets: {outcome}")
            if not isinstance(outcome, Exception):
                for claim, offset in moved.items():
                    claim.stored = offset
            elif self._failed_at is None:
                log.warning("offsets were not committed, so some input may be read again: %s", outcome)
            self._committing, self._failed_at = False, monotonic() if isinstance(outcome, Exception) else None

        self._committing = True
        return self.consumer.commit_async({claim.partition: offset for claim, offset in moved.items()}, done)

    def close(self) -> None:
        """Commit what is safe, and leave the group."""
        self._leaving = True
        if self.ready and (moved := self._moved()):
            try:
                self.consumer.commit({claim.partition: offset for claim, offset in moved.items()}, WAIT_MS)
            except (errors.KafkaError, InputError) as error:
                log.warning("offsets were not committed, so some input will be read again: %s", error)
        leave(self.consumer)

    async def on_partitions_revoked(self, revoked: object) -> None:
        """Hand over without repeats, if the broker is quick. Otherwise the next owner starts from an older commit."""
        if not self._leaving and self.ready:
            # Whatever went wrong here will be met again, and reported, by the loop.
            with suppress(InputError, errors.KafkaError):
                self.before_revoke()
                self._committing = False
                if future := self.commit():
                    await self.consumer._manager.wait_for(future, WAIT_MS)
        self._unsettled = True

    async def on_partitions_lost(self, lost: object) -> None:
        self._unsettled = True

    async def on_partitions_assigned(self, assigned: Sequence[TopicPartition]) -> None:
        """Nothing that waits for the broker may be done on this thread, so the partitions rest until `_settle`."""
        for partition in assigned:
            self.consumer.seek(partition, 0)
            self.consumer.pause(partition)
        self._unsettled, self._assigned_at = True, monotonic()

    def _moved(self) -> dict[Claim, OffsetAndMetadata]:
        safe = {own: OffsetAndMetadata(own.safe, self._note(own), -1) for own in self.claims.values() if own.safe}
        return {claim: offset for claim, offset in safe.items() if offset != claim.stored}

    def _note(self, claim: Claim) -> str:
        return f"msgode {claim.lineage} {claim.topic_id} {self._setup} {claim.token}"

    def _check_fence(self) -> None:
        """The client of a fenced member only stops its heartbeats."""
        silenced = not self.consumer._coordinator._heartbeat_enabled
        if self.consumer.config["group_instance_id"] and silenced and self._joined:
            raise errors.FencedInstanceIdError

    def _settle(self) -> None:
        """Bring the claims into line with the assignment, and with topics that were made anew."""
        renewed = any(topic_id(self.consumer, at.topic) not in (own.topic_id, "") for at, own in self.claims.items())
        if not ((self._unsettled or renewed) and self._joined):
            return
        claims = {partition: self._claim(partition) for partition in sorted(self.consumer.assignment())}
        for partition, claim in claims.items():
            self.consumer.seek(partition, claim.read)
        if claims.keys() != self.claims.keys():
            log.info("partitions: %s", " ".join(f"{own.topic}[{own.partition}]" for own in claims) or "none")
        self.claims, self._unsettled = claims, False
        self.rebalances += 1

    def _claim(self, partition: TopicPartition) -> Claim:
        stored = self.consumer.committed(partition, metadata=True, timeout_ms=WAIT_MS)
        old, identity = self.claims.get(partition), topic_id(self.consumer, partition.topic)
        if (
            old
            and old.topic_id == identity
            and (stored == old.stored or (stored and stored.metadata == self._note(old)))
        ):
            return old
        match stored.metadata.split(" ") if stored and stored.metadata else ():
            case ["msgode", _, then, *_] if then and identity and then != identity:
                pass
            case ["msgode", lineage, _, self._setup, _]:
                return Claim(partition, identity, stored.offset, stored, lineage)
            case _ if stored:
                return Claim(partition, identity, stored.offset, stored)
        if remade := bool(stored or (old and old.topic_id != identity)):
            log.warning("topic %s was made anew, so its streams start afresh", partition.topic)
        return Claim(partition, identity, bound(self.consumer, partition, end=self._from_end and not remade), stored)

    def _start_over(self, starts: dict[TopicPartition, int | None]) -> list[tuple[Claim, list[Any] | Rejection]]:
        """The records at our positions are gone. Each partition goes on from its start, or else its oldest record."""
        gaps: list[tuple[Claim, list[Any] | Rejection]] = []
        with suppress(errors.RetriableError):
            for partition, start in starts.items():
                old = self.claims[partition]
                start = bound(self.consumer, partition, end=False) if start is None else start
                claim = self.claims[partition] = Claim(partition, old.topic_id, start, old.stored)
                self.consumer.seek(partition, start)
                if start > old.read:
                    self.expired += start - old.read
                    detail = f"offsets {old.read} to {start - 1} were deleted before they were read"
                    origin = Origin(partition.topic, partition.partition, old.read)
                    gaps.append((claim, Rejection(Reason.EXPIRED, detail, origin)))
                else:
                    log.warning("%s[%d] has shrunk, so it is read again from offset %d", *partition, start)
        return gaps


def step_over(consumer: Any, error: Exception) -> tuple[TopicPartition, Rejection]:
    """Pass one offset that the client cannot parse. Only its fetcher knows which partition that is in."""
    partition = consumer._fetcher._next_partition_records.topic_partition
    offset = consumer.position(partition, timeout_ms=5000)
    consumer.seek(partition, offset + 1)
    return partition, Rejection(Reason.UNREADABLE, str(error), Origin(partition.topic, partition.partition, offset))
