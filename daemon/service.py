"""The loop of a daemon that serves streams: the engine, joined to a source, a sink and the pool's steward."""

import logging
from collections.abc import Sequence
from functools import partial
from threading import Event as Flag
from time import monotonic, time
from typing import TYPE_CHECKING

from msgode.daemon.board import Board
from msgode.daemon.engine import Engine, Result
from msgode.daemon.jobs import Job, Outcome
from msgode.daemon.journal import Journal
from msgode.daemon.metrics import Metrics
from msgode.daemon.settings import Settings
from msgode.daemon.status import Status
from msgode.daemon.steward import Steward
from msgode.model.pool import Pool
from msgode.streams.records import Record
from msgode.streams.transport import DRAIN_SECONDS, MAX_BACKLOG_BYTES, Sink, Source

if TYPE_CHECKING:
    from msgode.daemon.relay import Relay
    from msgode.daemon.remote import RemoteTrainer

log = logging.getLogger(__name__)

COUNT_SECONDS = 0.5


class Service:
    steward: Steward

    def __init__(self, settings: Settings) -> None:
        self.status, self.metrics = Status(), Metrics()
        self.board = Board(self.metrics)
        self.metrics.ready.set_function(lambda: self.status.ready)
        self._settings = settings
        self._journal = Journal()
        self._relay: Relay | None = None
        self._remote: RemoteTrainer | None = None
        self._count_at = 0.0

    def load(self) -> None:
        self.steward = Steward(self._settings, self.metrics, self.status)
        self._engine = Engine(self._settings, self.steward.pool)
        self.board.streams = self._engine.streams

    def run(self, source: Source, sink: Sink, stop: Flag, remote: "RemoteTrainer | None" = None) -> None:
        """With `remote`, jobs are trained by other processes."""
        self._remote, turn = remote, partial(self._turn, source, sink)
        if self._settings.source.type == "kafka":
            from msgode.daemon.relay import Relay

            self._relay = Relay(source, sink, self._engine, self.metrics)
        try:
            while not (stop.is_set() or source.finished):
                turn()
            if not (self._relay and self._relay.carries):
                self._publish(sink, self._engine.finish(learn=not stop.is_set()))
            while not stop.is_set() and (self.steward.busy or not sink.flush(0)):
                turn()
        finally:
            self.status.ready = False
            self.steward.trainer.close()
        if not (self._relay.checkpoints.complete(DRAIN_SECONDS) if self._relay else sink.flush(DRAIN_SECONDS)):
            lost = sink.sent - sink.acknowledged()
            log.warning("Kafka did not answer in time (%d outputs wait), so the newest input was not committed", lost)

    def _turn(self, source: Source, sink: Sink) -> None:
        overdue = bool(self._relay and self._relay.checkpoints.overdue)
        paused = overdue or sink.backlog > MAX_BACKLOG_BYTES or not self.steward.loaded
        records = source.poll(0.05, paused=paused)
        now, polled, lag = monotonic(), time(), self._settings.streams.max_lag
        self.status.turn(ready=source.ready and not paused)
        if self._relay:
            self._publish(sink, self._relay.take_over(now))
        stale, behind = 1000 * (polled - lag) if lag else 0, paused or source.behind
        self._publish(sink, result := self._engine.step(records, now, stale, behind=behind), records)
        self.metrics.time(result, polled, time())

        if ended := self.steward.tend(now):
            self._settle(sink, *ended)
        for job, outcome in self._remote.poll(self.steward.pool, now) if self._remote else ():
            self._settle(sink, self.steward.pool, job, outcome)
        self._follow(sink, self.steward.pool)
        if self._relay:
            self._relay.checkpoints.advance(monotonic() - now)

        if now >= self._count_at:
            self._count_at = now + COUNT_SECONDS
            sink.acknowledged()
            self.metrics.total(outputs_dropped=sink.dropped, streams_evicted=self._engine.residents.evicted)
            self.metrics.count_errors()
            self.metrics.backlog.set(sink.backlog)
            self.board.census.take(self._engine.streams, self._engine.pool, now)
            if self._relay:
                self._relay.count()

    def _settle(self, sink: Sink, before: Pool, job: Job, outcome: Outcome) -> None:
        self._follow(sink, before)
        self._publish(sink, self._engine.settle(job, outcome))

    def _follow(self, sink: Sink, pool: Pool) -> None:
        self._engine.shortlist = self.steward.shortlist
        if pool is not self._engine.pool:
            self._publish(sink, self._engine.revise(pool))

    def _publish(self, sink: Sink, result: Result, records: Sequence[Record] = ()) -> None:
        sink.send(result.outputs)
        self.board.record(result)
        if self._relay:
            self._relay.checkpoints.note(result.changed)
        for job in result.jobs:
            if self._remote and job.runs:
                self._remote.submit(job, monotonic())
            else:
                self.steward.trainer.jobs.append(job)
        self._journal.note(result.outputs, monotonic())
        self._journal.note_irregular(result.irregular, monotonic())
        self.metrics.count(records, result)
        self.metrics.streams.set(len(self._engine.streams))
        self.metrics.jobs.set(len(self.steward.trainer.jobs) + (self._remote.pending if self._remote else 0))
