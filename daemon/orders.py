"""The messages between a replica that only serves and a trainer: a job, and what came of it."""

import math

from msgspec import Struct

from msgode.daemon.jobs import Job, Outcome
from msgode.model.pool import Pool
from msgode.model.training import Recipe
from msgode.model.verdict import Verdict
from msgode.model.window import Floats, Window
from msgode.streams import topics
from msgode.streams.cluster import Cluster
from msgode.streams.grid import Spells, edges_of, spells_of
from msgode.streams.records import InputError
from msgode.streams.topics import Topic

# A replica sends an unanswered order again after this long, so a trainer skips older ones.
RESEND_SECONDS = 1800.0
# At most so many trainers can work at once, unless the jobs topic is given more partitions.
TRAINERS = 8


def prepare(cluster: Cluster) -> tuple[Topic, Topic]:
    """The topics of the orders and of the answers."""
    found: dict[str, Topic] = {}
    brief = {"retention.ms": "21600000", "segment.ms": "3600000"}
    for name, partitions in (cluster.jobs_topic, TRAINERS), (cluster.verdicts_topic, 1):
        found |= topics.prepare(cluster, [name], num_partitions=partitions, configs=brief)
        if not found[name].partitions:
            raise InputError(f"training apart needs the topic {name}, which could not be created")
    return found[cluster.jobs_topic], found[cluster.verdicts_topic]


class _Run(Struct):
    values: Floats
    times: Floats
    edges: Spells
    nodes: tuple[str, ...]
    step: float


class Order(Struct):
    recipe: Recipe
    mode: str | None
    runs: list[_Run]
    earlier: list[_Run]

    @staticmethod
    def of(job: Job, recipe: Recipe) -> "Order":
        runs, earlier = (
            [_Run(run.values, run.times, spells_of(run.edges), run.nodes, run.step) for run in own]
            for own in (job.runs, job.earlier)
        )
        return Order(recipe, job.mode, runs, earlier)

    def job(self, number: int) -> Job:
        """Raises ValueError."""
        for run in *self.runs, *self.earlier:
            frames = sum(max(count, 0) for _, count in run.edges)
            if run.values.ndim != 3 or not run.values.shape[:2] == run.times.shape == (frames, len(run.nodes)):
                raise ValueError("its arrays do not fit each other")
        runs, earlier = (
            [Window(run.values, run.times, edges_of(run.edges), run.nodes, run.step) for run in own]
            for own in (self.runs, self.earlier)
        )
        return Job(number, runs, self.mode, earlier)


class Answer(Struct):
    """A verdict without its mode, which travels through the modes topic."""

    reason: str
    errors: dict[str, float]
    learned: tuple[str, int] | None
    """An id and a version."""
    known: str | None
    failed: bool
    new: bool

    @staticmethod
    def of(verdict: Verdict) -> "Answer":
        errors = {name: error for name, error in verdict.errors.items() if math.isfinite(error)}
        learned = (verdict.learned.id, verdict.learned.version) if verdict.learned else None
        return Answer(verdict.reason, errors, learned, verdict.known, verdict.failed, verdict.new)

    def arrived(self, pool: Pool) -> bool:
        """Whether the pool has what was learned, or something that has replaced it."""
        if not self.learned:
            return True
        heir = pool.heir(self.learned[0])
        return bool(heir and (heir.id != self.learned[0] or heir.version >= self.learned[1]))

    def outcome(self, pool: Pool) -> Outcome:
        if not self.arrived(pool):
            return Outcome(Verdict("the mode that the trainer learned has not arrived", self.errors))
        learned = pool.get(self.learned[0]) if self.learned else None
        heir = pool.heir(self.known or (self.learned[0] if self.learned and not learned else ""))
        return Outcome(Verdict(self.reason, self.errors, learned, heir.id if heir else None, self.failed, self.new))
