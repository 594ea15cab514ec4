"""Modes that were learned here while another replica may have been learning the same regime.

Each is judged again, on the data that it came from, against every mode with an earlier id that its challenge did not
know of. So of two twins only the later is ever in question, and only on the replica that made it.
"""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field

from msgode.daemon.jobs import OWN, Job
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.window import Window

KEPT, KEPT_SECONDS = 8, 3600.0


@dataclass(slots=True)
class _Newcomer:
    runs: list[Window]
    known: Collection[str]
    until: float
    judged: set[Mode] = field(default_factory=set)


class Twins:
    def __init__(self) -> None:
        self._newcomers: OrderedDict[str, _Newcomer] = OrderedDict()

    def watch(self, mode: Mode, runs: list[Window], known: Collection[str], now: float) -> None:
        self._newcomers[mode.id] = _Newcomer(runs, known, now + KEPT_SECONDS)
        if len(self._newcomers) > KEPT:
            self._newcomers.popitem(last=False)

    def jobs(self, pool: Pool, now: float) -> list[Job]:
        """A rival is met again with each of its versions, since two mergers into it may have raced."""
        self._newcomers = OrderedDict((id, own) for id, own in self._newcomers.items() if now < own.until)
        jobs = []
        for id, own in self._newcomers.items():
            rivals = {mode for mode in pool if mode.id < id and mode.id not in own.known and mode.fits(own.runs[0])}
            if (mode := pool.get(id)) and not mode.name and rivals - own.judged:
                jobs.append(Job(OWN, own.runs, id, rivals=tuple(sorted(rival.id for rival in rivals))))
                own.judged = rivals
        return jobs
