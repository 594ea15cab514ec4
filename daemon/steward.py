"""Keeps one process's pool in step with its trainer, its state folder, its users' commands and the other replicas."""

import logging
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgode.daemon.compute import pick_device, recipe_of
from msgode.daemon.jobs import OWN, Ending, Job, Outcome
from msgode.daemon.listing import describe_modes
from msgode.daemon.live_store import LiveStore
from msgode.daemon.metrics import Metrics
from msgode.daemon.settings import Settings
from msgode.daemon.status import Status
from msgode.daemon.trainer import Report, Trainer
from msgode.daemon.twins import Twins
from msgode.model.forgetting import Performance, measure
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.shortlist import LARGE_POOL, Shortlist

if TYPE_CHECKING:
    from msgode.daemon.sharing import Sharing

log = logging.getLogger(__name__)

LOOK_SECONDS, SAVE_RETRY_SECONDS, PUBLISH_SECONDS = 0.5, 10.0, 2.0
# Modes times the pool's size, measured in one turn of the loop.
_MEASURED = 64


class Steward:
    def __init__(self, settings: Settings, metrics: Metrics, status: Status) -> None:
        trains = settings.training.enabled and settings.role != "serve"
        device = pick_device(settings.training.device) if trains else "cpu"
        self.trainer = Trainer(recipe_of(settings), device)
        self.store = LiveStore(settings.state_dir)
        self.sharing: Sharing | None = None
        self.pool = self.store.load()
        self.shortlist: Shortlist | None = None
        self._metrics, self._status, self._twins = metrics, status, Twins()
        self._report: Report | None = None
        self._unmeasured: deque[Mode] = deque()
        self._look_at = self._save_at = 0.0
        self._stale = False
        self._performance = measure(self.pool)
        self._show()
        metrics.limit.set(settings.training.max_modes)
        metrics.device.rows = {(device,): 1} if trains else {}
        training = f"training on {device}" if trains else "no training here"
        log.info("%d modes loaded from %s; %s", len(self.pool), self.store.folder, training)

    @property
    def loaded(self) -> bool:
        """Whether the pool has all that the other replicas had learned when this one started."""
        return not self.sharing or (self.sharing.loaded and not self._stale)

    @property
    def busy(self) -> bool:
        return bool(self.trainer.jobs or self._report)

    def tend(self, now: float) -> tuple[Pool, Job, Outcome] | None:
        """Bring `pool` up to date. A job that has ended comes back, with the pool as it was before its outcome."""
        self._report = self._report or self.trainer.poll(self.pool, self.shortlist)
        self._stale |= bool(self.sharing and self.sharing.receive())
        self._measure()
        if not (self._report or self._stale or now >= self._look_at):
            return None
        self._look_at, ended = now + LOOK_SECONDS, None
        # While a command changes the pool, the loop goes on and leaves the pool alone.
        with self.store.locked(wait=False) as held:
            if held and (self._stale or self.store.changed()) and (not self.sharing or self.sharing.loaded):
                self._revise()
            if held and self._report:
                ended, self._report = self._conclude(self._report), None
        if self.store.unsaved and now >= self._save_at:
            self._save_at = now + SAVE_RETRY_SECONDS
            self.store.retry()
        if self.sharing:
            self.sharing.publish()
            # A mode is announced only once it would outlive this replica's disk.
            self.sharing.outbox.flush(PUBLISH_SECONDS if ended else 0)
        if self.sharing and not self._stale:
            self._queue(self._twins.jobs(self.pool, self.sharing.order))
        self._metrics.progress.set(self.trainer.progress)
        self._metrics.unsaved.set(len(self.store.unsaved))
        self._metrics.total(modes_refused=self.store.refused, trainer_failures=self.trainer.failures)
        return ended

    def close(self) -> None:
        self.trainer.close()
        self.store.retry()

    def _revise(self) -> None:
        """Take up others' changes first, so that the trainer's are made on top of them."""
        self._stale, pool = False, self.store.load()
        if set(pool) != set(self.pool):
            log.info("a command or another replica changed the modes; there are now %d", len(pool))
            self._adopt(pool)

    def _conclude(self, report: Report) -> tuple[Pool, Job, Outcome] | None:
        job, before, outcome = report.job, self.pool, report.outcome.rebased(self.pool)
        self.shortlist = outcome.shortlist or self.shortlist
        if outcome.verdict:
            self._metrics.endings.labels(Ending.of(outcome.verdict).value).inc()
        for verdict in outcome.verdict, outcome.merger:
            if verdict and verdict.learned:
                self.store.add(verdict.learned)
        if self.sharing and outcome.verdict and outcome.verdict.new and outcome.verdict.learned:
            self._twins.watch(outcome.verdict.learned, job.runs, {mode.id for mode in report.pool})
        if job.rivals and outcome.merger:
            log.info("mode %s proved to be one that another replica learned meanwhile", job.mode)
        elif job.rivals and report.outcome.merger:
            self._queue([job])
        current = outcome is report.outcome and set(before) == set(report.pool)
        self._adopt(self.store.load(), report.performance if current else None)
        return None if job.number == OWN else (before, job, outcome)

    def _adopt(self, pool: Pool, performance: Performance | None = None) -> None:
        masks, old_masks = ({(mode.id, mode.parameters.mask) for mode in own} for own in (pool, self.pool))
        self.pool = pool if set(pool) != set(self.pool) else self.pool
        if performance:
            self._unmeasured.clear()
        elif masks != old_masks and len(pool) >= LARGE_POOL:
            # Measuring takes time by the square of the pool, so the trainer does it for a large one.
            self._queue([Job(OWN, [])])
        elif masks != old_masks:
            self._unmeasured = deque(pool)
        self._performance = (performance or self._performance).of(pool)
        if not self._measure():
            self._show()

    def _queue(self, jobs: Iterable[Job]) -> None:
        """A job of our own need not wait twice."""
        waiting = {(job.mode, job.rivals) for job in list(self.trainer.jobs)[1:] if job.number == OWN}
        self.trainer.jobs += [job for job in jobs if (job.mode, job.rivals) not in waiting]

    def _measure(self) -> bool:
        if not self._unmeasured:
            return False
        count = min(len(self._unmeasured), max(_MEASURED // max(len(self.pool), 1), 1))
        modes = [self.pool.get(self._unmeasured.popleft().id) for _ in range(count)]
        self._performance = self._performance.measured(self.pool, [*filter(None, modes)])
        self._show()
        return True

    def _show(self) -> None:
        self._metrics.show(self._performance)
        self._status.modes = describe_modes(self.pool, self._performance)
