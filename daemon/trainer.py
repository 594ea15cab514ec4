"""Runs jobs one at a time in another process, so that the loop never waits for one and never dies of one."""

import logging
import multiprocessing
import os
import pickle
import signal
from collections import deque
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import NamedTuple

from msgode.daemon.compute import one_thread
from msgode.daemon.jobs import DIED, Job, Outcome, work
from msgode.model.forgetting import Performance, measure
from msgode.model.pool import Pool
from msgode.model.shortlist import Shortlist
from msgode.model.training import Recipe

log = logging.getLogger(__name__)

SILENCE_SECONDS = 600.0
IDLE_SECONDS = 300.0
# After each death in a row, the wait for the next start doubles, up to this.
MOST_BACKOFF_SECONDS = 300.0

_Reply = tuple[Outcome, Performance | None]


class Report(NamedTuple):
    job: Job
    pool: Pool
    """What it was judged against."""
    outcome: Outcome
    performance: Performance | None
    """It comes with an outcome that changes the pool, and with an errand's."""


class Trainer:
    """The process starts with the first job, and ends after a while without one to give its memory back."""

    def __init__(self, recipe: Recipe, device: str) -> None:
        self.jobs: deque[Job] = deque()
        """The first is the one in hand."""
        self.failures = 0
        self.progress = 0.0
        """The share of its steps that the job in hand has taken."""
        self.recipe, self._device = recipe, device
        self._worker: tuple[BaseProcess, Connection] | None = None
        self._replies: SimpleQueue[_Reply | None] = SimpleQueue()
        self._busy = self._retrying = False
        self._heard = monotonic()
        self._pool, self._backoff = Pool(), 0.0

    def poll(self, pool: Pool, shortlist: Shortlist | None) -> Report | None:
        """A finished job, if there is one. A job is judged against the pool as it is when its turn comes."""
        if not self._busy:
            if self.jobs and monotonic() - self._heard >= self._backoff:
                self._start(pool, shortlist)
            elif monotonic() - self._heard > IDLE_SECONDS:
                self.close()
            return None
        if self._replies.empty():
            if self._worker and monotonic() - self._heard > SILENCE_SECONDS:
                self._worker[0].kill()
            return None
        self._busy, report = False, self._replies.get()
        self._heard, self._backoff = monotonic(), 0 if report else min(2 * self._backoff or 1, MOST_BACKOFF_SECONDS)
        if not report:
            self.close()
            self.failures += 1
            log.error("the trainer process died; %s", "giving the job up" if self._retrying else "trying on the CPU")
            if not self._retrying:
                self._retrying = True
                return None
        self._retrying = False
        outcome, performance = report or (Outcome(DIED), None)
        return Report(self.jobs.popleft(), self._pool, outcome, performance)

    def close(self) -> None:
        if self._worker:
            self._worker[0].kill()
            self._worker[0].join(5)
        self._worker = None

    def _start(self, pool: Pool, shortlist: Shortlist | None) -> None:
        if not self._worker or not self._worker[0].is_alive():
            # Neither CUDA nor Kafka clients survive a fork.
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), name="msgode-trainer", daemon=True)
            process.start()
            theirs.close()
            self._worker = process, ours
        request = self.jobs[0], list(pool), shortlist, self.recipe, "cpu" if self._retrying else self._device
        self._busy, self._heard, self._pool = True, monotonic(), pool
        Thread(target=self._converse, args=(self._worker[1], request), daemon=True).start()

    def _converse(self, pipe: Connection, request: object) -> None:
        report = None
        with suppress(EOFError, OSError):
            _send(pipe, request)
            while isinstance(message := pipe.recv(), float):
                self._heard, self.progress = monotonic(), message
            report = message
        self.progress = 0.0
        self._replies.put(report)


def _send(pipe: Connection, message: object) -> None:
    """The pipe's own pickler would move tensors through shared memory, which dies with its sender."""
    pipe.send_bytes(pickle.dumps(message))


def _follow_parent() -> None:
    """An orphan would go on holding its memory and its GPU."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _serve(pipe: Connection) -> None:
    """The trainer process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)
    # When memory runs out, the kernel is to kill this process and not the daemon.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    Thread(target=_follow_parent, daemon=True).start()

    def beat(step: int, steps: int) -> None:
        if step % 10 == 0:
            pipe.send(step / steps)

    with one_thread(), suppress(EOFError, ConnectionError):
        while True:
            job, modes, shortlist, recipe, device = pipe.recv()
            pool = Pool(modes)
            outcome = work(job, pool, shortlist, recipe, device, beat)
            changed = outcome.applied(pool)
            _send(pipe, (outcome, None if changed is pool and job.runs else measure(changed)))
