"""Runs challengers one at a time in another process, so that the loop never waits for one and never dies of one."""

import logging
import multiprocessing
import os
import signal
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from threading import Thread
from time import monotonic

from msgode.daemon.compute import one_thread
from msgode.daemon.recruiter import Job
from msgode.model.challenge import Verdict, challenge
from msgode.model.forgetting import Performance, measure
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.training import Recipe

log = logging.getLogger(__name__)

SILENCE_SECONDS = 600.0
IDLE_SECONDS = 300.0


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    performance: Performance | None = None
    """Measured on the pool with the verdict's mode in it."""


class Trainer:
    """The process starts with the first job, and ends after a while without one to give its memory back."""

    def __init__(self, recipe: Recipe, device: str) -> None:
        self.jobs: deque[Job] = deque()
        """The first is the one in hand."""
        self.failures = 0
        self._recipe, self._device = recipe, device
        self._worker: tuple[BaseProcess, Connection] | None = None
        self._replies: SimpleQueue[Outcome | None] = SimpleQueue()
        self._busy = self._retrying = False
        self._heard = monotonic()

    def poll(self, pool: Pool) -> tuple[Job, Outcome] | None:
        """A finished job, if there is one. A job is judged against the pool as it is when its turn comes."""
        if not self._busy:
            if self.jobs:
                self._start(pool)
            elif monotonic() - self._heard > IDLE_SECONDS:
                self.close()
            return None
        if self._replies.empty():
            if self._worker and monotonic() - self._heard > SILENCE_SECONDS:
                self._worker[0].kill()
            return None
        self._busy, outcome = False, self._replies.get()
        if not outcome:
            self.close()
            self.failures += 1
            log.error("the trainer process died; %s", "giving the job up" if self._retrying else "trying on the CPU")
            if not self._retrying:
                self._retrying = True
                return None
        self._retrying = False
        return self.jobs.popleft(), outcome or Outcome(Verdict("the trainer process died twice"))

    def close(self) -> None:
        if self._worker:
            self._worker[0].kill()
            self._worker[0].join(5)
        self._worker = None

    def _start(self, pool: Pool) -> None:
        if not self._worker or not self._worker[0].is_alive():
            # Neither CUDA nor Kafka clients survive a fork.
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), name="msgode-trainer", daemon=True)
            process.start()
            theirs.close()
            self._worker = process, ours
        request = self.jobs[0], list(pool), self._recipe, "cpu" if self._retrying else self._device
        self._busy, self._heard = True, monotonic()
        Thread(target=self._converse, args=(self._worker[1], request), daemon=True).start()

    def _converse(self, pipe: Connection, request: object) -> None:
        outcome = None
        with suppress(EOFError, OSError):
            pipe.send(request)
            while outcome is None:
                outcome = pipe.recv()
                self._heard = monotonic()
        self._replies.put(outcome)


def _serve(pipe: Connection) -> None:
    """The trainer process. Its signs of life fail once the daemon is gone, so it is never left an orphan."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)

    def beat(step: int, _: int) -> None:
        if step % 10 == 0:
            pipe.send(None)

    with one_thread(), suppress(EOFError, ConnectionError):
        while True:
            job: Job
            modes: list[Mode]
            job, modes, recipe, device = pipe.recv()
            pool = Pool(modes)
            verdict = challenge(job.runs, pool, recipe, device, beat)
            pipe.send(Outcome(verdict, measure(pool.add(verdict.learned)) if verdict.learned else None))
