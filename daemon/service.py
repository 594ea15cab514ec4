"""The daemon's loop: the engine, joined to a source, a sink, the trainer and the store.

No offset is committed before every output that was made up to it has been acknowledged.
"""

import gc
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from threading import Event as Flag
from time import monotonic
from typing import TypeVar

from msgode.daemon import web
from msgode.daemon.compute import one_thread, pick_device, recipe_of
from msgode.daemon.endpoints import open_sink, open_source
from msgode.daemon.engine import Engine, Result
from msgode.daemon.jobs import Job
from msgode.daemon.journal import Journal
from msgode.daemon.listing import describe_modes
from msgode.daemon.metrics import Metrics
from msgode.daemon.settings import Settings
from msgode.daemon.store import Store
from msgode.daemon.trainer import Report, Trainer
from msgode.model.forgetting import Performance, measure
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.shortlist import LARGE_POOL
from msgode.streams.records import Record, UnreachableError
from msgode.streams.transport import MAX_BACKLOG_BYTES, Position, Sink, Source

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 0.5
SAVE_RETRY_SECONDS = 30.0

_T = TypeVar("_T")


def run(settings: Settings, stop: Flag) -> None:
    """Run until `stop` is set, or the source ends and all its work is done."""
    with one_thread(), ExitStack() as stack:
        service = Service(settings)
        server = web.serve(settings.http, service.status, service.metrics.registry)
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        log.info("metrics at http://%s:%d/metrics", settings.http.host, server.server_port)
        service.load()
        # A full collection would pause the loop for a fifth of a second, to walk through the libraries.
        gc.freeze()

        def connect(opener: Callable[[Settings], _T]) -> _T | None:
            while not stop.is_set():
                service.status.turned = monotonic()
                try:
                    return opener(settings)
                except UnreachableError as error:
                    log.warning("%s; trying again", error)
                    stop.wait(1)
            return None

        if source := connect(open_source):
            stack.callback(source.close)
            if sink := connect(open_sink):
                log.info("source: %s, sink: %s", settings.source.type, settings.sink.type)
                service.run(source, sink, stop)
    log.info("stopped")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.status, self.metrics = web.Status(), Metrics()
        self._settings = settings
        self._store = Store(settings.state_dir)
        self._device = pick_device(settings.training.device) if settings.training.enabled else "cpu"
        self._trainer = Trainer(recipe_of(settings), self._device)
        self._journal = Journal()
        self._checkpoints: deque[tuple[int, Position]] = deque()
        """How many outputs had been sent when the source stood at each position."""
        self._unsaved: list[Mode] = []
        self._finished: tuple[Job, Report] | None = None
        self._save_at = self._checkpoint_at = 0.0

    def load(self) -> None:
        if self._settings.training.enabled:
            self._store.prepare()
        self._engine = Engine(self._settings, self._store.load())
        self.metrics.limit.set(self._settings.training.max_modes)
        self._show(measure(self._engine.pool))
        training = f"training on {self._device}" if self._settings.training.enabled else "training is off"
        log.info("%d modes loaded from %s; %s", len(self._engine.pool), self._store.folder, training)

    def run(self, source: Source, sink: Sink, stop: Flag) -> None:
        try:
            while not (stop.is_set() or source.finished):
                self._turn(source, sink)
            self._publish(sink, self._engine.finish(learn=not stop.is_set()))
            while not stop.is_set() and (self._trainer.jobs or self._finished or sink.acknowledged() < sink.sent):
                self._turn(source, sink)
            self._checkpoints.append((sink.sent, source.position()))
        finally:
            self.status.ready = False
            self._trainer.close()
            self._save()
            sink.close()
        self._commit(source, sink, wait=True)
        if lost := sink.sent - sink.acknowledged():
            log.warning("%d outputs were not acknowledged, so their input was not committed", lost)

    def _turn(self, source: Source, sink: Sink) -> None:
        paused = sink.backlog > MAX_BACKLOG_BYTES
        records = source.poll(0.05, paused=paused)
        now = self.status.turned = monotonic()
        self.status.ready = source.ready and not paused
        self._publish(sink, self._engine.step(records, now), records)

        self._finished = self._finished or self._trainer.poll(self._engine.pool, self._engine.shortlist)
        if self._finished or now >= self._checkpoint_at:
            # While a command changes the pool, the loop goes on and leaves the pool alone.
            with self._store.locked(wait=False) as held:
                if held:
                    self._tend_pool(sink, now)

        if now >= self._checkpoint_at:
            self._checkpoint_at = now + CHECKPOINT_SECONDS
            position = source.position()
            if not self._checkpoints or self._checkpoints[-1][1] != position:
                self._checkpoints.append((sink.sent, position))
            self._commit(source, sink)
            self.metrics.count_faults(sink.dropped, self._trainer.failures)
            self.metrics.count_errors()

    def _tend_pool(self, sink: Sink, now: float) -> None:
        """Take up users' changes first, so that the trainer's are made on top of them."""
        if self._store.changed():
            self._revise(sink)
        if self._finished:
            (job, (outcome, performance)), self._finished = self._finished, None
            result = self._engine.settle(job, outcome)
            self._unsaved += result.learned
            self._save()
            if performance:
                self._show(performance)
            self._publish(sink, result)
        if self._unsaved and now >= self._save_at:
            self._save()

    def _revise(self, sink: Sink) -> None:
        before, stored = self._engine.pool, self._store.load()
        self._unsaved = [mode for mode in self._unsaved if not self._store.is_deleted(mode.id)]
        pool = Pool([*stored, *self._unsaved])
        if set(pool) == set(before):
            return
        self._publish(sink, self._engine.revise(pool))
        log.info("the modes in %s were changed; there are now %d", self._store.folder, len(pool))
        masks, old_masks = ({(mode.id, mode.parameters.mask) for mode in own} for own in (pool, before))
        # Measuring takes time by the square of the pool, so the trainer does it for a large one.
        if masks != old_masks and len(pool) >= LARGE_POOL:
            self._trainer.jobs.append(self._engine.errand())
        self._show(measure(pool) if masks != old_masks and len(pool) < LARGE_POOL else self._performance)

    def _publish(self, sink: Sink, result: Result, records: Sequence[Record] = ()) -> None:
        sink.send(result.outputs)
        self._trainer.jobs += result.jobs
        self._journal.note(result.outputs, monotonic())
        self._journal.note_irregular(result.irregular, monotonic())
        self.metrics.count(records, result)
        self.metrics.streams.set(len(self._engine.streams))
        self.metrics.jobs.set(len(self._trainer.jobs))

    def _commit(self, source: Source, sink: Sink, *, wait: bool = False) -> None:
        acknowledged, safe = sink.acknowledged(), None
        while self._checkpoints and self._checkpoints[0][0] <= acknowledged:
            safe = self._checkpoints.popleft()[1]
        if safe:
            source.commit(safe, wait=wait)

    def _save(self) -> None:
        try:
            while self._unsaved:
                self._store.add(self._unsaved[0])
                self._unsaved.pop(0)
        except OSError as error:
            log.error("mode %s is in use but not saved, which will be tried again: %s", self._unsaved[0].id, error)
            self._save_at = monotonic() + SAVE_RETRY_SECONDS
        self.metrics.unsaved.set(len(self._unsaved))

    def _show(self, performance: Performance) -> None:
        performance = self._performance = performance.of(self._engine.pool)
        self.metrics.show(performance)
        self.status.modes = describe_modes(self._engine.pool, performance)
