"""Records in, forecasts and events out. It has no socket, clock or thread, so the daemon and a replay share it.

Streams advance in rounds. Each round takes every stream to its next tick and forecasts them all in one batch, so a
stream never sees past its own tick. The pool changes only between calls, so a mode never serves a forecast that is
older than its training data.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgode.daemon.episode import UNSURE_FRAMES, Moment
from msgode.daemon.jobs import Job, Outcome
from msgode.daemon.recruiter import Recruiter
from msgode.daemon.residents import Residents
from msgode.daemon.selection import select
from msgode.daemon.settings import Settings
from msgode.daemon.stream import Room, Stream
from msgode.model.forecaster import Score
from msgode.model.mode import Mode
from msgode.model.pool import Pool
from msgode.model.shortlist import LARGE_POOL, Shortlist
from msgode.model.verdict import Verdict
from msgode.streams.framing import Tick
from msgode.streams.records import MAX_STREAMS, EventKind, Irregularity, Output, Reason, Record, Rejection

# Seconds for a frame's missing nodes, and the same while they may only be waiting in a backlog.
FRAME_WAIT, BACKLOG_WAIT = 0.5, 30.0
SWEEP_SECONDS = 1.0
# Over all streams: the frames kept for training, and the bytes for the modes' linear partners.
TRAINING_MEMORY = 200_000
PARTNER_MEMORY = 128 << 20


@dataclass(slots=True)
class Result:
    outputs: list[Output] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    """Each must be answered with `Engine.settle`, in this order."""
    ticks: list[tuple[str, Tick, Score | None]] = field(default_factory=list)
    learned: list[Mode] = field(default_factory=list)
    """New modes and versions, in the order in which to store them."""
    irregular: list[tuple[str, Irregularity, int]] = field(default_factory=list)
    """Streams, what was odd about them, and how often."""
    changed: set[str] = field(default_factory=set)
    """Streams whose saved state is out of date."""
    skipped: int = 0
    """Stale forecasts."""
    arrivals: list[int | None] = field(default_factory=list)
    """The Kafka timestamp of each forecast's last record."""
    margins: list[float] = field(default_factory=list)
    """By how much each trial's best choice led."""


