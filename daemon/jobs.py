"""The slow work that the engine hands out. The trainer process does it for the daemon, and a replay does it itself."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum

from msgode.model.challenge import challenge
from msgode.model.dataset import TooLittleDataError
from msgode.model.faults import despiked
from msgode.model.pool import Pool
from msgode.model.refinement import absorb, as_general, merger, refine
from msgode.model.shortlist import Shortlist
from msgode.model.soundness import sound
from msgode.model.training import Progress, Recipe
from msgode.model.verdict import Verdict
from msgode.model.window import Window

OWN = -1
"""The number of a job that no engine waits for."""
DIVERGED, DIED = Verdict("its training diverged"), Verdict("the trainer process died twice")


@dataclass(frozen=True, slots=True)
class Job:
    number: int
    runs: list[Window]
    mode: str | None = None
    """The mode to refine. Without one, the runs get a challenger."""
    earlier: list[Window] = field(default_factory=list)
    """What that mode was trained on before."""
    rivals: tuple[str, ...] = ()
    """With these, `mode` is not refined. It was learned from the runs without knowing them, and may be a twin."""


class Ending(StrEnum):
    CREATED = "created"
    REFINED = "refined"
    RECOGNISED = "recognised"
    """A known mode serves the data as it is."""
    DISCARDED = "discarded"
    FAILED = "failed"
    """Training diverged, or its process died twice."""

    @staticmethod
    def of(verdict: Verdict) -> "Ending":
        if verdict.known:
            return Ending.RECOGNISED
        if verdict.learned:
            return Ending.CREATED if verdict.new else Ending.REFINED
        finite = all(map(math.isfinite, verdict.errors.values()))
        return Ending.DISCARDED if finite and verdict not in (DIVERGED, DIED) else Ending.FAILED


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict | None
    """None for a job with no runs."""
    merger: Verdict | None = None
    shortlist: Shortlist | None = None

    def rebased(self, pool: Pool) -> "Outcome":
        """Without what others' changes to the pool have overtaken while the job ran."""
        if self.verdict and not _follows(self.verdict, pool):
            return Outcome(Verdict("a user or another replica changed the mode meanwhile"), None, self.shortlist)
        if self.merger and (keeper := self.merger.learned):
            changed = replace(self, merger=None).applied(pool)
            twin = changed.get(keeper.absorbed[-1])
            if not twin or twin.name or not _follows(self.merger, changed):
                return replace(self, merger=None)
        return self

    def applied(self, pool: Pool) -> Pool:
        for verdict in self.verdict, self.merger:
            if verdict and verdict.learned:
                pool = pool.add(verdict.learned)
        return pool


def _follows(verdict: Verdict, pool: Pool) -> bool:
    """Whether what it learned is a new mode, the next version of one in the pool, or in the pool already."""
    if not verdict.learned:
        return True
    old = pool.get(verdict.learned.id)
    return old is verdict.learned or verdict.learned.version == (old.version if old else 0) + 1


def work(
    job: Job, pool: Pool, shortlist: Shortlist | None, recipe: Recipe, device: str, progress: Progress | None = None
) -> Outcome:
    """Judge the job against the present pool, look for a twin of any mode that changed, and update the shortlist."""
    if job.rivals:
        outcome = Outcome(None, _numbered(_twin(job, pool, recipe), pool))
    else:
        outcome = Outcome(_numbered(_sound(_judge(job, pool, recipe, device, progress)), pool) if job.runs else None)
    if outcome.verdict and outcome.verdict.learned:
        changed = outcome.applied(pool)
        outcome = replace(outcome, merger=_numbered(merger(outcome.verdict.learned, changed), changed))
    return replace(outcome, shortlist=Shortlist.of(outcome.applied(pool), shortlist, recipe.seed, progress))


def _judge(job: Job, pool: Pool, recipe: Recipe, device: str, progress: Progress | None) -> Verdict:
    runs = [despiked(run) for run in job.runs]
    try:
        if not job.mode:
            return challenge(runs, pool, recipe, device, progress)
        if mode := pool.get(job.mode):
            return refine(mode, [despiked(run) for run in job.earlier], runs, recipe, device, progress)
        return Verdict("the mode is no longer in the pool")
    except TooLittleDataError as error:
        return Verdict(str(error))


def _twin(job: Job, pool: Pool, recipe: Recipe) -> Verdict | None:
    """The merger that leaves the pool as if the job had come after its rivals'."""
    rivals, mode = Pool(filter(None, map(pool.get, job.rivals))), pool.get(job.mode or "")
    if not mode or mode.name:
        return None
    verdict = challenge([despiked(run) for run in job.runs], rivals, recipe, trained=mode)
    if verdict.new or not (keeper := verdict.learned or rivals.get(verdict.known or "")):
        return merger(mode, rivals)
    return Verdict(verdict.reason, verdict.errors, absorb(keeper, mode)[0]) if as_general(keeper, mode) else None


def _sound(verdict: Verdict) -> Verdict:
    return verdict if not verdict.learned or sound(verdict.learned) else DIVERGED


def _numbered(verdict: Verdict | None, pool: Pool) -> Verdict | None:
    """Any change to a known mode, if only to its calibration, is its next version."""
    if verdict and verdict.learned and (old := pool.get(verdict.learned.id)):
        return replace(verdict, learned=replace(verdict.learned, version=old.version + 1))
    return verdict
