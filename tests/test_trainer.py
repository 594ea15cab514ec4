"""The trainer process, when it goes wrong."""

import multiprocessing
import os
import signal
import struct

from benchmarks.processes import wait_for
from msgode.daemon import trainer as trainer_module
from msgode.daemon.jobs import DIED, Ending, Job
from msgode.daemon.trainer import Trainer
from msgode.model.pool import Pool
from tests.systems import RECIPE, oscillators, window


def test_one_that_stays_frozen_is_killed_tried_once_more_and_its_job_given_up(monkeypatch):
    monkeypatch.setattr(trainer_module, "SILENCE_SECONDS", 0.3)
    trainer = Trainer(RECIPE, "cpu")
    trainer.jobs.append(Job(0, [window(oscillators(1, 600))]))

    def report():
        found = trainer.poll(Pool(), None)
        for child in multiprocessing.active_children():
            os.kill(child.pid, signal.SIGSTOP)
        return found

    verdict = wait_for(report, 60, "the job's end", 0.02).outcome.verdict
    assert (verdict, Ending.of(verdict), trainer.failures, len(trainer.jobs)) == (DIED, "failed", 2, 0)
    assert multiprocessing.active_children() == []


def test_a_death_in_the_middle_of_a_reply_is_a_death():
    trainer, (ours, theirs) = Trainer(RECIPE, "cpu"), multiprocessing.Pipe()
    os.write(theirs.fileno(), struct.pack("!i", 1000) + b"half")
    ours.send_bytes = lambda _: theirs.close()
    trainer._converse(ours, "a job")
    assert trainer._replies.get_nowait() is None
