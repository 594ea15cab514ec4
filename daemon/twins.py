"""Modes that were learned here while another replica may have been learning the same regime.

The modes topic puts all modes in one order. Each is judged again, on the data that it came from, against those before
it that its challenge did not know of. So of two twins only the later is in question, and only where it was made.
"""

from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from msgode.daemon.jobs import OWN, Job
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.window import Window

KEPT = 8


@dataclass(slots=True)
class _Newcomer:
    runs: list[Window]
    known: Collection[str]
    judged: set[tuple[str, tuple[str, ...]]] = field(default_factory=set)


class Twins:
    def __init__(self) -> None:
        self._newcomers: OrderedDict[str, _Newcomer] = OrderedDict()

    def watch(self, mode: Mode, runs: list[Window], known: Collection[str]) -> None:
        self._newcomers[mode.id] = _Newcomer(runs, known)
        if len(self._newcomers) > KEPT:
            self._newcomers.popitem(last=False)

    def jobs(self, pool: Pool, order: Mapping[str, int]) -> list[Job]:
        """A rival is met again whenever it has absorbed another, since that merger may have overwritten ours."""
        jobs = []
        for id, own in list(self._newcomers.items()):
            if id not in order:
                continue
            earlier = [mode for mode in pool if order.get(mode.id, order[id]) < order[id] and mode.id not in own.known]
            rivals = {(mode.id, mode.absorbed) for mode in earlier if mode.fits(own.runs[0])}
            if not rivals:
                del self._newcomers[id]
            elif (mode := pool.get(id)) and not mode.name and rivals - own.judged:
                jobs.append(Job(OWN, own.runs, id, rivals=tuple(sorted(rival[0] for rival in rivals))))
                own.judged = rivals
        return jobs
