"""The slow work that the engine hands out. The trainer process does it for the daemon, and a replay does it itself."""

from dataclasses import dataclass, field, replace

from msgode.model.challenge import challenge
from msgode.model.dataset import TooLittleDataError
from msgode.model.faults import despiked
from msgode.model.pool import Pool
from msgode.model.refinement import merger, refine
from msgode.model.shortlist import Shortlist
from msgode.model.training import Progress, Recipe
from msgode.model.verdict import Verdict
from msgode.model.window import Window


@dataclass(frozen=True, slots=True)
class Job:
    number: int
    runs: list[Window]
    mode: str | None = None
    """The mode to refine. Without one, the runs get a challenger."""
    earlier: list[Window] = field(default_factory=list)
    """What that mode was trained on before."""


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict | None
    """None for a job with no runs."""
    merger: Verdict | None = None
    shortlist: Shortlist | None = None

    def rebased(self, pool: Pool) -> "Outcome":
        """Without what a user's changes to the pool have overtaken while the job ran."""
        if self.verdict and not _follows(self.verdict, pool):
            return Outcome(Verdict("a user changed the mode meanwhile"), None, self.shortlist)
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
    """Whether what it learned is a new mode, or the next version of one in the pool."""
    if not verdict.learned:
        return True
    old = pool.get(verdict.learned.id)
    return verdict.learned.version == (old.version if old else 0) + 1


def work(
    job: Job, pool: Pool, shortlist: Shortlist | None, recipe: Recipe, device: str, progress: Progress | None = None
) -> Outcome:
    """Judge the job against the present pool, look for a twin of any mode that changed, and update the shortlist."""
    outcome = Outcome(_numbered(_judge(job, pool, recipe, device, progress), pool) if job.runs else None)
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


def _numbered(verdict: Verdict | None, pool: Pool) -> Verdict | None:
    """Any change to a known mode, if only to its calibration, is its next version."""
    if verdict and verdict.learned and (old := pool.get(verdict.learned.id)):
        return replace(verdict, learned=replace(verdict.learned, version=old.version + 1))
    return verdict
