"""The loop of a daemon that only trains. Trainers share the jobs topic as a consumer group of their own."""

import logging
from collections import deque
from threading import Event as Flag
from time import monotonic, time
from typing import Any

import msgspec

from msgode.daemon import orders
from msgode.daemon.metrics import Metrics
from msgode.daemon.orders import RESEND_SECONDS, Answer, Order
from msgode.daemon.packing import unpack
from msgode.daemon.status import Status
from msgode.daemon.steward import Steward
from msgode.model.verdict import Verdict
from msgode.streams import parcels
from msgode.streams.cluster import Cluster
from msgode.streams.member import Claim, Member
from msgode.streams.outbox import Outbox
from msgode.streams.parcels import Joiner, Parcel
from msgode.streams.records import Rejection

log = logging.getLogger(__name__)


class Workshop:
    def __init__(self, cluster: Cluster, steward: Steward) -> None:
        jobs, self._answers = orders.prepare(cluster)
        self._steward, self._outbox = steward, Outbox(cluster)
        try:
            self._member = Member(cluster, f"{cluster.group_id}.trainers", [jobs.name])
        except BaseException:
            self._outbox.close()
            raise
        self._joiner = Joiner()
        self._waiting: deque[Parcel] = deque()
        self._in_hand: str | None = None
        self._unfinished: dict[str, tuple[Claim, int, float]] = {}
        """Where each order begins that has no answer yet, and when it was sent."""

    def run(self, status: Status, metrics: Metrics, stop: Flag) -> None:
        log.info("waiting for jobs")
        while not stop.is_set():
            busy = bool(self._in_hand or self._waiting) or not self._steward.loaded
            for claim, batch in self._member.poll(0.05, 4, paused=busy):
                self._take(claim, [] if isinstance(batch, Rejection) else batch)
            status.turn(ready=self._member.ready and self._steward.loaded)
            if (ended := self._steward.tend(monotonic())) and self._in_hand:
                self._answer(self._in_hand, ended[2].verdict or Verdict("the job had no data"))
                self._in_hand = None
            if self._waiting and not (self._in_hand or self._steward.busy):
                self._start(self._waiting.popleft())
            metrics.jobs.set(len(self._waiting) + bool(self._in_hand))
            metrics.partitions.set(len(self._member.claims))
            self._mark()
        self._outbox.flush(2)
        self._mark()

    def close(self) -> None:
        self._member.close()
        self._outbox.close()

    def _take(self, claim: Claim, batch: list[Any]) -> None:
        for record in batch:
            claim.read, sent = record.offset + 1, record.timestamp / 1000
            if time() - sent > RESEND_SECONDS:
                continue
            try:
                self._unfinished.setdefault(parcels.place(record.key)[0], (claim, record.offset, sent))
                if parcel := self._joiner.add(record.key, record.value):
                    self._waiting.append(parcel)
            except ValueError as error:
                log.error("skipped the job at %s[%d]@%d: %s", *claim.partition, record.offset, error)

    def _start(self, parcel: Parcel) -> None:
        try:
            order = unpack(parcel.data or b"", Order)
            job = order.job(0)
        except ValueError as error:
            self._answer(parcel.name, Verdict(f"the trainer cannot read the job: {error}"))
            return
        self._in_hand, self._steward.trainer.recipe = parcel.name, order.recipe
        self._steward.trainer.jobs.append(job)

    def _answer(self, name: str, verdict: Verdict) -> None:
        log.info("job %r: %s%s", name, verdict.reason, f" ({verdict.learned.id})" if verdict.learned else "")
        parts = parcels.split(name, msgspec.json.encode(Answer.of(verdict)), self._outbox.limit(self._answers))
        self._outbox.post(self._answers.name, parts, 0)
        self._unfinished.pop(name, None)

    def _mark(self) -> None:
        """Let the group commit up to the first order that has no acknowledged answer."""
        self._unfinished = {
            name: own
            for name, own in self._unfinished.items()
            if name == self._in_hand or time() - own[2] < RESEND_SECONDS
        }
        shared = not self._steward.sharing or self._steward.sharing.outbox.flush(0)
        for claim in self._member.claims.values():
            claim.open = True
            if shared and self._outbox.flush(0):
                claim.safe = min([claim.read, *(start for own, start, _ in self._unfinished.values() if own is claim)])