class Engine:
    def __init__(self, settings: Settings, pool: Pool) -> None:
        self.pool = pool
        self.shortlist: Shortlist | None = None
        self._settings = settings
        self._recruiter = Recruiter(settings.training.min_frames)
        limit = min(settings.streams.limit, MAX_STREAMS)
        self.residents = Residents(settings.window, limit, settings.streams.idle, self._recruiter.shelve)
        self.streams = self.residents.active
        self._waiting: dict[str, Stream] = {}
        self._leads: dict[int, tuple[Stream, Moment]] = {}
        """By job, the stream that its events name, and when that stream's part in it began."""
        self._unexamined, self._examined_at, self._swept_at = 0, 0.0, 0.0
        self._wants_shortlist = len(pool) >= LARGE_POOL

    def step(self, records: Iterable[Record], now: float = 0.0, stale: float = 0.0, *, behind: bool = False) -> Result:
        """Work through `records`. `now`, in seconds on any clock, only ends waits.

        No forecast is made from a record whose Kafka timestamp is before `stale`. More are waiting if `behind`.
        """
        result = Result()
        active: dict[str, Stream] = {}
        for record in records:
            if isinstance(record, Rejection):
                result.outputs.append(record)
            elif stream := active.get(record.stream) or self.residents.heard(record.stream, now):
                active[record.stream] = stream
                stream.framer.queue.append(record)
            else:
                detail = f"at most {self.residents.limit} streams may be active at once"
                result.changed.add(record.stream)
                result.outputs.append(Rejection(Reason.TOO_MANY_STREAMS, detail, record.origin))

        moving = list(active.values())
        while moving:
            moving = self._round([(stream, stream.framer.advance()) for stream in moving], result, stale)
        result.changed.update(active)
        self._waiting = {name: stream for name, stream in (self._waiting | active).items() if stream.framer.waiting}
        wait = BACKLOG_WAIT if behind else FRAME_WAIT
        overdue = [stream for stream in self._waiting.values() if now - stream.heard >= wait]
        self._round([(stream, stream.framer.close()) for stream in overdue], result, stale)
        result.changed.update(stream.name for stream in overdue)
        if now - self._swept_at >= SWEEP_SECONDS:
            self._swept_at = now
            result.changed.update(self.residents.sweep(now))
        # Looking costs time per stream, so it waits for some frames per stream, or for a lull.
        lull = not active and now - self._examined_at > 1 + len(self.streams) / 100
        if self._unexamined >= 50 * len(self.streams) or (self._unexamined and lull):
            self._examined_at = now
            self._recruit(result)
        return result

    def take_over(self, lost: Iterable[str], found: Mapping[str, bytes], now: float) -> None:
        """Drop the streams that another replica now serves, and go on with others from their saved states."""
        for name in lost:
            self.residents.drop(name)
            self._waiting.pop(name, None)
        for name, state in found.items():
            if stream := self.residents.take_over(name, state, now):
                self._waiting[name] = stream

    def finish(self, *, learn: bool = True) -> Result:
        """No more records will come: close every open frame, and with `learn` look once more for a job."""
        result = Result()
        self._round([(stream, stream.framer.finish()) for stream in self.streams.values()], result)
        if learn:
            self._recruit(result)
        return result

    def settle(self, job: Job, outcome: Outcome) -> Result:
        """Act on what came of a job."""
        result, (lead, start) = Result(), self._leads.pop(job.number, (None, Moment(None, 0)))
        outcome = outcome.rebased(self.pool)
        members = self._recruiter.settle(job, outcome.verdict)
        self.shortlist = outcome.shortlist or self.shortlist
        if lead and outcome.verdict:
            waiting = [self.streams[episode.stream] for episode in members if episode.open and not job.mode]
            self._heed(outcome.verdict, lead, start, waiting, result)
        if lead and outcome.merger and (keeper := outcome.merger.learned):
            reason, errors = outcome.merger.reason, outcome.merger.errors
            lead.announce(EventKind.MERGED, keeper.id, reason, errors, start, keeper.absorbed[-1])
            self._admit(keeper, result)
        _collect([*self.streams.values(), *filter(None, [lead])], result)
        return result

    def revise(self, pool: Pool) -> Result:
        """Go on with a pool that a user or another replica has changed."""
        result, self.pool = Result(), pool
        for stream in self.streams.values():
            if stream.mode and (heir := pool.heir(stream.mode.id)) is not stream.mode:
                stream.inherit(heir)
        _collect(self.streams.values(), result)
        return result

    def _heed(self, verdict: Verdict, lead: Stream, start: Moment, waiting: Sequence[Stream], result: Result) -> None:
        """The streams that are `waiting`, still in the challenger's episodes, take the mode that the verdict names."""
        kind = EventKind.DISCARDED
        if verdict.learned and not verdict.known:
            kind = EventKind.CREATED if verdict.new else EventKind.REFINED
        if verdict.learned:
            self._admit(verdict.learned, result)
        mode = verdict.learned or self.pool.get(verdict.known or "")
        if not mode:
            lead.announce(kind, None, verdict.reason, verdict.errors, start)
            return
        streams = [stream for stream in waiting if mode.fits(stream.past)]
        if kind is EventKind.CREATED:
            for stream in streams:
                stream.own_up(verdict.reason, verdict.errors)
        lead.announce(kind, mode.id, verdict.reason, verdict.errors, start)
        for stream in streams:
            # Its own `created` event has told the lead stream already.
            if mode.id != stream.mode_id and not (kind is EventKind.CREATED and stream is lead):
                stream.announce(EventKind.SWITCHED, mode.id, verdict.reason, verdict.errors)
            stream.adopt(mode)

    def _admit(self, mode: Mode, result: Result) -> None:
        self.pool = self.pool.add(mode)
        result.learned.append(mode)
        for stream in self.streams.values():
            if stream.mode_id in (mode.id, *mode.absorbed):
                stream.renew(mode)

    def _round(self, ticks: Sequence[tuple[Stream, Tick | None]], result: Result, stale: float = 0) -> list[Stream]:
        """Handle at most one tick per stream. Returns the streams that had one."""
        ticked, room = [], self._room()
        for stream, tick in ticks:
            if tick:
                score = stream.absorb(tick, self.pool, room)
                result.ticks.append((stream.name, stream.tick, score))
                self._unexamined += tick.new
                ticked.append(stream)
        due = [stream for stream in ticked if stream.tick.due]
        if stale:
            fresh = [stream for stream in due if (stream.tick.arrived or stale) >= stale]
            result.skipped, due = result.skipped + len(due) - len(fresh), fresh

        asking = [stream for stream in due if self.pool and stream.decision.wants_trial()]
        result.margins += select(asking, self.pool, self.shortlist)
        result.arrivals += [stream.tick.arrived for stream in due]
        _collect([stream for stream, _ in ticks], result)

        served = {stream: mode for stream in due if (mode := stream.mode)}
        pasts = [stream.past for stream in served]
        networks = dict(
            zip(served, self.pool.forecast([*served.values()], pasts, self._settings.window.horizon), strict=True)
        )
        result.outputs += filter(None, (stream.forecast(networks.get(stream)) for stream in due))
        return ticked

    def _room(self) -> Room:
        training, window, streams = self._settings.training, self._settings.window, max(len(self.streams), 1)
        share = max(TRAINING_MEMORY // streams, window.context + window.horizon + UNSURE_FRAMES)
        # Without training, frames are kept only to tell when a change began.
        wanted = 4 * training.min_frames if training.enabled else 0
        return Room(min(share, wanted + UNSURE_FRAMES), PARTNER_MEMORY // streams)

    def _recruit(self, result: Result) -> None:
        self._unexamined = 0
        if self._wants_shortlist:
            self._wants_shortlist = False
            result.jobs.append(self._recruiter.errand())
        if not self._settings.training.enabled:
            return
        running = [stream.episode for stream in self.streams.values() if stream.episode]
        while recruited := self._recruiter.recruit(running, self.pool):
            job, members = recruited
            result.jobs.append(job)
            # An episode outlives its stream's eviction, or its move to another replica.
            present = [own for own in members if own.stream in self.streams and self.streams[own.stream].ticked]
            if not present:
                continue
            lead, start = self._leads[job.number] = self.streams[present[0].stream], present[0].start
            if not job.mode:
                reason = f"no known mode explains {sum(map(len, job.runs))} frames"
                lead.announce(EventKind.LEARNING, None, reason, {}, start)
                _collect([lead], result)


def _collect(streams: Iterable[Stream], result: Result) -> None:
    for stream in streams:
        result.outputs += [*stream.framer.rejected, *stream.events]
        if stream.events:
            result.changed.add(stream.name)
        stream.framer.rejected.clear()
        stream.events.clear()
        if noted := stream.framer.noted:
            result.irregular += [(stream.name, kind, count) for kind, count in noted.items()]
            noted.clear()
